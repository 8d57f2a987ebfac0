package superpeer

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

const (
	// horizon, plus a few round trips, is how much work a worker is given ahead. More would spare the
	// super-peer little, and would commit tasks that another worker could have started sooner.
	horizon = 250 * time.Millisecond
	// taskOverhead is the least that a task holds a core for.
	taskOverhead = 0.0005
	// Assumed transfer speeds in bytes per second, within a grid and between grids.
	nearBandwidth, farBandwidth = 50e6, 10e6
	// pendingLife is how long an owner has to take an allocation to its worker.
	pendingLife = 4 * time.Second

	// MaxClasses bounds one owner's demand.
	MaxClasses = 1024
	// maxBooked bounds the tasks that a worker's load is taken to show.
	maxBooked = 4 * wire.MaxCPUs
)

type class struct {
	*wire.Class
	query *discovery.Query
	owner *member
	line  *line
	*progress
}

// progress outlives the messages that update a class.
type progress struct {
	// arrival orders the classes of all owners by when they were first seen.
	arrival uint64
	offloading
}

// line is what an owner's classes share if they have the same needs and refuse the same workers.
// Without it, a thousand jobs of one task would cost a thousand times what one job of a thousand does.
type line struct {
	// options were worked out for a class and a roster.
	options    []sched.Option
	weighedFor *wire.Class
	weighedOn  *roster

	refusals map[*otherGrid]refusal
	sought   *time.Duration
}

type lineKey struct {
	query   *discovery.Query
	exclude string
}

type pending struct {
	id      uint64
	booking *wire.Booking
	expires time.Duration
}

type sentOffer struct {
	number, class uint64
	count         int64
}

func sane(n, limit float64) float64 {
	if !(n > 0) { // Also NaN.
		return 0
	}
	return min(n, limit)
}

const maxSeconds = 365 * 24 * 3600

func cores(bookings []*wire.Booking) (n int32) {
	for _, b := range bookings {
		n += b.Count * b.Resources.Cpus
	}
	return n
}

func (m *member) setLoad(load *wire.Load) {
	booked := int32(0)
	bad := func(b *wire.Booking) bool {
		b.Count, b.Seconds = min(b.Count, maxBooked-booked), sane(b.Seconds, maxSeconds)
		booked += max(0, b.Count)
		return b.Count <= 0 || !b.Resources.Valid()
	}
	m.load = &wire.Load{Running: slices.DeleteFunc(load.Running, bad), Queued: slices.DeleteFunc(load.Queued, bad)}
	m.timeline = nil
	m.unbook(func(p pending) bool { return slices.Contains(load.Seen, p.id) })
}

// unbook drops the pending allocations that match, and reports whether there were any.
func (m *member) unbook(match func(pending) bool) bool {
	before := len(m.pending)
	if m.pending = slices.DeleteFunc(m.pending, match); len(m.pending) < before {
		m.timeline = nil
	}
	return len(m.pending) < before
}

// booked counts the cores of all that the worker has or will soon get.
func (m *member) booked() int32 {
	n := cores(m.load.GetRunning()) + cores(m.load.GetQueued())
	for _, p := range m.pending {
		n += p.booking.Count * p.booking.Resources.Cpus
	}
	return n
}

// bookings lists all that the worker has or will soon get, in order.
func (m *member) bookings() []*wire.Booking {
	all := slices.Concat(m.load.GetRunning(), m.load.GetQueued())
	for _, p := range m.pending {
		all = append(all, p.booking)
	}
	return all
}

func (c *Core) newClass(raw *wire.Class) *class {
	query, err := c.queries.Compile(raw.Needs)
	if err != nil || raw.Count <= 0 || !raw.Needs.GetResources().Valid() {
		return nil
	}
	raw.Count = min(raw.Count, 1<<30)
	return &class{Class: raw, query: query}
}

func (c *Core) setDemand(m *member, demand *wire.Demand) {
	m.unseen = slices.DeleteFunc(m.unseen, func(o sentOffer) bool { return o.number <= demand.OffersSeen })
	before, lines := make(map[uint64]*progress, len(m.classes)), m.lines
	for _, old := range m.classes {
		before[old.Id] = old.progress
	}
	m.classes, m.lines = nil, map[lineKey]*line{}
	for _, raw := range demand.Classes[:min(len(demand.Classes), MaxClasses)] {
		if next := c.newClass(raw); next != nil {
			if next.progress = before[raw.Id]; next.progress == nil {
				c.arrivals++
				next.progress = &progress{arrival: c.arrivals}
			}
			key := lineKey{next.query, string(bytes.Join(raw.Exclude, nil))}
			if next.line = cmp.Or(m.lines[key], lines[key]); next.line == nil {
				next.line = new(line)
			}
			next.owner, m.lines[key] = m, next.line
			for _, o := range m.unseen {
				if o.class == raw.Id {
					next.Count, next.Starved = next.Count-o.count, false
				}
			}
			m.classes = append(m.classes, next)
		}
	}
	if len(demand.Declined) > 0 {
		for _, worker := range c.members {
			worker.unbook(func(p pending) bool {
				return peer.ID(p.booking.Owner) == m.id && slices.Contains(demand.Declined, p.id)
			})
		}
	}
}

func listed(ids [][]byte, id peer.ID) bool {
	return slices.ContainsFunc(ids, func(raw []byte) bool { return peer.ID(raw) == id })
}

// runSeconds is a task's run time at the given speed.
func (cl *class) runSeconds(speed float64) float64 {
	if seconds := sane(cl.Seconds, maxSeconds); seconds > 0 {
		return seconds/speed + taskOverhead
	}
	return sched.UnknownSeconds / speed
}

// cost is the time before the first task can start, and the time of each.
func (cl *class) cost(rtt time.Duration, bandwidth, speed float64, cached bool) (setup, each float64) {
	setup = rtt.Seconds()
	if !cached {
		setup += float64(max(0, cl.SharedBytes)) / bandwidth
	}
	return setup, float64(max(0, cl.TaskBytes))/bandwidth + cl.runSeconds(speed)
}

// weigh describes a member's class to the scheduler.
func (c *Core) weigh(now time.Duration, b *roster, cl *class) sched.Class {
	l := cl.line
	if l.weighedOn != b || !alike(l.weighedFor, cl.Class) {
		l.options, l.weighedFor, l.weighedOn = c.options(b, cl.owner.id, cl.owner.rtt, cl), cl.Class, b
	}
	return sched.Class{Count: int(cl.Count) - cl.held(now), Need: cl.Needs.Resources.Amount(), Options: l.options, Starved: cl.Starved}
}

// alike reports whether two classes of a line are sure to have the same options.
func alike(a, b *wire.Class) bool {
	plain := func(c *wire.Class) bool { return len(c.Avoid)+len(c.Cached)+len(c.Trust) == 0 }
	return a == b || plain(a) && plain(b) && a.Seconds == b.Seconds && a.SharedBytes == b.SharedBytes && a.TaskBytes == b.TaskBytes
}

// options finds the workers that qualify for a class, and what each would take. The owner is rtt away.
func (c *Core) options(b *roster, owner peer.ID, rtt time.Duration, cl *class) []sched.Option {
	matches := slices.DeleteFunc(c.index.Matches(cl.query, discovery.Asker{Owner: owner, Trust: cl.Trust}),
		func(m discovery.Match) bool { return listed(cl.Exclude, m.ID) })
	avoided := func(m discovery.Match) bool { return listed(cl.Avoid, m.ID) }
	if slices.ContainsFunc(matches, func(m discovery.Match) bool { return !avoided(m) }) {
		matches = slices.DeleteFunc(matches, avoided)
	}
	bandwidth := nearBandwidth
	if c.members[owner] == nil {
		bandwidth = farBandwidth
	}
	options := make([]sched.Option, 0, len(matches))
	for _, m := range matches {
		at := b.at[m.ID]
		trip := rtt + b.workers[at].rtt
		o := sched.Option{Worker: at, Rank: m.Rank, Horizon: reach(trip)}
		o.Setup, o.Seconds = cl.cost(trip, bandwidth, m.Ad.Speed, listed(cl.Cached, m.ID))
		if m.ID == owner {
			o.Setup, o.Seconds = 0, cl.runSeconds(m.Ad.Speed)
		}
		c.spare(cl, m, &o)
		options = append(options, o)
	}
	return options
}

// reach is the horizon, in seconds, of a worker that is a given round trip from the owner.
func reach(trip time.Duration) float64 { return (horizon + 4*trip).Seconds() }

// allocate signs a grant, and books it until the worker's load shows it.
func (c *Core) allocate(now time.Duration, b *roster, owner peer.ID, cl *class, weighed sched.Class, g sched.Grant) *wire.Offer {
	worker := b.workers[g.Worker]
	ad := c.index.Ad(worker.id)
	option := weighed.Options[slices.IndexFunc(weighed.Options, func(o sched.Option) bool { return o.Worker == g.Worker })]
	a := &wire.Allocation{
		Id: c.random.Uint64(), Worker: []byte(worker.id), Owner: []byte(owner), Count: int32(g.Count),
		Resources: cl.Needs.Resources, PeriodSeconds: 4 * option.Horizon,
	}
	if cl.Seconds > 0 {
		a.Seconds = option.Seconds
	}
	booking := &wire.Booking{Resources: a.Resources, Count: a.Count, Seconds: option.Seconds, Owner: a.Owner}
	worker.pending = append(worker.pending, pending{a.Id, booking, now + pendingLife})
	c.wakeAfter(now + pendingLife)
	c.summed = false
	for range g.Count {
		b.timelines[g.Worker].Book(weighed.Need, option.Seconds)
	}
	return &wire.Offer{Class: cl.Id, Allocation: c.cfg.Key.Sign(a), Worker: worker.card.Contact, Name: ad.Name, Speed: ad.Speed}
}

func (c *Core) offer(owner *member, cl *class, offer *wire.Offer, count int) {
	owner.offers++
	owner.unseen = append(owner.unseen, sentOffer{owner.offers, cl.Id, int64(count)})
	cl.Count, cl.Starved, c.summed = cl.Count-int64(count), false, false
	out := c.to(owner.id)
	out.Offers = append(out.Offers, offer)
}

// waiting counts the members' tasks that have no allocation.
func (c *Core) waiting() (n int64) {
	for _, m := range c.listed().members {
		for _, cl := range m.classes {
			n += max(0, cl.Count)
		}
	}
	return n
}

// plan runs one round of Min-Min, and picks what to offload from the rest.
func (c *Core) plan(now time.Duration) []*Offload {
	if c.waiting() == 0 {
		return nil
	}
	b := c.board()
	if b.hasRoom(b.farthest) {
		var classes []*class
		for _, m := range b.members {
			classes = append(classes, m.classes...)
		}
		// Among equals the oldest goes first. In the order of the owners' ids, the last owner could wait for ever.
		slices.SortFunc(classes, func(a, b *class) int { return cmp.Compare(a.arrival, b.arrival) })
		weighed := make([]sched.Class, len(classes))
		for i, cl := range classes {
			if cl.Count > 0 {
				weighed[i] = c.weigh(now, b, cl)
			}
		}
		for _, g := range b.apply(c.cfg.Mapping, weighed) {
			cl := classes[g.Class]
			c.offer(cl.owner, cl, c.allocate(now, b, cl.owner.id, cl, weighed[g.Class], g), g.Count)
		}
	}
	return c.pickOffloads(now, b)
}
