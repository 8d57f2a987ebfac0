package overlay

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"

	"github.com/peergrid/peergrid/internal/wire"
)

const (
	addrLife  = 2 * time.Minute
	maxRelays = 4
	// MaxID bounds the bytes of a node's id.
	MaxID = 64
	// dialStep is the head start of one kind of path over the next.
	dialStep = 200 * time.Millisecond
)

func (h *Host) swarm() *swarm.Swarm { return h.p2p.Network().(*swarm.Swarm) }

// withQUIC adds each address's QUIC twin.
func withQUIC(tcp []ma.Multiaddr) []ma.Multiaddr {
	var addrs []ma.Multiaddr
	for _, a := range tcp {
		addrs = append(addrs, quicAddr(a), a)
	}
	return addrs
}

// publishedAddrs is what identify and the DHT say of this node.
func (h *Host) publishedAddrs([]ma.Multiaddr) []ma.Multiaddr {
	c := h.Contact()
	addrs := withQUIC(decodeAddrs(c.Addrs))
	for _, relay := range c.Relays {
		for _, a := range decodeAddrs(relay.Addrs) {
			addrs = append(addrs, quicAddr(a).Encapsulate(circuit(relay.Peer())))
		}
	}
	return addrs
}

// circuit is nil if no node can have the id.
func circuit(relay peer.ID) ma.Multiaddr {
	if len(relay) > MaxID {
		return nil
	}
	a, _ := ma.NewMultiaddr("/p2p/" + relay.String() + "/p2p-circuit")
	return a
}

func relayOf(a ma.Multiaddr) peer.ID {
	text, _ := a.ValueForProtocol(ma.P_P2P)
	id, _ := peer.Decode(text)
	return id
}

// Connect makes sure of a connection to a member, directly if it can and else through a relay.
func (h *Host) Connect(ctx context.Context, c *wire.Contact) error {
	p := c.Peer()
	if p == h.ID() || h.Connected(p) {
		return nil
	}
	if len(p) > MaxID {
		return errors.New("no node has such an id")
	}
	h.learnAddresses(c)
	err := h.dial(ctx, p)
	// A peer whose clock is over an hour behind rejects this node's TLS certificate, and only after the dial has succeeded.
	if rejected, ok := errors.AsType[*quic.TransportError](err); ok && rejected.ErrorCode.IsCryptoError() {
		h.noQUIC.add(p)
		err = h.dial(ctx, p)
	}
	return err
}

// learnAddresses gives libp2p the ways to a peer. It clears libp2p's back-off, which would grow to minutes: callers pace their own attempts.
func (h *Host) learnAddresses(c *wire.Contact) {
	store := h.p2p.Peerstore()
	store.AddAddrs(c.Peer(), withQUIC(h.place.usable(c)), addrLife)
	h.swarm().Backoff().Clear(c.Peer())
	for _, relay := range c.Relays[:min(len(c.Relays), maxRelays)] {
		if via := circuit(relay.Peer()); via != nil && relay.Peer() != h.ID() {
			store.AddAddrs(relay.Peer(), withQUIC(h.place.usable(relay)), addrLife)
			store.AddAddr(c.Peer(), via, addrLife)
			h.swarm().Backoff().Clear(relay.Peer())
		}
	}
}

func (h *Host) dial(ctx context.Context, p peer.ID) error {
	// A refusal is forgotten with its connection, so hold on to the verdict from before the dial.
	verdict := h.members.expectAnew(p)
	if _, err := h.swarm().DialPeer(ctx, p); err != nil {
		return err
	}
	return h.members.await(ctx, p, verdict)
}

// LongestBackoff is how seldom a peer that stays away is tried.
const LongestBackoff = 5 * time.Minute

// Backoff is how long to leave alone a peer that has been away for the given time.
func Backoff(away, least time.Duration) time.Duration { return min(max(away/4, least), LongestBackoff) }

// Connected reports whether there is a connection to a member.
func (h *Host) Connected(p peer.ID) bool {
	return h.p2p.Network().Connectedness(p) == network.Connected && h.members.get(p) != nil
}

// RTT is the usual round trip to a peer, or 0 if unknown.
func (h *Host) RTT(p peer.ID) time.Duration { return h.p2p.Peerstore().LatencyEWMA(p) }

// rankDials prefers QUIC, whose streams do not hold each other up and which can punch holes.
// On loopback neither matters, and TCP costs less.
func (h *Host) rankDials(addrs []ma.Multiaddr) []network.AddrDelay {
	var ranked []network.AddrDelay
	var circuits []ma.Multiaddr
	var delay time.Duration
	for _, a := range addrs {
		switch {
		case isCircuit(a):
			circuits = append(circuits, a)
			continue
		case isTCP(a) == ipOf(a).IsLoopback():
			ranked = append(ranked, network.AddrDelay{Addr: a})
		default:
			ranked = append(ranked, network.AddrDelay{Addr: a, Delay: dialStep})
		}
		delay = 2 * dialStep
	}
	// libp2p tries one circuit to a peer at a time, so a frozen relay must not be the first.
	rand.Shuffle(len(circuits), func(i, j int) { circuits[i], circuits[j] = circuits[j], circuits[i] })
	slices.SortStableFunc(circuits, func(a, b ma.Multiaddr) int {
		return cmp.Compare(h.doubts.of(relayOf(a)), h.doubts.of(relayOf(b)))
	})
	for _, a := range circuits {
		ranked = append(ranked, network.AddrDelay{Addr: a, Delay: delay})
		delay += dialStep / 4
	}
	return ranked
}

// doubts remembers the last few peers that something went wrong with.
type doubts struct {
	mu     sync.Mutex
	recent []peer.ID
}

func (d *doubts) add(p peer.ID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.recent = append(slices.DeleteFunc(d.recent[max(0, len(d.recent)-31):], func(q peer.ID) bool { return q == p }), p)
}

// of is greater the more recent the doubt, and -1 if there is none.
func (d *doubts) of(p peer.ID) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Index(d.recent, p)
}

// Path is the best connection to a peer.
type Path struct {
	Peer    peer.ID
	Address string
	Relayed bool
}

// Paths lists the members that the node is connected to.
func (h *Host) Paths() []Path {
	var paths []Path
	for _, p := range h.p2p.Network().Peers() {
		if conns := h.p2p.Network().ConnsToPeer(p); h.members.get(p) != nil && len(conns) > 0 {
			best := conns[max(0, slices.IndexFunc(conns, isDirect))]
			paths = append(paths, Path{p, best.RemoteMultiaddr().String(), relayed(best)})
		}
	}
	slices.SortFunc(paths, func(a, b Path) int { return cmp.Compare(a.Peer, b.Peer) })
	return paths
}

func isDirect(conn network.Conn) bool { return !relayed(conn) }
