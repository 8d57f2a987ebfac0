package superpeer

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

// pendingLife is how long an owner has to take an allocation to its worker.
const pendingLife = 4 * time.Second

// pending is an allocation that its worker's load does not yet show.
type pending struct {
	id      uint64
	booking *wire.Booking
	expires time.Duration
	// asker is the member, or the other super-peer, that asked for it.
	asker peer.ID
	// doubted says that it keeps no other owner from the worker.
	doubted bool
}

// among tells the allocations that have one of the ids, which it sorts.
func among(ids []uint64) func(pending) bool {
	slices.Sort(ids)
	return func(p pending) bool {
		_, found := slices.BinarySearch(ids, p.id)
		return found
	}
}

// unbook drops the pending allocations that match, and returns them.
func (m *member) unbook(match func(pending) bool) (dropped []pending) {
	m.pending = slices.DeleteFunc(m.pending, func(p pending) bool {
		if !match(p) {
			return false
		}
		dropped, m.timeline = append(dropped, p), nil
		return true
	})
	return dropped
}

// An owner that uses no allocation has had no share, and so would come first for ever. It is doubted once its allocations have held
// workers for pendingLife without one being taken up. It then gets as many as before, but others plan as if it had none.
// The same goes for a super-peer that offloads.

// waste is the time for which an owner's allocations have been held in vain, the last of them until at.
type waste struct{ held, at time.Duration }

// wasteLife is how long that is remembered. It outlasts the owner's link.
const wasteLife = 10 * time.Minute

func (c *Core) countWaste(now time.Duration) {
	for _, p := range c.lapsed {
		c.wasted[p.asker] = waste{c.wasted[p.asker].held + now - (p.expires - pendingLife), now}
	}
	c.lapsed = nil
}

func (c *Core) doubts(asker peer.ID) bool { return c.wasted[asker].held >= pendingLife }

// maxDoubted bounds the tasks that a doubted asker is granted and has not used.
const maxDoubted = 4 * maxBooked

// seenBy is the timelines as an asker sees them, or nil if it is to have no more.
func (c *Core) seenBy(asker peer.ID, b *roster, timelines []*sched.Timeline) []*sched.Timeline {
	if !c.doubts(asker) {
		return timelines
	}
	own, tasks := make([]*sched.Timeline, len(timelines)), 0
	for i, m := range b.workers {
		own[i] = timelines[i].Clone()
		for _, p := range m.pending {
			for n := p.booking.Count; n > 0 && p.doubted && p.asker == asker; n-- {
				if tasks++; tasks > maxDoubted {
					return nil
				}
				own[i].Book(p.booking.Resources.Amount(), p.booking.Seconds)
			}
		}
	}
	return own
}
