//go:build linux

package e2e

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/node/sandbox"
	"github.com/peergrid/peergrid/testnet"
)

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "peergrid-e2e-")
	if binary = filepath.Join(dir, "peergrid"); err == nil && os.Getenv("PEERGRID_RACE") != "" {
		err = exec.Command("go", "build", "-race", "-o", binary, "../../cmd/peergrid").Run()
	} else if err == nil {
		binary, err = testnet.Build(context.Background(), dir)
	}
	// The tests mostly wait, so more of them can run at once than there are cores.
	if err == nil {
		err = flag.Set("test.parallel", "6")
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Println(err)
	}
	os.RemoveAll(dir)
	os.Exit(status)
}

// patience is how long a test waits for anything.
const patience = 3 * time.Minute

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// await waits for a condition.
func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("after %s, still waiting until %s", patience, what)
		}
	}
}

// took logs the time since start beside its target.
func took(t *testing.T, what string, start time.Time, target time.Duration) {
	t.Helper()
	elapsed := time.Since(start).Round(10 * time.Millisecond)
	t.Logf("%s after %s (target %s)", what, elapsed, target)
	if elapsed > target && os.Getenv("PEERGRID_STRICT") != "" {
		t.Errorf("that is over the target")
	}
}

// network is a set of node processes that share a working directory for their commands.
type network struct {
	t     *testing.T
	work  string
	token string
	nodes []*peer
}

type peer struct {
	*testnet.Process
	net      *network
	name, id string
}

func newNetwork(t *testing.T) *network {
	t.Helper()
	if tier, why := sandbox.Probe(); tier == sandbox.None {
		t.Skip("nodes here cannot run each other's commands: " + why)
	}
	t.Parallel()
	return &network{t: t, work: t.TempDir()}
}

// up starts a node on loopback. The first founds the network.
func (n *network) up(name string, flags ...string) *peer {
	n.t.Helper()
	return n.upIn(nil, name, append([]string{"--listen", "127.0.0.1:0"}, flags...)...)
}

// upIn starts a node under a wrapper command.
func (n *network) upIn(wrapper []string, name string, flags ...string) *peer {
	n.t.Helper()
	p := n.prepare(wrapper, name)
	if n.token != "" {
		flags = append(flags, "--join", n.token)
	}
	p.start(append([]string{"--name", name, "--log-level", "debug"}, flags...)...)
	if n.token == "" {
		n.token = p.run("invite")
	}
	return p
}

func (n *network) prepare(wrapper []string, name string) *peer {
	p := &peer{Process: &testnet.Process{Program: append(slices.Clone(wrapper), binary), Dir: n.t.TempDir()}, net: n, name: name}
	n.nodes = append(n.nodes, p)
	n.t.Cleanup(func() {
		check(n.t, p.Kill())
		text, _ := os.ReadFile(p.Log())
		for _, alarm := range []string{"WARNING: DATA RACE", "panic: "} {
			if _, report, found := bytes.Cut(text, []byte(alarm)); found {
				n.t.Errorf("%s: %s%s", name, alarm, report[:min(len(report), 4000)])
			}
		}
		if n.t.Failed() && len(n.nodes) < 10 {
			n.t.Logf("log of %s (%s):\n%s", name, p.id, text[max(0, len(text)-4000):])
		}
		// A sandbox that was starting as its node was killed may still write for a moment.
		await(n.t, "the directory is gone", func() bool { return os.RemoveAll(p.Dir) == nil })
	})
	return p
}

func (n *network) write(name, content string) {
	n.t.Helper()
	check(n.t, os.WriteFile(filepath.Join(n.work, name), []byte(content), 0o644))
}

func (p *peer) ctx() context.Context {
	ctx, cancel := context.WithTimeout(p.net.t.Context(), patience)
	p.net.t.Cleanup(cancel)
	return ctx
}

func (p *peer) start(flags ...string) {
	p.net.t.Helper()
	check(p.net.t, p.Up(p.ctx(), flags...))
	p.id = p.status().Id
}

func (p *peer) kill()   { check(p.net.t, p.Kill()) }
func (p *peer) down()   { check(p.net.t, p.Down(p.ctx())) }
func (p *peer) freeze() { check(p.net.t, p.Signal(syscall.SIGSTOP)) }
func (p *peer) thaw()   { check(p.net.t, p.Signal(syscall.SIGCONT)) }

// try runs a command as a user would.
func (p *peer) try(verb string, args ...string) (stdout, stderr string, err error) {
	var out, errs bytes.Buffer
	cmd := p.Command(p.ctx(), verb, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.net.work, &out, &errs
	err = cmd.Run()
	return strings.TrimSpace(out.String()), errs.String(), err
}

func (p *peer) run(verb string, args ...string) string {
	p.net.t.Helper()
	stdout, stderr, err := p.try(verb, args...)
	if err != nil {
		p.net.t.Fatalf("%s: peergrid %s %q: %v\n%s", p.name, verb, args, err, stderr)
	}
	return stdout
}

func (p *peer) status() *apiv1.NodeStatus {
	p.net.t.Helper()
	return must(p.Client().Node.Status(p.ctx(), nil))(p.net.t)
}

func (p *peer) job(id string) *apiv1.Job {
	p.net.t.Helper()
	return must(p.Client().Jobs.GetJob(p.ctx(), &apiv1.JobRef{Job: id}))(p.net.t)
}

func (p *peer) tasks(id string) (tasks []*apiv1.Task) {
	p.net.t.Helper()
	stream := must(p.Client().Jobs.Tasks(p.ctx(), &apiv1.JobRef{Job: id}))(p.net.t)
	defer stream.Close()
	for stream.Receive() {
		tasks = append(tasks, stream.Msg().Tasks...)
	}
	check(p.net.t, stream.Err())
	return tasks
}

// tasksByNode counts a job's tasks on each node.
func (p *peer) tasksByNode(id string) map[string]int {
	counts := map[string]int{}
	for _, task := range p.tasks(id) {
		counts[task.Node]++
	}
	return counts
}

// awaitRunning waits until a job's first task runs, and returns it.
func (p *peer) awaitRunning(id string) (task *apiv1.Task) {
	p.net.t.Helper()
	await(p.net.t, "the task runs", func() bool {
		task = p.tasks(id)[0]
		return task.State == "running"
	})
	return task
}

// awaitGrids waits until the node sees grids of these sizes, in any order, and returns them.
func (p *peer) awaitGrids(sizes ...int) (grids []*apiv1.Grid) {
	p.net.t.Helper()
	await(p.net.t, fmt.Sprintf("%s sees grids of %v", p.name, sizes), func() bool {
		list, _ := p.Client().Node.Grids(p.ctx(), nil)
		var seen []int
		for _, grid := range list.GetGrids() {
			seen = append(seen, len(grid.Members))
		}
		grids = list.GetGrids()
		return slices.Equal(slices.Sorted(slices.Values(seen)), slices.Sorted(slices.Values(sizes)))
	})
	return grids
}

// on is the flags that keep a job to one node.
func on(name string, rest ...string) []string {
	return append([]string{"--require", fmt.Sprintf("name == %q", name)}, rest...)
}
