package dag

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/peergrid/peergrid/sched/batch"
)

// Default starts from HEFT's schedule and improves it, so it is never longer.
//
// A round lists the tasks twice: backwards in time, the last to end first, and then forwards in the order that this gave.
// That packs them against each end in turn, and so squeezes idle time out. Between rounds the order is shaken and
// some tasks are freed of their machines. A round that comes out a little worse may be kept, as in annealing.
func Default(p *Problem, b batch.Budget) Schedule {
	forward := newLister(p)
	best := forward.list(p.heftKeys(), nil)
	n, edges := len(p.seconds), 0
	for _, parents := range p.in {
		edges += len(parents)
	}
	// What a pass costs, in iterations. A round cannot be cut short, so none begins unless HEFT's cost leaves room for it.
	pass := int64(n*(3+p.machines/8) + edges/4 + 1)
	used := pass
	room := min(2*b.Share(used), 0.7)
	if b.Share(used) >= 1-room {
		return best
	}
	backward, bound := newLister(&Problem{p.seconds, p.machines, p.reversed()}), LowerBound(p)
	random, keys, pins := rand.New(rand.NewPCG(b.Seed, 0)), make([]float64, n), make([]int, n)
	for now := best; best.Makespan > bound*(1+1e-9); used += 2 * pass {
		share := b.Share(used)
		if share >= 1-room {
			break
		}
		// Shake and freed range from a touch to a fresh start, since graphs differ in what helps.
		shake, freed := math.Pow(30, random.Float64()*1.3-1), math.Pow(float64(n), -random.Float64())*3
		next, fresh := now, random.IntN(2) == 0
		for _, l := range [2]*lister{backward, forward} {
			for t, slot := range next.Slots {
				keys[t], pins[t] = -slot.End+shake*(slot.End-slot.Start)*(random.Float64()-0.5), slot.Machine
				if fresh || random.Float64() < freed {
					pins[t] = -1
				}
			}
			// The soonest end for one task can be bad for those after it, so one is sent elsewhere by chance.
			if t, m := random.IntN(n), random.IntN(p.machines); l == backward && p.seconds[t][m] < never && random.IntN(2) == 0 {
				pins[t] = m
			}
			next, shake = l.list(keys, pins), 0
			fresh = fresh && random.IntN(2) == 0
		}
		heat := (best.Makespan - bound) * 0.02 * (1 - share)
		if next.Makespan <= now.Makespan+heat*random.ExpFloat64() {
			now = next
		}
		if next.Makespan < best.Makespan {
			best = next
		}
	}
	return best
}

// reversed is the graph with time running backwards.
func (g *graph) reversed() *graph {
	turn := func(lists [][]Edge) [][]Edge {
		turned := make([][]Edge, len(lists))
		for t, edges := range lists {
			turned[t] = make([]Edge, len(edges))
			for i, e := range edges {
				turned[t][i] = Edge{e.To, e.From, e.Seconds}
			}
		}
		return turned
	}
	order := slices.Clone(g.order)
	slices.Reverse(order)
	return &graph{in: turn(g.out), out: turn(g.in), order: order}
}

// LowerBound is a makespan that no schedule can beat, even with free transfers. A task has a head and a tail: the longest
// paths before and after it, each task on its fastest machine. Any set of tasks needs the least head among them,
// then their work spread over all machines, then the least tail. The longest path is a bound too.
func LowerBound(p *Problem) (bound float64) {
	n := len(p.seconds)
	// Any weights give a bound. These are in proportion to the speeds, if the machines differ in speed alone.
	weights, total := make([]float64, p.machines), 0.0
	for m := range weights {
		sum := 0.0
		for _, times := range p.seconds {
			if times[m] < never {
				sum += times[m]
			}
		}
		if sum > 1e-100 {
			weights[m] = 1 / sum
		}
		total += weights[m]
	}
	fastest, work := make([]float64, n), make([]float64, n)
	for t, times := range p.seconds {
		fastest[t], work[t] = slices.Min(times), never
		for m, s := range times {
			if s < never {
				work[t] = min(work[t], s*weights[m]/cmp.Or(total, 1))
			}
		}
	}
	heads, tails := make([]float64, n), make([]float64, n)
	for i, t := range p.order {
		for _, e := range p.in[t] {
			heads[t] = max(heads[t], heads[e.From]+fastest[e.From])
		}
		back := p.order[n-1-i]
		for _, e := range p.out[back] {
			tails[back] = max(tails[back], tails[e.To]+fastest[e.To])
		}
		bound = max(bound, heads[t]+fastest[t])
	}
	for _, ends := range [2][2][]float64{{heads, tails}, {tails, heads}} {
		near, far := ends[0], ends[1]
		order := slices.SortedFunc(slices.Values(p.order), func(a, b int) int { return cmp.Compare(near[b], near[a]) })
		// Only sets whose far ends are all at least some length are tried, for a few such lengths.
		lengths := slices.Sorted(slices.Values(far))
		for i := 0; i < n; i += 1 + n/64 {
			sum := 0.0
			for _, t := range order {
				if far[t] >= lengths[i] {
					sum += work[t]
					bound = max(bound, (near[t]+sum+lengths[i])*(1-1e-11)) // less what rounding may have added
				}
			}
		}
	}
	return bound
}
