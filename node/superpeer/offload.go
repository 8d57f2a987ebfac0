package superpeer

import (
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

// An offload is one question and its answer. The grid asked grants only what it can start within its horizon, and
// keeps no demand, so nothing can be passed on or bounce back, and an idle grid cannot be buried.

const (
	// A class asks a grid again after firstPause, and after twice as long each time that it gets nothing.
	firstPause, longestPause = 100 * time.Millisecond, 2 * time.Second
	// A grid that served this one lately is asked even when it looks full, since our own tasks may be what fills it.
	servedLately = 10 * time.Minute
	maxAsked     = 8
)

// offloading is the state of one class's offloads.
type offloading struct {
	// asked counts the tasks in the latest question. They are not planned here until it is answered or overdue.
	asked   int
	overdue time.Duration
	pauses  map[peer.ID]pause
	sought  *time.Duration
}

type pause struct{ length, until time.Duration }

func (o *offloading) held(now time.Duration) int {
	if now > o.overdue {
		return 0
	}
	return o.asked
}

func (o *offloading) pause(grid peer.ID, until time.Duration) {
	if o.pauses == nil {
		o.pauses = map[peer.ID]pause{}
	}
	o.pauses[grid] = pause{o.pauses[grid].length, until}
}

// Offload is a question for another grid. If To is nil, no known grid can match: look for Buckets in the DHT.
type Offload struct {
	To      *wire.Contact
	Ask     *wire.Offload
	Buckets []string

	owner *member
	state *offloading
}

func (c *Core) pickOffload(now time.Duration, owner *member, cl *class, backlog sched.Backlog) *Offload {
	state := cl.offload
	if backlog.Count <= 0 || state.held(now) > 0 {
		return nil
	}
	grids := slices.DeleteFunc(c.alive(), func(g *otherGrid) bool { return !cl.query.MayMatch(g.Buckets) })
	weights, counts := make([]float64, len(grids)), make([]int, len(grids))
	for i, g := range grids {
		setup, each := cl.cost(owner.rtt+2*g.rtt, farBandwidth, max(sane(g.Speed, 100), 0.01), false)
		counts[i] = backlog.Offloadable(setup + each)
		if counts[i] > 0 && now >= state.pauses[g.id()].until && g.asked < maxAsked {
			weights[i] = float64(g.SpareCpus)
			if g.served != nil && now-*g.served < servedLately {
				weights[i] = max(weights[i], 1)
			}
		}
	}
	i := sched.PickGrid(weights, c.random)
	if i < 0 {
		if math.IsInf(backlog.Next, 1) && (state.sought == nil || now-*state.sought > 15*time.Second) {
			state.sought = &now
			return &Offload{Buckets: cl.query.Buckets()}
		}
		return nil
	}
	ask := proto.CloneOf(cl.Class)
	ask.Count, ask.Starved = int64(counts[i]), false
	state.asked, state.overdue = counts[i], now+horizon+4*grids[i].rtt
	state.pause(grids[i].id(), now+gridTimeout)
	grids[i].asked++
	return &Offload{
		To: grids[i].Super.Contact, owner: owner, state: state,
		Ask: &wire.Offload{Owner: []byte(owner.id), Class: ask, RttSeconds: (owner.rtt + grids[i].rtt).Seconds()},
	}
}

// Offloaded takes the answer to an offload, nil if there was none, and passes its offers to the owner.
func (c *Core) Offloaded(now time.Duration, o *Offload, answer *wire.Offloaded) {
	id, offers := o.To.Peer(), answer.GetOffers()
	length := firstPause
	if len(offers) == 0 {
		length = min(max(2*o.state.pauses[id].length, firstPause), longestPause)
	}
	o.state.asked, o.state.pauses[id], c.replan = 0, pause{length, now + length}, true
	if g := c.others[id]; g != nil {
		if g.asked = max(0, g.asked-1); len(offers) > 0 {
			g.served = &now
		}
	}
	at := slices.IndexFunc(o.owner.classes, func(cl *class) bool { return cl.Id == o.Ask.Class.Id })
	if at < 0 || c.members[o.owner.id] != o.owner {
		return
	}
	for _, offer := range offers {
		// The owner and the worker check the signature.
		var a wire.Allocation
		if proto.Unmarshal(offer.GetAllocation().GetPayload(), &a) == nil && a.Count > 0 {
			c.offer(o.owner, o.owner.classes[at], offer, int(a.Count))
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
		left -= int(cores(slices.DeleteFunc(m.bookings(), func(b *wire.Booking) bool { return c.Has(peer.ID(b.Owner)) })))
	}
	return max(0, left)
}

// TakeIn answers another grid's offload from what this grid's own demand leaves. Call Flush first.
func (c *Core) TakeIn(now time.Duration, ask *wire.Offload) *wire.Offloaded {
	answer := new(wire.Offloaded)
	if ask.Class != nil && !c.Resigned {
		if cl := c.newClass(ask.Class); cl != nil {
			cl.Count = min(cl.Count, int64(c.intakeLeft())/int64(cl.Needs.Resources.Cpus))
			owner, b := peer.ID(ask.Owner), c.board()
			weighed := c.weigh(now, b, owner, time.Duration(sane(ask.RttSeconds, 2)*float64(time.Second)), cl)
			for _, g := range b.minMin([]sched.Class{weighed}) {
				answer.Offers = append(answer.Offers, c.allocate(now, b, owner, cl, weighed, g))
			}
		}
	}
	answer.Summary = c.Summary(now).Signed
	return answer
}
