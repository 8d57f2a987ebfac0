package overlay

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"

	"github.com/peergrid/peergrid/internal/wire"
)

const (
	relayTag = "relay"
	slotTag  = "slot"
	// A slot ends with its connection. Its expiry date is read by the other node's clock, so it is put far off.
	slotLife  = 20 * 365 * 24 * time.Hour
	slotRetry = 5 * time.Second
)

// startRelay makes the node a relay for members, and lets it punch holes.
func (h *Host) startRelay() error {
	limiter := rate.NewLimiter(rate.Limit(h.cfg.RelayRate), int(max(h.cfg.RelayRate/10, PaceBurst)))
	// No limits on a circuit: tasks, files and gossip all use it, and libp2p keeps them off a limited one.
	service, err := relay.New(meteredHost{h.p2p, h.ctx, limiter}, relay.WithACL(relayACL{h}), relay.WithResources(relay.Resources{
		ReservationTTL: slotLife, BufferSize: PaceBurst, MaxCircuits: maxStreamsPerPeer / 2,
		MaxReservations: maxConnections, MaxReservationsPerIP: maxPerAddress, MaxReservationsPerASN: maxConnections,
	}))
	if err != nil {
		return err
	}
	h.closers = append(h.closers, service)
	ids := h.p2p.(interface{ IDService() identify.IDService }).IDService()
	h.puncher, err = holepunch.NewService(h.p2p, ids, h.place.punchAddrs, holepunch.DirectDialTimeout(3*time.Second))
	if err == nil {
		h.closers = append(h.closers, h.puncher)
	}
	return err
}

// punch tries for a direct path in place of a relayed connection. libp2p tries only as the connection opens,
// when this node may not yet know its own outside address. It is for the end that was dialled to begin.
func (h *Host) punch(conn network.Conn) {
	if relayed(conn) && conn.Stat().Direction == network.DirInbound && len(h.place.punchAddrs()) > 0 {
		go func() { _ = h.puncher.DirectConnect(conn.RemotePeer()) }() // Not every NAT can be punched.
	}
}

// relayACL admits every member, since strangers never get this far, and keeps their connections from being trimmed.
type relayACL struct{ h *Host }

func (a relayACL) AllowReserve(p peer.ID, _ ma.Multiaddr) bool {
	a.h.p2p.ConnManager().Protect(p, relayTag)
	return true
}

func (a relayACL) AllowConnect(p peer.ID, addr ma.Multiaddr, _ peer.ID) bool {
	return a.AllowReserve(p, addr)
}

// meteredHost gives the relay service streams that share one bandwidth cap.
type meteredHost struct {
	host.Host
	ctx     context.Context
	limiter *rate.Limiter
}

func (m meteredHost) SetStreamHandler(id protocol.ID, serve network.StreamHandler) {
	m.Host.SetStreamHandler(id, func(s network.Stream) { serve(meteredStream{s, m}) })
}

func (m meteredHost) NewStream(ctx context.Context, p peer.ID, ids ...protocol.ID) (network.Stream, error) {
	s, err := m.Host.NewStream(ctx, p, ids...)
	if err != nil {
		return nil, err
	}
	return meteredStream{s, m}, nil
}

type meteredStream struct {
	network.Stream
	host meteredHost
}

func (s meteredStream) Read(p []byte) (int, error) {
	return pacedReader{s.host.ctx, s.Stream, s.host.limiter}.Read(p)
}

// slots are the relays that this node can be reached through.
type slots struct {
	mu              sync.Mutex
	grid, elsewhere []*wire.Contact
	held            map[peer.ID]bool
	current         []*wire.Contact
	wake            chan struct{}
}

// UseRelays names the nodes to hold slots on: always those of its own grid, and as many of the others
// as it takes to be reachable from the internet by two.
func (h *Host) UseRelays(grid, elsewhere []*wire.Contact) {
	s := &h.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	s.grid, s.elsewhere = grid, elsewhere
	Signal(s.wake)
}

func (s *slots) relays() []*wire.Contact {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *slots) lost(p peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held[p] {
		delete(s.held, p)
		Signal(s.wake)
	}
}

func (h *Host) holdSlots() {
	retry := time.NewTicker(slotRetry)
	defer retry.Stop()
	for {
		select {
		case <-h.ctx.Done():
			return
		case <-h.slots.wake:
		case <-retry.C:
		}
		h.fillSlots()
		Sleep(h.ctx, dialStep)
	}
}

func public(c *wire.Contact) bool {
	return (c.Reach == wire.Reach_REACH_OPEN || c.Reach == wire.Reach_REACH_UNKNOWN) && ScopeOf(&wire.Contact{Addrs: c.Addrs}) >= Internet
}

func (h *Host) fillSlots() {
	s, self := &h.slots, h.place.contact()
	s.mu.Lock()
	grid, elsewhere, before := s.grid, slices.Clone(s.elsewhere), s.current
	s.mu.Unlock()
	var now []*wire.Contact
	need, failures := 2, 0
	if public(self) {
		need = 0
	}
	try := func(c *wire.Contact) {
		taken := slices.ContainsFunc(now, func(r *wire.Contact) bool { return r.Peer() == c.Peer() })
		if taken || c.Peer() == h.ID() || c.Reach == wire.Reach_REACH_CLOSED || len(now) == maxRelays {
			return
		}
		if !h.reserve(c) {
			failures++
			return
		}
		now = append(now, &wire.Contact{Id: c.Id, Addrs: c.Addrs, LanAddrs: c.LanAddrs, Outside: c.Outside, Reach: c.Reach})
		if public(c) || c.Reach == wire.Reach_REACH_OPEN && self.Reach != wire.Reach_REACH_OPEN {
			need--
		}
	}
	for _, c := range grid {
		try(c)
	}
	// Those already connected cost nothing to try.
	slices.SortStableFunc(elsewhere, func(a, b *wire.Contact) int {
		switch x, y := h.Connected(a.Peer()), h.Connected(b.Peer()); {
		case x == y:
			return 0
		case x:
			return -1
		}
		return 1
	})
	for _, c := range elsewhere {
		if need > 0 && failures < 3 && len(c.Addrs) > 0 && (public(c) || self.Reach == wire.Reach_REACH_CLOSED || self.Reach == wire.Reach_REACH_PARTIAL) {
			try(c)
		}
	}
	for _, c := range before {
		h.p2p.ConnManager().Unprotect(c.Peer(), slotTag)
	}
	for _, c := range now {
		h.p2p.ConnManager().Protect(c.Peer(), slotTag)
	}
	s.mu.Lock()
	s.current = now
	s.mu.Unlock()
	h.contactChanged()
}

// reserve takes a slot if need be, and reports whether the node holds one.
func (h *Host) reserve(c *wire.Contact) bool {
	s := &h.slots
	s.mu.Lock()
	held := s.held[c.Peer()]
	s.mu.Unlock()
	if held {
		return true
	}
	ctx, cancel := context.WithTimeout(h.ctx, 2*time.Second+4*h.RTT(c.Peer()))
	defer cancel()
	// A relay is of use only over a direct connection.
	if h.Connect(ctx, &wire.Contact{Id: c.Id, Addrs: c.Addrs, LanAddrs: c.LanAddrs, Outside: c.Outside}) != nil ||
		!slices.ContainsFunc(h.p2p.Network().ConnsToPeer(c.Peer()), isDirect) {
		return false
	}
	if _, err := client.Reserve(ctx, h.p2p, peer.AddrInfo{ID: c.Peer()}); err != nil {
		h.log.Debug("no relay slot", "relay", c.Peer(), "error", err)
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held[c.Peer()] = true
	return true
}
