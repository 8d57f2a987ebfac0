package overlay

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
)

const (
	// MaxMessage bounds a reply, and a message on a link.
	MaxMessage  = 64 << 20
	maxRequest  = 4 << 20
	callTimeout = 30 * time.Second
)

// Stream is a stream to a member, or from the node to itself.
type Stream struct {
	Peer peer.ID

	host *Host
	raw  rawStream
	in   *reader
	// conn is nil on a stream to the node itself.
	conn   network.Conn
	dialed bool
}

type rawStream interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
	Reset() error
}

type pipe struct{ net.Conn }

func (p pipe) Reset() error { return p.Close() }

func newStream(h *Host, s network.Stream) *Stream {
	p := s.Conn().RemotePeer()
	return &Stream{p, h, s, newReader(s, h.allowanceOf(p)), s.Conn(), s.Stat().Direction == network.DirOutbound}
}

// Open opens a stream, connecting first if need be.
func (h *Host) Open(ctx context.Context, to *wire.Contact, id protocol.ID) (*Stream, error) {
	if to.Peer() == h.ID() {
		serve, ok := h.handlers.Load(id)
		if !ok || h.ctx.Err() != nil {
			return nil, fmt.Errorf("%s is not served", id)
		}
		near, far := net.Pipe()
		go serve.(func(*Stream))(&Stream{Peer: h.ID(), host: h, raw: pipe{far}, in: newReader(far, nil)})
		return &Stream{Peer: h.ID(), host: h, raw: pipe{near}, in: newReader(near, nil), dialed: true}, nil
	}
	if err := h.Connect(ctx, to); err != nil {
		return nil, err
	}
	s, err := h.p2p.NewStream(network.WithNoDial(ctx, "connected"), to.Peer(), id)
	if err != nil {
		return nil, err
	}
	return newStream(h, s), nil
}

// reset ends the stream at once. A handler may still have a message of it, so what that takes is freed when it returns.
func (s *Stream) reset() {
	if _ = s.raw.Reset(); s.dialed {
		s.in.close()
	}
}

func (s *Stream) close() {
	_ = s.raw.Close()
	s.in.close()
}

// upgradable reports whether the stream goes through a relay although there is now a direct connection.
func (s *Stream) upgradable() bool {
	return s.conn != nil && relayed(s.conn) && slices.ContainsFunc(s.host.p2p.Network().ConnsToPeer(s.Peer), isDirect)
}

// request reads the message that opens a call, at the pace allowed to the peer.
func (s *Stream) request(m proto.Message) error {
	_ = s.raw.SetDeadline(time.Now().Add(callTimeout))
	err := s.host.Pace(s.host.ctx, s.Peer, 1)
	if err == nil {
		err = s.in.message(m, maxRequest)
	}
	if err != nil {
		s.reset() // Closing would leave the caller waiting to write the rest.
	}
	return err
}

// exchange sends one message and reads one.
func (s *Stream) exchange(ctx context.Context, ask, answer proto.Message) error {
	defer context.AfterFunc(ctx, s.reset)()
	err := writeMessage(s.raw, ask)
	if err == nil {
		err = s.in.message(answer, MaxMessage)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// Call asks a member something that it serves with Serve.
func (h *Host) Call(ctx context.Context, to *wire.Contact, id protocol.ID, ask, answer proto.Message) error {
	if size := proto.Size(ask); size > maxRequest {
		return fmt.Errorf("a call of %d bytes is over the limit of %d", size, maxRequest)
	}
	s, err := h.Open(ctx, to, id)
	if err != nil {
		return err
	}
	defer s.close()
	var reply wire.Reply
	if err := s.exchange(ctx, ask, &reply); err != nil {
		return err
	}
	if reply.Error != "" {
		return &RefusedError{reply.Error}
	}
	return s.in.decode(reply.Payload, answer)
}

// Serve answers calls.
func Serve[Ask any, PAsk interface {
	*Ask
	proto.Message
}, Answer proto.Message](h *Host, id protocol.ID, answer func(context.Context, peer.ID, PAsk) (Answer, error)) {
	h.Handle(id, func(s *Stream) {
		ask := PAsk(new(Ask))
		if s.request(ask) != nil {
			return
		}
		ctx, cancel := context.WithTimeout(h.ctx, callTimeout)
		defer cancel()
		var reply wire.Reply
		if m, err := answer(ctx, s.Peer, ask); err != nil {
			reply.Error = strings.ToValidUTF8(err.Error(), "?")
		} else {
			reply.Payload = wire.Marshal(m)
		}
		// A caller that does not read its replies must not pile them up.
		if err := s.in.hold(2 * len(reply.Payload)); err != nil {
			reply.Payload, reply.Error = nil, err.Error()
		}
		_ = writeMessage(s.raw, &reply) // The caller notices.
	})
}
