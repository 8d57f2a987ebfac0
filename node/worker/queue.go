package worker

import (
	"cmp"
	"slices"
	"time"

	"github.com/peergrid/peergrid/sched"
)

// precedence orders the queue. Batches with the same go in the order that they came.
func (b *Batch) precedence() int {
	switch {
	case b.muster != nil && b.muster.launched:
		return 3
	case b.inside != nil:
		return 2
	case b.evicts:
		return 1
	}
	return 0
}

func (c *Core) enqueue(b *Batch) {
	if c.queue = append(c.queue, b); b.precedence() > 0 {
		c.sortQueue()
	}
}

func (c *Core) sortQueue() {
	slices.SortStableFunc(c.queue, func(a, b *Batch) int { return cmp.Compare(b.precedence(), a.precedence()) })
}

// Next starts the first attempt whose inputs are here, if it fits. A later one never overtakes it, so that a wide task is not starved.
func (c *Core) Next(now time.Duration) *Attempt {
	c.queue = slices.DeleteFunc(c.queue, func(b *Batch) bool { return len(b.queued) == 0 })
	for _, b := range c.queue {
		need, wanted := b.Job.need, int64(len(b.queued))
		if r := b.inside; r != nil {
			if wanted = min(wanted, need.TimesIn(r.need.Minus(r.used))); now < r.from {
				continue
			}
		}
		switch {
		case b.deadline == 0 || wanted <= 0:
		case b.muster != nil && b.muster.launched:
			return c.start(now, b)
		case b.muster != nil:
			if c.gather(now, b) {
				return nil
			}
		case c.claim(now, b, need, wanted):
			return c.start(now, b)
		default:
			return nil
		}
	}
	return nil
}

// claim takes room for one of a batch's tasks, if there is any. If not, it evicts what the batch may, for as many as wanted.
func (c *Core) claim(now time.Duration, b *Batch, need sched.Resources, wanted int64) bool {
	if need.Fits(c.free) {
		c.free = c.free.Minus(need)
		return true
	}
	if b.inside == nil && !b.evicts {
		return false
	}
	coming, all, why := c.free, c.free, "guaranteed work took its place"
	if b.inside != nil {
		why = "a reservation took its place"
	}
	victims := slices.DeleteFunc(c.newestFirst(), func(a *Attempt) bool {
		leaving := a.evicted != "" || a.dropped
		safe := a.Batch.reserved(now) || a.Batch.firm && b.inside == nil
		if leaving {
			coming = coming.Plus(a.Batch.Job.need)
		}
		if leaving || !safe {
			all = all.Plus(a.Batch.Job.need)
		}
		return leaving || safe
	})
	// Evicting part of a gang stops all of it.
	cost := func(a *Attempt) (n int) {
		if a.Batch.muster != nil {
			n++
		}
		if a.Batch.firm {
			n += 2
		}
		return n
	}
	slices.SortStableFunc(victims, func(x, y *Attempt) int { return cmp.Compare(cost(x), cost(y)) })
	if wanted = min(wanted, need.TimesIn(all)); wanted > 0 {
		b.deadline = max(b.deadline, now+b.period)
	}
	for ; wanted > 0 && !need.Times(wanted).Fits(coming); victims = victims[1:] {
		c.evict(victims[0], why)
		coming = coming.Plus(victims[0].Batch.Job.need)
	}
	return false
}

// start runs a batch's next attempt in room that has been taken for it.
func (c *Core) start(now time.Duration, b *Batch) *Attempt {
	a := b.queued[0]
	b.queued, c.running[a] = b.queued[1:], true
	if b.inside != nil {
		b.inside.used = b.inside.used.Plus(b.Job.need)
	}
	c.charge(now, a, 1)
	c.enter(now, a, running)
	return a
}

// vacate frees the room of an attempt that has run.
func (c *Core) vacate(now time.Duration, a *Attempt) {
	b := a.Batch
	delete(c.running, a)
	if c.free = c.free.Plus(b.Job.need); b.inside != nil {
		b.inside.used = b.inside.used.Minus(b.Job.need)
	}
	c.charge(now, a, -1)
}
