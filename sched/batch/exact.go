package batch

import (
	"cmp"
	"slices"
)

// fewTasks is the most for which trying every plan is worth an attempt. Annealing is at its weakest on so few.
const fewTasks = 24

// exhaust tries every plan that could beat the given one, the dearest task first, until the budget's share reaches until.
// It gives the best that it met, and reports whether there can be no better.
func (k *market) exhaust(best Plan, budget *meter, until float64) (_ Plan, proven bool) {
	var tasks []int
	least := make([]float64, len(k.Classes))
	for _, c := range k.classes {
		least[c], tasks = k.cheapest(k.Classes[c].Seconds), append(tasks, slices.Repeat([]int{c}, k.Classes[c].Count)...)
	}
	slices.SortStableFunc(tasks, func(a, b int) int { return cmp.Compare(least[b], least[a]) })
	d, nodes := newDraft(k.Problem), 0
	// place puts task i on machine first or a later one. No plan from here on costs less than worth, or ends before makespan.
	var place func(i, first int, worth, makespan float64) (whole bool)
	place = func(i, first int, worth, makespan float64) bool {
		if i == len(tasks) {
			best = better(best, d.plan())
			return true
		}
		budget.used += int64(2 * len(d.end))
		if nodes++; nodes%256 == 0 && budget.share() >= until {
			return false
		}
		c, floor := tasks[i], max(makespan, k.level(k.price, worth))
		for m := first; m < len(d.end); m++ {
			before, seconds := d.end[m], k.Classes[c].Seconds[m]
			if max(floor, before+seconds) >= best.Makespan*(1-1e-12) {
				continue
			}
			next := 0
			if i+1 < len(tasks) && tasks[i+1] == c {
				next = m // Like tasks need not be tried in every order.
			}
			d.place(c, m)
			if !place(i+1, next, worth+k.price[m]*seconds-least[c], max(makespan, d.end[m])) {
				return false
			}
			d.end[m] = before
			d.placed[c*len(d.end)+m]--
		}
		return true
	}
	worth := 0.0
	for _, c := range tasks {
		worth += least[c]
	}
	proven = place(0, 0, worth, 0)
	return best, proven
}
