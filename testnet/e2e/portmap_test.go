//go:build linux

package e2e

import (
	bin "encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// listenUDP opens a socket inside the namespace.
func (s *space) listenUDP(address string) net.PacketConn {
	s.t.Helper()
	ns := must(os.Open(fmt.Sprintf("/proc/%d/ns/net", s.PID)))(s.t)
	defer ns.Close()
	var conn net.PacketConn
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread ends with this goroutine.
		err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			conn, err = net.ListenPacket("udp4", address)
		}
		done <- err
	}()
	check(s.t, <-done)
	s.t.Cleanup(func() { conn.Close() })
	return conn
}

// serveNATPMP answers as a router that speaks NAT-PMP (RFC 6886), and grants the outside port that is asked for.
// Each mapping, as its protocol and its inside and outside ports, goes to the channel.
func serveNATPMP(conn net.PacketConn, outside netip.Addr, mappings chan<- [3]int) {
	for request := make([]byte, 64); ; {
		n, from, err := conn.ReadFrom(request)
		if err != nil {
			return
		}
		op := request[1]
		answer := []byte{0, 128 + op, 0, 0, 0, 0, 0, 1}
		if op == 0 {
			answer = append(answer, outside.AsSlice()...)
		} else if n == 12 {
			answer = append(answer, request[4:12]...)
			mappings <- [3]int{int(op), int(bin.BigEndian.Uint16(request[4:])), int(bin.BigEndian.Uint16(request[6:]))}
		}
		_, _ = conn.WriteTo(answer, from) // The node asks again.
	}
}

func TestPortMapping(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	router := i.home(symmetric)
	inside, mappings := router.host(), make(chan [3]int, 100)
	go serveNATPMP(router.listenUDP("192.168.1.1:5351"), netip.MustParseAddr(router.IP), mappings)
	founder := n.upIn(inside.enter(), "founder", "--cpus", "1", "--port-map")
	await(t, "the node advertises the router's address", func() bool {
		for len(mappings) > 0 {
			m := <-mappings
			router.sh("nft add rule ip nat in iifname eth0 %s dport %d dnat to %s:%d", []string{1: "udp", 2: "tcp"}[m[0]], m[2], inside.IP, m[1])
		}
		return slices.ContainsFunc(founder.status().Addresses, func(a string) bool {
			return netip.MustParseAddrPort(a).Addr().String() == router.IP
		}) && len(mappings) == 0
	})
	n.token = founder.run("invite")
	n.upIn(i.public().enter(), "joiner", "--cpus", "0").run("run", "--", "true")
	founder.awaitReach("open")
}
