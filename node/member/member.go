// Package member keeps a node in a grid: it finds one, holds the link to its super-peer, and takes over or moves
// when the election says so. What the node asks of the grid and offers to it is left to its owner and its worker.
package member

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/superpeer"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/election"
)

// ErrNoGrid means that no super-peer answers.
var ErrNoGrid = errors.New("this node has no super-peer at the moment: see `peergrid doctor`")

// Events are the calls by which the rest of the node follows the grid. All but Moved come from one goroutine.
type Events struct {
	// Joined gives the way to speak to a new super-peer, which knows nothing yet.
	Joined func(super peer.ID, send func(*wire.FromMember))
	// Grid names the grid, whenever its view changes.
	Grid   func(id string)
	Offers func([]*wire.Offer)
	// Moved tells of the node's new contact.
	Moved func(*wire.Contact)
}

// Member is a node's membership of a grid.
type Member struct {
	host     *overlay.Host
	versions *wire.Versions
	log      *slog.Logger
	started  time.Time
	peers    *peers
	super    *superpeer.Service
	events   Events

	mu sync.Mutex
	// card is what was last signed.
	card    *wire.Card
	signed  *wire.Signed
	session *session
	shunned map[peer.ID]time.Time
	leaving bool
}

// session is one link to a super-peer.
type session struct {
	link *overlay.Link
	// move is set if the super-peer sent the node elsewhere at once.
	move *wire.Move
	// view is guarded by the member's mutex, and written only by the goroutine that reads the link.
	view *View
}

// New makes a member that is in no grid. The card gives the facts that never change.
func New(host *overlay.Host, db *store.Store, versions *wire.Versions, card *wire.Card, log *slog.Logger) (*Member, error) {
	known, err := loadPeers(db, host, log)
	return &Member{host: host, versions: versions, log: log, started: time.Now(), peers: known, card: card, shunned: map[peer.ID]time.Time{}}, err
}

// Run keeps the node in a grid until ctx ends.
func (m *Member) Run(ctx context.Context, super *superpeer.Service, events Events) {
	m.super, m.events = super, events
	m.refreshCard()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() { m.watchCard(ctx) })
	helpers.Go(func() { m.scout(ctx) })
	helpers.Go(func() { m.peers.keep(ctx) })
	for s := (Route[session]{steps{m, ctx}}).Search(); s != nil; {
		move, cause := m.follow(ctx, s)
		s = m.next(ctx, s, move, cause)
	}
}

func (m *Member) watchCard(ctx context.Context) {
	tick := time.NewTicker(time.Minute) // For the uptime.
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-m.host.ContactChanged():
		}
		before, _ := m.ownCard()
		m.refreshCard()
		if after, _ := m.ownCard(); !proto.Equal(before.Contact, after.Contact) {
			m.events.Moved(after.Contact)
		}
	}
}

// SetFitness says what the node lends, and whether the machine runs from its battery.
func (m *Member) SetFitness(lends *wire.Resources, onBattery bool) {
	m.updateCard(func(c *wire.Card) { c.Cpus, c.Memory, c.OnBattery = lends.Cpus, lends.Memory, onBattery })
}

// SetPin changes whether the node must, may or may not lead. A guest never may.
func (m *Member) SetPin(pin wire.Pin) {
	if m.host.Guest(m.host.ID()) {
		return
	}
	m.updateCard(func(c *wire.Card) { c.Pin = pin })
}

func (m *Member) refreshCard() {
	m.updateCard(func(c *wire.Card) {
		c.Contact, c.UptimeSeconds = m.host.Contact(), int64(election.Uptime(time.Since(m.started)).Seconds())
		lineage, _ := m.host.Lineage() // A revoked node's card is of no use to anyone.
		if c.RestsOn = nil; lineage.Rights().Guest {
			c.Pin, c.Keeper = wire.Pin_PIN_MEMBER, false
		}
		for i, step := range lineage {
			if i == 0 {
				c.Invite, c.Issuer = []byte(step.Invite), []byte(step.Issuer)
			} else {
				c.RestsOn = append(c.RestsOn, []byte(step.Node), []byte(step.Invite), []byte(step.Issuer))
			}
		}
	})
}

func (m *Member) updateCard(change func(*wire.Card)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	card := proto.CloneOf(m.card)
	if change(card); m.signed != nil && proto.Equal(card, m.card) {
		return
	}
	card.Version = m.versions.Next()
	m.card, m.signed = card, m.host.Key.Sign(card)
	if m.session != nil {
		m.session.link.Send(&wire.FromMember{Card: m.signed})
	}
}

func (m *Member) ownCard() (*wire.Card, *wire.Signed) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.card, m.signed
}

// follow serves a session until it ends, with an order to move or with the link's error.
func (m *Member) follow(ctx context.Context, s *session) (*wire.Move, error) {
	defer s.link.Close()
	if s.move != nil {
		return s.move, nil
	}
	defer context.AfterFunc(ctx, s.link.Close)()
	m.mu.Lock()
	m.session = s
	// The card may have changed since the one that opened the link.
	s.link.Send(&wire.FromMember{Card: m.signed, RttSeconds: m.host.RTT(s.link.Peer).Seconds()})
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.session = nil
	}()
	m.log.Info("in a grid", "event", "grid.entered", "grid", s.view.Grid, "epoch", s.view.Epoch, "super_peer", s.view.Leader.Name)
	m.useView(s)
	m.events.Joined(s.link.Peer, func(msg *wire.FromMember) { s.link.Send(msg) })
	for {
		var msg wire.FromSuper
		if err := s.link.Recv(&msg); err != nil {
			return nil, err
		}
		if msg.View != nil {
			view, err := OpenView(msg.View, s.link.Peer)
			if err != nil {
				return nil, err
			}
			m.mu.Lock()
			s.view = view
			m.mu.Unlock()
			m.useView(s)
		}
		if len(msg.Offers) > 0 {
			m.events.Offers(msg.Offers)
		}
		if msg.Move != nil {
			return msg.Move, nil
		}
	}
}

// useView remembers the grid's leaders, and takes relay slots on the super-peer and the standby.
func (m *Member) useView(s *session) {
	relays := []*wire.Contact{s.view.Leader.Contact}
	if len(s.view.Successors) > 0 {
		relays = append(relays, s.view.Successors[0].Contact)
	}
	for _, contact := range s.view.Leaders() {
		m.Met(contact)
	}
	m.events.Grid(s.view.Grid)
	m.host.UseRelays(relays, slices.Concat(s.view.Leader.Contact.Relays, m.peers.all()))
}

// Leave hands the grid over if the node leads it, and tells the super-peer otherwise. End Run next.
func (m *Member) Leave() {
	m.mu.Lock()
	s := m.session
	m.leaving = true
	m.mu.Unlock()
	switch {
	case s == nil:
	case s.link.Peer == m.host.ID():
		m.super.HandOver()
	default:
		s.link.Send(&wire.FromMember{Leaving: true})
		s.link.Linger()
	}
}

// Place is where a member stands. The cards are nil where there is none.
type Place struct {
	Self           *wire.Card
	Grid           string
	Super, Standby *wire.Card
	// Successors starts with the standby.
	Successors []*wire.Card
	// Lonely says that the node knows of others and reaches none.
	Lonely bool
}

// Place says where the member stands, as far as its super-peer has confirmed.
func (m *Member) Place() Place {
	p := Place{Lonely: len(m.host.Paths()) == 0 && len(m.peers.all()) > 0}
	m.mu.Lock()
	defer m.mu.Unlock()
	p.Self = m.card
	if s := m.session; s != nil {
		p.Grid, p.Super, p.Successors = s.view.Grid, s.view.Leader, s.view.Successors
		if len(p.Successors) > 0 {
			p.Standby = p.Successors[0]
		}
	}
	return p
}

// Super is the card of the super-peer, or nil.
func (m *Member) Super() *wire.Signed {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.session == nil {
		return nil
	}
	return m.session.view.Super
}

// ShunFor is how long a member stays away from a super-peer that it left.
const ShunFor = 30 * time.Minute

// Shun leaves the super-peer, unless that is the node itself or one that it had to go back to.
func (m *Member) Shun(super peer.ID, why string) {
	if super == m.host.ID() || m.Shuns(super) {
		return
	}
	m.log.Warn("leaving the super-peer", "super_peer", super, "cause", why)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.shunned[super] = time.Now()
	if m.session != nil && m.session.link.Peer == super {
		m.session.link.Close()
	}
}

// Shuns reports whether the node refuses to be led by another.
func (m *Member) Shuns(id peer.ID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	since, ok := m.shunned[id]
	return ok && time.Since(since) < ShunFor
}

// Met remembers a node, to find the network again by.
func (m *Member) Met(c *wire.Contact) { m.peers.add(c) }

// Known lists the nodes remembered, most recent first.
func (m *Member) Known() []*wire.Contact { return m.peers.all() }

// Search asks the super-peer. During an election it waits for the next one.
func (m *Member) Search(ctx context.Context, ask *wire.Search) (*wire.Searched, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	for {
		if answer, ok := m.searchOnce(ctx, ask); ok {
			return answer, nil
		}
		if !overlay.Sleep(ctx, retryEvery) {
			return nil, ErrNoGrid
		}
	}
}

// searchOnce gives up as soon as the link to the super-peer ends, which notices a dead one sooner than the call would.
func (m *Member) searchOnce(ctx context.Context, ask *wire.Search) (*wire.Searched, bool) {
	m.mu.Lock()
	s := m.session
	if s == nil {
		m.mu.Unlock()
		return nil, false
	}
	super := s.view.Leader.Contact
	m.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
	defer cancel()
	defer context.AfterFunc(s.link.Context(), cancel)()
	answer := new(wire.Searched)
	return answer, m.host.Call(ctx, super, superpeer.SearchProtocol, ask, answer) == nil
}
