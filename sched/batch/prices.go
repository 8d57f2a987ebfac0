package batch

import (
	"cmp"
	"math"
	"slices"
)

// LowerBound is a makespan that no plan can beat. It comes close to the optimum of the linear relaxation,
// in which tasks may be split, and is higher where single tasks are long.
func LowerBound(p *Problem) float64 {
	ceiling := MinMin(p, Budget{}).Makespan
	if ceiling == 0 {
		return 0
	}
	k := newMarket(p, ceiling)
	k.settle(&meter{Budget: Budget{Iterations: 5e6 + int64(len(p.Classes)*len(p.Ready))}}, 1, 16)
	return min(k.bound(), ceiling)
}

// market puts a price on each machine's time, such that all would end together if each task went where it costs least.
//
// Any prices give a lower bound: the tasks cost at least their cheapest, and the machines must sell that much time.
// Good prices also guide a search, since a plan near the bound has nearly every task on a machine that is nearly its cheapest.
type market struct {
	*Problem
	classes []int
	// ceiling is the makespan of a known plan. A machine on which a task would end later is of no use to that task.
	ceiling float64
	// byReady lists the machines, the first ready first.
	byReady []int
	price   []float64
	// relaxed is the best bound that prices have given, and longest is the latest that a task would end if it were alone.
	relaxed, longest float64
	// whole says that all times are whole numbers, and so any makespan.
	whole bool

	// Each class is split among its cheapest machines. Those of classes[i] are shares[from[i]:from[i+1]].
	shares []share
	from   []int
}

type share struct {
	machine         int
	weight, seconds float64
}

func newMarket(p *Problem, ceiling float64) *market {
	k := &market{Problem: p, classes: p.placeable(), ceiling: ceiling * (1 + 1e-12), price: make([]float64, len(p.Ready))}
	k.whole = !slices.ContainsFunc(p.Ready, hasFraction)
	// To begin with, a machine is as dear as it is fast, taken over all tasks.
	seen := make([]float64, len(p.Ready))
	for _, c := range k.classes {
		class, soonest, sum, n := p.Classes[c], never, 0.0, 0.0
		for m, s := range class.Seconds {
			if s < never {
				soonest, sum, n = min(soonest, p.Ready[m]+s), sum+s, n+1
			}
		}
		k.longest, k.whole = max(k.longest, soonest), k.whole && !slices.ContainsFunc(class.Seconds, hasFraction)
		for m, s := range class.Seconds {
			if s < never {
				k.price[m] += float64(class.Count) * s
				seen[m] += float64(class.Count) * sum / n
			}
		}
	}
	for m, total := range k.price {
		k.price[m] = 1
		if total > 0 {
			k.price[m] = min(seen[m]/total, 1e9)
		}
		k.byReady = append(k.byReady, m)
	}
	slices.SortStableFunc(k.byReady, func(a, b int) int { return cmp.Compare(p.Ready[a], p.Ready[b]) })
	return k
}

func hasFraction(x float64) bool { return x != math.Trunc(x) }

func (k *market) bound() float64 {
	if k.whole {
		return max(math.Ceil(k.relaxed), k.longest)
	}
	return max(k.relaxed, k.longest)
}

// cheapest is the least that a task of these times can cost.
func (k *market) cheapest(seconds []float64) float64 {
	least := never
	for m, s := range seconds {
		if cost := k.price[m] * s; cost < least && k.Ready[m]+s <= k.ceiling {
			least = cost
		}
	}
	return least
}

// level is when the machines will have sold time worth so much, at the given prices.
func (k *market) level(price []float64, worth float64) (end float64) {
	rate := 0.0
	for _, m := range k.byReady {
		if rate > 0 && end <= k.Ready[m] {
			break
		}
		rate, worth = rate+price[m], worth+price[m]*k.Ready[m]
		end = worth / rate
	}
	return end
}

// span is how far below the cheapest machine's the weight of a share may be, as a power of e.
const span = 7.0

// settle finds prices within a part of the budget. A class is split among machines in proportion to cost^-sharpness, which
// is smooth enough for the loads to be evened out by rescaling. The sharpness doubles until it is 2^last.
func (k *market) settle(budget *meter, part float64, last int) {
	const first = 2
	start := budget.share()
	for doublings, tries := first, 0; ; {
		k.split(doublings)
		budget.used += int64(len(k.classes)*len(k.price)/2 + 2*len(k.shares))
		even := k.balance(budget, start+(part-start)*float64(doublings-first+1)/float64(last-first+1), doublings)
		if tries++; even || tries == 8 {
			doublings, tries = doublings+1, 0
		}
		if doublings > last || budget.share() >= part {
			return
		}
	}
}

// split shares the classes out at the present prices, and notes the bound that these give.
func (k *market) split(doublings int) {
	k.shares, k.from = k.shares[:0], append(k.from[:0], 0)
	worth, stretch := 0.0, math.Exp(span/float64(int(1)<<doublings))
	for _, c := range k.classes {
		class := k.Classes[c]
		least := k.cheapest(class.Seconds)
		worth += float64(class.Count) * least
		for m, s := range class.Seconds {
			if cost := k.price[m] * s; cost <= least*stretch && k.Ready[m]+s <= k.ceiling {
				weight := 1.0
				if cost > least {
					weight = least / cost
					for range doublings {
						weight *= weight
					}
				}
				k.shares = append(k.shares, share{m, weight, s})
			}
		}
		k.from = append(k.from, len(k.shares))
	}
	if worth > 0 {
		k.relaxed = max(k.relaxed, k.level(k.price, worth)*(1-1e-11)) // less what rounding may have added
	}
}

// balance scales each machine's weights until the loads are even, and moves the prices to match.
// It reports false if the prices have further to go than this split can show.
func (k *market) balance(budget *meter, until float64, doublings int) (done bool) {
	n, sharpness := len(k.price), float64(int(1)<<doublings)
	scale, push, load, fixed := slices.Repeat([]float64{1}, n), make([]float64, n), make([]float64, n), make([]float64, n)
	var open []int
	for i, c := range k.classes {
		if shares := k.shares[k.from[i]:k.from[i+1]]; len(shares) == 1 {
			fixed[shares[0].machine] += float64(k.Classes[c].Count) * shares[0].seconds
		} else {
			open = append(open, i)
		}
	}
	logs := make([]float64, n)
	for range 40 {
		copy(load, fixed)
		for _, i := range open {
			shares, sum := k.shares[k.from[i]:k.from[i+1]], 0.0
			for _, s := range shares {
				sum += s.weight * scale[s.machine]
			}
			each := float64(k.Classes[k.classes[i]].Count) / sum
			for _, s := range shares {
				load[s.machine] += each * s.weight * scale[s.machine] * s.seconds
			}
		}
		budget.used += int64((len(k.shares)-len(k.classes))/2 + 2*len(open) + 8*n)
		worth, off := 0.0, 0.0
		for m, price := range k.price {
			worth += price * load[m]
		}
		if worth == 0 {
			return true
		}
		end := k.level(k.price, worth)
		for m, price := range k.price {
			room := max(end-k.Ready[m], 0)
			off += price * math.Abs(room-load[m]) / worth
			// Momentum carries a change along a chain of machines, which rescaling alone does slowly. A step back drops it.
			step := math.Log((room + 1e-9*end) / (load[m] + 1e-9*end))
			if step*push[m] < 0 {
				push[m] = 0
			}
			push[m] = max(-1, min(0.9*push[m]+step, 1))
			logs[m] = max(-span/2, min(logs[m]+push[m], span/2))
			scale[m] = math.Exp(logs[m])
		}
		if done = off < 0.1/sharpness || budget.share() >= until; done {
			break
		}
	}
	top := 0.0
	for m := range k.price {
		k.price[m] *= math.Exp(-logs[m] / sharpness)
		top = max(top, k.price[m])
	}
	for m := range k.price {
		k.price[m] /= top
	}
	for i := range k.shares {
		k.shares[i].weight *= scale[k.shares[i].machine]
	}
	return done
}
