// Package superpeer leads a grid: it indexes the members' ads, turns demand into allocations, and deals with
// other grids. It holds nothing that lasts; members tell a new super-peer all that it needs.
//
// Core makes the decisions, from the messages and the time that it is given. Service connects it to the network.
package superpeer

import (
	"errors"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay/election"
	"github.com/peergrid/peergrid/sched"
)

// Config is what an operator decides about the grids that a node leads.
type Config struct {
	Key      wire.Key
	Versions *wire.Versions
	// MaxMembers is the size past which the grid splits.
	MaxMembers int
	// MaxIntake caps the cores given to other grids' owners; negative for no cap.
	MaxIntake int

	// For experiments: Mapping replaces the default, and LoadEvery is the least time between two summaries.
	Mapping   *sched.Mapping
	LoadEvery time.Duration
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

	// roster is nil when the members, their ads or their round trips have changed.
	roster    *roster
	unstamped []*member
	// lapsed are the allocations that have just gone unused.
	lapsed []pending
	wasted map[peer.ID]waste
	// unsigned are the allocations of the round under way.
	unsigned []unsigned
	// arrivals numbers the classes.
	arrivals uint64

	others map[peer.ID]*otherGrid
	// known and bySite list the others. Their order follows from the events and the random source alone.
	known   []*otherGrid
	bySite  map[string][]*otherGrid
	summary *discovery.Summary
	signed  time.Duration // when the summary was
	// summed says that nothing has happened to the grid since the summary was last worked out.
	summed bool

	// due is when time alone next changes something.
	due time.Duration
	// regroup and replan say that the members, or the demand and the load, have changed.
	regroup, replan bool
	outbox          map[peer.ID]*wire.FromSuper
}

type member struct {
	id         peer.ID
	card       *wire.Card
	signedCard *wire.Signed
	signedAd   *wire.Signed
	buckets    []string
	rtt        time.Duration

	// As a worker: its last load, and the allocations that the load does not yet show.
	load    *wire.Load
	pending []pending
	use     []*wire.Use
	// loadAt and useAt are when those came. They are nil until the next flush.
	loadAt, useAt *time.Duration
	// timeline is nil when either has changed.
	timeline *sched.Timeline

	// As an owner: its demand, less the offers since.
	classes []*class
	lines   map[lineKey]*line
	offers  uint64
	unseen  []sentOffer
}

// NewCore starts a grid with no members, and names it if need be. The super-peer's own node registers like any other.
func NewCore(cfg Config, grid string, epoch uint64, card *wire.Signed, random *rand.Rand) (*Core, error) {
	if grid == "" || len(grid) > MaxGridID {
		grid = wire.NewID(random.IntN, gridIDLength)
	}
	c := &Core{
		cfg: cfg, random: random, grid: grid, epoch: epoch,
		members: map[peer.ID]*member{}, others: map[peer.ID]*otherGrid{}, outbox: map[peer.ID]*wire.FromSuper{},
		bySite: map[string][]*otherGrid{}, wasted: map[peer.ID]waste{},
	}
	if cfg.Mapping == nil {
		c.cfg.Mapping = sched.Default()
	}
	return c, c.Register(cfg.Key.ID, card)
}

func (c *Core) self() *member { return c.members[c.cfg.Key.ID] }

// Grid names the grid.
func (c *Core) Grid() string { return c.grid }

func (c *Core) to(id peer.ID) *wire.FromSuper {
	if c.outbox[id] == nil {
		c.outbox[id] = new(wire.FromSuper)
	}
	return c.outbox[id]
}

const maxCard = 12 << 10

// OpenCard checks that a card is a node's own, and small enough to pass on.
func OpenCard(id peer.ID, signed *wire.Signed) (*wire.Card, error) {
	if signed.Author() != id || proto.Size(signed) > maxCard {
		return nil, errors.New("the card is another node's, or too large")
	}
	return wire.OpenCard(signed)
}

// Register starts a member afresh.
func (c *Core) Register(id peer.ID, signed *wire.Signed) error {
	card, err := OpenCard(id, signed)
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
	c.regroup, c.roster, c.summed = true, nil, false
	return nil
}

// Leave forgets a member.
func (c *Core) Leave(id peer.ID) {
	if id != c.cfg.Key.ID {
		delete(c.members, id)
		c.index.Remove(id)
		c.regroup, c.replan, c.roster, c.summed = true, true, nil, false
	}
}

// Update takes a member's message. An error means that the member is misbehaving.
func (c *Core) Update(id peer.ID, msg *wire.FromMember) error {
	m := c.members[id]
	if m == nil {
		return nil
	}
	c.summed = false
	if msg.Card != nil && !proto.Equal(msg.Card, m.signedCard) {
		card, err := OpenCard(id, msg.Card)
		if err != nil || card.Site != m.card.Site {
			return errors.New("bad card")
		}
		m.card, m.signedCard, c.regroup, c.roster = card, msg.Card, true, nil
	}
	if msg.Ad != nil {
		ad, author, err := discovery.OpenAd(msg.Ad)
		if err != nil || author != id {
			return errors.New("bad ad")
		}
		if c.index.Put(id, ad) {
			m.signedAd, m.buckets, m.timeline, c.roster = msg.Ad, discovery.Buckets(ad), nil, nil
		}
	}
	if msg.RttSeconds > 0 {
		m.rtt, c.roster = time.Duration(min(msg.RttSeconds, 2)*float64(time.Second)), nil
	}
	if msg.Load != nil {
		m.setLoad(msg.Load)
		for _, p := range m.unbook(among(msg.Load.Seen)) {
			if p.asker != id || m == c.self() { // A member's own word does not clear it.
				delete(c.wasted, p.asker)
			}
		}
		c.unstamped = append(c.unstamped, m)
	}
	if msg.Demand != nil {
		c.setDemand(m, msg.Demand)
	}
	c.replan = true
	return nil
}

// Flush acts on all that has changed, and returns the messages for members and the offloads to ask for.
// Call it again by the time that Due gives.
func (c *Core) Flush(now time.Duration) (out map[peer.ID]*wire.FromSuper, offloads []*Offload) {
	c.stamp(now)
	if c.regroup && !c.Resigned {
		c.split()
		c.publishView()
	}
	if (c.regroup || now >= c.due) && !c.Resigned {
		c.tick(now)
	}
	if c.replan && !c.Resigned {
		offloads = c.plan(now)
	}
	if c.regroup, c.replan = false, false; len(c.outbox) > 0 {
		out, c.outbox = c.outbox, map[peer.ID]*wire.FromSuper{}
	}
	return out, offloads
}

// Due is when Flush next has something to do, if nothing else happens. It is 0 if that is now.
func (c *Core) Due() time.Duration {
	if c.replan || c.regroup || c.Resigned {
		return 0
	}
	return c.due
}

// wakeAfter makes sure of a plan just after the given time.
func (c *Core) wakeAfter(t time.Duration) { c.due = min(c.due, t+time.Millisecond) }

// tick does what depends on time alone.
func (c *Core) tick(now time.Duration) {
	c.replan, c.due = true, now+discovery.RecordLife
	for _, m := range c.members {
		c.lapsed = append(c.lapsed, m.unbook(func(p pending) bool { return now > p.expires })...)
		for _, p := range m.pending {
			c.wakeAfter(p.expires)
		}
	}
	c.summed = c.summed && len(c.lapsed) == 0
	c.countWaste(now)
	maps.DeleteFunc(c.wasted, func(_ peer.ID, w waste) bool { return now-w.at > wasteLife })
	c.forget(func(g *otherGrid) bool { return now-g.heard > 2*discovery.RecordLife })
	var standby *wire.Card
	if len(c.view.GetCandidates()) > 0 {
		standby = c.members[c.view.Candidates[0].Author()].getCard()
	}
	if c.challenge.Due(now, c.self().card, standby) {
		c.HandOver()
	} else if c.challenge.Open() {
		c.wakeAfter(now + time.Second)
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
		c.view, c.summed = view, false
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
	if len(c.members) <= c.cfg.MaxMembers {
		return
	}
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

// A grid gets an id of gridIDLength, and MaxGridID bounds one that a peer names.
const gridIDLength, MaxGridID = 8, 32
