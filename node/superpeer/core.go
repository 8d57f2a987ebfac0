// Package superpeer leads a grid: it indexes the members' ads, turns demand into allocations, and deals with
// other grids. It holds nothing that lasts; members tell a new super-peer all that it needs.
//
// Core makes the decisions, from the messages and the time that it is given. Service connects it to the network.
package superpeer

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay/election"
)

// Config is what an operator decides about the grids that a node leads.
type Config struct {
	Key      wire.Key
	Versions *wire.Versions
	// MaxMembers is the size past which the grid splits.
	MaxMembers int
	// MaxIntake caps the cores given to other grids' owners; negative for no cap.
	MaxIntake int
}

// Core is the state of one grid. Times are monotonic.
type Core struct {
	cfg    Config
	random *rand.Rand
	grid   string
	epoch  uint64

	members   map[peer.ID]*member
	index     discovery.Index
	queries   discovery.Queries
	view      *wire.View
	challenge election.Challenge
	// Resigned is set once the members have been sent elsewhere.
	Resigned bool

	others  map[peer.ID]*otherGrid
	summary *discovery.Summary
	signed  time.Duration // when the summary was

	// regroup and replan say that the members, or the demand and the load, have changed.
	regroup, replan bool
	outbox          map[peer.ID]*wire.FromSuper
}

type member struct {
	id         peer.ID
	card       *wire.Card
	signedCard *wire.Signed
	signedAd   *wire.Signed
	rtt        time.Duration

	// As a worker: its last load, and the allocations that the load does not yet show.
	load    *wire.Load
	pending []pending

	// As an owner: its demand, less the offers since.
	classes []*class
	offers  uint64
	unseen  []sentOffer
}

// NewCore starts a grid with no members. The super-peer's own node registers like any other.
func NewCore(cfg Config, grid string, epoch uint64, card *wire.Signed, random *rand.Rand) (*Core, error) {
	c := &Core{
		cfg: cfg, random: random, grid: grid, epoch: epoch,
		members: map[peer.ID]*member{}, others: map[peer.ID]*otherGrid{}, outbox: map[peer.ID]*wire.FromSuper{},
	}
	return c, c.Register(cfg.Key.ID, card)
}

func (c *Core) self() *member { return c.members[c.cfg.Key.ID] }

func (c *Core) sorted() []*member {
	list := make([]*member, 0, len(c.members))
	for _, id := range slices.Sorted(maps.Keys(c.members)) {
		list = append(list, c.members[id])
	}
	return list
}

func (c *Core) to(id peer.ID) *wire.FromSuper {
	if c.outbox[id] == nil {
		c.outbox[id] = new(wire.FromSuper)
	}
	return c.outbox[id]
}

const maxCard = 12 << 10

func openCard(id peer.ID, signed *wire.Signed) (*wire.Card, error) {
	if signed.Author() != id || len(signed.Payload) > maxCard {
		return nil, errors.New("not the member's own card")
	}
	return wire.OpenCard(signed)
}

// Register starts a member afresh.
func (c *Core) Register(id peer.ID, signed *wire.Signed) error {
	card, err := openCard(id, signed)
	if err != nil {
		return err
	}
	if id != c.cfg.Key.ID && card.Site != c.self().card.Site {
		return errors.New("a grid never mixes sites")
	}
	c.index.Remove(id)
	c.members[id] = &member{id: id, card: card, signedCard: signed}
	c.Failed(id, true) // A member leads no grid.
	c.outbox[id] = &wire.FromSuper{View: c.view}
	c.regroup = true
	return nil
}

// Leave forgets a member.
func (c *Core) Leave(id peer.ID) {
	if id != c.cfg.Key.ID {
		delete(c.members, id)
		c.index.Remove(id)
		c.regroup, c.replan = true, true
	}
}

// Update takes a member's message. An error means that the member is misbehaving.
func (c *Core) Update(id peer.ID, msg *wire.FromMember) error {
	m := c.members[id]
	if m == nil {
		return nil
	}
	if msg.Card != nil {
		card, err := openCard(id, msg.Card)
		if err != nil || card.Site != m.card.Site {
			return errors.New("bad card")
		}
		m.card, m.signedCard, c.regroup = card, msg.Card, true
	}
	if msg.Ad != nil {
		ad, author, err := discovery.OpenAd(msg.Ad)
		if err != nil || author != id {
			return errors.New("bad ad")
		}
		if c.index.Put(id, ad) {
			m.signedAd = msg.Ad
		}
	}
	if msg.RttSeconds > 0 {
		m.rtt = time.Duration(min(msg.RttSeconds, 2) * float64(time.Second))
	}
	if msg.Load != nil {
		m.setLoad(msg.Load)
	}
	if msg.Demand != nil {
		c.setDemand(m, msg.Demand)
	}
	c.replan = true
	return nil
}

// Flush acts on all that has changed, and returns the messages for members and the offloads to ask for.
func (c *Core) Flush(now time.Duration) (map[peer.ID]*wire.FromSuper, []*Offload) {
	if c.regroup && !c.Resigned {
		c.split()
		c.publishView()
		c.Tick(now)
	}
	var offloads []*Offload
	if c.replan && !c.Resigned {
		offloads = c.plan(now)
	}
	out := c.outbox
	c.regroup, c.replan, c.outbox = false, false, map[peer.ID]*wire.FromSuper{}
	return out, offloads
}

// Tick does what depends on time alone.
func (c *Core) Tick(now time.Duration) {
	c.replan = true
	for _, m := range c.members {
		m.pending = slices.DeleteFunc(m.pending, func(p pending) bool { return now > p.expires })
	}
	maps.DeleteFunc(c.others, func(_ peer.ID, g *otherGrid) bool { return now-g.heard > 2*discovery.RecordLife })
	var standby *wire.Card
	if len(c.view.GetCandidates()) > 0 {
		standby = c.members[c.view.Candidates[0].Author()].getCard()
	}
	if c.challenge.Due(now, c.self().card, standby) {
		c.HandOver()
	}
}

func (m *member) getCard() *wire.Card {
	if m == nil {
		return nil
	}
	return m.card
}

// successors is how many candidates the members know of, the standby first.
const successors = 4

func (c *Core) candidates() []*wire.Signed {
	var cards []*wire.Card
	for _, m := range c.members {
		if m != c.self() {
			cards = append(cards, m.card)
		}
	}
	var signed []*wire.Signed
	for _, card := range election.Rank(cards) {
		if len(signed) < successors {
			signed = append(signed, c.members[card.Contact.Peer()].signedCard)
		}
	}
	return signed
}

func (c *Core) publishView() {
	view := &wire.View{Grid: c.grid, Epoch: c.epoch, Super: c.self().signedCard, Candidates: c.candidates()}
	if !proto.Equal(view, c.view) {
		c.view = view
		for id := range c.members {
			c.to(id).View = view
		}
	}
}

// HandOver sends every member to the standby, and reports whether there is one.
func (c *Core) HandOver() bool {
	candidates := c.candidates()
	if len(candidates) > 0 {
		c.resign(&wire.Move{To: candidates[0], Grid: c.grid, Epoch: c.epoch + 1})
	}
	return c.Resigned
}

func (c *Core) resign(move *wire.Move) {
	if c.Resigned {
		return
	}
	c.Resigned = true
	for id := range c.members {
		c.to(id).Move = move
	}
}

func (c *Core) split() {
	var members []election.Member
	for _, m := range c.members {
		if m != c.self() {
			members = append(members, election.Member{Card: m.card, RTT: m.rtt})
		}
	}
	leavers := election.Split(members, c.cfg.MaxMembers)
	if leavers == nil {
		return
	}
	move := &wire.Move{To: c.members[leavers[0].Contact.Peer()].signedCard, Grid: wire.NewID(c.random.IntN, gridIDLength), Epoch: 1}
	for _, card := range leavers {
		c.to(card.Contact.Peer()).Move = move
		c.Leave(card.Contact.Peer())
	}
}

const gridIDLength = 8

// Search answers for this grid alone.
func (c *Core) Search(now time.Duration, q *discovery.Query, ask *wire.Search) *wire.Searched {
	asker := discovery.Asker{Owner: peer.ID(ask.Owner), Trust: ask.Trust}
	matches := c.index.Matches(q, asker)
	answer := &wire.Searched{Nodes: int32(c.index.Len()), Matches: int32(len(matches)), Summaries: []*wire.Signed{c.Summary(now).Signed}}
	if ask.Explain {
		answer.Clauses = c.index.Count(q, asker)
	}
	for _, match := range limited(matches, ask.Limit) {
		m := c.members[match.ID]
		answer.Entries = append(answer.Entries, &wire.Entry{
			Card: m.signedCard, Ad: m.signedAd, Super: []byte(c.cfg.Key.ID), Rank: match.Rank,
			FreeCpus: max(0, match.Ad.GetLends().GetCpus()-cores(m.load.GetRunning())),
		})
	}
	return answer
}

func limited[T any](list []T, limit int32) []T {
	if limit == 0 {
		return list
	}
	return list[:min(len(list), max(0, int(limit)))]
}
