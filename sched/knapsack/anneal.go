package knapsack

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

const (
	// steps are taken between looks at the budget.
	steps = 256
	// The heat starts at the loss of a typical change, and falls to this share of it.
	finalHeat = 0.3
	// Prices drift so that each capacity is exceeded this share of the time, by this share of a typical change at each look.
	exceeding, drift = 0.3, 0.02
)

// walk is a choice that annealing changes. It may exceed capacities, at a cost that starts at the resource's
// price and grows with the square of the excess, since between good choices that fit lie those that do not.
type walk struct {
	*search
	random      *rand.Rand
	candidates  []int // the items that may be in a better choice, by rising loss
	choice      []int
	worth       float64
	over, trial []float64
	// slack is for each resource how far below its capacity the cost begins.
	slack []float64
}

// anneal tries changes of one group's item and exchanges between two groups until the budget ends.
func (s *search) anneal() {
	w := &walk{search: s, random: rand.New(rand.NewPCG(s.budget.Seed, 1)), choice: slices.Clone(s.favoured),
		over: make([]float64, s.resources), trial: make([]float64, s.resources), slack: make([]float64, s.resources)}
	for i, it := range s.items {
		if i != s.favoured[it.group] && it.loss <= s.bound-s.value {
			w.candidates = append(w.candidates, i)
		}
	}
	slices.SortFunc(w.candidates, func(a, b int) int { return cmp.Or(cmp.Compare(s.items[a].loss, s.items[b].loss), a-b) })
	if len(w.candidates) == 0 {
		return
	}
	// The cheapest few changes are those that a good choice is made of, so they set the scale.
	core := w.candidates[:min(len(w.candidates), 4*(s.resources+2))]
	var loss, size float64
	for _, i := range core {
		it := &s.items[i]
		loss += it.loss / float64(len(core))
		for r, u := range s.items[s.favoured[it.group]].use {
			size += (u - it.use[r]) * (u - it.use[r]) / float64(len(core))
		}
	}
	size = max(size, 1e-6)
	loss = max(loss, math.Abs(s.bound)*1e-6, 1e-100)
	stiffness := 3 * loss / size
	add(w.slack, s.prices, 0.5/stiffness)
	start, before := s.spent(), s.value
	for spent := start; spent < 1 && !s.proven(); spent = s.spent() {
		heat := loss * math.Pow(finalHeat, (spent-start)/(1-start))
		w.worth = s.totals(w.choice, w.over)
		for range steps {
			w.step(heat, stiffness)
		}
		s.work += steps
		// A resource that is often exceeded grows dearer, and one that seldom is grows cheaper.
		for r, x := range w.over {
			push := -exceeding
			if x > 0 {
				push++
			}
			w.slack[r] = positive(w.slack[r] + push*drift*math.Sqrt(size))
		}
	}
	if s.value > before {
		s.offer(s.best)
	}
}

// pick draws an item that is not chosen now, mostly one of little loss, and gives the one that it would replace.
func (w *walk) pick(bits uint64) (from, to int) {
	u := float64(bits&0xffffff) / (1 << 24)
	to = w.candidates[int(u*u*u*float64(len(w.candidates)))]
	group := w.items[to].group
	if from = w.choice[group]; from == to || from != w.favoured[group] && bits&(1<<24) != 0 {
		to = w.favoured[group]
	}
	return from, to
}

func (w *walk) step(heat, stiffness float64) {
	bits := w.random.Uint64()
	outA, inA := w.pick(bits)
	outB, inB := w.pick(bits >> 25)
	if bits>>63 == 0 || w.items[inA].group == w.items[inB].group {
		outB, inB = inA, inA
	}
	a, b, c, d := &w.items[outA], &w.items[inA], &w.items[outB], &w.items[inB]
	gain := b.value - a.value + d.value - c.value
	var cost, excess float64
	for r, x := range w.over {
		y := x + (b.use[r] - a.use[r]) + (d.use[r] - c.use[r])
		w.trial[r] = y
		excess += positive(y)
		was, is := positive(x+w.slack[r]), positive(y+w.slack[r])
		cost += is*is - was*was
	}
	record := excess == 0 && w.worth+gain > w.value+math.Abs(w.worth)*rounding
	if rise := cost*stiffness - gain; !record && rise > 0 && (rise > 12*heat || rise > heat*w.random.ExpFloat64()) {
		return
	}
	w.choice[b.group], w.choice[d.group] = inA, inB
	w.over, w.trial, w.worth = w.trial, w.over, w.worth+gain
	if record {
		w.best, w.value = append(w.best[:0], w.choice...), w.worth
	}
}
