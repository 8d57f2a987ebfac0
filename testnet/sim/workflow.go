package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// workflows stands in for the owner's flow engine: it holds each task of a workflow back until its parents are done.
type workflows struct {
	// blocked has, for each job that is held back, how many parents it waits for.
	blocked map[int]int
	// released is when a job that was held back was submitted, in the scenario's time.
	released map[int]time.Duration
}

func checkWorkflows(s *scenario.Scenario, policy scenario.Policy) error {
	if s.HasWorkflow() && (policy.CentralQueue || policy.Lean) {
		return &scenario.Error{File: s.File, Line: policy.Line, Cause: errors.New("central_queue and lean cannot play a workflow")}
	}
	return nil
}

// arrive submits a job whose time has come, unless it has parents.
func (w *world) arrive(index int) {
	step := w.plan.Jobs[index].Step
	if step == nil || step.Parents == 0 {
		w.submit(index)
		return
	}
	if w.blocked == nil {
		w.workflows = workflows{map[int]int{}, map[int]time.Duration{}}
	}
	w.blocked[index] = step.Parents
}

// urgency is a job's critical-path priority.
func (w *world) urgency(index int) float64 {
	if step := w.plan.Jobs[index].Step; step != nil {
		return step.Rank
	}
	return 0
}

// unblock submits what waited only for a job that has ended. If that was not done, all that depends on it ends without running.
func (w *world) unblock(index int, stored *storedJob) {
	step := w.plan.Jobs[index].Step
	if step == nil {
		return
	}
	done := stored != nil && stored.results[0].GetResult().GetOutcome() == wire.Outcome_OUTCOME_DONE
	for _, offset := range step.Children {
		switch child := index + offset; {
		case w.blocked[child] == 0: // Another of its parents has failed.
		case !done:
			delete(w.blocked, child)
			w.ended++
			w.unblock(child, nil)
		default:
			if w.blocked[child]--; w.blocked[child] == 0 {
				w.schedule(w.now, nil, func() {
					delete(w.blocked, child)
					w.released[child] = w.now - w.formed
					w.submit(child)
				})
			}
		}
	}
}

// played is the plan with each job at the time when it was submitted, so that waiting for parents does not count as a wait.
func (w *world) played() *scenario.Plan {
	if w.blocked == nil {
		return w.plan
	}
	plan := *w.plan
	plan.Jobs = slices.Clone(plan.Jobs)
	for i, j := range plan.Jobs {
		if at, released := w.released[i]; released {
			plan.Jobs[i].At = at
		} else if j.Step != nil && j.Step.Parents > 0 {
			plan.Jobs[i].At = max(j.At, w.now-w.formed)
		}
	}
	return &plan
}
