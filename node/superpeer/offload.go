package superpeer

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/sched"
)

// An offload is one question and its answer. The grid asked grants only what it can start within its horizon, and
// keeps no demand, so nothing can be passed on or bounce back, and an idle grid cannot be buried.

const (
	// A grid is asked again after firstPause, and after twice as long each time that it grants nothing:
	// up to longestPause, or, while it has no news of spare cores, up to a task's run time or slowestPause.
	firstPause, longestPause, slowestPause = 100 * time.Millisecond, 2 * time.Second, time.Minute
	// A grid that served this one lately is asked even when it looks full, since our own tasks may be what fills it.
	servedLately = 10 * time.Minute
	maxAsked     = 8
	// An answer has an offer for each worker that takes tasks. Only the first maxOffers count.
	maxOffers = 4096
	// seekEvery is how often the DHT is asked about a need that no known grid meets.
	seekEvery = 15 * time.Second
)

// offloading is the state of one class's offloads.
type offloading struct {
	// asked counts the tasks in the latest question. They are not planned here until it is answered or overdue.
	asked   int
	overdue time.Duration
	// pauses says until when the class leaves each grid alone.
	pauses map[*otherGrid]time.Duration
}

// refusal is how a grid last dealt with a line.
type refusal struct {
	// count is of the answers in a row without an offer, the last of them at a time when the grid's summary had this version.
	count   int
	at      time.Duration
	version *wire.Version
}

func (o *offloading) held(now time.Duration) int {
	if now > o.overdue {
		return 0
	}
	return o.asked
}

// Offload is a question for another grid. If To is nil, no known grid can match: look for Bucket in the DHT.
type Offload struct {
	To     *wire.Contact
	Ask    *wire.Offload
	Bucket string

	class *class
	grid  *otherGrid
}

// odds is the weight of a grid in the draw of whom to ask about a class: 0 if it is not worth asking now.
func (c *Core) odds(now time.Duration, g *otherGrid, cl *class) float64 {
	spare := int(g.SpareCpus) - g.taken - g.asked
	if spare <= 0 && (g.served == nil || now-*g.served > servedLately) || !g.alive() || g.asked >= maxAsked {
		return 0
	}
	last, refused := cl.line.refusals[g]
	doubled := func(first, longest time.Duration) time.Duration {
		return last.at + min(first<<min(last.count, 10), longest)
	}
	switch run := time.Duration(min(cl.runSeconds(1), slowestPause.Seconds()) * float64(time.Second)); {
	case spare > 0 && !refused:
	case spare > 0 && (last.count == 0 || g.Version.After(last.version)):
		if until := doubled(firstPause/2, longestPause); last.count > 0 && now < until {
			c.wakeAfter(until)
			return 0
		}
	case g.asked > 0 && (last.count > 0 || run > longestPause):
		return 0 // One guess at a time.
	case last.count > 0 || run > longestPause:
		if until := doubled(max(firstPause/2, run/16), max(longestPause, run)); now < until {
			c.wakeAfter(until)
			return 0
		}
	}
	if !cl.query.MayHold(g.Summary.Summary) {
		return 0
	}
	return float64(max(spare, 1))
}

func (c *Core) pickOffloads(now time.Duration, b *roster) (offloads []*Offload) {
	weights := make([]float64, len(c.known))
	for _, m := range b.members {
		// stuck is the last class that no grid was worth asking about. The same then goes for its like.
		var stuck *class
		for _, cl := range m.classes {
			switch {
			case cl.Count <= 0 || len(m.unseen) >= maxUnseen || len(c.known) == 0 && cl.line.weighedOn == b && len(cl.line.matches) > 0:
			case cl.held(now) > 0:
				c.wakeAfter(cl.overdue)
			case stuck != nil && stuck.line == cl.line && stuck.Seconds == cl.Seconds:
			default:
				for i, g := range c.known {
					weights[i] = c.odds(now, g, cl)
				}
				if !slices.ContainsFunc(weights, func(w float64) bool { return w > 0 }) {
					stuck = cl
				}
				if o := c.pickOffload(now, b, cl, weights); o != nil {
					offloads = append(offloads, o)
				}
			}
		}
	}
	return offloads
}

func (c *Core) pickOffload(now time.Duration, b *roster, cl *class, weights []float64) *Offload {
	weighed := c.weigh(now, b, cl)
	backlog := sync.OnceValue(func() sched.Backlog { return weighed.Backlog(b.timelines, b.capacity) })
	worthSending := func(g *otherGrid) int {
		setup, each := cl.cost(cl.owner.rtt+2*g.rtt, farBandwidth, max(sane(g.Speed, 100), 0.01), false)
		if cl.Within > 0 && setup+each > cl.Within {
			return 0
		}
		return backlog().Offloadable(setup + each)
	}
	for i, g := range c.known {
		if weights[i] == 0 {
			continue
		}
		if until := cl.pauses[g]; now < until {
			weights[i] = 0
			c.wakeAfter(until)
		} else if worthSending(g) <= 0 {
			weights[i] = 0
		}
	}
	i := sched.PickGrid(weights, c.random)
	if i < 0 {
		return c.seek(now, cl, weighed)
	}
	g := c.known[i]
	ask := proto.CloneOf(cl.Class)
	ask.Count, ask.Starved = int64(worthSending(g)), false
	if cl.pauses == nil {
		cl.pauses = map[*otherGrid]time.Duration{}
	}
	cl.asked, cl.overdue, cl.pauses[g] = int(ask.Count), now+horizon+4*g.rtt, now+GridTimeout
	c.wakeAfter(cl.overdue)
	g.asked++
	return &Offload{
		To: g.Super.Contact, class: cl, grid: g,
		Ask: &wire.Offload{Owner: []byte(cl.owner.id), Class: ask, RttSeconds: (cl.owner.rtt + g.rtt).Seconds()},
	}
}

// seek turns to the DHT, now and then, for a class that no worker here qualifies for.
func (c *Core) seek(now time.Duration, cl *class, weighed sched.Class) (o *Offload) {
	if len(weighed.Options) > 0 || cl.Within > 0 {
		return nil
	}
	if cl.line.sought == nil || now-*cl.line.sought > seekEvery {
		cl.line.sought, o = &now, &Offload{Bucket: rarest(cl.query.Buckets())}
	}
	c.wakeAfter(*cl.line.sought + seekEvery)
	return o
}

// Offloaded takes the answer to an offload, nil if there was none, and passes its offers to the owner.
func (c *Core) Offloaded(now time.Duration, o *Offload, answer *wire.Offloaded) {
	g, l, owner, offers := o.grid, o.class.line, o.class.owner, answer.GetOffers()
	last := refusal{l.refusals[g].count + 1, now, g.Version}
	if g.asked--; len(offers) > 0 {
		g.served, last.count = &now, 0
	}
	if l.refusals == nil {
		l.refusals = map[*otherGrid]refusal{}
	}
	o.class.asked, o.class.pauses[g], l.refusals[g], c.replan = 0, now+firstPause, last, true
	at := slices.IndexFunc(owner.classes, func(cl *class) bool { return cl.Id == o.Ask.Class.Id })
	if at < 0 || c.members[owner.id] != owner {
		return
	}
	left := o.Ask.Class.Count
	for _, offer := range offers[:min(len(offers), maxOffers)] {
		// The owner and the worker check the signature.
		var a wire.Allocation
		if proto.Unmarshal(offer.GetAllocation().GetPayload(), &a) == nil && a.Count > 0 && int64(a.Count) <= left && proto.Size(offer) <= 2*maxCard {
			left -= int64(a.Count)
			c.offer(now, owner, owner.classes[at], offer, int(a.Count))
			g.taken += int(a.Count) * int(o.class.Needs.Resources.Cpus)
		}
	}
}

// intakeLeft is how many more cores other grids may have.
func (c *Core) intakeLeft() int {
	if c.cfg.MaxIntake < 0 {
		return math.MaxInt32
	}
	left := c.cfg.MaxIntake
	for _, m := range c.members {
		all := m.bookings()
		for _, p := range m.pending {
			if p.doubted { // It may yet be used.
				all = append(all, p.booking)
			}
		}
		left -= int(cores(slices.DeleteFunc(all, func(b *wire.Booking) bool { return c.Has(peer.ID(b.Owner)) })))
	}
	return max(0, left)
}

// TakeInFrom answers the offload of another super-peer from what this grid's own demand leaves. Call Flush first.
func (c *Core) TakeInFrom(now time.Duration, from peer.ID, ask *wire.Offload) *wire.Offloaded {
	answer := new(wire.Offloaded)
	if ask.Class != nil && !c.Resigned && len(ask.Owner) <= overlay.MaxID {
		if cl := c.newClass(ask.Class); cl != nil {
			answer.Offers = c.grant(now, from, peer.ID(ask.Owner), time.Duration(sane(ask.RttSeconds, 2)*float64(time.Second)), cl)
		}
	}
	answer.Summary = c.Summary(now).Signed
	return answer
}

// grant maps the class of another grid's owner, which is rtt away.
func (c *Core) grant(now time.Duration, from, owner peer.ID, rtt time.Duration, cl *class) (offers []*wire.Offer) {
	b := c.board(now)
	timelines := c.seenBy(from, b, b.timelines)
	if !b.hasRoom(timelines, rtt) {
		return nil
	}
	cl.Count = min(cl.Count, int64(c.intakeLeft())/int64(cl.Needs.Resources.Cpus))
	weighed := cl.describe(c.options(b, owner, rtt, cl, c.matches(owner, cl)))
	for _, g := range c.assign(b, timelines, []sched.Class{weighed}, []float64{0}) {
		offers = append(offers, c.allocate(now, b, from, owner, cl, weighed, g, false))
	}
	c.sign()
	return offers
}
