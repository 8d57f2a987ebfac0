package overlay

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/discovery/mdns"
	"github.com/libp2p/go-libp2p/p2p/net/nat"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/peergrid/peergrid/internal/wire"
)

// startLAN starts the two helps that speak to more than members, if the operator asked for them.
func (h *Host) startLAN() error {
	if h.cfg.PortMap {
		h.tasks.Go(h.mapPort)
	}
	if !h.cfg.MDNS {
		return nil
	}
	// Each network has its own service name, so that nodes of another are not even dialled.
	sum := sha256.Sum256([]byte(h.Network()))
	service := mdns.NewMdnsService(h.p2p, fmt.Sprintf("_pg%x._udp", sum[:6]), neighbours{h})
	h.closers = append(h.closers, service)
	if err := service.Start(); err != nil {
		return fmt.Errorf("starting mDNS: %w", err)
	}
	return nil
}

type neighbours struct{ h *Host }

func (n neighbours) HandlePeerFound(info peer.AddrInfo) {
	contact := &wire.Contact{Id: []byte(info.ID), Addrs: encodeAddrs(ma.FilterAddrs(info.Addrs, isTCP))}
	select {
	case n.h.neighbours <- contact:
	default:
	}
}

// Neighbours delivers the nodes that mDNS finds. It is for one receiver.
func (h *Host) Neighbours() <-chan *wire.Contact { return h.neighbours }

// mapPort asks the router, by UPnP or NAT-PMP, to forward the node's port, and advertises the result.
func (h *Host) mapPort() {
	router, err := nat.DiscoverNAT(h.ctx)
	for ; err != nil; router, err = nat.DiscoverNAT(h.ctx) {
		h.log.Warn("no router offers port mapping", "error", err)
		if !Sleep(h.ctx, 10*time.Minute) {
			return
		}
	}
	defer router.Close()
	p := h.place
	for _, protocol := range []string{"tcp", "udp"} {
		if err := router.AddMapping(h.ctx, protocol, int(p.port)); err != nil {
			h.log.Warn("cannot map the port", "protocol", protocol, "error", err)
		}
	}
	// The library renews the mappings, and may get another address each time.
	for last := (netip.AddrPort{}); ; {
		if outside, ok := router.GetMapping("tcp", int(p.port)); ok && outside != last && outside.Port() != 0 && outside.Addr().IsValid() {
			last = outside
			p.mu.Lock()
			p.mapped = tcpAddr(outside.Addr(), outside.Port())
			clear(p.probes)
			p.mu.Unlock()
			h.probeAgain()
		}
		if !Sleep(h.ctx, 30*time.Second) {
			return
		}
	}
}
