package overlay

import (
	"crypto/sha256"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/discovery/mdns"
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
