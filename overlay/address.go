package overlay

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/peergrid/peergrid/internal/wire"
)

// A contact lists each address once, in its TCP form. QUIC is at the same port over UDP.

// maxAddrs bounds each list of addresses in a contact.
const maxAddrs = 12

var hostName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9.])?$`)

func tcpAddr(ip netip.Addr, port uint16) ma.Multiaddr {
	family := "ip6"
	if ip = ip.Unmap().WithZone(""); ip.Is4() {
		family = "ip4"
	}
	return ma.StringCast(fmt.Sprintf("/%s/%s/tcp/%d", family, ip, port))
}

// parseAnnounce reads HOST or HOST:PORT.
func parseAnnounce(text string, port uint16) (ma.Multiaddr, error) {
	bad := fmt.Errorf("cannot announce %q: give a name or an IP address, and optionally a port, as in grid.example.org:4700", text)
	host, portText, err := net.SplitHostPort(text)
	if err != nil {
		host = strings.Trim(text, "[]")
	} else if n, err := strconv.ParseUint(portText, 10, 16); err != nil || n == 0 {
		return nil, bad
	} else {
		port = uint16(n)
	}
	if ip, err := netip.ParseAddr(host); err == nil && !ip.Unmap().WithZone("").IsUnspecified() {
		return tcpAddr(ip, port), nil
	} else if err == nil || len(host) > 253 || !hostName.MatchString(host) {
		return nil, bad
	}
	return ma.NewMultiaddr(fmt.Sprintf("/dns/%s/tcp/%d", host, port))
}

// CheckAnnounce reports what is wrong with an address to announce.
func CheckAnnounce(text string) error {
	_, err := parseAnnounce(text, 1)
	return err
}

func quicAddr(tcp ma.Multiaddr) ma.Multiaddr {
	return tcp[:1].Encapsulate(ma.StringCast("/udp/" + tcp[1].Value() + "/quic-v1"))
}

func isTCP(a ma.Multiaddr) bool { return len(a) == 2 && a[1].Code() == ma.P_TCP }

func isCircuit(a ma.Multiaddr) bool {
	return slices.ContainsFunc(a, func(c ma.Component) bool { return c.Code() == ma.P_CIRCUIT })
}

func relayed(conn network.Conn) bool { return isCircuit(conn.RemoteMultiaddr()) }

// ipOf is the zero address for a name or a bare circuit.
func ipOf(a ma.Multiaddr) netip.Addr {
	if len(a) == 0 || a[0].Code() != ma.P_IP4 && a[0].Code() != ma.P_IP6 {
		return netip.Addr{}
	}
	ip, _ := netip.AddrFromSlice(a[0].RawValue())
	return ip.Unmap()
}

func hostPort(a ma.Multiaddr) string { return net.JoinHostPort(a[0].Value(), a[1].Value()) }

// decodeAddrs drops whatever is not a host and a TCP port.
func decodeAddrs(raw [][]byte) []ma.Multiaddr {
	var addrs []ma.Multiaddr
	for _, b := range raw[:min(len(raw), maxAddrs)] {
		if a, err := ma.NewMultiaddrBytes(b); err == nil && isTCP(a) && (ipOf(a).IsValid() || a[0].Code() == ma.P_DNS) {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

func encodeAddrs(addrs []ma.Multiaddr) [][]byte {
	var raw [][]byte
	for i, a := range addrs {
		if len(raw) < maxAddrs && !ma.Contains(addrs[:i], a) {
			raw = append(raw, a.Bytes())
		}
	}
	return raw
}

// Addresses lists a contact's own addresses as HOST:PORT.
func Addresses(c *wire.Contact) []string {
	var list []string
	for _, a := range append(decodeAddrs(c.GetAddrs()), decodeAddrs(c.GetLanAddrs())...) {
		list = append(list, hostPort(a))
	}
	return list
}

// Scope says from how far away an address can be used.
type Scope int

// The scopes, narrowest first.
const (
	Nowhere Scope = iota
	ThisMachine
	PrivateNetwork
	Internet
)

// ScopeOf is the widest scope among a contact's addresses. A name is taken to be public.
func ScopeOf(c *wire.Contact) Scope {
	scope := Nowhere
	for _, a := range append(decodeAddrs(c.GetAddrs()), decodeAddrs(c.GetLanAddrs())...) {
		switch ip := ipOf(a); {
		case ip.IsLoopback(), a[0].Value() == "localhost":
			scope = max(scope, ThisMachine)
		case privateBlock(ip).IsValid():
			scope = max(scope, PrivateNetwork)
		default:
			scope = Internet
		}
	}
	return scope
}

var privateBlocks = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("172.16.0.0/12"), netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("fc00::/7"),
}

// privateBlock is the range of private addresses that holds ip, if any.
func privateBlock(ip netip.Addr) netip.Prefix {
	for _, block := range privateBlocks {
		if block.Contains(ip) {
			return block
		}
	}
	return netip.Prefix{}
}

// ErrPortInUse means that another program has the port.
var ErrPortInUse = errors.New("the port is in use")

// listen binds TCP and UDP to one port.
func (h *Host) listen(preferred uint16) (uint16, error) {
	ips := []netip.Addr{h.cfg.Listen.Addr()}
	if !ips[0].IsValid() || ips[0].IsUnspecified() {
		ips = []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	}
	var port uint16
	var err error
	for range 20 {
		if port, err = h.listenAt(ips[0], cmp.Or(h.cfg.Listen.Port(), preferred)); h.cfg.Listen.Port() != 0 || !errors.Is(err, ErrPortInUse) {
			break
		}
		preferred = 0
	}
	if err == nil && len(ips) > 1 {
		if _, err := h.listenAt(ips[1], port); err != nil {
			h.log.Debug("not listening on IPv6", "error", err)
		}
	}
	return port, err
}

func (h *Host) listenAt(ip netip.Addr, port uint16) (uint16, error) {
	swarm := h.swarm()
	first := tcpAddr(ip, port)
	if h.cfg.Simulated != nil {
		first = quicAddr(first)
	}
	err := swarm.AddListenAddr(first)
	if err == nil {
		all := swarm.ListenAddresses()
		bound := all[slices.IndexFunc(all, func(a ma.Multiaddr) bool { return ipOf(a) == ip })]
		if isTCP(bound) {
			err = swarm.AddListenAddr(quicAddr(bound))
		}
		if err == nil {
			return netip.MustParseAddrPort(hostPort(bound)).Port(), nil
		}
		swarm.ListenClose(bound)
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		err = ErrPortInUse
	}
	return 0, fmt.Errorf("cannot listen on %s: %w", netip.AddrPortFrom(ip, port), err)
}
