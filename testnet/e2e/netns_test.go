//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/peergrid/peergrid/testnet"
)

// internet is a bridge in a network namespace of its own, with hosts and home routers on it. No packet can leave it.
type internet struct {
	t    *testing.T
	core *space
}

type space struct {
	*testnet.Space
	t *testing.T
}

func newInternet(t *testing.T) *internet {
	t.Helper()
	for _, tool := range []string{"ip", "nft", "nsenter"} {
		if _, err := exec.LookPath(tool); err != nil || os.Geteuid() != 0 {
			t.Skip("needs root, iproute2 and nftables")
		}
	}
	core := newSpace(t)
	check(t, core.Bridge("198.51.100"))
	return &internet{t: t, core: core}
}

func newSpace(t *testing.T) *space {
	t.Helper()
	s, err := testnet.NewSpace()
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { check(t, s.Close()) })
	return &space{s, t}
}

func (s *space) enter() []string { return s.Enter() }

func (s *space) sh(format string, args ...any) {
	s.t.Helper()
	check(s.t, s.Sh(format, args...))
}

// host makes a namespace on the bridge.
func (s *space) host() *space {
	s.t.Helper()
	h := newSpace(s.t)
	check(s.t, s.Plug(h.Space))
	return h
}

// public makes a host that all can reach.
func (i *internet) public() *space { return i.core.host() }

type natKind string

const (
	// A friendly NAT keeps a socket's port, whoever it talks to. A symmetric one picks a new port for each peer.
	friendly  natKind = ""
	symmetric natKind = "fully-random"
)

// home makes a router that drops all that nobody inside asked for. Every home has the same private network.
func (i *internet) home(kind natKind) *space {
	i.t.Helper()
	router := i.public()
	check(i.t, router.Bridge("192.168.1"))
	rules := fmt.Sprintf(`table ip nat {
		chain in { type nat hook prerouting priority dstnat; }
		chain out { type nat hook postrouting priority srcnat; oifname "eth0" masquerade %s; }
		chain own { type filter hook input priority filter; iifname "eth0" ct state new drop; }
		chain through { type filter hook forward priority filter; ct status dnat accept; iifname "eth0" ct state new drop; }
	}`, kind)
	router.sh("echo 1 > /proc/sys/net/ipv4/ip_forward; echo '%s' | nft -f -", rules)
	return router
}

// forward has a router pass a port to a host inside.
func (s *space) forward(outside int, to *space, inside int) {
	s.sh("for p in tcp udp; do nft add rule ip nat in iifname eth0 $p dport %d dnat to %s:%d; done", outside, to.IP, inside)
}
