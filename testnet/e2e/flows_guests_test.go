//go:build linux

package e2e

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/testnet/scenario"
)

func TestAFlowLosesWhatRestedOnAGuestWhoIsCaught(t *testing.T) {
	n := newNetwork(t)
	a := n.up("a", "--cpus", "1")
	n.up("b", "--cpus", "1") // It takes two members to prove a forgery.
	var forging atomic.Bool
	guest := must(node.Start(t.Context(), node.Config{
		Dir: t.TempDir(), Name: "guest", Join: a.run("invite", "--public"), Listen: "127.0.0.1:0", NoSocket: true,
		Lending: node.Lending{CPUs: new(4), AlwaysLend: true},
		Experiment: node.Experiment{Result: func(r *wire.Result) {
			if forging.Load() {
				scenario.Lies{Results: 1}.Apply(r, scenario.Run{})
			}
		}},
	}))(t)
	t.Cleanup(func() { check(t, guest.Close()) })
	n.write("flow.yaml", `
steps:
  many: {array: 1-200, allow_guests: true, rank: name == "guest", shell: "echo {} > {n}", out: {n: n}}
  count: {shell: "cat {many.n} | wc -l"}
`)
	// A guest's first results are all checked, and so rest on more than its word.
	var id string
	await(t, "the guest has done most of a flow", func() bool {
		id = a.submitFlow("--fresh")
		return a.tasksByNode(id)["guest"] >= 100
	})
	a.wantSteps(id, "done", "many done 200/200", "count done 1/1")

	forging.Store(true)
	await(t, "the guest is caught, and the flow has failed", func() bool {
		a.run("run", "--allow-guests", "--verify", "2", "--rank", `name == "guest"`, "--array", "1-4", "--", "echo", "{}")
		return a.job(id).State == "failed"
	})
	if j := a.job(id); j.Steps[1].State != "cancelled" || a.run("logs", id+"/count") != "" || !strings.Contains(strings.Join(j.Notices, " "), "caught forging") {
		t.Errorf("the flow is %v", j)
	}
	a.run("retry", id)
	a.run("wait", id)
	a.wantLogs(id+"/count", "200")
}
