package sched

import (
	"math"
	"math/rand/v2"
)

// Backlog is the tasks of one class that their own grid has no room for.
type Backlog struct {
	Count int
	// Next is when the grid would complete the first of them; +Inf if no worker there qualifies.
	Next float64
	// Rate is how many of them it completes in a second from then on.
	Rate float64
}

// Backlog describes the class's tasks as waiting for the given workers.
func (c Class) Backlog(workers []*Timeline, capacity []Resources) Backlog {
	b := Backlog{Count: c.Count, Next: math.Inf(1)}
	for _, o := range c.Options {
		b.Next = min(b.Next, workers[o.Worker].Start(c.Need)+o.Setup+o.Seconds)
		b.Rate += float64(c.Need.TimesIn(capacity[o.Worker])) / o.Seconds
	}
	return b
}

// Offloadable is how many of the tasks would complete sooner on a grid that needs the given time
// for one, delay and transfer included.
func (b Backlog) Offloadable(elsewhere float64) int {
	if elsewhere < b.Next {
		return b.Count
	}
	soonerHere := 1 + math.Floor((elsewhere-b.Next)*b.Rate)
	return int(max(0, float64(b.Count)-soonerHere))
}

// PickGrid draws an index with odds in proportion to the weights, or returns -1 if none is positive.
// Always taking the idlest grid would send every super-peer to the same one.
func PickGrid(weights []float64, random *rand.Rand) int {
	picked, total := -1, 0.0
	for i, w := range weights {
		if w > 0 {
			if total += w; random.Float64()*total < w {
				picked = i
			}
		}
	}
	return picked
}
