package sim

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/node/member"
	"github.com/peergrid/peergrid/node/superpeer"
	"github.com/peergrid/peergrid/sched"
)

const seekerDirections = superpeer.MaxDirections

// term is one spell as super-peer.
type term struct {
	*superpeer.Core
	life    *life
	links   map[peer.ID]*end
	calling []*machine
	scout   member.Scout
	listing superpeer.Listing
	topic   topic

	alarm, exchanging, scouting *timer
	exchanged                   time.Duration
}

func (l steps) Lead(grid string, epoch uint64, known []*discovery.Summary) error {
	if l.dead {
		return errNoAnswer
	}
	policy := l.plan.Policy
	core := must(superpeer.NewCore(superpeer.Config{
		Key: l.key, Versions: l.versions, MaxMembers: cmp.Or(policy.MaxMembers, node.DefaultMaxMembers), MaxIntake: *cmp.Or(policy.MaxIntake, new(-1)),
		Mapping: sched.Mappings()[policy.Mapping], LoadEvery: time.Duration(policy.ExchangeEvery),
	}, grid, epoch, l.signed, rand.New(rand.NewPCG(l.random.Uint64(), 0))))
	for _, summary := range known {
		core.HearOf(l.now, summary)
	}
	if l.term != nil {
		l.term.end()
	}
	t := &term{Core: core, life: l.life, links: map[peer.ID]*end{}}
	l.term, t.alarm, t.exchanging, t.scouting = t, t.newTimer(t.flush), t.newTimer(t.exchangeRound), t.newTimer(t.scoutRound)
	l.leading.add(l.now, 1)
	t.exchanging.set(l.now)
	t.scoutSoon()
	t.after(t.listing.Pause(), t.list)
	return nil
}

// do runs f if the term still lasts, and sees to the flush that follows.
func (t *term) do(f func()) {
	if t.life.term == t {
		f()
		t.alarm.by(t.Due())
	}
}

func (t *term) after(d time.Duration, f func()) { t.life.after(d, func() { t.do(f) }) }
func (t *term) newTimer(f func()) *timer        { return t.life.newTimer(func() { t.do(f) }) }
func (t *term) accounts(id peer.ID) bool        { return t.Knows(id) || t.Has(id) }

func (t *term) end() {
	t.life.term = nil
	t.life.leading.add(t.life.now, -1)
	for _, id := range slices.Sorted(maps.Keys(t.links)) {
		t.links[id].close()
	}
}

func (t *term) flush() {
	out, offloads := t.Flush(t.life.now)
	for _, id := range sortedKeys(out) {
		k := membership
		if len(out[id].Offers) > 0 {
			k = scheduling
		}
		if link := t.links[id]; link != nil {
			link.send(k, out[id])
		}
	}
	for _, o := range offloads {
		t.offload(o)
	}
	if t.Resigned {
		t.end()
	}
}

func (l *life) serveMember(link *end, card *wire.Signed) {
	t, from := l.term, link.peer.life
	l.count(membership, from, l, 1, signedSize(card))
	if t == nil || t.Register(from.id, card) != nil {
		answer := &wire.FromSuper{NotSuper: true}
		if t == nil {
			answer.ItsSuper, _ = l.superCard()
		}
		link.send(membership, answer)
		return
	}
	if old := t.links[from.id]; old != nil {
		old.close()
	}
	t.do(func() {
		t.links[from.id] = link
		l.met(from.contact)
	})
	link.broken = func(bool) {
		t.do(func() {
			delete(t.links, from.id)
			t.Leave(from.id)
			t.scoutSoon()
		})
	}
	link.receive = func(raw proto.Message) {
		t.do(func() {
			msg := raw.(*wire.FromMember)
			if msg.Leaving {
				link.fail(false)
			} else if err := t.Update(from.id, msg); err != nil {
				l.violate("%s refused a message from %s: %v", l.Name, from.Name, err)
			} else if (msg.Ad != nil || msg.Card != nil) && l.plan.Policy.ExchangeEvery == 0 {
				t.exchanging.by(t.exchanged + superpeer.ExchangeGap)
			}
		})
	}
}

// directions names the node's super-peer. One that leads a grid adds its summary, and those of some others.
func (l *life) directions(site string, others int) (*wire.Signed, *wire.Card, []*discovery.Summary) {
	if l.term == nil {
		signed, card := l.superCard()
		return signed, card, nil
	}
	grids := l.term.Directions(l.now, site, others)
	return grids[0].Card, grids[0].Super, grids
}

func (t *term) exchangeRound() {
	for _, partner := range t.Partners() {
		t.meet(partner.Super.Contact)
	}
	t.exchanged = t.life.now
	t.exchanging.set(t.life.now + cmp.Or(time.Duration(t.life.plan.Policy.ExchangeEvery), superpeer.ExchangeEvery))
}

func (t *term) hear(summary *discovery.Summary, from *machine) {
	l := t.life
	t.Hear(l.now, summary, 2*l.latency(l.machine, from), steps{l}.Shuns(from.id))
	l.met(from.contact)
}

func (t *term) meet(super *wire.Contact) {
	l, to := t.life, t.life.machineAt(super)
	if to == l.machine || slices.Contains(t.calling, to) {
		return
	}
	t.calling = append(t.calling, to)
	own := t.Summary(l.now)
	var itsSuper *wire.Signed
	var grids []*discovery.Summary
	l.call(to, exchanges, signedSize(own.Signed), superpeer.GridTimeout, func(other *life) int {
		if theirs := other.term; theirs != nil {
			theirs.do(func() {
				if theirs.hear(own, l.machine); theirs.Resigned {
					theirs.flush()
				}
			})
		}
		if itsSuper, _ = other.superCard(); other.term != nil {
			grids = other.term.PassOn(l.now, l.Site)
			itsSuper = grids[0].Card
		}
		return directionsSize(itsSuper, grids)
	}, func(ok bool) {
		t.do(func() {
			t.calling = slices.DeleteFunc(t.calling, func(m *machine) bool { return m == to })
			if ok && len(grids) > 0 {
				for _, third := range grids[1:] {
					t.HearOf(l.now, third)
				}
				t.hear(grids[0], to)
				return
			}
			if !ok {
				itsSuper = nil
			}
			if next := t.Unanswered(to.id, ok, itsSuper); next != nil {
				l.met(next)
			}
			t.scoutSoon()
		})
	})
}

func (t *term) list() {
	publish, look := t.listing.Due(t.life.now, t.Core)
	if publish {
		own := t.Summary(t.life.now)
		t.life.publish(own)
		t.listing.Published(t.life.now, own)
	}
	if look {
		t.lookUp(discovery.EveryGrid)
	}
	t.after(t.listing.Pause(), t.list)
}

// scoutSoon follows whatever may have left a node unaccounted for. A real super-peer just keeps looking.
func (t *term) scoutSoon() { t.scouting.by(t.life.now + member.ScoutEvery) }

func (t *term) scoutRound() {
	l := t.life
	due, wait := t.scout.Due(l.now, slices.DeleteFunc(steps{l}.Known(), func(c *wire.Contact) bool { return t.accounts(l.machineAt(c).id) }))
	for _, contact := range due {
		l.ask(contact, member.ScoutTimeout, func(d member.Directions) {
			if d.Super != nil {
				t.do(func() { t.meet(d.Super.Contact) })
			}
		})
	}
	t.scouting.set(l.now + wait)
}

func (t *term) offload(o *superpeer.Offload) {
	l := t.life
	if o.To == nil {
		t.lookUp(o.Bucket)
		return
	}
	to := l.machineAt(o.To)
	var answer *wire.Offloaded
	var summary *discovery.Summary
	l.call(to, offloads, proto.Size(o.Ask), superpeer.GridTimeout, func(other *life) int {
		if theirs := other.term; theirs != nil {
			theirs.do(func() {
				theirs.flush()
				answer, summary = theirs.TakeInFrom(l.now, l.id, o.Ask), theirs.Summary(l.now)
			})
		}
		return proto.Size(answer)
	}, func(ok bool) {
		t.do(func() {
			if !ok || answer == nil {
				t.Failed(to.id, false)
				t.Offloaded(l.now, o, nil)
				t.scoutSoon()
				return
			}
			t.Offloaded(l.now, o, answer)
			t.HearOf(l.now, summary)
		})
	})
}
