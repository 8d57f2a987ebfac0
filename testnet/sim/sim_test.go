package sim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/testnet/scenario"
)

func messages(r scenario.Result, k kind) int64 { return r.Messages[k].Count }

func TestTheShippedScenariosMeetTheirExpectations(t *testing.T) {
	for _, name := range []string{"twelve", "failover", "liars", "policies"} {
		s := must(scenario.Load("../scenarios/" + name + ".yaml"))
		var results []scenario.Result
		for _, policy := range s.Policies {
			results = append(results, must(Run(t.Context(), must(s.Plan(policy, 1)))))
		}
		if err := errors.Join(s.Check(results)...); err != nil {
			t.Error(err)
		}
	}
}

func TestOneBusySiteFillsEverySlot(t *testing.T) {
	r := play(t, "machines: [{count: 40, sites: 4, cpus: 2, speed: 2}]\nlatency: {between_sites: 30ms}\nworkload: [{tasks: 800, run: 20s}]", 1)
	if r.Makespan < 100 || r.Makespan > 112 || len(r.Grids) != 4 || r.Grids[1].TakenIn < 180 {
		t.Errorf("ten rounds of 10 s took %.1f s on %+v", r.Makespan, r.Grids)
	}
}

func TestAGridSplitsAtItsLimit(t *testing.T) {
	r := play(t, "duration: 1m\nmachines: [{count: 300}]\npolicies: [{name: small, max_members: 32}]", 1)
	nodes := 0
	for _, g := range r.Grids {
		if nodes += g.Nodes; g.Nodes > 32 {
			t.Errorf("the grid of %s has %d nodes", g.Name, g.Nodes)
		}
	}
	if nodes != 300 || len(r.Grids) > 20 {
		t.Errorf("%d nodes are in %d grids", nodes, len(r.Grids))
	}
}

func TestGridsAreWholeAgainAfterFaults(t *testing.T) {
	for seed := range uint64(60) {
		text := strings.NewReplacer("duration: 2m", "duration: 12m", "max_members: 3", "max_members: 64", "max_members: 6}", "max_members: 64}",
			"role: super", "role: auto", "opinions: true", "opinions: false", "failures: 0.5", "failures: 0").Replace(faultSchedule(seed))
		r, nodes, sites := play(t, text, seed), 0, map[string]bool{}
		for _, g := range r.Grids {
			nodes, sites[g.Site] = nodes+g.Nodes, true
		}
		if nodes != r.Nodes || len(sites) != len(r.Grids) {
			t.Errorf("seed %d: %d nodes end in %+v", seed, r.Nodes, r.Grids)
		}
	}
}

func TestNoOwnerWaitsForAnotherThatCameLater(t *testing.T) {
	// Four owners each bring a third more than the one slot can do, and are served in turn whatever their ids.
	const text = "machines: [{name: slot}, {name: user, count: 4, cpus: 0}]\nworkload: [{owner: user, jobs: 40, every: 7.5s, run: 10s}]"
	if r := play(t, text, 1); r.Wait.Max > 130 {
		t.Errorf("a job waited %.0f s, and the 98 s of the order of arrival and a turn for each other owner come to 128 s", r.Wait.Max)
	}
}

func TestLongTasksCauseFewMessages(t *testing.T) {
	r := play(t, "machines: [{count: 12, sites: 3}]\nworkload: [{jobs: 36, run: 1h}]", 1)
	if n := messages(r, scheduling) + messages(r, offloads); r.Done != 36 || n > 3000 {
		t.Errorf("%d tasks of an hour took %d messages to schedule", r.Done, n)
	}
}

func TestAJoinerAsksFewGrids(t *testing.T) {
	seeks := func(faults string) int64 {
		return messages(play(t, "duration: 10s\nmachines: [{count: 300}]\npolicies: [{name: small, max_members: 8}]\n"+faults, 1), seeking)
	}
	if more := seeks("faults: [{at: 1s, restart: node300}]") - seeks(""); more < 2 || more > 40 {
		t.Errorf("a restart took %d messages to find a grid", more)
	}
}

func TestLiars(t *testing.T) {
	r := play(t, `
machines:
  - {name: lab, cpus: 0, role: super}
  - {name: honest, count: 4}
  - {name: forger, lies: {results: 1}}
  - {name: liar, lies: {failures: 1}}
workload: [{jobs: 5, every: 20s, tasks: 60, run: 1s, retries: 2, min_trust: 0.3}]`, 1)
	last := map[string]float64{}
	for _, sample := range r.Trust {
		last[sample.Group] = sample.Trust
	}
	if r.Done != 300 || r.Wrong < 40 || r.Wrong > 70 || r.Reruns == 0 || r.Reruns > 15 || last["liar"] > 0.3 || last["honest"] < 0.9 {
		t.Errorf("got %v, and trust %v", r.Metrics(), last)
	}
}

func TestSlanderIsHeard(t *testing.T) {
	trusted := func(lies bool) float64 {
		// The second owner's job comes too late for it to have evidence of its own.
		r := play(t, fmt.Sprintf(`
limit: 1m
machines: [{name: hub, cpus: 0, role: super}, {name: adviser, cpus: 0, lies: {opinions: %v}}, {name: worker}]
workload: [{owner: adviser, tasks: 20, run: 1s}, {owner: hub, at: 2m, run: 1s}]`, lies), 1)
		return r.Trust[len(r.Trust)-1].Trust
	}
	if truth, slander := trusted(false), trusted(true); truth < 0.7 || slander > 0.3 {
		t.Errorf("trust is %.2f after the truth, and %.2f after slander", truth, slander)
	}
}

func TestTheCentralQueueIsFirstComeFirstServed(t *testing.T) {
	plan := planOf(t, "machines: [{cpus: 2}]\nworkload: [{tasks: 3, run: 10s}, {at: 1s, cpus: 2, run: 5s}, {at: 2s, run: 1s}]\npolicies: [{name: c, central_queue: true}]", 1)
	if r := must(Run(t.Context(), plan)); r.Makespan != 26 || math.Abs(r.Wait.Mean-(10+19+23)/5.0) > 1e-9 {
		t.Errorf("got %v", r.Metrics())
	}
}

// Each check of the product's promises is shown a world in which the promise is broken.
func TestBrokenPromisesAreNoticed(t *testing.T) {
	final := &wire.TaskRecord{Final: true, Node: "node", Result: &wire.Result{Attempt: &wire.Attempt{Job: "0"}}}
	for want, sabotage := range map[string]func(*life){
		"1 jobs have been lost":      func(l *life) { clear(l.jobs.open); l.kill(l.machine) },
		"a result after its final":   func(l *life) { l.store(&owner.Commit{Results: []*wire.TaskRecord{final}}) },
		"without a result for each":  func(l *life) { clear(l.jobs.open[0].results); l.jobs.open[0].final = 0 },
		"which is more than it lend": func(l *life) { l.worker.cpus++ },
	} {
		w := newWorld(planOf(t, "limit: 1m\nmachines: [{}]\nworkload: [{tasks: 3, run: 2s}]", 1))
		w.schedule(w.formed+3*time.Second, nil, func() { sabotage(w.machines[0].life) })
		if got := must(w.play(t.Context())).Violations; !slices.ContainsFunc(got, func(v string) bool { return strings.Contains(v, want) }) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestARunEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Run(ctx, planOf(t, "duration: 1000d\nmachines: [{count: 9, sites: 3}]", 1)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// Nothing but this process's own simulated keys can make a signature that is not checked.
func TestASimulatedSignatureDoesNotTravel(t *testing.T) {
	signed := wire.SimulatedKey(wire.GenerateKey().ID).Sign(&wire.Seek{Site: "a"})
	if _, err := signed.Open(new(wire.Seek)); err != nil {
		t.Fatal(err)
	}
	var received wire.Signed
	if err := proto.Unmarshal(wire.Marshal(signed), &received); err != nil {
		t.Fatal(err)
	}
	if _, err := received.Open(new(wire.Seek)); !errors.Is(err, wire.ErrSignature) {
		t.Errorf("got %v", err)
	}
}
