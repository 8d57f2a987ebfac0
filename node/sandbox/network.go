//go:build linux && (amd64 || arm64)

package sandbox

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// This is the helper's side of the network Internet. The task keeps a network namespace that has
// only loopback, on which every IPv4 address is local. When it connects to one, the helper first
// makes a listener there and hands it to the node's relay, which dials the real address. The relay
// judges the address of the listener itself, so a task gains nothing by changing its mind meanwhile.

// routeAllToLoopback is "ip route add local default dev lo".
func routeAllToLoopback() error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var route struct {
		Header unix.NlMsghdr
		Body   unix.RtMsg
		Attr   unix.RtAttr
		Link   uint32
	}
	route.Header = unix.NlMsghdr{Len: uint32(binary.Size(route)), Type: unix.RTM_NEWROUTE, Flags: unix.NLM_F_REQUEST | unix.NLM_F_CREATE | unix.NLM_F_ACK}
	route.Body = unix.RtMsg{Family: unix.AF_INET, Table: unix.RT_TABLE_LOCAL, Protocol: unix.RTPROT_BOOT, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL}
	route.Attr, route.Link = unix.RtAttr{Len: 8, Type: unix.RTA_OIF}, 1
	message, err := binary.Append(nil, binary.NativeEndian, route)
	if err != nil {
		return err
	}
	if _, err := unix.Write(fd, message); err != nil {
		return err
	}
	var answer [256]byte
	if _, err := unix.Read(fd, answer[:]); err != nil {
		return err
	}
	if errno := -int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])); errno != 0 {
		return unix.Errno(errno)
	}
	return nil
}

// addDummyAddress makes resolvers, which ask for IPv4 addresses only if the machine has one, do so.
func addDummyAddress() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	req, err := unix.NewIfreq("lo:1")
	if err == nil {
		err = req.SetInet4Addr([]byte{192, 0, 0, 8}) // reserved for such use by RFC 7600
	}
	if err != nil {
		return err
	}
	return unix.IoctlIfreq(fd, unix.SIOCSIFADDR, req)
}

const dnsPort = 53

// nameServers lists where C libraries will send their queries.
func nameServers() (servers []netip.AddrPort) {
	for line := range strings.Lines(readFile("/etc/resolv.conf")) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == "nameserver" {
			if addr, err := netip.ParseAddr(fields[1]); err == nil && addr.Is4() {
				servers = append(servers, netip.AddrPortFrom(addr, dnsPort))
			}
		}
	}
	return servers
}

func (h *helper) openInternet() error {
	if err := errors.Join(routeAllToLoopback(), addDummyAddress()); err != nil {
		return fmt.Errorf("routing to the relay: %w", err)
	}
	for _, server := range h.NameServers {
		conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(server))
		if errors.Is(err, unix.EADDRINUSE) { // it is listed twice
			continue
		} else if err != nil {
			return err
		}
		if err := errors.Join(handOver(conn), conn.Close()); err != nil {
			return fmt.Errorf("relaying to %v: %w", server, err)
		}
	}
	return nil
}

// handOver gives the relay a socket, and returns the errno with which it refuses.
func handOver(socket syscall.Conn) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	answer := []byte{0}
	if e := raw.Control(func(fd uintptr) {
		err = unix.Sendmsg(relayFD, answer, unix.UnixRights(int(fd)), nil, unix.MSG_NOSIGNAL)
	}); e != nil {
		return e
	}
	if err == nil {
		_, err = unix.Read(relayFD, answer)
	}
	if err == nil && answer[0] != 0 {
		return unix.Errno(answer[0])
	}
	return err
}

// prepareConnect makes sure that the relay listens where a task is about to connect.
func (b broker) prepareConnect(c *call) error {
	var buf [unix.SizeofSockaddrInet6]byte
	raw, _ := c.read(c.args[1], buf[:max(0, min(len(buf), c.int(2)))])
	var addr netip.Addr
	switch {
	case len(raw) >= 8 && binary.NativeEndian.Uint16(raw) == unix.AF_INET:
		addr = netip.AddrFrom4([4]byte(raw[4:]))
	case len(raw) >= 24 && binary.NativeEndian.Uint16(raw) == unix.AF_INET6:
		addr = netip.AddrFrom16([16]byte(raw[8:])).Unmap()
	}
	if !addr.Is4() {
		return errProceed
	}
	to := netip.AddrPortFrom(addr, binary.BigEndian.Uint16(raw[2:]))
	if own := addr.IsLoopback() || addr.IsUnspecified(); to.Port() == 0 || own && !slices.Contains(b.nameServers, to) {
		return errProceed
	}
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(to))
	if errors.Is(err, unix.EADDRINUSE) {
		return errProceed
	} else if err != nil {
		return err
	}
	defer listener.Close()
	if err := handOver(listener); err != nil {
		return err
	}
	return errProceed
}
