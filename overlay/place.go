package overlay

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/peergrid/peergrid/internal/wire"
)

const placeInterval = 3 * time.Second

// place is where the node is in the internet: its addresses, whether a NAT is in the way, and who can dial it.
// libp2p's own answers to these consider public addresses only, and need four observers.
type place struct {
	cfg     Config
	changed func()
	// accepted counts TCP connections accepted.
	accepted atomic.Uint64

	mu        sync.Mutex
	port      uint16
	subnets   []netip.Prefix // own addresses, with their masks
	announced []ma.Multiaddr
	mapped    ma.Multiaddr
	seeds     []netip.Addr
	// outside is the address that a NAT gives the node, and punch the QUIC addresses that peers have seen there.
	outside netip.Addr
	punch   []ma.Multiaddr
	probes  map[peer.ID]*probe
}

func newPlace(cfg Config, changed func()) (*place, error) {
	p := &place{cfg: cfg, changed: changed, probes: map[peer.ID]*probe{}}
	for _, text := range cfg.Announce {
		if err := CheckAnnounce(text); err != nil {
			return nil, err
		}
	}
	for _, seed := range cfg.Membership.Seeds {
		for _, a := range decodeAddrs(seed.Addrs) {
			p.seeds = append(p.seeds, ipOf(a))
		}
	}
	p.subnets = p.readSubnets()
	return p, nil
}

func (p *place) listening(port uint16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.port = port
	for _, text := range p.cfg.Announce {
		a, _ := parseAnnounce(text, port) // Checked in newPlace.
		p.announced = append(p.announced, a)
	}
}

func (p *place) readSubnets() []netip.Prefix {
	if ip := p.cfg.Listen.Addr(); p.cfg.Simulated != nil || ip.IsLoopback() {
		return []netip.Prefix{netip.PrefixFrom(ip, ip.BitLen())}
	}
	addrs, _ := net.InterfaceAddrs() // Without them, the node can still dial out.
	var subnets []netip.Prefix
	for _, a := range addrs {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			subnets = append(subnets, prefix)
		}
	}
	return subnets
}

// watchPlace notices when the machine moves to another network.
func (h *Host) watchPlace() {
	p := h.place
	for Sleep(h.ctx, placeInterval) {
		h.members.sweep(func(id peer.ID) bool { return len(h.p2p.Network().ConnsToPeer(id)) > 0 })
		h.probeAgain()
		now := p.readSubnets()
		p.mu.Lock()
		moved := slices.ContainsFunc(p.subnets, func(old netip.Prefix) bool { return !slices.Contains(now, old) })
		if !slices.Equal(p.subnets, now) {
			p.changed()
		}
		p.subnets = now
		if moved {
			p.outside, p.punch = netip.Addr{}, nil
			clear(p.probes)
		}
		p.mu.Unlock()
		if moved {
			// Links then resume at once, and the new hellos tell the node where it is.
			h.log.Info("the machine's address has changed")
			for _, conn := range h.p2p.Network().Conns() {
				go conn.Close()
			}
		}
	}
}

func (p *place) ownLocked(ip netip.Addr) bool {
	return ip.IsLoopback() || slices.ContainsFunc(p.subnets, func(s netip.Prefix) bool { return s.Addr() == ip })
}

// observed notes where a peer sees this node, and returns the IP address.
func (p *place) observed(raw []byte) netip.Addr {
	a, err := ma.NewMultiaddrBytes(raw)
	if err != nil || len(a) < 2 || !ipOf(a).IsValid() {
		return netip.Addr{}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	ip := ipOf(a)
	if !isTCP(a) && !ma.Contains(p.punch, a) {
		p.punch = append([]ma.Multiaddr{a}, p.punch[:min(len(p.punch), 3)]...)
	}
	if !p.ownLocked(ip) && ip != p.outside {
		p.outside = ip
		p.changed()
	}
	return ip
}

// contact is the node's own addresses, without relays.
func (p *place) contact() *wire.Contact {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := &wire.Contact{Id: []byte(p.cfg.Key.ID)}
	addrs := slices.Clone(p.announced)
	if p.mapped != nil {
		addrs = append(addrs, p.mapped)
	}
	forwarded := len(addrs) == 0
	var yes, no bool
	for _, probe := range p.probes {
		if !probe.answered {
			continue
		}
		yes, no = yes || probe.connected, no || !probe.connected
		if forwarded && probe.connected && probe.at == p.outside {
			addrs = append(addrs, tcpAddr(p.outside, p.port))
		}
	}
	switch {
	case yes && no:
		c.Reach = wire.Reach_REACH_PARTIAL
	case yes || p.cfg.Simulated != nil: // A simulated network has no NAT, and no TCP to probe with.
		c.Reach = wire.Reach_REACH_OPEN
	case no:
		c.Reach = wire.Reach_REACH_CLOSED
	}
	var lan []ma.Multiaddr
	listen := p.cfg.Listen.Addr()
	for _, s := range p.subnets {
		switch ip := s.Addr(); {
		case listen.IsValid() && !listen.IsUnspecified() && ip != listen:
		case p.outside.IsValid() && privateBlock(ip).IsValid():
			lan = append(lan, tcpAddr(ip, p.port))
		default:
			addrs = append(addrs, tcpAddr(ip, p.port))
		}
	}
	if len(addrs)+len(lan) == 0 {
		addrs = append(addrs, tcpAddr(netip.AddrFrom4([4]byte{127, 0, 0, 1}), p.port))
	}
	c.Addrs, c.LanAddrs = encodeAddrs(addrs), encodeAddrs(lan)
	if len(lan) > 0 {
		c.Outside = p.outside.AsSlice()
	}
	return c
}

// Contact says how to dial this node now.
func (h *Host) Contact() *wire.Contact {
	c := h.place.contact()
	c.Relays = h.slots.relays()
	return c
}

// canRoute reports whether an address may be dialled. A private one may if the node or its invite has one of the same block;
// dialling the rest would look like a scan.
func (p *place) canRoute(ip netip.Addr) bool {
	block := privateBlock(ip)
	p.mu.Lock()
	defer p.mu.Unlock()
	return !block.IsValid() || block.Contains(p.outside) || slices.ContainsFunc(p.seeds, block.Contains) ||
		slices.ContainsFunc(p.subnets, func(s netip.Prefix) bool { return block.Contains(s.Addr()) })
}

// usable lists a contact's addresses that can lead to it from here.
func (p *place) usable(c *wire.Contact) []ma.Multiaddr {
	addrs := decodeAddrs(c.Addrs)
	outside, _ := netip.AddrFromSlice(c.Outside)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, a := range decodeAddrs(c.LanAddrs) {
		onLink := slices.ContainsFunc(p.subnets, func(s netip.Prefix) bool { return s.Contains(ipOf(a)) })
		if p.outside == outside || !p.outside.IsValid() && onLink {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

func (p *place) punchAddrs() []ma.Multiaddr {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.punch)
}
