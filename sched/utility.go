package sched

import (
	"cmp"
	"math"
	"slices"

	"github.com/peergrid/peergrid/job"
)

// Vendor is what one worker would do for a job.
type Vendor struct {
	// Ready has when each of its slots could start a task.
	Ready []float64
	// Seconds and Cost are those of one task.
	Seconds, Cost         float64
	Success, Availability float64
}

// Outlook is how a job would fare.
type Outlook struct {
	Finish, Cost, Success, Availability float64
	// Vendors indexes those that it would be open to.
	Vendors []int
}

// Wish is what a job wants. Deadline is in seconds from now; it and Budget are +Inf if there is none.
type Wish struct {
	job.Utility
	Deadline, Budget float64
}

// Meets reports whether an outlook is within the deadline and the budget.
func (w Wish) Meets(o Outlook) bool { return o.Finish <= w.Deadline && o.Cost <= w.Budget }

// worth is the utility of an outlook, from 0 to 1, where best has the best of each measure that can be had.
func (w Wish) worth(o, best Outlook) float64 {
	var sum, weights float64
	add := func(c job.Curve, value, ratio float64) {
		if c.Good != c.Bad {
			ratio = min(max((value-c.Bad)/(c.Good-c.Bad), 0), 1)
		}
		sum, weights = sum+c.Weight*ratio, weights+c.Weight
	}
	ratio := func(a, b float64) float64 {
		if a >= b {
			return 1
		}
		return a / b
	}
	add(w.Time, o.Finish, ratio(best.Finish, o.Finish))
	add(w.Cost, o.Cost, ratio(best.Cost, o.Cost))
	add(w.Success, o.Success, ratio(o.Success, best.Success))
	add(w.Availability, o.Availability, ratio(o.Availability, best.Availability))
	return sum / weights
}

func bestOf(outlooks []Outlook) Outlook {
	best := Outlook{Finish: math.Inf(1), Cost: math.Inf(1)}
	for _, o := range outlooks {
		best.Finish, best.Cost = min(best.Finish, o.Finish), min(best.Cost, o.Cost)
		best.Success, best.Availability = max(best.Success, o.Success), max(best.Availability, o.Availability)
	}
	return best
}

// Choose picks the vendors that give a number of tasks the most utility within the deadline and the budget. If no choice
// is within them, it gives the nearest: the fastest that the budget allows, or else the cheapest. There must be a vendor.
func (w Wish) Choose(vendors []Vendor, tasks int) Outlook {
	outlooks := choicesOf(vendors, tasks, func(v Vendor) float64 { return v.Cost })
	if w.Success.Weight+w.Availability.Weight > 0 {
		outlooks = append(outlooks, choicesOf(vendors, tasks, func(v Vendor) float64 {
			return -w.Success.Weight*v.Success - w.Availability.Weight*v.Availability
		})...)
	}
	best := bestOf(outlooks)
	merit := func(o Outlook) []float64 {
		switch {
		case w.Meets(o):
			return []float64{2, w.worth(o, best), float64(len(o.Vendors))}
		case o.Cost <= w.Budget:
			return []float64{1, -o.Finish, -o.Cost}
		}
		return []float64{0, -o.Cost, -o.Finish}
	}
	return slices.MaxFunc(outlooks, func(a, b Outlook) int { return slices.Compare(merit(a), merit(b)) })
}

// choicesOf tries the vendors with the lowest key, then those with the next too, and so on in growing steps up to all.
func choicesOf(vendors []Vendor, tasks int, key func(Vendor) float64) (outlooks []Outlook) {
	order := make([]int, len(vendors))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(key(vendors[a]), key(vendors[b])) })
	for n := 0; n < len(order); {
		for n = min(n+1+n/4, len(order)); n < len(order) && key(vendors[order[n]]) == key(vendors[order[n-1]]); {
			n++
		}
		outlooks = append(outlooks, spread(vendors, order[:n], tasks))
	}
	return outlooks
}

// spread gives each task to the slot that would complete it soonest, as Min-Min does with like tasks.
func spread(vendors []Vendor, chosen []int, tasks int) Outlook {
	by := func(v Vendor, end float64) (n float64) {
		for _, ready := range v.Ready {
			n += max(0, math.Floor((end-ready)/v.Seconds))
		}
		return n
	}
	first := vendors[chosen[0]]
	early, late := 0.0, first.Ready[0]+float64(tasks+1)*first.Seconds
	for late-early > 1e-6*late {
		middle, done := (early+late)/2, 0.0
		for _, i := range chosen {
			done += by(vendors[i], middle)
		}
		if done >= float64(tasks) {
			late = middle
		} else {
			early = middle
		}
	}
	// Several slots may end at the last moment, and only some be needed.
	o, ties := Outlook{Finish: late, Vendors: chosen}, float64(tasks)
	for _, i := range chosen {
		ties -= by(vendors[i], early)
	}
	for _, i := range chosen {
		v := vendors[i]
		sure := by(v, early)
		last := min(by(v, late)-sure, ties)
		share := (sure + last) / float64(tasks)
		ties, o.Cost = ties-last, o.Cost+(sure+last)*v.Cost
		o.Success, o.Availability = o.Success+share*v.Success, o.Availability+share*v.Availability
	}
	return o
}
