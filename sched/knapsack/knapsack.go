// Package knapsack chooses one item from each group so that the total value is greatest and no capacity is
// exceeded: the multiple-choice multidimensional knapsack. What the groups, items and resources stand for
// is left to the caller.
package knapsack

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/peergrid/peergrid/sched/batch"
)

// Item is one way to serve a group. An item with no value and no use stands for serving it not at all.
type Item struct {
	Value float64
	// Use is how much it takes of each resource. Resources past its end are not used.
	Use []float64
}

// Problem asks for exactly one item from each group. A capacity may be infinite.
type Problem struct {
	Groups   [][]Item
	Capacity []float64
}

// Solution is a choice that fits.
type Solution struct {
	Choice []int // for each group, the index of its item
	Value  float64
	// Bound is a value that no choice exceeds. It equals Value where that is proven to be the best.
	Bound float64
}

// ErrInfeasible says that no choice was found to fit. With one constraint there is none; with several the
// search may have missed it. It is never returned if every group has an item that uses nothing.
var ErrInfeasible = errors.New("no choice fits the capacities")

// Budget bounds the search. An iteration is one exchange tried, or other work of the same cost.
type Budget = batch.Budget

// Quick is a number of Iterations for a scheduler's round: tens of groups in a third of a millisecond.
const Quick = 5000

// Solve is exact where at most one capacity can be exceeded, unless the dynamic programme outgrows the
// budget, as it can when value is proportional to use. Otherwise it searches until the budget ends.
// Even an empty budget gives a greedy answer.
func Solve(p Problem, budget Budget) (Solution, error) {
	if err := p.check(); err != nil {
		return Solution{}, err
	}
	s, ok := reduce(p)
	if !ok {
		return Solution{}, ErrInfeasible
	}
	s.budget = budget
	s.price()
	if !s.proven() && (s.resources > 1 || !s.programme()) {
		s.anneal()
	}
	if s.best == nil {
		return Solution{}, ErrInfeasible
	}
	solution := Solution{Choice: make([]int, len(p.Groups))}
	for g, i := range s.best {
		solution.Choice[g] = s.items[i].index
		solution.Value += s.items[i].value
	}
	solution.Bound = s.bound
	if s.proven() {
		solution.Bound = solution.Value
	}
	return solution, nil
}

func (p Problem) check() error {
	if slices.ContainsFunc(p.Capacity, math.IsNaN) {
		return errors.New("a capacity is not a number")
	}
	odd := func(x float64) bool { return !(math.Abs(x) < 1e150) }
	for g, group := range p.Groups {
		for i, it := range group {
			if len(it.Use) > len(p.Capacity) {
				return fmt.Errorf("item %d of group %d uses %d resources, and there are %d", i, g, len(it.Use), len(p.Capacity))
			}
			if odd(it.Value) || slices.ContainsFunc(it.Use, odd) {
				return fmt.Errorf("item %d of group %d has a value or use that is not finite", i, g)
			}
		}
	}
	return nil
}

func (it Item) use(r int) float64 {
	if r < len(it.Use) {
		return it.Use[r]
	}
	return 0
}
