package overlay

import (
	"errors"
	"net"
	"net/netip"
	"time"

	natpmp "github.com/jackpal/go-nat-pmp"
	"github.com/libp2p/go-libp2p/p2p/net/nat"
	"github.com/libp2p/go-netroute"
)

// A mapping is asked for every mapEvery, and lapses soon after the node stops.
const mapEvery, mapLife = time.Minute, 3 * time.Minute

// mapPort asks the router, by NAT-PMP or else UPnP, to forward the node's port, and advertises the result.
func (h *Host) mapPort() {
	port := int(h.place.port)
	var upnp *nat.NAT
	for pause, warned := time.Duration(0), false; Sleep(h.ctx, pause); pause = mapEvery {
		outside, err := mapByPMP(port)
		if err != nil && upnp == nil {
			if upnp, err = nat.DiscoverNAT(h.ctx); err == nil {
				// The library would map UDP to another port, and a contact has one for both. It renews the mapping itself.
				err = upnp.AddMapping(h.ctx, "tcp", port)
				defer upnp.Close()
			}
		}
		if !outside.IsValid() && upnp != nil {
			outside, _ = upnp.GetMapping("tcp", port)
		}
		if !outside.IsValid() && !warned && h.ctx.Err() == nil {
			h.log.Warn("the router does not map the port", "error", err)
		}
		warned = !outside.IsValid()
		h.place.setMapped(outside)
	}
}

// mapByPMP is here because libp2p's own NAT-PMP cannot find the router on Linux.
func mapByPMP(port int) (outside netip.AddrPort, err error) {
	routes, err := netroute.New()
	if err != nil {
		return outside, err
	}
	// Any address outside will do to look up the default route. Nothing is sent to it.
	_, gateway, _, err := routes.Route(net.IPv4(192, 0, 2, 1))
	if err != nil || gateway == nil {
		return outside, errors.Join(err, errors.New("there is no default route"))
	}
	router := natpmp.NewClientWithTimeout(gateway, time.Second)
	address, err := router.GetExternalAddress()
	if err != nil {
		return outside, err
	}
	tcp, err := router.AddPortMapping("tcp", port, port, int(mapLife.Seconds()))
	if err != nil {
		return outside, err
	}
	_, _ = router.AddPortMapping("udp", port, int(tcp.MappedExternalPort), int(mapLife.Seconds())) // TCP alone will do.
	return netip.AddrPortFrom(netip.AddrFrom4(address.ExternalIPAddress), tcp.MappedExternalPort), nil
}

func (p *place) setMapped(outside netip.AddrPort) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.mapped
	if p.mapped = nil; outside.IsValid() {
		p.mapped = tcpAddr(outside.Addr(), outside.Port())
	}
	if !p.mapped.Equal(before) {
		clear(p.probes)
		p.changed()
	}
}
