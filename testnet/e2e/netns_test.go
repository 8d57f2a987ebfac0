//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
)

// internet is a bridge in a network namespace of its own, with hosts and home routers on it. No packet can leave it.
type internet struct {
	t    *testing.T
	core *space
}

// space is a network namespace, which lasts as long as the process that holds it.
type space struct {
	t   *testing.T
	pid int
	ip  string
	// ports counts the hosts on its bridge, if it has one, whose network is lan.
	ports int
	lan   string
}

func newInternet(t *testing.T) *internet {
	t.Helper()
	for _, tool := range []string{"ip", "nft", "nsenter"} {
		if _, err := exec.LookPath(tool); err != nil || os.Geteuid() != 0 {
			t.Skip("needs root, iproute2 and nftables")
		}
	}
	core := newSpace(t)
	core.bridge("198.51.100")
	return &internet{t: t, core: core}
}

func newSpace(t *testing.T) *space {
	t.Helper()
	holder := exec.Command("cat")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	// It ends with the test process, which holds its input.
	input := must(holder.StdinPipe())(t)
	if err := holder.Start(); err != nil {
		t.Skip("cannot make a network namespace: ", err)
	}
	t.Cleanup(func() {
		input.Close()
		check(t, holder.Wait())
	})
	s := &space{t: t, pid: holder.Process.Pid}
	s.sh("ip link set lo up")
	return s
}

func (s *space) enter() []string {
	return []string{"nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", s.pid)}
}

func (s *space) sh(format string, args ...any) {
	s.t.Helper()
	script := fmt.Sprintf(format, args...)
	argv := slices.Concat(s.enter(), []string{"sh", "-ec", script})
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// bridge gives the namespace a /24, in which it is .1.
func (s *space) bridge(lan string) {
	s.lan = lan
	s.sh("ip link add lan type bridge; ip addr add %s.1/24 dev lan; ip link set lan up", lan)
}

// host makes a namespace on the bridge.
func (s *space) host() *space {
	s.t.Helper()
	s.ports++
	h := newSpace(s.t)
	h.ip = fmt.Sprintf("%s.%d", s.lan, s.ports+1)
	s.sh("ip link add port%d type veth peer name eth0 netns %d; ip link set port%[1]d master lan up", s.ports, h.pid)
	h.sh("ip addr add %s/24 dev eth0; ip link set eth0 up; ip route add default via %s.1", h.ip, s.lan)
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
	router.bridge("192.168.1")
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
	s.sh("for p in tcp udp; do nft add rule ip nat in iifname eth0 $p dport %d dnat to %s:%d; done", outside, to.ip, inside)
}
