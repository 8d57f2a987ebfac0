package owner

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// list makes sure that a queue with waiting tasks is in the demand.
func (c *Core) list(q *queue) {
	c.stale = true
	if q.id == 0 {
		c.lastID++
		q.id, c.queues[c.lastID] = c.lastID, q
	}
	if !q.inLine {
		key := q.job.line
		if q == q.job.copies {
			key = ""
		} else if q.job.wishful() {
			key = q.job.Record.Id // All of them compete.
		}
		at, _ := slices.BinarySearchFunc(c.lines[key], q, compareQueues)
		q.inLine, c.lines[key] = true, slices.Insert(c.lines[key], at, q)
	}
}

func compareQueues(a, b *queue) int {
	return cmp.Or(cmp.Compare(b.job.Spec.Priority, a.job.Spec.Priority), cmp.Compare(b.job.Urgency, a.job.Urgency), cmp.Compare(a.id, b.id))
}

// front lists the queues at the head of each line, and drops those that have emptied.
func (c *Core) front() (front []*queue) {
	for key, line := range c.lines {
		kept, seen := 0, 0
		for ; seen < len(line) && kept < perLine; seen++ {
			if q := line[seen]; !q.job.ended && q.waiting() > 0 && !q.direct() && (q.job.chosen || !q.job.picky) {
				line[kept] = q
				kept++
			} else {
				q.inLine = false
			}
		}
		copy(line[seen-kept:], line[:kept])
		clear(line[:seen-kept])
		line = line[seen-kept:]
		if front, c.lines[key] = append(front, line[:kept]...), line; len(line) == 0 {
			delete(c.lines, key)
		}
	}
	slices.SortFunc(front, compareQueues)
	return c.rota.pick(front)
}

func (c *Core) demand(now time.Duration) *wire.Demand {
	d := &wire.Demand{OffersSeen: c.offersSeen, Declined: c.declined}
	c.declined, c.fickle = nil, false
	shut, hold := c.shutOut(now), c.full || c.uncommitted > maxUncommitted || c.recovering()
	front := c.front()
	if hold || len(front) == 0 {
		c.served = now
		return d
	}
	for _, q := range front {
		j := q.job
		class := &wire.Class{
			Id: q.id, Count: int64(q.waiting()), Needs: j.terms.Needs, Seconds: j.seconds, Starved: j.out == 0 && q.reserved == 0,
			Avoid: wire.RawIDs(q.avoid), Urgency: j.Urgency, Paces: c.listPaces(j),
			Exclude: wire.RawIDs(append(j.barred(now), shut...)),
		}
		c.describeData(q, class)
		if j.told = j.seconds; j.usesTrust {
			class.Trust, class.Observed = c.opinions.Ratings(), c.Observed()
		}
		c.describeWish(now, q, class)
		c.restrict(q, class)
		d.Classes, c.fickle = append(d.Classes, class), c.fickle || len(class.Exclude) > 0 || j.usesTrust
		if q == j.copies {
			j.describeCopy(class)
		}
	}
	return d
}

// recovering reports whether, after a restart, a worker has yet to say what it holds. That is not sent out again before.
func (c *Core) recovering() bool {
	for _, w := range c.workers {
		if w.recovering {
			return true
		}
	}
	return false
}

// shutOut lists the workers that could not be reached just now.
func (c *Core) shutOut(now time.Duration) (ids []peer.ID) {
	for id, w := range c.workers {
		if w.shutUntil > now {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func (j *Job) barred(now time.Duration) (ids []peer.ID) {
	for id, b := range j.bars {
		if b.until > now {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Unserved is the oldest class of demand and for how long no offer has come, if any is waiting.
func (c *Core) Unserved(now time.Duration) (*wire.Class, time.Duration) {
	stale, declined, fickle := c.stale, c.declined, c.fickle
	d := c.demand(now)
	if c.stale, c.declined, c.fickle = stale, declined, fickle; len(d.Classes) == 0 || d.Classes[0].Within > 0 || d.Classes[0].Wish != nil || d.Classes[0].Needs.Qos == job.Controlled {
		return nil, 0
	}
	return d.Classes[0], now - c.served
}
