// Package overlay connects the members of one private network: it admits peers, finds a path to each,
// relays for those behind NAT, and carries calls, links, gossip and blobs. What is said over them is left to others.
package overlay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"

	"github.com/peergrid/peergrid/internal/wire"
)

// Config sets up a host.
type Config struct {
	Key wire.Key
	// Incarnation differs from one run of the node to the next.
	Incarnation uint64
	// Membership is the stored one. A joiner's names only the network and the seeds.
	Membership *wire.Membership
	// Save stores the membership whenever it changes.
	Save func(*wire.Membership) error
	// Listen is for TCP and QUIC alike. Without an address it means every interface, and port 0 any port.
	Listen netip.AddrPort
	// Announce lists more addresses, as HOST or HOST:PORT, at which peers can reach this one.
	Announce []string
	// RelayRate caps the bytes per second relayed for others.
	RelayRate int64
	// MDNS finds members on the LAN; PortMap asks the router to forward the port.
	MDNS, PortMap bool
	// Simulated, if set, puts QUIC on a simulated network and leaves out TCP.
	Simulated libp2p.Option
	Log       *slog.Logger
}

// Host is one node's presence in the network.
type Host struct {
	Key wire.Key

	cfg    Config
	log    *slog.Logger
	p2p    host.Host
	pubsub *pubsub.PubSub
	ctx    context.Context
	stop   context.CancelFunc
	tasks  sync.WaitGroup
	// closers are closed before the libp2p host.
	closers []io.Closer

	members *members
	place   *place
	slots   slots
	// doubts are the peers that went silent, or through which one did, and noQUIC those that only TCP reaches.
	doubts, noQUIC doubts
	changed        chan struct{}
	neighbours     chan *wire.Contact
	puncher        *holepunch.Service
	shelves        func(string) (Shelf, bool)
	transfers      transfers
	handlers       sync.Map // protocol.ID to func(*Stream), for streams from the node to itself
}

// An idle member keeps this few connections, besides those in use, for the sake of home routers.
const fewConnections, manyConnections = 12, 24

// New makes a host that is not yet listening. Register every handler, then call Start.
func New(cfg Config) (_ *Host, err error) {
	h := &Host{Key: cfg.Key, cfg: cfg, log: cfg.Log, changed: make(chan struct{}, 1), neighbours: make(chan *wire.Contact, 16)}
	h.slots.held, h.slots.wake = map[peer.ID]bool{}, make(chan struct{}, 1)
	if h.members, err = newMembers(cfg); err != nil {
		return nil, err
	}
	if h.place, err = newPlace(cfg, h.contactChanged); err != nil {
		return nil, err
	}
	resources, err := newResources(h.members)
	if err != nil {
		return nil, err
	}
	trimmer, err := connmgr.NewConnManager(fewConnections, manyConnections, connmgr.WithGracePeriod(20*time.Second))
	if err != nil {
		return nil, err
	}
	options := []libp2p.Option{
		libp2p.Identity(cfg.Key.Private), libp2p.UserAgent("peergrid"), libp2p.NoListenAddrs, libp2p.EnableRelay(),
		libp2p.DisableMetrics(), libp2p.Ping(false), libp2p.DisableIdentifyAddressDiscovery(),
		libp2p.ResourceManager(resources), libp2p.ConnectionManager(trimmer), libp2p.ConnectionGater(gater{h}),
		libp2p.AddrsFactory(h.publishedAddrs), libp2p.NonPublicAddrPublishing(true), libp2p.SwarmOpts(swarm.WithDialRanker(h.rankDials)),
		// Members go away all the time, which must not be taken for a network that drops UDP or IPv6.
		libp2p.UDPBlackHoleSuccessCounter(nil), libp2p.IPv6BlackHoleSuccessCounter(nil),
		// TLS, and so QUIC, fails between clocks that are over an hour apart. With Noise, TCP and relays still work.
		libp2p.Security(noise.ID, noise.New), libp2p.Transport(quic.NewTransport),
	}
	if cfg.Simulated != nil {
		options = append(options, cfg.Simulated)
	} else {
		// With port reuse, a second node could bind the same port, and a probe would slip through a NAT's open mapping.
		options = append(options, libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport()))
	}
	if h.p2p, err = libp2p.New(options...); err != nil {
		return nil, fmt.Errorf("starting libp2p: %w", err)
	}
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.p2p.SetStreamHandler(helloProtocol, h.answerHello)
	Serve(h, rollProtocol, h.serveRoll)
	h.Handle(probeProtocol, h.serveProbe)
	h.p2p.Network().Notify(&network.NotifyBundle{ConnectedF: h.connected, DisconnectedF: h.disconnected})
	if err := errors.Join(h.startRelay(), h.startGossip()); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

// Start listens, and returns the port. If the configuration names none, it tries the preferred one first.
func (h *Host) Start(preferred uint16) (uint16, error) {
	port, err := h.listen(preferred)
	if err != nil {
		return 0, err
	}
	h.place.listening(port)
	h.tasks.Go(h.watchPlace)
	h.tasks.Go(h.holdSlots)
	return port, h.startLAN()
}

// Close drops every connection.
func (h *Host) Close() error {
	h.stop()
	var err error
	for _, c := range h.closers {
		err = errors.Join(err, c.Close())
	}
	err = errors.Join(err, h.p2p.Close())
	h.tasks.Wait()
	return err
}

// ID is the node's id.
func (h *Host) ID() peer.ID { return h.Key.ID }

// Libp2p is the underlying host, for libraries that build on one. Strangers are kept out of their protocols too.
func (h *Host) Libp2p() host.Host { return h.p2p }

// ContactChanged signals that Contact may have a new answer. It is for one receiver.
func (h *Host) ContactChanged() <-chan struct{} { return h.changed }

func (h *Host) contactChanged() { Signal(h.changed) }

// Signal wakes the receiver of a channel with room for one, without waiting.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Sleep waits for d, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Handle serves a protocol to members, and to the node itself. The stream is closed when serve returns.
func (h *Host) Handle(id protocol.ID, serve func(*Stream)) {
	closing := func(s *Stream) {
		defer s.close()
		serve(s)
	}
	h.handlers.Store(id, closing)
	h.p2p.SetStreamHandler(id, func(s network.Stream) { closing(newStream(h, s)) })
}
