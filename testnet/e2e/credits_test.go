//go:build linux

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/testnet"
)

// books lists a node's settled entries on one side, and is nil while any is not.
func (p *peer) books(side string) (lines []string, credits float64) {
	p.net.t.Helper()
	for _, e := range must(p.Client().Ledger.Ledger(p.ctx(), nil))(p.net.t).Entries {
		if !e.Settled {
			return nil, 0
		}
		if e.Side == side {
			lines, credits = append(lines, fmt.Sprintln(e.Job, e.Tasks, e.CoreSeconds, e.Credits, e.Breaches)), credits+e.Credits
		}
	}
	slices.Sort(lines)
	return lines, credits
}

func TestLedgersAgreeAfterCrashes(t *testing.T) {
	n := newNetwork(t)
	n.up("super", "--cpus", "0", "--role", "super")
	owner, worker := n.up("owner", "--cpus", "0"), n.up("=worker", "--cpus", "2", "--price", "3600")
	// At a credit a second, the budget lasts for about a third of the tasks.
	id := owner.run("submit", "--array", "1-600", "--budget", "10", "--", "sleep", "0.05")
	for _, victim := range []*peer{worker, owner} {
		done := owner.job(id).Done
		await(t, "more tasks are done", func() bool { j := owner.job(id); return j.Done > done+5 || j.Finished != nil })
		victim.kill()
		victim.start()
	}
	if _, stderr, err := owner.try("wait", id); err == nil || !strings.Contains(stderr, "budget of 10 credits is spent") {
		t.Errorf("the job ends with %v: %s", err, stderr)
	}
	var credits float64
	agree := func() bool {
		var spent []string
		spent, credits = owner.books("spent")
		earned, _ := worker.books("earned")
		return len(spent) > 0 && slices.Equal(spent, earned)
	}
	if await(t, "the ledgers agree", agree); credits > 10 || credits < 9.99 {
		t.Errorf("%v credits are spent", credits)
	}
	owner.run("retry", id, "--budget", "11")
	_, _, _ = owner.try("wait", id) // It runs out again.
	if await(t, "the ledgers agree again", agree); credits > 11 || credits < 10.99 {
		t.Errorf("%v credits are spent", credits)
	}
	if csv := owner.run("ledger", "--csv"); !strings.Contains(csv, ",'=worker,") {
		t.Errorf("a name is not kept as text in %s", csv)
	}
}

func TestAJobPicksItsWorkersAsQuoted(t *testing.T) {
	n := newNetwork(t)
	configs := []node.Config{{Name: "owner", Lending: node.Lending{CPUs: new(0)}}}
	for name, w := range map[string]struct{ speed, price float64 }{"cheap": {1, 1}, "fast": {8, 80}} {
		// Each worker's own copy of a file says how long a task takes there.
		dir := t.TempDir()
		check(t, errors.Join(os.Chmod(dir, 0o755), os.WriteFile(filepath.Join(dir, "seconds"), fmt.Append(nil, 0.8/w.speed), 0o644)))
		lending := node.Lending{CPUs: new(1), Price: &w.price, Shares: []string{"pace=" + dir}}
		configs = append(configs, node.Config{Name: name, Lending: lending, Experiment: node.Experiment{Speed: w.speed}})
	}
	local := must(testnet.StartLocal(t.Context(), t.TempDir(), configs))(t)
	t.Cleanup(func() { check(t, local.Close()) })
	owner := &peer{Process: &testnet.Process{Program: []string{binary}, Dir: local.Nodes[0].Dir()}, net: n, name: "owner"}
	owner.awaitGrids(3)
	work := []string{"--array", "1-4", "--estimate", "0.8s", "--use", "pace", "--shell", `sleep $(cat $PEERGRID_SHARE_PACE/seconds)`}
	for optimize, want := range map[string]string{"cost": "cheap", "time": "fast"} {
		args := append([]string{"--optimize", optimize}, work...)
		var dry struct{ Quotes []*apiv1.Quote }
		check(t, json.Unmarshal([]byte(owner.run("submit", append([]string{"--dry-run", "--json"}, args...)...)), &dry))
		_, before := owner.books("spent")
		owner.run("run", args...)
		var after float64
		await(t, "the receipts are signed", func() bool { _, after = owner.books("spent"); return after > before })
		j, q, by := owner.job("last"), dry.Quotes[0], owner.tasksByNode("last")
		t.Logf("%s: quoted %.2f s and %.6f credits; took %.2f s and %.6f on %v",
			optimize, q.GetFinish(), q.GetCost(), j.Finished.AsTime().Sub(j.Submitted.AsTime()).Seconds(), after-before, by)
		// On a loaded machine tasks take longer, and the fast worker may seem slow.
		if by[want] == 0 || optimize == "cost" && by[want] != 4 || after-before < 0.5*q.GetCost() && by[want] == 4 {
			t.Errorf("for %s the tasks ran on %v", optimize, by)
		}
	}
	for flag, cause := range map[string]string{"--deadline=0.1s": "the deadline cannot be met: the nearest offer", "--budget=0.0001": "the budget cannot be met: the nearest offer"} {
		if _, stderr, err := owner.try("submit", append([]string{flag}, work...)...); err == nil || !strings.Contains(stderr, cause) {
			t.Errorf("with %s: %v, %s", flag, err, stderr)
		}
	}
}
