package superpeer

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

// maxForeseen bounds the steps in which waiting firm work is laid out. What is left of it is taken to spread evenly.
const maxForeseen = 200_000

// foresee says for each entry of an answer when its worker could start the asker's tasks.
func (c *Core) foresee(now time.Duration, ask *wire.Search, entries []*wire.Entry) {
	if !ask.Needs.GetResources().Valid() {
		return
	}
	b, need, asker := c.board(now), sched.Resources(ask.Needs.Resources.Amount()), peer.ID(ask.Owner)
	firm, cores := make([]*sched.Timeline, len(b.workers)), 0.0
	for i, m := range b.workers {
		firm[i], cores = m.predict(now, b.capacity[i], true), cores+float64(b.capacity[i].CPUs)
	}
	classes := c.waitingClasses()
	slices.SortStableFunc(classes, func(x, y *class) int {
		return cmp.Or(cmp.Compare(y.level(), x.level()), cmp.Compare(x.Wish.GetSubmittedUnixNano(), y.Wish.GetSubmittedUnixNano()))
	})
	grid, rivals, steps, unplaced := &wire.Outlook{Home: c.Has(asker)}, map[peer.ID]bool{}, 0, 0.0
	for _, cl := range classes {
		weighed, left := c.weigh(now, b, cl), float64(cl.Count)
		if len(weighed.Options) == 0 || cl.level() == copies {
			continue
		}
		each := cl.runSeconds(b.speeds/float64(len(b.workers))) * float64(weighed.Need.CPUs) / cores
		if cl.level() == bestEffort {
			grid.Backlog, rivals[cl.owner.id] = grid.Backlog+left*each, true
			continue
		}
		grid.FirmBacklog += left * each
		for ; left > 0 && cl.level() >= guaranteed && steps < maxForeseen; left, steps = left-1, steps+len(weighed.Options) {
			end := func(o sched.Option) float64 { return firm[o.Worker].Start(weighed.Need) + o.Seconds + o.Risk }
			best := slices.MinFunc(weighed.Options, func(x, y sched.Option) int { return cmp.Compare(end(x), end(y)) })
			firm[best.Worker].Book(weighed.Need, best.Setup+best.Seconds)
		}
		if cl.level() >= guaranteed {
			unplaced += left * each
		}
	}
	for _, e := range entries {
		if at, works := b.at[e.Card.Author()]; works {
			most := min(int64(max(1, ask.Needs.Tasks)), wire.MaxCPUs)
			e.Outlook = &wire.Outlook{
				Ready: b.timelines[at].Slots(need, most), FirmReady: firm[at].Slots(need, most),
				FirmBacklog: grid.FirmBacklog, Backlog: grid.Backlog, Rivals: int32(len(rivals)), Home: grid.Home,
			}
			for i, ready := range e.Outlook.FirmReady {
				e.Outlook.FirmReady[i] = math.Min(ready+unplaced, maxSeconds)
			}
		}
	}
}
