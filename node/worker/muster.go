package worker

import (
	"cmp"
	"slices"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

// A worker waits for a gang's launch for musterGrace longer than its owner says that it will try.
const musterGrace, longestMuster = 10 * time.Second, 2 * time.Hour

// muster is the tasks of a gang that are to start here, and all at once.
type muster struct {
	*wire.Muster
	owner   *owner
	batches []*Batch
	// holding says that room has been taken for every task, and the owner told.
	holding, launched bool
}

func (m *muster) need() (sum sched.Resources) {
	for _, b := range m.batches {
		sum = sum.Plus(b.Job.need.Times(int64(len(b.queued))))
	}
	return sum
}

// musters lists those that have yet to start, oldest gang first.
func (c *Core) musters() (all []*muster) {
	for _, b := range c.queue {
		if m := b.muster; m != nil && !m.launched && len(b.queued) > 0 && !slices.Contains(all, m) {
			all = append(all, m)
		}
	}
	slices.SortFunc(all, func(a, b *muster) int {
		return cmp.Or(cmp.Compare(a.SubmittedUnixNano, b.SubmittedUnixNano), cmp.Compare(a.owner.contact.Peer(), b.owner.contact.Peer()),
			cmp.Compare(a.batches[0].Job.key.id, b.batches[0].Job.key.id))
	})
	return all
}

func (c *Core) musterOf(o *owner, turn uint64) *muster {
	for _, m := range c.musters() {
		if m.owner == o && m.Turn == turn {
			return m
		}
	}
	return nil
}

// enlist makes a batch part of a gang. All the batches of a turn come in one message.
func (c *Core) enlist(o *owner, b *Batch, asked *wire.Muster) {
	if b.muster = c.musterOf(o, asked.Turn); b.muster == nil || b.muster.holding {
		b.muster = &muster{Muster: asked, owner: o}
	}
	b.muster.batches, b.period = append(b.muster.batches, b), musterGrace+seconds(asked.PatienceSeconds, longestMuster)
}

// resolveMusters refuses each gang that could not have its room beside the older ones. So a gang only ever waits for
// a younger one, and no two wait for each other. One that holds its room keeps it, since its launch may be on the way.
func (c *Core) resolveMusters(now time.Duration) {
	var room sched.Resources = c.ad.Lends.Amount()
	for _, m := range c.musters() {
		if need := m.need(); m.holding || need.Fits(room) {
			room = room.Minus(need)
			continue
		}
		for _, b := range m.batches {
			c.giveBack(now, b, wire.Outcome_OUTCOME_RETURNED, "")
		}
	}
}

// gather takes room for a batch's gang once all its inputs are here. It reports whether the gang is waiting for room.
func (c *Core) gather(now time.Duration, b *Batch) bool {
	m := b.muster
	if m.holding || slices.ContainsFunc(m.batches, func(b *Batch) bool { return b.deadline == 0 }) {
		return false
	}
	if m.holding = c.claim(now, b, m.need(), 1); m.holding {
		out := m.owner.reply()
		out.Mustered = append(out.Mustered, m.Turn)
	}
	return !m.holding
}

func (c *Core) launch(now time.Duration, o *owner, order *wire.Launch) {
	m := c.musterOf(o, order.Turn)
	if m == nil || !m.holding {
		return
	}
	m.launched = true
	for _, b := range m.batches {
		b.deadline = now + b.period
		for _, a := range b.queued {
			a.Task.Env = append(a.Task.Env, order.Env...)
		}
	}
	c.sortQueue()
}
