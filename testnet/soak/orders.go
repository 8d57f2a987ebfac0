//go:build linux

package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
)

// An order is a job or a flow, with all that it must give.
type order struct {
	// text is its file, and inputs are those beside it.
	text   string
	inputs map[string][]byte
	want   outcome
	// cancel says to cancel it on the way, and retry to run the rest then.
	cancel, retry bool
}

// An outcome has the hash of each file by its path, and under stdout that of all that was printed.
type outcome map[string][sha256.Size]byte

const stdout = "stdout"

func (o outcome) add(name string, parts ...[]byte) { o[name] = sha256.Sum256(bytes.Join(parts, nil)) }

func readOutcome(dir string, printed []byte) (outcome, error) {
	got, root := outcome{}, os.DirFS(dir)
	got.add(stdout, printed)
	return got, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(root, name)
		got.add(name, data)
		return err
	})
}

// differences names what is wrong, missing or extra in got.
func (o outcome) differences(got outcome) (names []string) {
	for name, sum := range o {
		if other, ok := got[name]; !ok {
			names = append(names, name+" is missing")
		} else if other != sum {
			names = append(names, name+" differs")
		}
	}
	for name := range got {
		if _, ok := o[name]; !ok {
			names = append(names, name+" is extra")
		}
	}
	slices.Sort(names)
	return names
}

// kinds make orders. Each puts its name in its output, so that no other job's can pass for it.
var kinds = []struct {
	name string
	make func(name string, random *rand.Rand) *order
}{
	{"array", func(name string, r *rand.Rand) *order { return array(name, 5+r.IntN(20), "sleep 0.5; ") }},
	{"quick", func(name string, r *rand.Rand) *order { return array(name, 1+r.IntN(150), "") }},
	{"long", func(name string, r *rand.Rand) *order { return array(name, 1, fmt.Sprintf("sleep %d; ", 3+r.IntN(12))) }},
	{"cancelled", func(name string, r *rand.Rand) *order {
		o := array(name, 12, "sleep 1; ")
		o.cancel, o.retry = true, r.IntN(2) == 0
		return o
	}},
	{"files", files},
	{"loud", loud},
	{"checkpoints", checkpoints},
	{"flow", flow},
}

func noise(r *rand.Rand, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, r.Uint64()))).Read(data) // It cannot fail.
	return data
}

func array(name string, tasks int, pause string) *order {
	o := &order{text: fmt.Sprintf("array: 1-%d\nshell: %secho %s {}\n", tasks, pause, name), want: outcome{}}
	var printed []byte
	for i := range tasks {
		printed = fmt.Appendln(printed, name, i+1)
	}
	o.want.add(stdout, printed)
	return o
}

// files has inputs and outputs of every way of travelling: inside messages, as records, and in chunks.
func files(_ string, r *rand.Rand) *order {
	shared := noise(r, r.IntN(300_000))
	o := &order{text: "each_file: '*.in'\ninputs: [shared]\nshell: sleep 0.5; cat shared {} > joined; cp {} copy\n", inputs: map[string][]byte{"shared": shared}, want: outcome{}}
	for i := range 3 + r.IntN(6) {
		own := noise(r, r.IntN([]int{100, 30_000, 500_000, 6_000_000}[r.IntN(4)]))
		o.inputs[fmt.Sprint(i, ".in")] = own
		o.want.add(fmt.Sprintf("results/%d/joined", i+1), shared, own)
		o.want.add(fmt.Sprintf("results/%d/copy", i+1), own)
	}
	o.want.add(stdout)
	return o
}

func loud(_ string, r *rand.Rand) *order {
	block := noise(r, 2_000_000+r.IntN(2_000_000))
	o := &order{text: "inputs: [block]\nshell: for i in 1 2 3 4; do cat block; sleep 0.5; done\n", inputs: map[string][]byte{"block": block}, want: outcome{}}
	o.want.add(stdout, bytes.Repeat(block, 4))
	return o
}

func checkpoints(name string, _ *rand.Rand) *order {
	o := &order{text: "checkpoint: state\nshell: sleep 1; echo " + name + " | tee -a state/rounds; [ $(wc -l < state/rounds) = 3 ] || exit 85\n", want: outcome{}}
	o.want.add(stdout, []byte(strings.Repeat(name+"\n", 3)))
	return o
}

// flow has files between its steps that are large enough to stay on the workers.
func flow(_ string, r *rand.Rand) *order {
	const part = 400_000
	whole := noise(r, part*(2+r.IntN(4)))
	o := &order{inputs: map[string][]byte{"whole": whole}, want: outcome{}, text: fmt.Sprintf(`data: {whole: whole}
steps:
  split:
    shell: split -b %d {whole} part-
    out: {parts: part-*}
  double:
    each_file_of: split.parts
    shell: sleep 1; cat {} {} > {twice}
    out: {twice: twice}
  join:
    shell: sleep 1; cat {double.twice} > {all}
    out: {all: all}
`, part)}
	var parts [][]byte
	for p := range slices.Chunk(whole, part) {
		parts = append(parts, p, p)
	}
	o.want.add("results/join/all", parts...)
	o.want.add(stdout)
	return o
}
