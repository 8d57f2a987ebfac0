// Package dag orders and schedules tasks that depend on one another. It is pure: graphs and times come in as plain data.
package dag

import (
	"fmt"
	"slices"
)

// Edge says that task To needs task From, and that their data takes Seconds to get from one machine to another.
type Edge struct {
	From, To int
	Seconds  float64
}

// CycleError lists tasks of which each needs the one before it, and the first needs the last.
type CycleError struct{ Tasks []int }

func (e *CycleError) Error() string {
	return fmt.Sprint("tasks wait for one another in a cycle: ", e.Tasks)
}

// UpwardRanks gives, for each task, the longest path from its start to the end of the graph, counting the seconds of tasks
// and of edges. Running the highest rank first is critical-path priority. The only error is a *CycleError.
func UpwardRanks(seconds []float64, edges []Edge) ([]float64, error) {
	g, err := link(len(seconds), edges)
	if err != nil {
		return nil, err
	}
	return g.upward(seconds), nil
}

// graph has each task's edges, and an order in which every task follows those that it needs.
type graph struct {
	in, out [][]Edge
	order   []int
}

func link(tasks int, edges []Edge) (*graph, error) {
	g, waits := &graph{make([][]Edge, tasks), make([][]Edge, tasks), make([]int, 0, tasks)}, make([]int, tasks)
	for _, e := range edges {
		g.in[e.To], g.out[e.From] = append(g.in[e.To], e), append(g.out[e.From], e)
		waits[e.To]++
	}
	for t, n := range waits {
		if n == 0 {
			g.order = append(g.order, t)
		}
	}
	for i := 0; i < len(g.order); i++ {
		for _, e := range g.out[g.order[i]] {
			if waits[e.To]--; waits[e.To] == 0 {
				g.order = append(g.order, e.To)
			}
		}
	}
	if len(g.order) == tasks {
		return g, nil
	}
	// Every task that still waits has a parent that does, so walking up from one comes round.
	var path []int
	t := slices.IndexFunc(waits, func(n int) bool { return n > 0 })
	for seen := make([]bool, tasks); !seen[t]; {
		seen[t], path = true, append(path, t)
		t = g.in[t][slices.IndexFunc(g.in[t], func(e Edge) bool { return waits[e.From] > 0 })].From
	}
	path = path[slices.Index(path, t):]
	slices.Reverse(path[1:])
	return nil, &CycleError{path}
}

func (g *graph) upward(seconds []float64) []float64 {
	ranks := make([]float64, len(seconds))
	for _, t := range slices.Backward(g.order) {
		for _, e := range g.out[t] {
			ranks[t] = max(ranks[t], e.Seconds+ranks[e.To])
		}
		ranks[t] += seconds[t]
	}
	return ranks
}
