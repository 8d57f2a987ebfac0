package lab

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/quic-go/quic-go"
	"go.uber.org/fx"

	"github.com/peergrid/peergrid/overlay"
)

// Each packet starts with a zero, as no QUIC packet does, and its sender's number. So a receiver knows which path
// a packet took, whatever the addresses are after a restart.
const headerSize = 3

// backlog bounds the packets that wait on one path, or to be read. More are dropped, as by a router.
const backlog = 4096

// transport puts QUIC on sockets that obey the conditions.
func (s *subject) transport(listen string) libp2p.Option {
	host, _, _ := net.SplitHostPort(listen) // The node checks it.
	ip := net.ParseIP(host)
	return libp2p.QUICReuse(func(life fx.Lifecycle, reset quic.StatelessResetKey, token quic.TokenGeneratorKey) (*quicreuse.ConnManager, error) {
		manager, err := quicreuse.NewConnManager(reset, token,
			quicreuse.OverrideSourceIPSelector(func() (quicreuse.SourceIPSelector, error) { return source(ip), nil }),
			quicreuse.OverrideListenUDP(func(_ string, addr *net.UDPAddr) (net.PacketConn, error) {
				return s.listenUDP(&net.UDPAddr{IP: ip, Port: addr.Port})
			}))
		if err == nil {
			life.Append(fx.StopHook(manager.Close))
		}
		return manager, err
	})
}

// source makes a node dial from the socket that it listens on.
type source net.IP

func (s source) PreferredSourceIPForDestination(*net.UDPAddr) (net.IP, error) { return net.IP(s), nil }

type packet struct {
	data []byte
	from net.Addr
	due  time.Time
}

// socket is a UDP socket that drops and delays what arrives. It hides the methods by which QUIC would go around it.
type socket struct {
	net.PacketConn
	udp     *net.UDPConn
	subject *subject
	arrived chan packet
	// ctx ends with the first failure to read, which is how QUIC stops a reader.
	ctx context.Context
}

func (s *subject) listenUDP(addr *net.UDPAddr) (net.PacketConn, error) {
	udp, err := net.ListenUDP("udp", addr)
	if err != nil {
		return nil, err
	}
	ctx, fail := context.WithCancelCause(context.Background())
	c := &socket{udp, udp, s, make(chan packet, backlog), ctx}
	go func() { fail(c.receive()) }()
	return c, nil
}

func (c *socket) SetReadBuffer(size int) error  { return c.udp.SetReadBuffer(size) }
func (c *socket) SetWriteBuffer(size int) error { return c.udp.SetWriteBuffer(size) }

func (c *socket) WriteTo(data []byte, to net.Addr) (int, error) {
	framed := binary.BigEndian.AppendUint16(make([]byte, 1, headerSize+len(data)), c.subject.number)
	c.subject.packets.Add(1)
	c.subject.bytes.Add(int64(len(data)))
	_, err := c.udp.WriteTo(append(framed, data...), to)
	return len(data), err
}

func (c *socket) ReadFrom(buffer []byte) (int, net.Addr, error) {
	select {
	case p := <-c.arrived:
		return copy(buffer, p.data), p.from, nil
	case <-c.ctx.Done():
		return 0, nil, context.Cause(c.ctx)
	}
}

func (c *socket) receive() error {
	buffer, delayed := make([]byte, 64<<10), map[uint16]chan packet{}
	for {
		n, from, err := c.udp.ReadFrom(buffer)
		if err != nil {
			return err
		}
		if n < headerSize || buffer[0] != 0 {
			continue
		}
		sender := binary.BigEndian.Uint16(buffer[1:])
		path, queue := c.subject.conditions.Load().From[sender], c.arrived
		if path.Cut {
			continue
		}
		if path.Delay > 0 {
			if delayed[sender] == nil {
				delayed[sender] = make(chan packet, backlog)
				go c.release(delayed[sender])
			}
			queue = delayed[sender]
		}
		offer(queue, packet{slices.Clone(buffer[headerSize:n]), from, time.Now().Add(path.Delay)})
	}
}

// release passes on one path's packets, in order, each when it is due.
func (c *socket) release(queue <-chan packet) {
	for c.ctx.Err() == nil {
		select {
		case p := <-queue:
			overlay.Sleep(c.ctx, time.Until(p.due))
			offer(c.arrived, p)
		case <-c.ctx.Done():
		}
	}
}

func offer(queue chan<- packet, p packet) {
	select {
	case queue <- p:
	default:
	}
}
