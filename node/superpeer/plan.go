package superpeer

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

// unsigned is an offer that is yet to get its allocation.
type unsigned struct {
	offer      *wire.Offer
	allocation *wire.Allocation
}

// Signing is most of the work of a large round, so it is shared out among the cores, signedTogether at a time.
const signedTogether = 128

func (c *Core) sign() {
	sign := func(list []unsigned) {
		for _, u := range list {
			u.offer.Allocation = c.cfg.Key.Sign(u.allocation)
		}
	}
	var others sync.WaitGroup
	rest := c.unsigned
	for ; len(rest) > signedTogether; rest = rest[signedTogether:] {
		list := rest[:signedTogether]
		others.Go(func() { sign(list) })
	}
	sign(rest)
	others.Wait()
	c.unsigned = nil
}

// allocate makes an offer of a grant, and books it until the worker's load shows it. Call sign before it is sent.
func (c *Core) allocate(now time.Duration, b *roster, asker, owner peer.ID, cl *class, weighed sched.Class, g sched.Grant, evicts bool) *wire.Offer {
	worker := b.workers[g.Worker]
	ad := c.index.Ad(worker.id)
	option := weighed.Options[slices.IndexFunc(weighed.Options, func(o sched.Option) bool { return o.Worker == g.Worker })]
	a := &wire.Allocation{
		Id: c.random.Uint64(), Worker: []byte(worker.id), Owner: []byte(owner), Count: int32(g.Count),
		Resources: cl.Needs.Resources, PeriodSeconds: 4 * option.Horizon, Firm: weighed.Firm, Evicts: evicts,
	}
	if cl.Seconds > 0 {
		a.Seconds = option.Seconds
	}
	booking := &wire.Booking{Resources: a.Resources, Count: a.Count, Seconds: option.Seconds, Owner: a.Owner, Firm: weighed.Firm}
	worker.pending = append(worker.pending, pending{a.Id, booking, now + pendingLife, asker, c.doubts(asker)})
	c.wakeAfter(now + pendingLife)
	c.summed = false
	for n := g.Count; n > 0 && !c.doubts(asker); n-- {
		b.timelines[g.Worker].Book(weighed.Need, option.Seconds)
	}
	offer := &wire.Offer{Class: cl.Id, Worker: worker.card.Contact, Name: ad.Name, Speed: ad.Speed}
	c.unsigned = append(c.unsigned, unsigned{offer, a})
	return offer
}

func (c *Core) offer(now time.Duration, owner *member, cl *class, offer *wire.Offer, count int) {
	owner.offers++
	owner.unseen = append(owner.unseen, sentOffer{owner.offers, cl.Id, int64(count)})
	cl.sent(int64(count))
	cl.served, c.summed = &now, false
	out := c.to(owner.id)
	out.Offers = append(out.Offers, offer)
}

// plan maps the members' demand, and picks what to offload from the rest.
func (c *Core) plan(now time.Duration) []*Offload {
	classes := c.waitingClasses()
	if len(classes) == 0 {
		return nil
	}
	b := c.board(now)
	if len(c.wasted) > 0 {
		for _, m := range b.members {
			if c.doubts(m.id) {
				c.rounds(now, b, slices.DeleteFunc(slices.Clone(classes), func(cl *class) bool { return cl.owner != m }))
			}
		}
		classes = slices.DeleteFunc(classes, func(cl *class) bool { return c.doubts(cl.owner.id) })
	}
	c.rounds(now, b, classes)
	c.sign()
	return c.pickOffloads(now, b)
}

// rounds maps the classes of one doubted owner, or those of all the others.
func (c *Core) rounds(now time.Duration, b *roster, classes []*class) {
	if len(classes) == 0 {
		return
	}
	if sure := slices.DeleteFunc(slices.Clone(classes), func(cl *class) bool { return cl.level() < guaranteed }); len(sure) > 0 {
		// Guaranteed work takes what is free, and only then what best effort holds.
		c.round(now, b, sure, false)
		c.round(now, b, sure, true)
	}
	c.round(now, b, classes, false)
}

// round maps classes to the workers, and sends the offers. If it is evicting, it counts only firm work as being in the way.
func (c *Core) round(now time.Duration, b *roster, classes []*class, evicting bool) {
	timelines := b.timelines
	if evicting {
		timelines = make([]*sched.Timeline, len(b.workers))
		for i, m := range b.workers {
			timelines[i] = m.predict(now, b.capacity[i], true)
		}
	}
	if timelines = c.seenBy(classes[0].owner.id, b, timelines); !b.hasRoom(timelines, b.farthest) {
		return
	}
	weighed, owners := make([]sched.Class, len(classes)), map[peer.ID]int{}
	for i, cl := range classes {
		if cl.Count > 0 {
			if _, has := owners[cl.owner.id]; !has {
				owners[cl.owner.id] = len(owners)
			}
			weighed[i] = c.weigh(now, b, cl)
			weighed[i].Owner = owners[cl.owner.id]
		}
	}
	use, favours := b.uses(now, owners)
	classes, weighed = c.allot(now, b, classes, weighed, len(owners))
	for i := range weighed {
		if w := &weighed[i]; w.Level == promised {
			w.Owner = 0
		} else if w.Count > 0 {
			w.Favour = favours[w.Owner]
		}
	}
	for _, g := range c.assign(b, timelines, weighed, use) {
		cl := classes[g.Class]
		c.offer(now, cl.owner, cl, c.allocate(now, b, cl.owner.id, cl.owner.id, cl, weighed[g.Class], g, evicting), g.Count)
	}
}

// assign runs the mapping on copies of the timelines, with only as much controlled work as the load allows.
func (c *Core) assign(b *roster, timelines []*sched.Timeline, classes []sched.Class, use []float64) []sched.Grant {
	var admitted []*sched.Class
	for i := range classes {
		if classes[i].Level == controlled && len(classes[i].Options) > 0 {
			admitted = append(admitted, &classes[i])
		}
	}
	slices.SortStableFunc(admitted, func(x, y *sched.Class) int {
		return cmp.Or(cmp.Compare(use[x.Owner], use[y.Owner]), cmp.Compare(y.Priority, x.Priority))
	})
	if len(admitted) > 0 {
		left := b.admissible(admitted[0].Need.CPUs)
		for _, class := range admitted {
			class.Count = min(class.Count, int(left/class.Need.CPUs))
			left -= int64(max(0, class.Count)) * class.Need.CPUs
		}
	}
	scratch := make([]*sched.Timeline, len(timelines))
	for i, t := range timelines {
		scratch[i] = t.Clone()
	}
	return c.cfg.Mapping.Map(scratch, classes, use)
}
