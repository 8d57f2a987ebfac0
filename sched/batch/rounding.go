package batch

import (
	"cmp"
	"slices"
)

// dearestFirst orders the indexes of the market's classes.
func (k *market) dearestFirst() []int {
	order, cost := make([]int, len(k.classes)), make([]float64, len(k.classes))
	for i := range order {
		s := k.shares[k.from[i]]
		order[i], cost[i] = i, k.price[s.machine]*s.seconds
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(cost[b], cost[a]), a-b) })
	return order
}

// round turns the last split into whole tasks. It takes the longest first, and gives each to the machine
// that is furthest behind its share, so that the short ones make up for the errors.
func (k *market) round() *draft {
	d, owed := newDraft(k.Problem), make([]float64, len(k.price))
	for _, i := range k.dearestFirst() {
		c, shares, sum, most := k.classes[i], k.shares[k.from[i]:k.from[i+1]], 0.0, 0.0
		for _, s := range shares {
			sum, most = sum+s.weight, max(most, s.weight)
		}
		var behind bids
		bidOf := func(m int) bid {
			return bid{end: k.price[m] * (k.Classes[c].Seconds[m]/2 - owed[m]), machine: int32(m)}
		}
		for _, s := range shares {
			owed[s.machine] += float64(d.left[c]) * s.weight / sum * s.seconds
			if s.weight*20*float64(d.left[c]) >= most {
				behind = append(behind, bidOf(s.machine))
			}
		}
		for behind.order(); d.left[c] > 0; behind.sink(0) {
			m := int(behind[0].machine)
			d.place(c, m)
			owed[m] -= k.Classes[c].Seconds[m]
			behind[0] = bidOf(m)
		}
	}
	return d
}

// pack is for when machines get so few tasks each that rounding leaves large errors. It sets a deadline, and puts each task,
// the dearest first, on the cheapest machine that meets it, or else where it ends soonest. It looks for the best deadline by halving.
func (k *market) pack(best Plan, budget *meter) Plan {
	cost := int64(0)
	for _, c := range k.classes {
		cost += int64((k.Classes[c].Count + 1) * len(k.price) / 2)
	}
	// Large classes round well, and would be slow to pack.
	if best.Makespan < 1.05*k.bound() || cost > 4*int64(len(k.classes)*len(k.price))+1e5 {
		return best
	}
	order, low, high := k.dearestFirst(), k.bound(), best.Makespan
	for range 6 {
		if budget.used += cost; budget.share() > 0.7 {
			break
		}
		d, deadline := newDraft(k.Problem), (low+high)/2
		for _, i := range order {
			for c := k.classes[i]; d.left[c] > 0; {
				cheapest, least, soonest, first := -1, never, 0, never
				for m, s := range k.Classes[c].Seconds {
					end := d.end[m] + s
					if end < first {
						soonest, first = m, end
					}
					if k.price[m]*s < least && end <= deadline {
						cheapest, least = m, k.price[m]*s
					}
				}
				if cheapest < 0 {
					cheapest = soonest
				}
				d.place(c, cheapest)
			}
		}
		plan := d.plan()
		if best = better(best, plan); plan.Makespan > deadline {
			low = deadline
		}
		high = max(low, best.Makespan)
	}
	return best
}
