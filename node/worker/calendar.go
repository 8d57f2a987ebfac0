package worker

import (
	"cmp"
	"slices"
	"time"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

// maxPerOwner bounds one owner's reservations here.
const maxPerOwner = 32

// reservation is resources set aside for an owner.
type reservation struct {
	id          string
	owner       *owner
	needs       *wire.Needs
	query       *discovery.Query
	need, used  sched.Resources
	from, until time.Duration
}

func (r *reservation) hold() sched.Hold {
	return sched.Hold{Need: r.need, From: r.from.Seconds(), Until: r.until.Seconds()}
}

// reserved reports whether the batch is inside a reservation that still stands.
func (b *Batch) reserved(now time.Duration) bool { return b.inside != nil && now < b.inside.until }

func (c *Core) reservation(o *owner, id string) *reservation {
	if at := slices.IndexFunc(c.calendar, func(r *reservation) bool { return r.owner == o && r.id == id }); at >= 0 {
		return c.calendar[at]
	}
	return nil
}

// reservationsOf names an owner's.
func (c *Core) reservationsOf(o *owner) (ids []string) {
	for _, r := range c.calendar {
		if r.owner == o {
			ids = append(ids, r.id)
		}
	}
	return ids
}

// reserve books what an owner asks for, or says why not. Asking again sets the times afresh.
func (c *Core) reserve(now time.Duration, o *owner, ask *wire.Reserve) (refusal string) {
	old := c.reservation(o, ask.Id)
	query, err := c.queries.Compile(ask.Needs)
	if err != nil || !wire.ValidJobID(ask.Id) || !ask.Needs.GetResources().Valid() {
		return "the reservation is malformed"
	}
	r := &reservation{
		id: ask.Id, owner: o, needs: ask.Needs, query: query, need: ask.Needs.Resources.Amount(),
		from: now + seconds(ask.From, wire.MaxAhead), until: now + seconds(ask.Until, wire.MaxAhead),
	}
	// What is asked again has only drifted by the delay of a message, and must not come to overlap its neighbours by that.
	if old != nil && old.need == r.need && (r.until-old.until).Abs() < time.Minute {
		return ""
	}
	c.unreserve(now, old, "")
	var taken sched.Calendar
	for _, other := range c.calendar {
		taken = append(taken, other.hold())
	}
	for a := range c.running {
		if b := a.Batch; b.firm && !b.reserved(now) {
			left, _ := a.left(now)
			taken = append(taken, sched.Hold{Need: b.Job.need, From: now.Seconds(), Until: now.Seconds() + left})
		}
	}
	switch why, unmet := query.Refusal(c.self, o.contact.Peer(), c.ad), query.Unmet(c.ad); {
	case why != "":
		return why
	case unmet != "":
		return "it does not meet " + unmet
	case len(c.calendar) >= wire.MaxReservations || len(c.reservationsOf(o)) >= maxPerOwner:
		return "it takes no more reservations"
	case r.until <= r.from || r.until-r.from > wire.MaxReserved+time.Minute:
		return "the time asked for is over, or too long"
	case !taken.Admits(r.hold(), c.ad.Lends.Amount()):
		return "it is booked at that time"
	}
	c.calendar, c.effects.Calendar, c.loadChanged = append(c.calendar, r), true, true
	return ""
}

// unreserve ends a reservation, if there is one. With a reason, its owner is told.
func (c *Core) unreserve(now time.Duration, r *reservation, why string) {
	if r == nil {
		return
	}
	c.calendar = slices.DeleteFunc(c.calendar, func(other *reservation) bool { return other == r })
	r.until, c.effects.Calendar, c.loadChanged = now, true, true
	for _, b := range c.queue {
		if b.inside == r {
			c.giveBack(now, b, wire.Outcome_OUTCOME_RETURNED, "")
		}
	}
	if why != "" {
		out := r.owner.reply()
		out.Reserved = append(out.Reserved, &wire.Reserved{Id: r.id, Refusal: why})
	}
}

// reviewCalendar drops the reservations that are over, and those that the volunteer no longer lends enough for.
func (c *Core) reviewCalendar(now time.Duration) {
	var kept sched.Calendar
	for _, r := range slices.Clone(c.calendar) {
		why := r.query.Refusal(c.self, r.owner.contact.Peer(), c.ad)
		switch fits := kept.Admits(r.hold(), c.ad.Lends.Amount()); {
		case now >= r.until:
			c.unreserve(now, r, "")
		case !fits || why != "" && r.from < now+time.Minute:
			c.unreserve(now, r, cmp.Or(why, "its volunteer now lends less"))
		default:
			kept = append(kept, r.hold())
		}
	}
}

func (c *Core) windows(now time.Duration) (list []*wire.Window) {
	for _, r := range c.calendar {
		left := r.need.Minus(r.used)
		unused := &wire.Resources{Cpus: int32(left.CPUs), Memory: left.Memory, Disk: left.Disk, Gpus: int32(left.GPUs)}
		list = append(list, &wire.Window{Resources: unused, From: (r.from - now).Seconds(), Until: (r.until - now).Seconds()})
	}
	return list
}

// Calendar is the form in which the reservations are stored.
func (c *Core) Calendar(now time.Duration, wall time.Time) *wire.Reservations {
	stored := new(wire.Reservations)
	for _, r := range c.calendar {
		stored.List = append(stored.List, &wire.Reservation{
			Id: r.id, Needs: r.needs, With: r.owner.contact, FromUnixNano: wall.Add(r.from - now).UnixNano(), UntilUnixNano: wall.Add(r.until - now).UnixNano(),
		})
	}
	return stored
}

// RestoreCalendar takes the reservations that were stored before a restart.
func (c *Core) RestoreCalendar(now time.Duration, wall time.Time, stored *wire.Reservations) {
	at := func(unixNano int64) time.Duration { return now + time.Unix(0, unixNano).Sub(wall) }
	for _, s := range stored.GetList() {
		if query, err := c.queries.Compile(s.Needs); err == nil {
			c.calendar = append(c.calendar, &reservation{
				id: s.Id, owner: c.owner(s.With), needs: s.Needs, query: query, need: s.Needs.Resources.Amount(), from: at(s.FromUnixNano), until: at(s.UntilUnixNano),
			})
		}
	}
	c.reviewCalendar(now)
}
