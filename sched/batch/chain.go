package batch

import (
	"math"
	"slices"
)

// move takes a mover, which runs for leave where it is, to a machine on which it runs for take and costs cost more.
type move struct {
	mover, to         int32
	leave, take, cost float64
}

const longestChain = 8

// excess is max(x, 0) without a branch.
func excess(x float64) float64 { return (x + math.Abs(x)) / 2 }

// try weighs a chain of moves. It starts with any move from the given machine. While the machine that took a task overruns,
// that passes another on, so a chain that comes back after two moves is a swap. The best chain met is made, unless it
// would raise the energy by allowed or more.
func (s *search) try(from int, allowed float64) {
	machines, target := s.machines, s.target
	first := &machines[from]
	if s.budget.used += 6; len(first.moves) == 0 {
		return
	}
	v := first.moves[s.random.IntN(len(first.moves))]
	// sum is the change in energy so far, without the fine of the machine that the last task went to.
	sum := v.cost + first.fine*(excess(first.end-v.leave-target)-excess(first.end-target))
	if sum >= allowed {
		return
	}
	var path, chosen [longestChain]move
	var ends [longestChain]float64 // to undo the path exactly
	length, steps, firstEnd := 0, 0, first.end
	for first.end -= v.leave; ; {
		at := &machines[v.to]
		path[steps], ends[steps] = v, at.end
		steps++
		sum -= at.fine * excess(at.end-target)
		at.end += v.take
		overrun := at.end - target
		if total := sum + at.fine*excess(overrun); total < allowed {
			allowed, length, chosen = total, steps, path
		}
		if overrun <= 0 {
			break
		}
		next, nextSum := -1, allowed
		for i := range at.moves {
			w := &at.moves[i]
			partial := sum + w.cost + at.fine*excess(overrun-w.leave)
			if partial >= allowed {
				continue
			}
			to := &machines[w.to]
			total := partial + to.fine*(excess(to.end+w.take-target)-excess(to.end-target))
			if total >= allowed && partial >= nextSum || slices.ContainsFunc(path[:steps], func(u move) bool { return u.mover == w.mover }) {
				continue
			}
			if total < allowed {
				allowed, length, chosen = total, steps+1, path
				chosen[steps] = *w
			}
			if partial < nextSum {
				next, nextSum = i, partial
			}
		}
		if s.budget.used += int64(len(at.moves)/2 + 4); next < 0 || steps+1 == longestChain {
			break
		}
		v, sum = at.moves[next], nextSum
		at.end -= v.leave
	}
	for i := steps - 1; i >= 0; i-- {
		machines[path[i].to].end = ends[i]
	}
	first.end = firstEnd
	for _, v := range chosen[:length] {
		s.apply(v)
	}
}

func (s *search) apply(v move) {
	t := &s.movers[v.mover]
	from, to := &s.machines[t.at], &s.machines[v.to]
	s.late -= s.lateness(from) + s.lateness(to)
	from.end, from.tasks = from.end-v.leave, from.tasks-1
	to.end, to.tasks = to.end+v.take, to.tasks+1
	s.late += s.lateness(from) + s.lateness(to)
	from.moves = slices.DeleteFunc(from.moves, func(other move) bool { return other.mover == v.mover })
	s.budget.used += int64(len(from.moves)/2 + 8)
	t.at = v.to
	s.offer(v.mover)
}

// offer lists a mover's moves at the machine where it is.
func (s *search) offer(i int32) {
	t := s.movers[i]
	seconds, m := s.Classes[t.class].Seconds, &s.machines[t.at]
	for _, to := range t.options {
		if to != t.at {
			m.moves = append(m.moves, move{i, to, seconds[t.at], seconds[to], s.price[to]*seconds[to] - s.price[t.at]*seconds[t.at]})
		}
	}
}
