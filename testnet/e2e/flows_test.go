//go:build linux

package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// submitFlow runs a flow to its end, whatever that is.
func (p *peer) submitFlow(flags ...string) (id string) {
	const file = "flow.yaml"
	p.net.t.Helper()
	id = p.run("submit", append(flags, file)...)
	must(p.Client().Wait(p.ctx(), id, nil))(p.net.t)
	return id
}

// wantSteps compares a flow with lines such as "align done 3/3 reused 2".
func (p *peer) wantSteps(id, state string, want ...string) {
	p.net.t.Helper()
	j := p.job(id)
	var got []string
	for _, s := range j.Steps {
		line := fmt.Sprintf("%s %s %d/%d", s.Name, s.State, s.Done, s.Tasks)
		if s.Reused > 0 {
			line += fmt.Sprint(" reused ", s.Reused)
		}
		got = append(got, line)
	}
	slices.Sort(got)
	if slices.Sort(want); j.State != state || !slices.Equal(got, want) {
		p.net.t.Fatalf("the flow is %s, with %q; want %s, with %q\n%s", j.State, got, state, want, p.run("tasks", id))
	}
}

func (p *peer) wantLogs(ref, want string) {
	p.net.t.Helper()
	if got := p.run("logs", ref); got != want {
		p.net.t.Fatalf("%s printed %q, want %q", ref, got, want)
	}
}

// fetched gets a flow's files, by their base names.
func (p *peer) fetched(id string) map[string]string {
	p.net.t.Helper()
	dir, files := p.net.t.TempDir(), map[string]string{}
	p.run("get", id, "--out-dir", dir)
	check(p.net.t, filepath.WalkDir(dir, func(name string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			files[d.Name()] = string(must(os.ReadFile(name))(p.net.t))
		}
		return err
	}))
	return files
}

const wordsFlow = `
steps:
  write:
    each_line: words.txt
    shell: yes {} | head -n 20000 > {text}
    out: {text: text}
  count:
    each_task_of: write
    shell: sh count.sh {} {write.text} > {n}
    out: {n: n}
  total:
    shell: cat {count.n} | tee {sum}
    out: {sum: sum}
  aside:
    shell: od -An -N8 -tx8 /dev/urandom
`

func TestAFlowIsResumedWhereItChanged(t *testing.T) {
	n := newNetwork(t)
	a := n.up("a", "--cpus", "0")
	n.up("b", "--cpus", "1")
	n.up("c", "--cpus", "1")
	a.awaitGrids(3)
	n.write("flow.yaml", wordsFlow)
	n.write("words.txt", "one\nthree\n")
	n.write("count.sh", `test $1 != three && wc -c < $2`)

	failed := a.submitFlow()
	a.wantSteps(failed, "failed", "write done 2/2", "count failed 1/2", "total cancelled 0/1", "aside done 1/1")
	if task := a.tasks(failed + "/total")[0]; task.State != "cancelled" || task.Reason != "step count failed" {
		t.Errorf("the task behind the failure is %v", task)
	}
	random := a.run("logs", failed+"/aside")

	// A retry runs only what failed.
	a.run("retry", failed)
	must(a.Client().Wait(a.ctx(), failed, nil))(t)
	if tasks := a.tasks(failed + "/count"); tasks[0].Attempts != 1 || tasks[1].Attempts != 2 {
		t.Errorf("after a retry, the tasks are %v", tasks)
	}

	n.write("count.sh", `wc -c < $2`)
	mended := a.submitFlow()
	a.wantSteps(mended, "done", "write done 2/2 reused 2", "count done 2/2", "total done 1/1", "aside done 1/1 reused 1")
	a.wantLogs(mended+"/aside", random)
	if files := a.fetched(mended); !maps.Equal(files, map[string]string{"sum": "80000\n120000\n"}) {
		t.Errorf("the results are %q", files)
	}

	// A new item moves the others, and they are still the same tasks. What they were taken from need not stay.
	a.run("rm", failed)
	n.write("words.txt", "a\none\nthree\n")
	longer := a.submitFlow()
	a.wantSteps(longer, "done", "write done 3/3 reused 2", "count done 3/3 reused 2", "total done 1/1", "aside done 1/1 reused 1")
	a.wantLogs(longer+"/total", "40000\n80000\n120000")

	// Unless they can tell that they have moved.
	n.write("count.sh", `echo $PEERGRID_INDEX`)
	a.wantLogs(a.submitFlow()+"/total", "1\n2\n3")
	n.write("words.txt", "three\none\n")
	a.wantLogs(a.submitFlow()+"/total", "1\n2")

	fresh := a.submitFlow("--fresh")
	a.wantSteps(fresh, "done", "write done 2/2", "count done 2/2", "total done 1/1", "aside done 1/1")
	n.write("flow.yaml", wordsFlow+"    reuse: false\n")
	a.wantSteps(a.submitFlow(), "done", "write done 2/2 reused 2", "count done 2/2 reused 2", "total done 1/1 reused 1", "aside done 1/1")

	n.write("flow.yaml", wordsFlow+"    on_owner: true\n")
	if _, stderr, err := a.try("submit", "flow.yaml"); err == nil || !strings.Contains(stderr, "lends no cores") {
		t.Errorf("a step for an owner that lends nothing: %v, %s", err, stderr)
	}
}

func TestAKeeperRunsAFlowThatFansOutAsItGoes(t *testing.T) {
	n := newNetwork(t)
	a := n.up("a", "--cpus", "2")
	n.up("keeper", "--cpus", "1", "--keeper")
	a.awaitGrids(2)
	n.write("flow.yaml", `
steps:
  split:
    shell: mkdir parts; seq 30000 | split -l 10000 - parts/; printf 'size;label\r\n\r\n2;x\r\n3;y z\r\n' > {plan}
    out: {parts: parts/*, plan: plan.csv}
  last:
    each_file_of: split.parts
    shell: tail -n 1 {}
  rows:
    each_row_of: split.plan
    shell: echo {label} $(( {size} * 2 )) | tee row{size}
  report:
    after: [last, rows]
    on_owner: true
    shell: echo done
`)
	id := a.submitFlow("--keeper", "keeper")
	a.wantSteps(id, "done", "split done 1/1", "last done 3/3", "rows done 2/2", "report done 1/1")
	a.wantLogs(id+"/last", "10000\n20000\n30000")
	if files := a.fetched(id); !maps.Equal(files, map[string]string{"row2": "x 4\n", "row3": "y z 6\n"}) {
		t.Errorf("the results are %q", files)
	}
	if node := a.tasks(id + "/report")[0].Node; node != "keeper" {
		t.Errorf("the owner's step ran on %s", node)
	}
	a.run("rm", id)
}

// gated starts a worker with a share, and gives the function that lets a task of the gate's script end there.
func (n *network) gated(name string, flags ...string) (open func()) {
	dir := n.t.TempDir()
	check(n.t, os.Chmod(dir, 0o755))
	n.up(name, append(flags, "--share", "gate="+dir)...)
	return func() { check(n.t, os.WriteFile(filepath.Join(dir, "open"), nil, 0o644)) }
}

const gate = `until test -e $PEERGRID_SHARE_GATE/open; do sleep 0.05; done`

func TestAFlowOutlivesItsOwner(t *testing.T) {
	n := newNetwork(t)
	open := n.gated("worker", "--cpus", "3")
	a := n.up("a", "--cpus", "0")
	a.awaitGrids(2)
	n.write("flow.yaml", `
steps:
  draw:
    array: 1-3
    use: [gate]
    shell: if test {} = 2; then `+gate+`; fi; head -c 50000 /dev/urandom > {bytes}; cksum < {bytes}
    out: {bytes: bytes}
  sum:
    each_task_of: draw
    shell: cksum < {draw.bytes} > {sum}
    out: {sum: sum}
  all:
    shell: cat {sum.sum}
`)
	id := a.run("submit", "flow.yaml")
	await(t, "the chains that can end have, with no barrier", func() bool { return a.job(id).Done == 4 && a.job(id).Running == 1 })
	before := a.tasks(id)
	a.kill()
	a.start()
	await(t, "the running task is found again", func() bool { return a.job(id).Running == 1 })
	open()
	a.run("wait", id)
	a.wantLogs(id+"/all", a.run("logs", id+"/draw"))
	for i, task := range a.tasks(id) {
		if task.Attempts != 1 || before[i].State == "done" && !task.Started.AsTime().Equal(before[i].Started.AsTime()) {
			t.Errorf("%v ran again, after %v", task, before[i])
		}
	}
}

func TestALostFileIsMadeAgainWithAllThatRestsOnIt(t *testing.T) {
	n := newNetwork(t)
	a := n.up("a", "--cpus", "0")
	first := n.up("first", "--cpus", "1", "--label", "makes=yes")
	open := n.gated("reader", "--cpus", "2")
	a.awaitGrids(3)
	n.write("flow.yaml", `
steps:
  draw:
    require: labels.makes == "yes"
    shell: head -c 50000 /dev/urandom > {bytes}
    out: {bytes: bytes}
  double:
    require: labels.makes == "yes"
    shell: cat {draw.bytes} {draw.bytes} > {bytes}
    out: {bytes: bytes}
  early:
    require: labels.makes == "yes"
    shell: cksum < {double.bytes}
  pause:
    use: [gate]
    shell: `+gate+`
  late:
    after: [pause]
    require: name == "reader"
    shell: cksum < {double.bytes}
`)
	id := a.run("submit", "flow.yaml")
	await(t, "the first reader is done", func() bool { return a.job(id+"/early").State == "done" })
	before := a.run("logs", id+"/early")
	first.down()
	n.up("second", "--cpus", "1", "--label", "makes=yes")
	open()
	a.run("wait", id)
	after := a.run("logs", id+"/late")
	if a.wantLogs(id+"/early", after); after == before {
		t.Error("nothing was made again")
	}

	// Files that are gone do not matter while nobody needs them.
	n.nodes[len(n.nodes)-1].down()
	a.wantSteps(a.submitFlow(), "done",
		"draw done 1/1 reused 1", "double done 1/1 reused 1", "early done 1/1 reused 1", "pause done 1/1 reused 1", "late done 1/1 reused 1")
}
