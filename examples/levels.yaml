# What does each gzip level gain on this project's own source?
#
#   peergrid run --local 4 examples/levels.yaml
name: levels
each:
  package: [job, client, cmd]
  level: [1, 6, 9]
inputs:
  - ../{package}
shell: |
  bytes=$(find {package} -name '*.go' | sort | xargs cat | gzip -{level} | wc -c)
  echo "{package} at level {level}: $bytes bytes"
timeout: 1m
