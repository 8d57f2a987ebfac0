package worker

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

const (
	// A result that is not acknowledged within keepAfter is stored. Storing all would cost every task a write,
	// and one lost to a crash before then is only run again.
	keepAfter = time.Second
	// The files of a job that may have ended while its owner was away are dropped after jobLife.
	jobLife = 10 * time.Minute
	// reportBytes is the size at which a report is closed.
	reportBytes = 4 << 20
)

// Report is the next message for an owner, or nil.
func (c *Core) Report(id peer.ID) *wire.FromWorker {
	o := c.owners[id]
	if o == nil || len(o.news) == 0 && o.answers == nil {
		return nil
	}
	msg, size := o.reply(), 0
	o.answers = nil
	for len(o.news) > 0 && size < reportBytes {
		a := o.news[0]
		o.news, a.told = o.news[1:], true
		switch {
		case a.dropped:
		case a.stage == finished:
			msg.Results, size = append(msg.Results, a.result), size+proto.Size(a.result)
		default:
			msg.Started = append(msg.Started, a.ID)
		}
	}
	return msg
}

// Gather is how long news can wait for more, so that its cost is per batch: half as long as the tasks that are ready to start will last.
func (c *Core) Gather() time.Duration {
	const longest = 0.1 // seconds
	var seconds float64
	for _, b := range c.queue {
		if b.deadline != 0 && b.muster == nil {
			seconds += float64(len(b.queued)) * b.seconds * float64(b.Job.need.CPUs)
		}
	}
	return time.Duration(min(seconds/float64(max(1, c.ad.Lends.Cpus))/2, longest) * float64(time.Second))
}

// Load describes the worker to its super-peer. Unless forced, it is nil when nothing has changed.
func (c *Core) Load(now time.Duration, force bool) *wire.Load {
	if !c.loadChanged && !force {
		return nil
	}
	load := &wire.Load{Seen: c.seen, Reserved: c.windows(now)}
	if force || now >= c.useDue {
		load.Use = c.recentUse(now)
	}
	c.seen, c.loadChanged, c.loadDue = nil, false, now+Keep
	// The queued tasks of a job are taken to overrun their estimate as far as a running one has.
	overrun := map[*Job]float64{}
	booking := func(b *Batch, count int, seconds float64) *wire.Booking {
		return &wire.Booking{Resources: b.Job.Terms.Needs.Resources, Count: int32(count), Seconds: seconds, Owner: b.Owner.Id, Firm: b.firm || b.reserved(now)}
	}
	for _, a := range slices.Backward(c.newestFirst()) {
		b := a.Batch
		left, late := a.left(now)
		if late {
			overrun[b.Job] = max(overrun[b.Job], (now - a.since).Seconds())
		}
		load.Running, c.loadDue = append(load.Running, booking(b, 1, left)), min(c.loadDue, now+goodFor(b, left))
	}
	for _, b := range c.queue {
		if len(b.queued) > 0 {
			load.Queued = append(load.Queued, booking(b, len(b.queued), max(cmp.Or(b.seconds, sched.UnknownSeconds), overrun[b.Job])))
		}
	}
	return load
}

// left is how much longer a running attempt should take. One that has overrun its estimate is taken to need as long again,
// and no estimate is taken to be so good that a long task is about to end.
func (a *Attempt) left(now time.Duration) (seconds float64, overrun bool) {
	expected, elapsed := a.Batch.seconds, (now - a.since).Seconds()
	if expected == 0 {
		return max(sched.UnknownSeconds, elapsed), false
	}
	return max(math.Abs(expected-elapsed), expected/20), elapsed > max(expected, 0.1)
}

// Busy reports whether anything is running or queued.
func (c *Core) Busy() bool { return len(c.running)+len(c.queue) > 0 }

// Tick gives back tasks that have waited out their allocation, and tidies up. It returns the results to store,
// and the absent owners that have something here.
func (c *Core) Tick(now time.Duration) (keep []*Attempt, absent []*wire.Contact) {
	c.loadChanged = c.loadChanged || len(c.running) > 0 && now >= c.loadDue
	c.evictFrozen(now)
	c.reviewCalendar(now)
	for _, b := range c.queue {
		if m := b.muster; b.deadline != 0 && now > b.deadline || m != nil && !m.launched && !m.owner.connected {
			c.giveBack(now, b, wire.Outcome_OUTCOME_RETURNED, "")
		}
	}
	maps.DeleteFunc(c.used, func(_ uint64, at time.Duration) bool { return now-at > time.Minute })
	c.closeJobs(func(j *Job) bool { return j.active == 0 && now-j.idle > jobLife && !j.current })
	for id, o := range c.owners {
		for _, a := range o.attempts {
			switch {
			case a.stage != finished:
			case now-a.since > Keep || !o.connected && !a.result.Ran():
				c.drop(now, a)
			case !a.kept && now-a.since > keepAfter && a.result.Ran():
				a.kept, keep = true, append(keep, a)
			}
		}
		if !o.connected && len(o.attempts)+len(c.reservationsOf(o)) == 0 {
			delete(c.owners, id)
		} else if !o.connected {
			absent = append(absent, o.contact)
		}
	}
	return keep, absent
}

// Results lists the results that owners have yet to acknowledge.
func (c *Core) Results() (all []*Attempt) {
	for _, o := range c.owners {
		for _, a := range o.attempts {
			if a.stage == finished && a.result.Ran() {
				a.kept, all = true, append(all, a)
			}
		}
	}
	return all
}

// Kept is the form in which a finished attempt is stored.
func (a *Attempt) Kept(now time.Duration) *wire.KeptResult {
	return &wire.KeptResult{Owner: a.owner.contact, Result: a.result, KeptSeconds: int64((now - a.since).Seconds())}
}

// Restore takes a result that was stored before a restart.
func (c *Core) Restore(now time.Duration, kept *wire.KeptResult) *Attempt {
	o := c.owner(kept.Owner)
	a := &Attempt{ID: kept.Result.Attempt, owner: o, stage: finished, result: kept.Result, kept: true}
	a.since = now - time.Duration(kept.KeptSeconds)*time.Second
	o.attempts[keyOf(a.ID)] = a
	return a
}

// Holds reports whether anything is held for an owner.
func (c *Core) Holds() bool {
	for _, o := range c.owners {
		if len(o.attempts) > 0 {
			return true
		}
	}
	return false
}

// HasNews reports whether Load or Report has anything to say.
func (c *Core) HasNews() bool {
	for _, o := range c.owners {
		if len(o.news) > 0 || o.connected && o.answers != nil {
			return true
		}
	}
	return c.loadChanged
}

// Delivering reports whether a connected owner has yet to acknowledge a result.
func (c *Core) Delivering() bool {
	for _, o := range c.owners {
		for _, a := range o.attempts {
			if o.connected && a.result.Ran() {
				return true
			}
		}
	}
	return false
}
