//go:build linux

package e2e

import (
	"bytes"
	"crypto/md5"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

var montageScale = flag.Int("montage-scale", 64, "the Montage test divides the files' sizes by this")

// recorded is a workflow in WfFormat.
type recorded struct {
	Tasks []struct {
		ID                               string
		Parents, InputFiles, OutputFiles []string
	}
	Files []struct {
		ID          string
		SizeInBytes int
	}
}

// standIn writes each output as lines of its name and a digest of all the inputs, so that one wrong byte shows in all that follows.
const standIn = `sum=$(cat %s | md5sum | cut -c 1-32)`

func standInFile(name, sum string, size int) []byte {
	line := []byte(name + " " + sum + "\n")
	return bytes.Repeat(line, size/len(line)+1)[:size]
}

// flowOf writes the workflow's inputs and a flow with a step for each task, and gives the files that the flow should end with.
func (w *recorded) flowOf(n *network) (results map[string]string) {
	sizes, makers, read := map[string]int{}, map[string]string{}, map[string]bool{}
	for _, f := range w.Files {
		sizes[f.ID] = max(f.SizeInBytes / *montageScale, 200)
	}
	data, steps, contents := map[string]string{}, map[string]any{}, map[string][]byte{}
	for _, task := range w.Tasks { // Parents come first.
		in, out, digest := map[string]string{}, map[string]string{}, md5.New()
		var ports []string
		for i, name := range task.InputFiles {
			if makers[name] == "" {
				makers[name], contents[name] = fmt.Sprint("data", len(data)), standInFile(name, "input", sizes[name])
				data[makers[name]] = name
				n.write(name, string(contents[name]))
			}
			in[fmt.Sprint("in", i)], read[name], ports = makers[name], true, append(ports, fmt.Sprintf("{in%d}", i))
			digest.Write(contents[name])
		}
		script := fmt.Sprintf(standIn, strings.Join(ports, " "))
		for i, name := range task.OutputFiles {
			if makers[name] != "" {
				n.t.Fatalf("%s is read before it is written", name)
			}
			out[fmt.Sprint("out", i)], makers[name] = name, fmt.Sprintf("%s.out%d", task.ID, i)
			contents[name] = standInFile(name, fmt.Sprintf("%x", digest.Sum(nil)), sizes[name])
			script += fmt.Sprintf("; yes %s $sum | head -c %d > %[1]s", name, sizes[name])
		}
		steps[task.ID] = map[string]any{"shell": script, "in": in, "out": out, "after": task.Parents}
	}
	n.write("montage.json", string(must(json.Marshal(map[string]any{"data": data, "steps": steps}))(n.t)))
	results = map[string]string{}
	for name, content := range contents {
		if !read[name] {
			results[name] = string(content)
		}
	}
	return results
}

func TestMontageOutlivesAHolderOfItsFiles(t *testing.T) {
	if os.Getenv("PEERGRID_DATA") == "" {
		t.Skip("PEERGRID_DATA does not name a folder with the public workflows")
	}
	var file struct {
		Workflow struct{ Specification recorded }
	}
	check(t, json.Unmarshal(must(os.ReadFile(filepath.Join(os.Getenv("PEERGRID_DATA"), "workflows", "montage-chameleon-2mass-025d-001.json")))(t), &file))
	n := newNetwork(t)
	a, workers := n.up("a", "--cpus", "0"), map[string]*peer{}
	for _, name := range []string{"b", "c", "d"} {
		workers[name] = n.up(name, "--cpus", "1")
	}
	a.awaitGrids(4)
	want := file.Workflow.Specification.flowOf(n)

	start := time.Now()
	id := a.run("submit", "montage.json")
	// The projections are the first to be made, and among the last to be read. The workers stand still while the victim is chosen.
	var victim string
	var made map[string]bool
	for most := 0; most < 20; {
		await(t, "the flow is under way", func() bool { return a.job(id).Done >= 60 })
		for _, w := range workers {
			w.freeze()
		}
		by := map[string]map[string]bool{"b": {}, "c": {}, "d": {}}
		for _, task := range a.tasks(id) {
			if task.State == "done" && strings.HasPrefix(task.Step, "mProject") {
				if by[task.Node][task.Step] = true; len(by[task.Node]) > most {
					victim, made, most = task.Node, by[task.Node], len(by[task.Node])
				}
			}
		}
		if most >= 20 {
			workers[victim].kill()
			delete(workers, victim)
		}
		for _, w := range workers {
			w.thaw()
		}
	}
	killedAt := a.job(id).Done
	for j := a.job(id); j.Finished == nil; {
		done := j.Done
		await(t, "the flow gets on", func() bool {
			j = a.job(id)
			return j.Done >= done+50 || j.Finished != nil
		})
	}
	a.run("wait", id)

	again, tasks := 0, a.tasks(id)
	for _, task := range tasks {
		if made[task.Step] && task.Node != victim {
			again++
		}
	}
	got := a.fetched(id)
	t.Logf("%d tasks in %s, with files at 1/%d of their size. %s was killed after %d, and %d of its %d projections were made again. %d results checked",
		len(tasks), time.Since(start).Round(10*time.Millisecond), *montageScale, victim, killedAt, again, len(made), len(want))
	if len(tasks) != 619 || again == 0 || len(got) != len(want) {
		t.Errorf("%d tasks, %d made again, and %d results; want 619, some, and %d", len(tasks), again, len(got), len(want))
	}
	for name, content := range want {
		if got[name] != content {
			t.Errorf("%s is wrong: it starts with %.80q, and should with %.80q", name, got[name], content)
		}
	}
}
