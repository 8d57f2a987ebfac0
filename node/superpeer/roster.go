package superpeer

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/overlay/election"
	"github.com/peergrid/peergrid/sched"
)

// roster is what follows from the members and their ads, and so seldom changes.
type roster struct {
	members []*member // by id
	// farthest is the longest round trip to one of them.
	farthest time.Duration
	// buckets is nil until a summary needs it.
	buckets []string

	// The workers as the scheduler sees them. Only board brings the timelines up to date.
	workers   []*member
	at        map[peer.ID]int
	capacity  []sched.Resources
	timelines []*sched.Timeline
	// speeds is the sum of theirs. Their uptimes are few steps, and uptimeOf says which each has.
	speeds   float64
	uptimes  []time.Duration
	uptimeOf []int
}

func (c *Core) listed() *roster {
	if c.roster != nil {
		return c.roster
	}
	r := &roster{at: make(map[peer.ID]int, len(c.members))}
	for _, id := range slices.Sorted(maps.Keys(c.members)) {
		m := c.members[id]
		r.members, r.farthest = append(r.members, m), max(r.farthest, m.rtt)
		if capacity := c.index.Ad(id).GetLends().Amount(); capacity.CPUs > 0 {
			r.at[id] = len(r.workers)
			r.workers, r.capacity = append(r.workers, m), append(r.capacity, capacity)
			uptime := election.Uptime(time.Duration(m.card.UptimeSeconds) * time.Second)
			if !slices.Contains(r.uptimes, uptime) {
				r.uptimes = append(r.uptimes, uptime)
			}
			r.speeds, r.uptimeOf = r.speeds+c.index.Ad(id).Speed, append(r.uptimeOf, slices.Index(r.uptimes, uptime))
		}
	}
	r.timelines, c.roster = make([]*sched.Timeline, len(r.workers)), r
	return r
}

// board is the roster with the workers' present timelines.
func (c *Core) board(now time.Duration) *roster {
	c.stamp(now)
	r := c.listed()
	for i, m := range r.workers {
		if m.timeline == nil || len(m.load.GetReserved()) > 0 {
			m.timeline = m.predict(now, r.capacity[i], false)
		}
		r.timelines[i] = m.timeline
	}
	return r
}

// hasRoom reports whether any worker could start anything for an owner that is rtt away.
func (r *roster) hasRoom(timelines []*sched.Timeline, rtt time.Duration) bool {
	limit := reach(rtt + r.farthest)
	return slices.ContainsFunc(timelines, func(t *sched.Timeline) bool { return t.Start(sched.OneCore) <= limit })
}

func (r *roster) allBuckets() []string {
	if r.buckets == nil {
		set := map[string]bool{}
		for _, m := range r.members {
			for _, bucket := range m.buckets {
				set[bucket] = true
			}
		}
		r.buckets = slices.Sorted(maps.Keys(set))
	}
	return r.buckets
}
