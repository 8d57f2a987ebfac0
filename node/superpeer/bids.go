package superpeer

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/sched"
)

// maxBids bounds the classes of one owner that are weighed against each other; those due first are.
const maxBids = 128

// due is the seconds until a class's deadline, or +Inf.
func (cl *class) due(now time.Duration) float64 {
	if cl.Wish == nil || cl.Wish.Due == nil {
		return math.Inf(1)
	}
	if cl.heard == nil {
		cl.heard = &now
	}
	return sane(*cl.Wish.Due, maxSeconds) - (now - *cl.heard).Seconds()
}

// allot has each owner's classes that say what they value compete for the owner's share. What a class wins is split off
// as a class of its own, which goes ahead of the owner's others of its priority, earliest deadline first.
func (c *Core) allot(now time.Duration, b *roster, classes []*class, weighed []sched.Class, owners int) ([]*class, []sched.Class) {
	if len(classes) < 2 || owners == 0 || len(b.workers) == 0 || !slices.ContainsFunc(classes, func(cl *class) bool { return cl.Wish != nil }) {
		return classes, weighed
	}
	var share sched.Resources
	var tariff sched.Tariff
	for i, m := range b.workers {
		asks := c.index.Ad(m.id).Tariff
		share, tariff.Floor = share.Plus(b.capacity[i]), tariff.Floor+asks.Price()/float64(len(b.workers))
	}
	n := int64(owners)
	share = sched.Resources{CPUs: (share.CPUs + n - 1) / n, Memory: share.Memory / n, Disk: share.Disk / n, GPUs: (share.GPUs + n - 1) / n}
	bidders, aged := make([][]int, owners), make([]int, owners)
	for i, cl := range classes {
		w := weighed[i]
		if w.Count <= 0 {
			continue
		}
		aged[w.Owner] = max(aged[w.Owner], w.Priority-int(cl.Needs.Priority))
		if cl.Wish != nil && len(w.Options) > 0 && (w.Level == bestEffort || w.Level == controlled) && cl.due(now) > 0 {
			bidders[w.Owner] = append(bidders[w.Owner], i)
		}
	}
	admissible := b.admissible(1)
	for owner, list := range bidders {
		slices.SortStableFunc(list, func(x, y int) int { return cmp.Compare(classes[x].due(now), classes[y].due(now)) })
		list = list[:min(len(list), maxBids)]
		bids := make([]sched.Bid, len(list))
		for n, i := range list {
			bids[n] = classes[i].bid(now, b.speeds/float64(len(b.workers)))
		}
		for n, bundle := range sched.Allot(bids, share, math.Ceil(controlledShare*float64(share.CPUs)), tariff) {
			cl, won := classes[list[n]], weighed[list[n]]
			if won.Count = min(won.Count, bundle.Tasks-int(cl.Wish.Out)); won.Count <= 0 {
				continue
			}
			won.Priority, won.Urgency, won.Starved = int(cl.Needs.Priority)+aged[owner], maxUrgency*float64(1+maxBids-n), true
			if cores := int64(won.Count) * won.Need.CPUs; bundle.Level == job.Controlled && cores <= admissible {
				won.Level, won.Firm, admissible = controlled, true, admissible-cores
			}
			weighed[list[n]].Count -= won.Count
			classes, weighed = append(classes, cl), append(weighed, won)
		}
	}
	return classes, weighed
}

func (cl *class) bid(now time.Duration, speed float64) sched.Bid {
	w := cl.Wish
	utility, err := job.ParseUtility(w.Optimize)
	if err != nil {
		utility, _ = job.ParseUtility("") // The default is always there.
	}
	bid := sched.Bid{
		Wish: sched.Wish{Utility: utility, Deadline: cl.due(now), Budget: math.Inf(1)}, Value: cmp.Or(sane(w.Value, 1e9), 1),
		Tasks: int(cl.Count + min(max(w.Out, 0), 1<<30)), Need: cl.Needs.Resources.Amount(), Seconds: cl.runSeconds(speed), Levels: []string{cmp.Or(cl.Needs.Qos, job.BestEffort)},
	}
	if w.Budget != nil {
		bid.Budget = sane(*w.Budget, 1e9)
	}
	// Without a run time, nothing is known of what would meet a deadline.
	if !(cl.Seconds > 0) {
		bid.Deadline, bid.Budget = math.Inf(1), math.Inf(1)
	}
	if w.AnyLevel && cl.level() == bestEffort {
		bid.Levels = append(bid.Levels, job.Controlled)
	}
	return bid
}
