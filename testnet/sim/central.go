package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/peergrid/peergrid/testnet/scenario"
)

// centralQueue is a yardstick that uses none of the product: tasks start in the order of their arrival, on whichever
// slots are free first. It knows no latency, churn, faults or requirements, and a wide task may span machines.
func centralQueue(plan *scenario.Plan) scenario.Result {
	type slot struct {
		free time.Duration
		node int
	}
	var slots []slot // by when they are free
	for i, n := range plan.Nodes {
		slots = append(slots, slices.Repeat([]slot{{node: i}}, n.CPUs)...)
	}
	var done []scenario.Task
	elapsed := plan.Duration
	for index, j := range plan.Jobs {
		width := max(j.Limits.CPUs, 1)
		for task := 0; task < j.Tasks && width <= len(slots); task++ {
			last := slots[width-1]
			start := max(j.At, last.free)
			end := min(start+plan.RunOf(index, task, last.node), plan.Limit+1)
			for range width {
				taken := slot{end, slots[0].node}
				at, _ := slices.BinarySearchFunc(slots[1:], end, func(s slot, end time.Duration) int { return cmp.Compare(s.free, end) })
				copy(slots, slots[1:at+1])
				slots[at] = taken
			}
			if elapsed = max(elapsed, min(end, plan.Limit)); end <= plan.Limit {
				done = append(done, scenario.Task{Job: index, Worker: last.node, Started: start, Ended: end, Attempts: 1})
			}
		}
	}
	return plan.Result(scenario.Simulator, elapsed, done, slices.Repeat([]string{"central"}, len(plan.Nodes)))
}
