package batch

// Budget bounds a search. It ends when either limit is reached, and at once if neither is given.
// Without Spent, the same problem, Seed and Iterations give the same plan.
type Budget struct {
	Seed uint64
	// Iterations counts the changes tried, and other work by what it costs in such tries.
	Iterations int64
	// Spent is a clock. It gives the share of the time allowed that has passed: 0 at first, 1 when it is over.
	Spent func() float64
}

// IterationsPerSecond turns a time into a Budget's Iterations, roughly, for one core of a server.
const IterationsPerSecond = 10e6

// Share is how much of the budget has gone after so many iterations, from 0 to 1 or more.
func (b Budget) Share(iterations int64) (share float64) {
	if b.Iterations > 0 {
		share = float64(iterations) / float64(b.Iterations)
	} else if b.Spent == nil {
		return 1
	}
	if b.Spent != nil {
		share = max(share, b.Spent())
	}
	return share
}

// meter counts work against a budget, in steps of a few nanoseconds.
type meter struct {
	Budget
	used int64
}

const stepsPerIteration = 20

func (m *meter) share() float64 { return m.Share(m.used / stepsPerIteration) }
