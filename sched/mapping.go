package sched

import (
	"cmp"
	"math"
	"slices"

	"github.com/peergrid/peergrid/sched/batch"
)

// Mapping is a way to map the tasks that an owner's share, priority and rank leave equal.
type Mapping struct {
	// Policy plans them together. What it leaves goes by QoS-guided Min-Min. Without one, classes are served in turn.
	Policy batch.Policy
	// Frugal plans only where that can pay: for tasks of more than one kind, with known times.
	Frugal bool
	// Blind sends a task to the first worker that is free, however slow.
	Blind bool
}

// Default is the mapping of a real super-peer.
func Default() *Mapping { return &Mapping{Policy: batch.Default, Frugal: true} }

// Mappings names the mappings that experiments can choose from.
func Mappings() map[string]*Mapping {
	all := map[string]*Mapping{"first-come": {Blind: true}}
	for name, policy := range batch.Policies() {
		all[name] = &Mapping{Policy: policy}
	}
	all["default"] = Default()
	return all
}

const (
	// Planning takes at most planShare of the work that a round can commit, and at most planSeconds in all.
	planShare, planSeconds = 0.01, 0.01
	// What it takes to begin a plan, for each task, and for each class on each slot.
	taskCost, cellCost = 0.3e-6, 0.5e-6
)

// slot is room on a worker for one task at a time.
type slot struct {
	worker int
	ready  float64
}

// follow has the policy plan a tier's tasks, those of one size at a time, and maps the ones that it would start now.
// It reports whether the round goes on.
func (r *round) follow(tier []int, goOn func() bool) bool {
	tier = slices.DeleteFunc(slices.Clone(tier), func(c int) bool {
		class := &r.classes[c]
		return r.left[c] == 0 || r.Frugal && (class.Guessed || len(tier) == 1) || class.Within > 0 ||
			slices.ContainsFunc(class.Options, func(o Option) bool { return o.Rank != class.Options[0].Rank })
	})
	need := func(c int) Resources { return r.classes[c].Need }
	slices.SortStableFunc(tier, func(a, b int) int {
		return cmp.Or(cmp.Compare(need(b).CPUs, need(a).CPUs), cmp.Compare(need(b).Memory, need(a).Memory))
	})
	for classes := range runs(tier, need) {
		for _, p := range r.plan(classes) {
			for ; p.count > 0; p.count-- {
				at := r.weigh(p.class, p.option)
				if !at.room {
					break
				}
				if r.take(p.class, at); !goOn() {
					return false
				}
			}
		}
	}
	return true
}

// placed is tasks that a plan has on a slot with room.
type placed struct {
	class, count int
	option       *Option
	// start is when the first of them would.
	start float64
}

// plan solves for classes of one size, and gives what starts within the horizon, in order.
func (r *round) plan(classes []int) (all []placed) {
	tasks, shortest := 0, math.Inf(1)
	for _, c := range classes {
		tasks, shortest = tasks+r.left[c], min(shortest, r.classes[c].Options[0].Seconds)
	}
	need, cells := r.classes[classes[0]].Need, 0.0
	for _, w := range r.workers {
		cells += float64(len(classes)) * float64(min(need.TimesIn(w.capacity), int64(tasks)))
	}
	setUp := float64(tasks)*taskCost + cells*cellCost
	if r.Frugal && (r.planned+setUp > planSeconds || r.alike(classes)) {
		return nil
	}
	slots, first, free := r.slots(need, tasks)
	budget := min(planShare*float64(min(free, tasks))*shortest, planSeconds-r.planned) - setUp
	if free == 0 || r.Frugal && budget <= 0 {
		return nil
	}
	problem := &batch.Problem{Ready: make([]float64, len(slots))}
	for i, s := range slots {
		problem.Ready[i] = s.ready
	}
	for _, c := range classes {
		seconds := slices.Repeat([]float64{math.Inf(1)}, len(slots))
		for _, o := range r.classes[c].Options {
			for i := first[o.Worker]; i < first[o.Worker+1]; i++ {
				seconds[i] = o.Setup + o.Seconds + o.Risk
			}
		}
		problem.Classes = append(problem.Classes, batch.Class{Count: r.left[c], Seconds: seconds})
	}
	// A small problem is soon searched through.
	iterations := min(max(budget, 0)*batch.IterationsPerSecond, float64(tasks)*min(20*float64(len(slots)), 100))
	r.planned += setUp + iterations/batch.IterationsPerSecond
	placements := r.Policy(problem, batch.Budget{Iterations: int64(iterations)}).Placements
	// On a slot the shortest goes first, which keeps the mean wait low and the makespan as it is.
	slices.SortStableFunc(placements, func(a, b batch.Placement) int {
		return cmp.Compare(problem.Classes[a.Class].Seconds[a.Machine], problem.Classes[b.Class].Seconds[b.Machine])
	})
	for _, p := range placements {
		s, options := &slots[p.Machine], r.classes[classes[p.Class]].Options
		if s.ready <= r.horizon {
			o := &options[slices.IndexFunc(options, func(o Option) bool { return o.Worker == s.worker })]
			all = append(all, placed{classes[p.Class], int(min(float64(p.Count), 1+(r.horizon-s.ready)/max(o.Seconds, 1e-9))), o, s.ready})
			s.ready += float64(p.Count) * o.Seconds
		}
	}
	slices.SortStableFunc(all, func(a, b placed) int { return cmp.Compare(a.start, b.start) })
	return all
}

// alike reports whether the classes are one kind of task, as a job's first runs and its checks are: they differ at most
// in which workers qualify, and QoS-guided Min-Min sees to that.
func (r *round) alike(classes []int) bool {
	seconds := make([]float64, len(r.workers))
	for _, c := range classes {
		for _, o := range r.classes[c].Options {
			if seconds[o.Worker] != 0 && seconds[o.Worker] != o.Seconds {
				return false
			}
			seconds[o.Worker] = o.Seconds
		}
	}
	return true
}

// slots cuts each worker into at most the given number of slots. A worker's are those from first[worker] up to
// first[worker+1]; free counts the slots that are ready within the horizon.
func (r *round) slots(need Resources, most int) (slots []slot, first []int, free int) {
	for w, worker := range r.workers {
		first = append(first, len(slots))
		for _, ready := range worker.Slots(need, int64(most)) {
			s := slot{w, ready}
			if slots = append(slots, s); s.ready <= r.horizon {
				free++
			}
		}
	}
	return slots, append(first, len(slots)), free
}
