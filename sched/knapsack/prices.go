package knapsack

import (
	"math"
	"slices"
)

// price finds a price for each resource by subgradient steps. At any prices, the worth of the capacities and
// each group's best profit add up to a bound, and the lowest bound has the prices that say most.
// It leaves a first answer too.
func (s *search) price() {
	const rounds, patience, share = 300, 3, 0.3
	prices, over, direction := make([]float64, s.resources), make([]float64, s.resources), make([]float64, s.resources)
	s.prices, s.favoured = slices.Clone(prices), make([]int, s.groups())
	lightest := s.lightest()
	worst := 0.0
	for g := range s.groups() {
		low := math.Inf(1)
		for _, it := range s.items[s.first[g]:s.first[g+1]] {
			low = min(low, it.value)
		}
		worst += low
	}
	// Each step aims this far below the lowest bound, and less far when that stops paying.
	aim, stale := 0.0, 0
	for round := 0; round < rounds && (round < 8 || s.spent() < share); round++ {
		bound := s.favour(prices)
		if round == 0 {
			aim = (bound - worst) / 4
		}
		if bound < s.bound {
			s.bound, stale = bound, 0
			copy(s.prices, prices)
		} else if stale++; stale == patience {
			aim, stale = aim/2, 0
		}
		s.totals(s.favoured, over)
		for r := range direction {
			if direction[r] = (direction[r] + over[r]) / 2; prices[r] == 0 {
				direction[r] = positive(direction[r])
			}
		}
		length := max(dot(direction, direction), dot(over, over)/16)
		if length == 0 || aim <= (s.bound-worst)*1e-6 {
			break
		}
		for r := range prices {
			prices[r] = positive(prices[r] + direction[r]*(bound-s.bound+aim)/length/2)
		}
	}
	s.favour(s.prices)
	if s.offer(s.favoured); s.best == nil {
		s.offer(lightest)
	}
}

// favour notes each group's best item and each item's loss at the prices, and gives the bound that they prove.
func (s *search) favour(prices []float64) float64 {
	s.scanned()
	bound := dot(prices, s.capacity)
	for g := range s.favoured {
		group, top := s.items[s.first[g]:s.first[g+1]], math.Inf(-1)
		for i := range group {
			it := &group[i]
			if it.loss = dot(prices, it.use) - it.value; -it.loss > top {
				top, s.favoured[g] = -it.loss, s.first[g]+i
			}
		}
		for i := range group {
			group[i].loss += top
		}
		bound += top
	}
	return bound
}

// lightest is the choice that uses least.
func (s *search) lightest() []int {
	choice := make([]int, s.groups())
	for g := range choice {
		least := math.Inf(1)
		for i := s.first[g]; i < s.first[g+1]; i++ {
			if size := dot(s.items[i].use, s.items[i].use); size < least {
				least, choice[g] = size, i
			}
		}
	}
	return choice
}
