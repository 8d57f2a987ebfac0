package knapsack

import (
	"math"
	"slices"
)

// rounding is the relative error that sums are allowed, so that three uses of 0.1 fit in 0.3.
const rounding = 1e-12

type item struct {
	group, index int
	value        float64
	use          []float64
	loss         float64 // what it gives up against its group's best item, at the prices
}

// search is a problem reduced to what matters, and the best that is known about it.
type search struct {
	items     []item
	first     []int // group g is items[first[g]:first[g+1]]
	resources int
	capacity  []float64

	budget Budget
	work   int64

	prices   []float64
	favoured []int // each group's best item at the prices
	bound    float64
	best     []int // nil until something fits
	value    float64
}

// reduce drops the items that can never fit and the capacities that can never be exceeded. Use is counted
// from the least in its group, in units of a typical item's. It reports false if plainly nothing fits.
func reduce(p Problem) (*search, bool) {
	m, count := len(p.Capacity), 0
	least, room := make([]float64, len(p.Groups)*m), slices.Clone(p.Capacity)
	for r, c := range room {
		if c > -math.MaxFloat64 {
			room[r] += math.Abs(c) * rounding
		}
	}
	for g, group := range p.Groups {
		count += len(group)
		for r := range m {
			low := math.MaxFloat64
			for _, it := range group {
				low = min(low, it.use(r))
			}
			least[g*m+r] = low
			room[r] -= low
		}
	}
	if slices.ContainsFunc(room, func(x float64) bool { return x < 0 }) {
		return nil, false
	}
	s := &search{items: make([]item, 0, count), first: []int{0}, bound: math.Inf(1), value: math.Inf(-1)}
	uses := make([]float64, count*m)
	total, most, squares := make([]float64, m), make([]float64, m), make([]float64, m)
	for g, group := range p.Groups {
		clear(most)
		for i, it := range group {
			use, fits := uses[len(s.items)*m:][:m], true
			for r := range use {
				use[r] = it.use(r) - least[g*m+r]
				fits = fits && use[r] <= room[r]
			}
			if fits {
				s.items = append(s.items, item{group: g, index: i, value: it.Value, use: use})
				for r, u := range use {
					most[r] = max(most[r], u)
					squares[r] += u * u
				}
			}
		}
		if len(s.items) == s.first[g] {
			return nil, false
		}
		s.first = append(s.first, len(s.items))
		add(total, most, 1)
	}
	for r := range m {
		if total[r] > room[r] {
			unit := max(math.Sqrt(squares[r]/float64(len(s.items))), 1e-150)
			for _, it := range s.items {
				it.use[s.resources] = it.use[r] / unit
			}
			s.capacity = append(s.capacity, room[r]/unit)
			s.resources++
		}
	}
	for i := range s.items {
		s.items[i].use = s.items[i].use[:s.resources]
	}
	return s, true
}

func (s *search) groups() int { return len(s.first) - 1 }

func (s *search) spent() float64 { return s.budget.Share(s.work) }

// scanned counts a pass over all items as work.
func (s *search) scanned() { s.work += int64(1 + len(s.items)/4) }

func (s *search) proven() bool {
	return s.best != nil && s.value >= s.bound-math.Abs(s.bound)*rounding
}

// totals gives a choice's value, and fills in how far it exceeds each capacity.
func (s *search) totals(choice []int, over []float64) (value float64) {
	clear(over)
	add(over, s.capacity, -1)
	for _, i := range choice {
		value += s.items[i].value
		add(over, s.items[i].use, 1)
	}
	return value
}

// offer makes a choice fit if single changes can, fills the room that is left, and keeps it if it is the best yet.
func (s *search) offer(choice []int) {
	choice = slices.Clone(choice)
	over := make([]float64, s.resources)
	value := s.totals(choice, over)
	change := func(i int) {
		to := &s.items[i]
		from := &s.items[choice[to.group]]
		add(over, from.use, -1)
		add(over, to.use, 1)
		value += to.value - from.value
		choice[to.group] = i
	}
	for excess := overflow(over, over, over); excess > 0; excess = overflow(over, over, over) {
		s.scanned()
		pick, cheapest := -1, math.Inf(1)
		for i := range s.items {
			to := &s.items[i]
			from := &s.items[choice[to.group]]
			if relief := excess - overflow(over, from.use, to.use); relief > excess*1e-9 && (from.value-to.value)/relief < cheapest {
				pick, cheapest = i, (from.value-to.value)/relief
			}
		}
		if pick < 0 {
			return
		}
		change(pick)
	}
	for {
		s.scanned()
		pick, most := -1, 0.0
		for i := range s.items {
			to := &s.items[i]
			from := &s.items[choice[to.group]]
			if to.value-from.value > most && overflow(over, from.use, to.use) == 0 {
				pick, most = i, to.value-from.value
			}
		}
		if pick < 0 {
			break
		}
		change(pick)
	}
	if value > s.value {
		s.best, s.value = choice, value
	}
}

// overflow is the total by which capacities are exceeded once one use has given way to another.
func overflow(over, from, to []float64) (sum float64) {
	from, to = from[:len(over)], to[:len(over)]
	for r, x := range over {
		sum += positive(x + (to[r] - from[r]))
	}
	return sum
}

// positive is max(x, 0) without a branch.
func positive(x float64) float64 { return (x + math.Abs(x)) / 2 }

func add(sum, terms []float64, factor float64) {
	for r, x := range terms {
		sum[r] += factor * x
	}
}

func dot(a, b []float64) (sum float64) {
	b = b[:len(a)]
	for r, x := range a {
		sum += x * b[r]
	}
	return sum
}
