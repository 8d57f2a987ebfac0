package overlay

import (
	"context"
	"net/netip"

	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/x/rate"
	ma "github.com/multiformats/go-multiaddr"
)

const (
	maxConnections = 4096
	// libp2p allows 8 connections from one address, and one more every 5 s. A lab behind one NAT needs far more.
	maxPerAddress     = 1024
	connectsPerSecond = 200
	maxStreamsPerPeer = 1024
	// A peer needs one stream for a hello or the DHT, whose messages no allowance covers.
	fewStreams = 8
)

// DHTProtocol is that of the network's own Kademlia.
const DHTProtocol = "/peergrid/kad/1.0.0"

// resources is where the network is private. libp2p reports every stream's protocol to the resource manager
// before a byte of it is served, in either direction, so one check covers identify, relay, DHT and pubsub too.
type resources struct {
	network.ResourceManager
	members *members
}

func newResources(m *members) (network.ResourceManager, error) {
	limits := rcmgr.PartialLimitConfig{
		System:       rcmgr.ResourceLimits{ConnsInbound: maxConnections},
		Transient:    rcmgr.ResourceLimits{ConnsInbound: 2 * maxPerAddress, StreamsInbound: 4 * maxStreamsPerPeer},
		PeerDefault:  rcmgr.ResourceLimits{Conns: 16, StreamsInbound: maxStreamsPerPeer},
		ProtocolPeer: map[protocol.ID]rcmgr.ResourceLimits{helloProtocol: {StreamsInbound: fewStreams}, DHTProtocol: {StreamsInbound: fewStreams}},
	}.Build(rcmgr.InfiniteLimits)
	perAddress := rate.Limit{RPS: connectsPerSecond, Burst: maxPerAddress}
	inner, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits), rcmgr.WithMetricsDisabled(),
		rcmgr.WithLimitPerSubnet(
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 32, ConnCount: maxPerAddress}},
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 56, ConnCount: maxPerAddress}}),
		rcmgr.WithConnRateLimiters(&rate.Limiter{SubnetRateLimiter: rate.SubnetLimiter{
			IPv4SubnetLimits: []rate.SubnetLimit{{PrefixLength: 32, Limit: perAddress}},
			IPv6SubnetLimits: []rate.SubnetLimit{{PrefixLength: 56, Limit: perAddress}},
		}}))
	return resources{inner, m}, err
}

func (r resources) OpenStream(p peer.ID, dir network.Direction) (network.StreamManagementScope, error) {
	scope, err := r.ResourceManager.OpenStream(p, dir)
	if err != nil {
		return nil, err
	}
	return gatedScope{scope, r.members, p, dir}, nil
}

type gatedScope struct {
	network.StreamManagementScope
	members *members
	peer    peer.ID
	dir     network.Direction
}

func (s gatedScope) SetProtocol(id protocol.ID) error {
	if id != helloProtocol {
		v := s.members.expect(s.peer)
		if err := s.members.await(context.Background(), s.peer, v); err != nil {
			return err
		}
		if err := s.members.permit(v, id, s.dir); err != nil {
			return err
		}
	}
	return s.StreamManagementScope.SetProtocol(id)
}

// gater keeps the host from dialling addresses that cannot be the peer's from here.
type gater struct{ h *Host }

func (g gater) InterceptAddrDial(p peer.ID, a ma.Multiaddr) bool {
	if !isTCP(a) && !isCircuit(a) && g.h.noQUIC.of(p) >= 0 {
		return false
	}
	ip := ipOf(a)
	return ip == netip.Addr{} || g.h.place.canRoute(ip)
}

func (g gater) InterceptAccept(c network.ConnMultiaddrs) bool {
	if isTCP(c.LocalMultiaddr()) {
		g.h.place.accepted.Add(1)
	}
	return true
}

func (gater) InterceptPeerDial(peer.ID) bool { return true }

func (gater) InterceptSecured(network.Direction, peer.ID, network.ConnMultiaddrs) bool { return true }

func (gater) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) { return true, 0 }
