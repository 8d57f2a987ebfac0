//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestWorkCrossesSites(t *testing.T) {
	n := newNetwork(t)
	small := n.up("small", "--site", "small", "--cpus", "1")
	n.up("big1", "--site", "big", "--cpus", "2")
	n.up("big2", "--site", "big", "--cpus", "2", "--label", "has=telescope")
	small.awaitGrids(1, 2)

	small.run("run", "--array", "1-20", "--", "sleep", "0.5")
	by := small.tasksByNode("last")
	if t.Log(by); by["small"] == 0 || by["big1"] == 0 || by["big2"] == 0 {
		t.Errorf("the tasks ran on %v", by)
	}
	small.run("run", "--array", "1-3", "--require", `labels.has == "telescope"`, "--", "true")
	if by := small.tasksByNode("last"); by["big2"] != 3 {
		t.Errorf("the tasks that only big2 matches ran on %v", by)
	}
	small.run("run", "--", "true")
	if by := small.tasksByNode("last"); by["small"] != 1 {
		t.Errorf("a task that could start at home ran on %v", by)
	}
}

func TestAnOperatorCapsWhatAGridTakesIn(t *testing.T) {
	n := newNetwork(t)
	guest := n.up("guest", "--site", "a", "--cpus", "0")
	host := n.up("host", "--site", "b", "--cpus", "4", "--max-intake", "1")
	guest.awaitGrids(1, 1)
	guest.run("run", "--array", "1-4", "--", "sleep", "0.3")
	tasks := guest.tasks("last")
	for i, task := range tasks[1:] {
		if task.Started.AsTime().Before(tasks[i].Finished.AsTime()) {
			t.Errorf("tasks %d and %d ran at once", i+1, i+2)
		}
	}
	own := host.run("submit", "--array", "1-4", "--", "sleep", "600")
	await(t, "its own job has all four cores", func() bool { return host.job(own).Running == 4 })
}

func TestAGridSplitsAndMerges(t *testing.T) {
	n := newNetwork(t)
	for i := range 5 {
		n.up(fmt.Sprint("n", i), "--cpus", "0", "--max-members", "4")
	}
	n.nodes[0].awaitGrids(3, 2)
	n.nodes[3].down()
	n.nodes[4].down()
	n.nodes[0].awaitGrids(3)
}

func TestAPinnedNodeTakesOver(t *testing.T) {
	n := newNetwork(t)
	first := n.up("first", "--cpus", "8")
	n.up("second", "--cpus", "0")
	pinned := n.up("pinned", "--cpus", "0", "--role", "super")
	if grid := first.awaitGrids(3)[0]; grid.SuperPeer != pinned.id {
		t.Errorf("the grid is %v", grid)
	}
}

func TestMembership(t *testing.T) {
	n := newNetwork(t)
	founder := n.up("founder", "--cpus", "0")
	admin, away, bad := n.up("admin", "--cpus", "0"), n.up("away", "--cpus", "0"), n.up("bad", "--cpus", "0")
	founder.awaitGrids(4)
	refused := func(token, cause string) {
		t.Helper()
		if err := n.prepare(nil, "stranger").Up(founder.ctx(), "--listen", "127.0.0.1:0", "--join", token); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want a refusal that says %q, got %v", cause, err)
		}
	}
	if _, stderr, err := admin.try("invite"); err == nil || !strings.Contains(stderr, "only the founder and admins") {
		t.Errorf("a mere member invites: %v, %s", err, stderr)
	}
	founder.run("admin", "admin")
	n.token = founder.run("invite")
	founder.down()
	away.down()

	// The founder's invite works while the founder is off, and so does an admin's.
	late := n.up("late", "--cpus", "0")
	n.token = admin.run("invite")
	cousin := n.up("cousin", "--cpus", "0")
	admin.awaitGrids(4)

	admin.run("revoke", "bad")
	for _, p := range []*peer{admin, late, cousin} {
		await(t, p.name+" has cut the revoked node off", func() bool {
			return !strings.Contains(fmt.Sprint(p.status().Connections), bad.id)
		})
	}
	await(t, "the revoked node knows", func() bool { return bad.status().State == "revoked" })
	admin.run("revoke", n.token)
	await(t, "the node that came by the revoked invite knows", func() bool { return cousin.status().State == "revoked" })
	refused(n.token, "the invite has been revoked")

	// A node that was away hears of it from any other, and then holds the line alone.
	away.start()
	admin.awaitGrids(3)
	admin.down()
	late.down()
	bad.down()
	bad.start()
	away.awaitGrids(1)
	if connections := away.status().Connections; len(connections) != 0 {
		t.Errorf("the node that was away is connected to %v", connections)
	}
}

func TestAMemberLeavesASuperPeerThatItDistrusts(t *testing.T) {
	n := newNetwork(t)
	super := n.up("super", "--cpus", "1")
	n.up("worker", "--cpus", "1")
	owner := n.up("owner", "--cpus", "0")
	// Each task fails on the super-peer's machine, and then succeeds on another.
	for range 6 {
		owner.run("run", "--rank", `name == "super"`, "--retries", "1", "--", "test", "{attempt}", "=", "2")
	}
	await(t, "the owner has left", func() bool { return owner.status().SuperPeer != super.id && owner.status().State == "ready" })
	owner.run("run", "--min-trust", "0.5", "--", "true")
	if by := owner.tasksByNode("last"); by["worker"] != 1 {
		t.Errorf("the task ran on %v", by)
	}
}
