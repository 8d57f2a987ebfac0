package sched

import (
	"math"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/sched/knapsack"
)

// Bid is a job that competes with others of its owner for the owner's share.
type Bid struct {
	Wish
	Value float64
	// Tasks counts those that are left, running ones too. Each takes Need for Seconds.
	Tasks   int
	Need    Resources
	Seconds float64
	// Levels are the service levels that it may have.
	Levels []string
}

// Bundle is what a bid gets: a service level, and so many tasks at once. It gets none if that is 0.
type Bundle struct {
	Level string
	Tasks int
}

// evictable is the share of its value that a job is expected to keep at best effort, where it may be evicted.
const evictable = 0.9

// Allot chooses a bundle for each bid, so that their total utility is greatest within a share of resources, of whose
// cores only firm may go to work that cannot be evicted. A bundle counts by what it holds on average until the bid's
// deadline, so one with time to spare leaves room for others.
func Allot(bids []Bid, share Resources, firm float64, tariff Tariff) []Bundle {
	problem := knapsack.Problem{Capacity: []float64{float64(share.CPUs), float64(share.Memory), float64(share.Disk), float64(share.GPUs), firm}}
	bundles := make([][]Bundle, len(bids))
	for i, b := range bids {
		var outlooks []Outlook
		items, work := []knapsack.Item{{}}, float64(b.Tasks)*b.Seconds
		bundles[i] = []Bundle{{}}
		most := float64(max(1, min(int64(b.Tasks), b.Need.TimesIn(share))))
		// The fewest at once that meet the deadline.
		fewest := max(1, math.Ceil(float64(b.Tasks)/math.Floor(b.Deadline/b.Seconds)))
		for _, level := range b.Levels {
			cost := work * float64(b.Need.CPUs) / 3600 * tariff.Price(level, 0, b.Seconds)
			for width := fewest; width <= most && cost <= b.Budget; width = max(min(4*width, most), width+1) {
				finish := math.Ceil(float64(b.Tasks)/width) * b.Seconds
				mean := width
				if width == fewest && !math.IsInf(b.Deadline, 1) {
					mean = work / b.Deadline
				}
				use := []float64{mean * float64(b.Need.CPUs), mean * float64(b.Need.Memory), mean * float64(b.Need.Disk), mean * float64(b.Need.GPUs), 0}
				value := b.Value * evictable
				if level != job.BestEffort {
					use[4], value = use[0], b.Value
				}
				items, bundles[i] = append(items, knapsack.Item{Value: value, Use: use}), append(bundles[i], Bundle{level, int(width)})
				outlooks = append(outlooks, Outlook{Finish: finish, Cost: cost, Success: 1, Availability: 1})
			}
		}
		best := bestOf(outlooks)
		for n, o := range outlooks {
			worth := b.worth(o, best)
			// Most of what a job with a deadline is worth lies in meeting it.
			if !math.IsInf(b.Deadline, 1) {
				worth = 0.8 + 0.2*worth
			}
			items[n+1].Value *= worth
		}
		problem.Groups = append(problem.Groups, items)
	}
	chosen := make([]Bundle, len(bids))
	// Every bid can go without, so only a figure that is no number fails, and then none gets anything.
	if solution, err := knapsack.Solve(problem, knapsack.Budget{Iterations: knapsack.Quick}); err == nil {
		for i, item := range solution.Choice {
			chosen[i] = bundles[i][item]
		}
	}
	return chosen
}
