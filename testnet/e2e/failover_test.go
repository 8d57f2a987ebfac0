//go:build linux

package e2e

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/peergrid/peergrid/client/apiv1"
)

var superFaults = []struct {
	name   string
	strike func(*peer)
	target time.Duration
}{
	{"killed", (*peer).kill, 5 * time.Second},
	{"frozen", (*peer).freeze, 10 * time.Second},
	{"down", (*peer).down, time.Second},
}

// loseSuper strikes the super-peer while a task runs on the worker, which has two cores. New work must start, and that task must be undisturbed.
func loseSuper(t *testing.T, super, owner, worker *peer, strike func(*peer), target time.Duration) {
	t.Helper()
	long := owner.run("submit", on(worker.name, "--shell", "sleep 14; echo {attempt}")...)
	owner.awaitRunning(long)
	start := time.Now()
	strike(super)
	owner.run("run", on(worker.name, "--", "true")...)
	took(t, "new work had run", start, target)
	owner.run("wait", long)
	if task := owner.tasks(long)[0]; task.Attempts != 1 || task.Started.AsTime().After(start.Add(time.Second)) {
		t.Errorf("the running task was started again: %v", task)
	}
}

func TestLosingTheSuperPeer(t *testing.T) {
	for _, fault := range superFaults {
		t.Run(fault.name, func(t *testing.T) {
			n := newNetwork(t)
			super := n.up("super", "--cpus", "0")
			owner, worker := n.up("owner", "--cpus", "0"), n.up("worker", "--cpus", "2")
			standby := n.up("standby", "--cpus", "8")
			await(t, "the largest member is the standby", func() bool { return owner.status().Standby == standby.id && worker.status().Standby == standby.id })
			if got := owner.status().SuperPeer; got != super.id {
				t.Fatalf("a newcomer took over at once")
			}
			loseSuper(t, super, owner, worker, fault.strike, fault.target)
			if grid := owner.awaitGrids(3)[0]; grid.SuperPeer != standby.id || grid.Epoch != 2 {
				t.Errorf("the grid is now %v", grid)
			}
			// The old super-peer comes back as a member.
			if fault.name == "frozen" {
				super.thaw()
			} else {
				super.start()
			}
			// For a moment after it wakes, it still tells of the grid as it left it.
			await(t, "it follows the standby", func() bool { return super.status().SuperPeer == standby.id })
			if grid := super.awaitGrids(4)[0]; grid.SuperPeer != standby.id {
				t.Errorf("the grid is now %v", grid)
			}
		})
	}
}

func TestAFrozenWorker(t *testing.T) {
	// start runs a task, and returns its worker.
	start := func(n *network, script string) (owner, worker *peer, id string) {
		owner = n.up("owner", "--cpus", "0")
		workers := map[string]*peer{"x": n.up("x", "--cpus", "1"), "y": n.up("y", "--cpus", "1")}
		id = owner.run("submit", "--shell", script)
		return owner, workers[owner.awaitRunning(id).Node], id
	}
	t.Run("loses its task, and counts if it wakes first", func(t *testing.T) {
		owner, worker, id := start(newNetwork(t), "[ {attempt} = 1 ] && sleep 3 || sleep 600; echo {attempt}")
		frozen := time.Now()
		worker.freeze()
		await(t, "the task runs elsewhere", func() bool {
			task := owner.tasks(id)[0]
			return task.State == "running" && task.Node != worker.name
		})
		took(t, "the task ran elsewhere", frozen, 15*time.Second)
		worker.thaw()
		owner.run("wait", id)
		if task := owner.tasks(id)[0]; task.Node != worker.name || task.Attempts != 2 || owner.run("logs", id) != "1" {
			t.Errorf("the result is %v", task)
		}
		await(t, "the second attempt is stopped", func() bool { return owner.awaitGrids(3)[0].BusyCpus == 0 })
		if opinions := must(owner.Client().Node.Trust(owner.ctx(), nil))(t).Opinions; len(opinions) == 0 ||
			slices.ContainsFunc(opinions, func(o *apiv1.Opinion) bool { return o.Bad != 0 || o.Aspects[0].Bad != 0 }) {
			t.Errorf("sleeping was held against it: %v", opinions)
		}
	})
	t.Run("keeps it through a pause", func(t *testing.T) {
		owner, worker, id := start(newNetwork(t), "sleep 14")
		worker.freeze()
		time.Sleep(3 * time.Second) // The pause itself.
		worker.thaw()
		owner.run("wait", id)
		if task := owner.tasks(id)[0]; task.Node != worker.name || task.Attempts != 1 {
			t.Errorf("the result is %v", task)
		}
	})
}

func TestEveryNodeStopsAndStartsInAnyOrder(t *testing.T) {
	n := newNetwork(t)
	for _, name := range []string{"a", "b", "c", "d"} {
		n.up(name, "--cpus", "1")
	}
	n.up("e", "--cpus", "1", "--site", "far")
	n.up("f", "--cpus", "1", "--site", "far", "--role", "member")
	random := rand.New(rand.NewPCG(1, 2))
	for _, stop := range []func(*peer){(*peer).down, (*peer).kill} {
		n.nodes[0].awaitGrids(4, 2)
		for _, i := range random.Perm(len(n.nodes)) {
			stop(n.nodes[i])
		}
		order := random.Perm(len(n.nodes))
		for _, i := range order {
			n.nodes[i].start()
		}
		start := time.Now()
		for _, p := range n.nodes {
			p.awaitGrids(4, 2)
		}
		t.Logf("started in the order %v, and whole after %s", order, time.Since(start))
		n.nodes[order[0]].run("run", on(n.nodes[order[5]].name, "--", "true")...)
	}
}

func TestStatusSaysWhenTheOthersAreGone(t *testing.T) {
	n := newNetwork(t)
	a, b := n.up("a", "--cpus", "0"), n.up("b", "--cpus", "0")
	b.awaitGrids(2)
	a.kill()
	await(t, "b is alone", func() bool { return b.status().State == "alone" })
	if stdout, _, err := b.try("doctor"); err == nil || !strings.Contains(stdout, "none of the nodes") {
		t.Errorf("doctor: %v\n%s", err, stdout)
	}
}
