package sim

import (
	"errors"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/member"
	"github.com/peergrid/peergrid/overlay/election"
)

// seat is a node's membership of a grid.
type seat struct {
	card    *wire.Card
	signed  *wire.Signed
	session *session
	shunned map[peer.ID]time.Duration

	// The product's route to a grid is blocking code, so it runs as a coroutine: it waits in yield, and events resume it.
	yield             func(struct{}) bool
	resume, stopRoute func()
}

type session struct {
	link *end
	view *member.View
	move *wire.Move
}

var errNoAnswer = errors.New("no answer")

func (l *life) join() {
	lends := l.lends()
	role := l.Role
	if l.Guest {
		role = "member"
	}
	l.setCard(&wire.Card{
		Contact: l.contact, Name: l.Name, Site: l.Site, Pin: wire.Pin(wire.Pin_value["PIN_"+strings.ToUpper(role)]),
		Cpus: lends.Cpus, Memory: lends.Memory, Invite: l.contact.Id, Issuer: l.machines[0].contact.Id,
	})
	l.after(time.Minute, l.age)
	l.route(member.Route[session].Search)
}

func (l *life) setCard(card *wire.Card) {
	card.Version = l.versions.Next()
	l.card, l.signed = card, l.key.Sign(card)
	l.toSuper(membership, &wire.FromMember{Card: l.signed})
}

func (l *life) age() {
	if uptime := int64(election.Uptime(l.now - l.born).Seconds()); uptime != l.card.UptimeSeconds {
		card := proto.CloneOf(l.card)
		card.UptimeSeconds = uptime
		l.setCard(card)
	}
	l.after(time.Minute, l.age)
}

func (l *life) toSuper(k kind, msg *wire.FromMember) {
	if l.session != nil {
		l.session.link.send(k, msg)
	}
}

// superCard is the card of the node's super-peer, or nil.
func (l *life) superCard() (*wire.Signed, *wire.Card) {
	if l.session == nil {
		return nil, nil
	}
	return l.session.view.Super, l.session.view.Leader
}

func (l *life) route(find func(member.Route[session]) *session) {
	var found *session
	next, stop := iter.Pull(func(yield func(struct{}) bool) {
		l.yield = yield
		found = find(member.Route[session]{Steps: steps{l}})
	})
	l.session, l.stopRoute = nil, stop
	l.resume = func() {
		if _, waiting := next(); !waiting {
			l.follow(found)
		}
	}
	l.resume()
}

func (l *life) follow(s *session) {
	super := s.link.peer.life
	moved := func(move *wire.Move) {
		l.opinions.catchUp()
		s.link.close()
		l.route(func(r member.Route[session]) *session { return r.Moved(super.id, move) })
	}
	if s.move != nil {
		moved(s.move)
		return
	}
	s.link.broken = func(gone bool) {
		l.opinions.catchUp()
		l.route(func(r member.Route[session]) *session { return r.Lost(s.view, gone) })
	}
	s.link.receive = func(raw proto.Message) {
		msg := raw.(*wire.FromSuper)
		if msg.View != nil {
			s.view = l.openView(msg.View, super)
			l.useView()
		}
		if len(msg.Offers) > 0 {
			l.owner.do(func() { l.owner.Offers(l.now, msg.Offers) })
		}
		if msg.Move != nil {
			moved(msg.Move)
		}
	}
	l.session = s
	l.toSuper(membership, &wire.FromMember{Card: l.signed, RttSeconds: steps{l}.RTT(super.id).Seconds()})
	l.useView()
	l.workerJoined(super.id)
	if l.owner != nil {
		l.owner.do(func() { l.owner.Joined(l.now) })
	}
	l.opinions.joined()
}

// openView checks each view once for all the members that get it.
func (l *life) openView(view *wire.View, from *life) *member.View {
	if l.lastView == nil || l.lastView.View != view {
		l.lastView = must(member.OpenView(view, from.id))
	}
	return l.lastView
}

func (l *life) useView() {
	l.grid = l.session.view.Grid
	for _, contact := range l.session.view.Leaders() {
		l.met(contact)
	}
}

func (l *life) met(contact *wire.Contact) {
	if m := l.machineAt(contact); m != l.machine {
		var news bool
		if l.known, news = member.Remember(l.known, m.contact); news && l.term != nil && !l.term.accounts(m.id) {
			l.term.scoutSoon()
		}
	}
}

func (l *life) leave() {
	if l.term != nil {
		l.term.HandOver()
		l.term.flush()
	} else {
		l.toSuper(membership, &wire.FromMember{Leaving: true})
	}
}

// judgeSuper leaves a super-peer that the node distrusts.
func (l *life) judgeSuper() {
	if _, card := l.superCard(); card != nil {
		if id := card.Contact.Peer(); id != l.id && !(steps{l}).Shuns(id) && l.startOpinions().Rate(id).Misleads() {
			if l.shunned == nil {
				l.shunned = map[peer.ID]time.Duration{}
			}
			l.shunned[id] = l.now + member.ShunFor
			l.session.link.fail(false)
		}
	}
}

// ask gets directions from a node.
func (l *life) ask(to *wire.Contact, limit time.Duration, done func(member.Directions)) {
	m := l.machineAt(to)
	d := member.Directions{From: m.id}
	l.call(m, seeking, len(l.Site), limit, func(other *life) int {
		var signed *wire.Signed
		signed, d.Super, d.Grids = other.directions(l.Site, seekerDirections)
		return directionsSize(signed, d.Grids)
	}, func(ok bool) {
		if d.Grids = slices.DeleteFunc(d.Grids, func(s *discovery.Summary) bool { return s.Signed.Author() == l.id }); !ok {
			d = member.Directions{From: m.id}
		}
		done(d)
	})
}

// steps takes a route's steps on virtual time.
type steps struct{ *life }

func (l steps) Card() *wire.Card      { return l.card }
func (l steps) Shuns(id peer.ID) bool { return l.now < l.shunned[id] }

func (l steps) Connected() (ids []peer.ID) {
	for other, last := range l.talked {
		if l.reaches(other) && l.keeps(other, last) {
			ids = append(ids, other.id)
		}
	}
	slices.Sort(ids)
	return ids
}

func (l steps) RTT(id peer.ID) time.Duration {
	if id == l.id {
		return 0
	}
	return 2 * l.latency(l.machine, l.byID[id])
}

// Known ends with the founder, whom every invite names.
func (l steps) Known() []*wire.Contact {
	if founder := l.machines[0].contact; founder != l.contact && !slices.Contains(l.known, founder) {
		return append(slices.Clone(l.known), founder)
	}
	return slices.Clone(l.known)
}

// wait runs start, and returns once the function given to that is called. It reports whether the node still lives.
func (l steps) wait(start func(done func())) bool {
	if l.dead {
		return false
	}
	start(l.resume)
	return l.yield(struct{}{})
}

func (l steps) Sleep(d time.Duration) bool { return l.wait(func(done func()) { l.after(d, done) }) }

func (l steps) Ask(to *wire.Contact, limit time.Duration) (answer member.Directions) {
	l.wait(func(done func()) {
		l.ask(to, limit, func(d member.Directions) {
			answer = d
			done()
		})
	})
	return answer
}

func (l steps) Register(to *wire.Contact, limit time.Duration) (*session, error) {
	s, card := new(session), l.signed
	var first *wire.FromSuper
	l.wait(func(done func()) {
		s.link = l.dial(l.machineAt(to), membership, &l.memberLinks, limit, func(e *end) { e.life.serveMember(e, card) })
		s.link.broken = func(bool) { done() }
		s.link.receive = func(msg proto.Message) {
			first = msg.(*wire.FromSuper)
			done()
		}
	})
	switch {
	case first == nil:
		return nil, errNoAnswer
	case first.NotSuper:
		s.link.close()
		return nil, &member.NotSuperError{ItsSuper: first.ItsSuper}
	case first.Move != nil:
		s.move = first.Move
	default:
		s.view = l.openView(first.View, s.link.peer.life)
	}
	return s, nil
}

func (l steps) Survey(s *member.Survey) {
	l.wait(func(done func()) {
		waiting, over := 0, false
		finish := func() {
			if !over {
				over = true
				done()
			}
		}
		var hear func(member.Directions)
		launch := func() {
			for _, call := range s.Calls() {
				waiting++
				l.after(call.After, func() {
					if over || call.After > 0 && s.Found() {
						hear(member.Directions{From: l.id})
					} else {
						l.ask(call.To, member.SurveyTimeout, hear)
					}
				})
			}
			if waiting == 0 {
				l.after(0, finish)
			}
		}
		hear = func(d member.Directions) {
			if waiting--; !over {
				l.after(s.Hear(d, l.RTT(d.From)), finish)
				launch()
			}
		}
		l.after(member.SurveyTimeout, finish)
		launch()
	})
}
