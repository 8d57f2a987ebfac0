package superpeer

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

// The protocols that every node answers, whether or not it leads a grid.
const (
	// MemberProtocol is a member's link to its super-peer.
	MemberProtocol = "/peergrid/member/1"
	// SeekProtocol asks for directions to grids.
	SeekProtocol = "/peergrid/seek/1"
	// SearchProtocol asks a super-peer about ads.
	SearchProtocol = "/peergrid/search/1"

	exchangeProtocol = "/peergrid/exchange/1"
	offloadProtocol  = "/peergrid/offload/1"
)

var errNotSuper = errors.New("this node leads no grid")

// Node is what the service needs to know of the node that it runs on.
type Node interface {
	// Super is the card of the node's super-peer, or nil.
	Super() *wire.Signed
	// Shuns reports whether the node refuses to be led by another.
	Shuns(peer.ID) bool
	// Met tells of a node worth remembering.
	Met(*wire.Contact)
}

// Service runs a Core whenever the node leads a grid.
type Service struct {
	cfg       Config
	host      *overlay.Host
	directory *discovery.Directory
	node      Node
	log       *slog.Logger
	born      time.Time

	mu   sync.Mutex
	term *term // nil while the node leads no grid
}

// term is one spell as super-peer. The service's mutex guards it.
type term struct {
	*Core
	ctx   context.Context
	end   context.CancelFunc
	links map[peer.ID]*overlay.Link
	// wake asks for a flush, and announce for an exchange with other grids.
	wake, announce chan struct{}
	// alarm is when the next flush comes unasked.
	alarm time.Duration
	// calling holds the grids that an exchange is under way with.
	calling map[peer.ID]bool
}

// New registers the protocols. Call it before the host starts.
func New(cfg Config, host *overlay.Host, directory *discovery.Directory, node Node, log *slog.Logger) *Service {
	s := &Service{cfg: cfg, host: host, directory: directory, node: node, log: log, born: time.Now()}
	host.Handle(MemberProtocol, s.serveMember)
	overlay.Serve(host, SeekProtocol, s.serveSeek)
	overlay.Serve(host, SearchProtocol, s.serveSearch)
	overlay.Serve(host, exchangeProtocol, s.serveExchange)
	overlay.Serve(host, offloadProtocol, s.serveOffload)
	return s
}

func (s *Service) now() time.Duration { return time.Since(s.born) }

// with runs f under the lock and then wakes the term, if the node leads a grid.
func (s *Service) with(f func(*term)) error {
	s.mu.Lock()
	t := s.term
	s.mu.Unlock()
	if t == nil || !s.during(t, func() { f(t) }) {
		return errNotSuper
	}
	return nil
}

// A member is charged at least newsCost for news of itself, after which all matching is done afresh, and farCost for a
// search that every grid is asked about.
const newsCost, farCost = 25 * time.Millisecond, time.Millisecond

// withFor is with for what a peer asks, in that peer's turn. The wait for the lock is not its doing, and is not charged.
func (s *Service) withFor(ctx context.Context, from peer.ID, least time.Duration, f func(*term)) (err error) {
	late := s.host.InTurn(ctx, from, func() (took time.Duration) {
		err = s.with(func(t *term) {
			start := time.Now()
			f(t)
			took = max(time.Since(start), least)
		})
		return took
	})
	return cmp.Or(late, err)
}

// during is with for one particular term.
func (s *Service) during(t *term, f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.term != t {
		return false
	}
	f()
	if t.Due() < t.alarm {
		overlay.Signal(t.wake)
	}
	return true
}

// Lead starts a term, which lasts until the grid is handed over or ctx ends.
func (s *Service) Lead(ctx context.Context, grid string, epoch uint64, card *wire.Signed, known []*discovery.Summary) error {
	random := rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	core, err := NewCore(s.cfg, grid, epoch, card, random)
	if err != nil {
		return err
	}
	for _, summary := range known {
		core.HearOf(s.now(), summary)
	}
	t := &term{Core: core, links: map[peer.ID]*overlay.Link{}, calling: map[peer.ID]bool{}, wake: make(chan struct{}, 1), announce: make(chan struct{}, 1)}
	t.ctx, t.end = context.WithCancel(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.term != nil {
		s.endLocked(s.term)
	}
	s.term = t
	s.log.Info("leading a grid", "event", "grid.leading", "grid", core.grid, "epoch", epoch)
	go s.run(t)
	go s.exchangeLoop(t)
	go s.publishLoop(t)
	return nil
}

// HandOver passes the grid to its standby, and waits briefly for the members to hear of it.
func (s *Service) HandOver() {
	var links sync.WaitGroup
	_ = s.with(func(t *term) { // A node that leads nothing has nothing to hand over.
		t.HandOver()
		s.flushLocked(t)
		for id, link := range t.links {
			if id != s.host.ID() {
				links.Go(link.Linger)
			}
		}
	})
	links.Wait()
}

func (s *Service) endLocked(t *term) {
	t.end()
	if s.term == t {
		s.term = nil
	}
	for _, link := range t.links {
		go link.Linger()
	}
}

func (s *Service) run(t *term) {
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		select {
		case <-t.ctx.Done():
			s.during(t, func() { s.endLocked(t) })
			return
		case <-t.wake:
		case <-alarm.C:
		}
		s.during(t, func() {
			s.flushLocked(t)
			t.alarm = t.Due()
			alarm.Reset(t.alarm - s.now())
		})
	}
}

func (s *Service) flushLocked(t *term) {
	out, offloads := t.Flush(s.now())
	for id, msg := range out {
		if link := t.links[id]; link != nil {
			link.Send(msg)
		}
	}
	for _, o := range offloads {
		go s.offload(t, o)
	}
	if t.Resigned {
		s.log.Info("no longer leading the grid", "event", "grid.resigned", "grid", t.grid)
		s.endLocked(t)
	}
}

func (s *Service) serveMember(stream *overlay.Stream) {
	link := stream.Link()
	defer link.Close()
	msg := new(wire.FromMember)
	if link.Recv(msg) != nil || s.vet(link.Peer, msg) != nil {
		return
	}
	var current *term
	var refused error
	err := s.withFor(link.Context(), link.Peer, newsCost, func(t *term) {
		if refused = t.Register(link.Peer, msg.Card); refused == nil {
			if old := t.links[link.Peer]; old != nil {
				old.Close()
			}
			current, t.links[link.Peer] = t, link
			s.announceJoin(t, link.Peer)
			s.node.Met(t.members[link.Peer].card.Contact)
		}
	})
	if err != nil || refused != nil {
		answer := &wire.FromSuper{NotSuper: true}
		if err != nil {
			answer.ItsSuper = s.node.Super()
		}
		link.Send(answer)
		go link.Linger()
		for link.Recv(msg) == nil {
			continue
		}
		return
	}
	for err == nil && !msg.Leaving {
		var least time.Duration
		if msg.Card != nil || msg.Ad != nil || msg.RttSeconds > 0 {
			least = newsCost
		}
		// Once the term or the link has ended, so will the loop.
		_ = s.withFor(link.Context(), link.Peer, least, func(t *term) {
			if t.links[link.Peer] == link {
				err = t.Update(link.Peer, msg)
			}
			if msg.Ad != nil || msg.Card != nil {
				overlay.Signal(t.announce)
			}
		})
		if msg = new(wire.FromMember); err == nil {
			err = link.Recv(msg)
		}
		if err == nil {
			err = s.vet(link.Peer, msg)
		}
	}
	s.during(current, func() {
		if current.links[link.Peer] == link {
			s.announceLeave(current, link.Peer, err)
			delete(current.links, link.Peer)
			current.Leave(link.Peer)
		}
	})
}

// Accounts reports whether a node is a member of the grid that this one leads, or leads a grid that it knows.
func (s *Service) Accounts(id peer.ID) (known bool) {
	_ = s.with(func(t *term) { known = t.Has(id) || t.Knows(id) })
	return known
}
