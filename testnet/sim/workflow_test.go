package sim

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/peergrid/peergrid/testnet/scenario"
)

// workflowFile has six tasks of 10 s that need nothing, listed first, and a chain of three of 20 s that ends in one of no time.
func workflowFile(t *testing.T) string {
	var spec, runs []string
	add := func(id, parents string, seconds int) {
		spec = append(spec, fmt.Sprintf(`{"id": %q, "parents": [%s]}`, id, parents))
		runs = append(runs, fmt.Sprintf(`{"id": %q, "runtimeInSeconds": %d}`, id, seconds))
	}
	for i := range 6 {
		add(fmt.Sprint("free", i), "", 10)
	}
	add("last", `"c", "free0"`, 0)
	add("c", `"b"`, 20)
	add("b", `"a"`, 20)
	add("a", "", 20)
	path := filepath.Join(t.TempDir(), "w.json")
	text := fmt.Sprintf(`{"workflow": {"specification": {"tasks": [%s]}, "execution": {"tasks": [%s]}}}`, strings.Join(spec, ","), strings.Join(runs, ","))
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAWorkflowWaitsForParents(t *testing.T) {
	r := play(t, fmt.Sprintf("machines: [{cpus: 20}]\nworkload: [{workflow: '%s', jobs: 2, every: 5s}]", workflowFile(t)), 1)
	if r.Done != 20 || r.Makespan < 65 || r.Makespan > 67 || r.Wait.Max > 1 || len(r.Violations) > 0 {
		t.Errorf("%d tasks were done in %.1f s, and one waited %.1f s; violations: %v", r.Done, r.Makespan, r.Wait.Max, r.Violations)
	}
}

// Min-Min alone would start two of the short tasks.
func TestTheCriticalPathGoesFirst(t *testing.T) {
	s := must(scenario.Parse("s.yaml", fmt.Appendf(nil, "machines: [{cpus: 2}]\nworkload: [{workflow: '%s', estimates: true}]", workflowFile(t))))
	w := newWorld(must(s.Plan(s.Policies[0], 1)))
	must(w.play(t.Context()))
	if !slices.ContainsFunc(w.results, func(r scenario.Task) bool { return r.Started < time.Second && w.plan.Jobs[r.Job].Step.Rank == 60 }) {
		t.Errorf("the chain did not start at once: %+v", w.results)
	}
}

func TestAWorkflowOutlivesItsOwnersRestart(t *testing.T) {
	text := "machines: [{name: a, cpus: 0}, {name: b, cpus: 8}]\nworkload: [{workflow: '%s'}]\nfaults: [{at: 15s, kill: a, for: 15s}]"
	if r := play(t, fmt.Sprintf(text, workflowFile(t)), 1); r.Done != 10 || r.Makespan < 70 || len(r.Violations) > 0 {
		t.Errorf("%d tasks were done in %.1f s; violations: %v", r.Done, r.Makespan, r.Violations)
	}
}

func TestNothingFollowsAFailedTask(t *testing.T) {
	r := play(t, fmt.Sprintf("limit: 1h\nmachines: [{cpus: 8, lies: {failures: 1}}]\nworkload: [{workflow: '%s'}]", workflowFile(t)), 1)
	if r.Failed != 7 || r.Unfinished != 3 || r.Elapsed > 1800 || len(r.Violations) > 0 {
		t.Errorf("%d tasks failed and %d never ran, in %.0f s; violations: %v", r.Failed, r.Unfinished, r.Elapsed, r.Violations)
	}
}

func TestWhatCannotPlayAWorkflowSaysSo(t *testing.T) {
	s := must(scenario.Parse("s.yaml", fmt.Appendf(nil, "machines: [{}]\nworkload: [{workflow: '%s'}]\npolicies: [{name: c, central_queue: true}]", workflowFile(t))))
	if _, err := Run(t.Context(), must(s.Plan(s.Policies[0], 1))); err == nil || !strings.Contains(err.Error(), "s.yaml:3: central_queue and lean cannot play a workflow") {
		t.Error(err)
	}
}
