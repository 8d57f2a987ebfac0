package overlay

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
)

const (
	probeProtocol = "/peergrid/probe/1"
	probeTimeout  = 2 * time.Second
	// Each address that peers see the node at is probed by a few of them, and again after probeLife.
	probesPerAddress = 3
	maxProbes        = 24
	probeLife        = 10 * time.Minute
)

// probe is one peer's attempt to dial this node.
type probe struct {
	at                  netip.Addr // where the peer sees this node
	asked               time.Time
	answered, connected bool
}

// probeAgain renews probes that have aged.
func (h *Host) probeAgain() {
	for _, id := range h.p2p.Network().Peers() {
		if v := h.members.get(id); v != nil {
			h.maybeProbe(id, v.seenAt)
		}
	}
}

// maybeProbe asks a peer to dial this node, unless enough is known about the address that it sees.
func (h *Host) maybeProbe(id peer.ID, at netip.Addr) {
	p := h.place
	p.mu.Lock()
	defer p.mu.Unlock()
	fresh := 0
	for other, probe := range p.probes {
		if probe.at == at && time.Since(probe.asked) < probeLife {
			if fresh++; other == id {
				return
			}
		}
	}
	if p.cfg.Simulated != nil || !at.IsValid() || fresh >= probesPerAddress || len(p.probes) >= maxProbes && p.probes[id] == nil {
		return
	}
	next := &probe{at: at, asked: time.Now()}
	if last := p.probes[id]; last != nil && last.at == at {
		next.answered, next.connected = last.answered, last.connected
	}
	p.probes[id] = next
	port := uint64(p.port)
	if !p.ownLocked(at) && p.mapped != nil {
		port, _ = strconv.ParseUint(p.mapped[1].Value(), 10, 16)
	} else if !p.ownLocked(at) && len(p.announced) > 0 {
		port, _ = strconv.ParseUint(p.announced[0][1].Value(), 10, 16)
	}
	go h.probe(id, next, uint32(port))
}

func (h *Host) probe(id peer.ID, pending *probe, port uint32) {
	p := h.place
	ctx, cancel := context.WithTimeout(h.ctx, helloTimeout)
	defer cancel()
	before, answer := p.accepted.Load(), new(wire.Probed)
	s, err := h.Open(ctx, &wire.Contact{Id: []byte(id)}, probeProtocol)
	if err == nil {
		defer s.close()
		err = s.exchange(ctx, &wire.Probe{Port: port}, answer)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		delete(p.probes, id)
		return
	}
	// The port may be forwarded to another machine, so the connection must also have arrived.
	pending.answered, pending.connected = true, answer.Connected && p.accepted.Load() != before
	for other, probe := range p.probes {
		if time.Since(probe.asked) > 2*probeLife {
			delete(p.probes, other)
		}
	}
	p.changed()
}

// serveProbe dials only the address that the asker is connected from, so that it cannot be aimed at others.
func (h *Host) serveProbe(s *Stream) {
	var ask wire.Probe
	if s.conn == nil || relayed(s.conn) || s.request(&ask) != nil {
		return
	}
	target := netip.AddrPortFrom(ipOf(s.conn.RemoteMultiaddr()), uint16(ask.Port))
	conn, err := net.DialTimeout("tcp", target.String(), probeTimeout)
	if err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(probeTimeout))
		_, err = conn.Read(make([]byte, 1)) // A libp2p listener speaks first.
	}
	_ = writeMessage(s.raw, &wire.Probed{Connected: err == nil})
}
