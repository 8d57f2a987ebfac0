package overlay

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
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
	MaxMessage = 64 << 20
	maxRequest = 4 << 20
	// callsPerSecond bounds the calls served for one peer. Those beyond it wait.
	callsPerSecond = 500
	callTimeout    = 30 * time.Second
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
	return &Stream{s.Conn().RemotePeer(), h, s, newReader(s), s.Conn(), s.Stat().Direction == network.DirOutbound}
}

// Open opens a stream, connecting first if need be.
func (h *Host) Open(ctx context.Context, to *wire.Contact, id protocol.ID) (*Stream, error) {
	if to.Peer() == h.ID() {
		serve, ok := h.handlers.Load(id)
		if !ok || h.ctx.Err() != nil {
			return nil, fmt.Errorf("%s is not served", id)
		}
		near, far := net.Pipe()
		go serve.(func(*Stream))(&Stream{Peer: h.ID(), host: h, raw: pipe{far}, in: newReader(far)})
		return &Stream{Peer: h.ID(), host: h, raw: pipe{near}, in: newReader(near), dialed: true}, nil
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

func (s *Stream) reset() { _ = s.raw.Reset() }

// upgradable reports whether the stream goes through a relay although there is now a direct connection.
func (s *Stream) upgradable() bool {
	return s.conn != nil && relayed(s.conn) && slices.ContainsFunc(s.host.p2p.Network().ConnsToPeer(s.Peer), isDirect)
}

// request reads the message that opens a call, at the pace allowed to the peer.
func (s *Stream) request(m proto.Message) error {
	_ = s.raw.SetDeadline(time.Now().Add(callTimeout))
	if v := s.host.members.get(s.Peer); v != nil {
		if err := v.calls.Wait(s.host.ctx); err != nil {
			return err
		}
	}
	return s.in.message(m, maxRequest)
}

// exchange sends one message, reads one, and closes the stream.
func (s *Stream) exchange(ctx context.Context, ask, answer proto.Message) error {
	defer s.raw.Close()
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
	s, err := h.Open(ctx, to, id)
	if err != nil {
		return err
	}
	var reply wire.Reply
	if err := s.exchange(ctx, ask, &reply); err != nil {
		return err
	}
	if reply.Error != "" {
		return &RefusedError{reply.Error}
	}
	return proto.Unmarshal(reply.Payload, answer)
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
		_ = writeMessage(s.raw, &reply) // The caller notices.
	})
}

// A message is framed by its length as a varint.

func frame(m proto.Message) []byte {
	data := wire.Marshal(m)
	return append(binary.AppendUvarint(make([]byte, 0, len(data)+binary.MaxVarintLen32), uint64(len(data))), data...)
}

func writeMessage(w io.Writer, m proto.Message) error {
	_, err := w.Write(frame(m))
	return err
}

type reader struct{ *bufio.Reader }

func newReader(r io.Reader) *reader { return &reader{bufio.NewReader(r)} }

// next reads a frame. Memory grows as bytes arrive, not as the peer claims.
func (r *reader) next(limit uint64) ([]byte, error) {
	size, err := binary.ReadUvarint(r)
	if err != nil || size == 0 {
		return nil, err
	}
	if size > limit {
		return nil, fmt.Errorf("a message of %d bytes is over the limit of %d", size, limit)
	}
	data := bytes.NewBuffer(make([]byte, 0, min(size, 256<<10)+bytes.MinRead))
	_, err = io.CopyN(data, r, int64(size))
	return data.Bytes(), err
}

func (r *reader) message(m proto.Message, limit uint64) error {
	data, err := r.next(limit)
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, m)
}
