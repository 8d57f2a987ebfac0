package superpeer

import (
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
	// offload outlives the messages that update the class.
	offload *offloading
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
	m.pending = slices.DeleteFunc(m.pending, func(p pending) bool { return slices.Contains(load.Seen, p.id) })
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
	return &class{Class: raw, query: query, offload: new(offloading)}
}

func (c *Core) setDemand(m *member, demand *wire.Demand) {
	m.unseen = slices.DeleteFunc(m.unseen, func(o sentOffer) bool { return o.number <= demand.OffersSeen })
	before := map[uint64]*offloading{}
	for _, old := range m.classes {
		before[old.Id] = old.offload
	}
	m.classes = nil
	for _, raw := range demand.Classes[:min(len(demand.Classes), MaxClasses)] {
		if next := c.newClass(raw); next != nil {
			if old := before[raw.Id]; old != nil {
				next.offload = old
			}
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
			worker.pending = slices.DeleteFunc(worker.pending, func(p pending) bool {
				return peer.ID(p.booking.Owner) == m.id && slices.Contains(demand.Declined, p.id)
			})
		}
	}
}

// board is the workers as the scheduler sees them.
type board struct {
	workers   []*member
	at        map[peer.ID]int
	capacity  []sched.Resources
	timelines []*sched.Timeline
}

func (c *Core) board() *board {
	b := &board{at: map[peer.ID]int{}}
	for _, m := range c.sorted() {
		capacity := c.index.Ad(m.id).GetLends().Amount()
		if capacity.CPUs == 0 {
			continue
		}
		timeline := sched.NewTimeline(capacity)
		for _, booking := range m.bookings() {
			for range booking.Count {
				timeline.Book(booking.Resources.Amount(), max(booking.Seconds, taskOverhead))
			}
		}
		b.at[m.id] = len(b.workers)
		b.workers, b.capacity, b.timelines = append(b.workers, m), append(b.capacity, capacity), append(b.timelines, timeline)
	}
	return b
}

func (b *board) minMin(classes []sched.Class) []sched.Grant {
	scratch := make([]*sched.Timeline, len(b.timelines))
	for i, t := range b.timelines {
		scratch[i] = t.Clone()
	}
	return sched.MinMin(scratch, classes)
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

// weigh finds the workers that qualify for a class, and what each would take. The owner is rtt away.
func (c *Core) weigh(now time.Duration, b *board, owner peer.ID, rtt time.Duration, cl *class) sched.Class {
	matches := slices.DeleteFunc(c.index.Matches(cl.query, discovery.Asker{Owner: owner, Trust: cl.Trust}),
		func(m discovery.Match) bool { return listed(cl.Exclude, m.ID) })
	avoided := func(m discovery.Match) bool { return listed(cl.Avoid, m.ID) }
	if preferred := slices.DeleteFunc(slices.Clone(matches), avoided); len(preferred) > 0 {
		matches = preferred
	}
	bandwidth := nearBandwidth
	if c.members[owner] == nil {
		bandwidth = farBandwidth
	}
	weighed := sched.Class{Count: int(cl.Count) - cl.offload.held(now), Need: cl.Needs.Resources.Amount(), Starved: cl.Starved}
	for _, m := range matches {
		trip := rtt + c.members[m.ID].rtt
		o := sched.Option{Worker: b.at[m.ID], Rank: m.Rank, Horizon: (horizon + 4*trip).Seconds()}
		o.Setup, o.Seconds = cl.cost(trip, bandwidth, m.Ad.Speed, listed(cl.Cached, m.ID))
		if m.ID == owner {
			o.Setup, o.Seconds = 0, cl.runSeconds(m.Ad.Speed)
		}
		weighed.Options = append(weighed.Options, o)
	}
	return weighed
}

// allocate signs a grant, and books it until the worker's load shows it.
func (c *Core) allocate(now time.Duration, b *board, owner peer.ID, cl *class, weighed sched.Class, g sched.Grant) *wire.Offer {
	worker := b.workers[g.Worker]
	ad := c.index.Ad(worker.id)
	option := weighed.Options[slices.IndexFunc(weighed.Options, func(o sched.Option) bool { return o.Worker == g.Worker })]
	a := &wire.Allocation{
		Id: c.random.Uint64(), Worker: []byte(worker.id), Owner: []byte(owner), Class: cl.Id, Count: int32(g.Count),
		Resources: cl.Needs.Resources, PeriodSeconds: 4 * option.Horizon,
	}
	if cl.Seconds > 0 {
		a.Seconds = option.Seconds
	}
	booking := &wire.Booking{Resources: a.Resources, Count: a.Count, Seconds: option.Seconds, Owner: a.Owner}
	worker.pending = append(worker.pending, pending{a.Id, booking, now + pendingLife})
	for range g.Count {
		b.timelines[g.Worker].Book(weighed.Need, option.Seconds)
	}
	return &wire.Offer{Allocation: c.cfg.Key.Sign(a), Worker: worker.card.Contact, Name: ad.Name, Speed: ad.Speed}
}

func (c *Core) offer(owner *member, cl *class, offer *wire.Offer, count int) {
	owner.offers++
	owner.unseen = append(owner.unseen, sentOffer{owner.offers, cl.Id, int64(count)})
	cl.Count, cl.Starved = cl.Count-int64(count), false
	out := c.to(owner.id)
	out.Offers = append(out.Offers, offer)
}

// Waiting counts the members' tasks that have no allocation.
func (c *Core) Waiting() (n int64) {
	for _, m := range c.members {
		for _, cl := range m.classes {
			n += max(0, cl.Count)
		}
	}
	return n
}

// plan runs one round of Min-Min, and picks what to offload from the rest.
func (c *Core) plan(now time.Duration) (offloads []*Offload) {
	if c.Waiting() == 0 {
		return nil
	}
	b := c.board()
	var owners []*member
	var classes []*class
	var weighed []sched.Class
	for _, m := range c.sorted() {
		for _, cl := range m.classes {
			if cl.Count > 0 {
				owners, classes, weighed = append(owners, m), append(classes, cl), append(weighed, c.weigh(now, b, m.id, m.rtt, cl))
			}
		}
	}
	for _, g := range b.minMin(weighed) {
		owner, cl := owners[g.Class], classes[g.Class]
		c.offer(owner, cl, c.allocate(now, b, owner.id, cl, weighed[g.Class], g), g.Count)
		weighed[g.Class].Count -= g.Count
	}
	for i, cl := range classes {
		if o := c.pickOffload(now, owners[i], cl, weighed[i].Backlog(b.timelines, b.capacity)); o != nil {
			offloads = append(offloads, o)
		}
	}
	return offloads
}
