package lab

import (
	"net"
	"testing"
	"time"
)

func open(t *testing.T, number uint16, from map[uint16]Path) net.PacketConn {
	t.Helper()
	s := &subject{number: number}
	s.conditions.Store(&Conditions{From: from})
	conn, err := s.listenUDP(&net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if err := conn.SetReadDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	return conn
}

func TestPathsDropAndDelayBySender(t *testing.T) {
	const delay = 100 * time.Millisecond
	receiver := open(t, 1, map[uint16]Path{2: {Cut: true}, 300: {Delay: delay}})
	ordinary, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ordinary.Close()
	cut, slow := open(t, 2, nil), open(t, 300, nil)
	start := time.Now()
	for _, p := range []struct {
		from net.PacketConn
		text string
	}{{cut, "lost"}, {ordinary, "\xc0 a QUIC packet"}, {slow, "one"}, {slow, "two"}, {slow, "three"}} {
		if _, err := p.from.WriteTo([]byte(p.text), receiver.LocalAddr()); err != nil {
			t.Fatal(err)
		}
	}
	buffer := make([]byte, 100)
	for _, want := range []string{"one", "two", "three"} {
		n, from, err := receiver.ReadFrom(buffer)
		if err != nil || string(buffer[:n]) != want || from.String() != slow.LocalAddr().String() {
			t.Fatalf("got %q from %v (%v), want %q", buffer[:n], from, err, want)
		}
		if took := time.Since(start); took < delay {
			t.Errorf("%q came after only %s", want, took)
		}
	}
}

func TestADeadlineEndsARead(t *testing.T) {
	conn := open(t, 1, nil)
	if err := conn.SetReadDeadline(time.Now()); err != nil {
		t.Fatal(err)
	}
	if _, _, err := conn.ReadFrom(make([]byte, 1)); err == nil {
		t.Error("the read gave a packet")
	}
}
