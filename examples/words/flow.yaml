# Counts the words of a text in parallel: peergrid run --local 2 examples/words/flow.yaml --set top=5
name: words
params:
  top: {default: 10, type: int, description: How many of the commonest words to list}
data:
  text: ../../LICENSE
steps:
  split:
    shell: split -l 50 {text} part-
    out: {parts: part-*}
  count:
    each_file_of: split.parts
    shell: tr -cs A-Za-z '\n' < {} | tr A-Z a-z | grep . | sort | uniq -c > {counts}
    out: {counts: counts.txt}
  total:
    shell: |
      awk '{ n[$2] += $1 } END { for (w in n) print n[w], w }' {count.counts} | sort -k1,1nr -k2 > {words}
      head -n {top} {words}
    out: {words: words.txt}
