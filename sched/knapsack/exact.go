package knapsack

import (
	"math"
	"slices"
)

// state is a choice for the first so many groups.
type state struct {
	use, value, loss float64
	item, previous   int32
}

// programme solves a problem of one constraint, group by group. It keeps only the states that no other beats in
// both use and value, so uses need not be whole numbers, and of these only those that the bound leaves a chance.
// It reports false if it gave up.
func (s *search) programme() bool {
	const always, atMost, share = 4000, 1 << 21, 0.7
	gap := s.bound - s.value + math.Abs(s.bound)*rounding
	states, from, tried := []state{{}}, 0, 0
	var front, merged []state
	for g := range s.groups() {
		front = front[:0]
		for i := s.first[g]; i < s.first[g+1]; i++ {
			it := &s.items[i]
			if it.loss > gap {
				continue
			}
			merged = merged[:0]
			keep := func(next state) {
				if len(merged) == 0 || next.value > merged[len(merged)-1].value {
					merged = append(merged, next)
				}
			}
			rest := front
			for j := from; j < len(states) && states[j].use+it.use[0] <= s.capacity[0]; j++ {
				next := state{states[j].use + it.use[0], states[j].value + it.value, states[j].loss + it.loss, int32(i), int32(j)}
				if next.loss > gap {
					continue
				}
				for ; len(rest) > 0 && (rest[0].use < next.use || rest[0].use == next.use && rest[0].value >= next.value); rest = rest[1:] {
					keep(rest[0])
				}
				keep(next)
			}
			for _, old := range rest {
				keep(old)
			}
			front, merged = merged, front
			cost := 1 + (len(states)-from+len(front))/4
			tried += cost
			s.work += int64(cost)
			if len(states)+len(front) > atMost || tried > always && s.spent() > share {
				return false
			}
		}
		from, states = len(states), append(states, front...)
	}
	if last := states[len(states)-1]; from < len(states) && last.value > s.value {
		s.best, s.value = make([]int, s.groups()), last.value
		for g := range slices.Backward(s.best) {
			s.best[g], last = int(last.item), states[last.previous]
		}
	}
	s.bound = s.value
	return true
}
