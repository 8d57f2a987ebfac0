package overlay

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"
)

// Silence is counted in this node's own beats, not by the clock, so that a node that was asleep
// or starved blames nobody for what it did not hear.
const (
	// Beat is how often each end of a link is heard from.
	Beat = time.Second
	// suspectBeats is 2 to 3 s of silence. The peer's port is then tried, which tells a dead process from a slow one.
	suspectBeats = 3
	// deadBeats is 5 to 6 s, so that a pause of 3 s just before a beat is survived.
	deadBeats = 6
	// punchBeats is how often a relayed link tries for a direct path.
	punchBeats = 300

	// maxBacklog bounds what waits to be sent to a peer that does not read.
	maxBacklog = maxHeld
)

// Why a link ended, besides a broken stream.
var (
	ErrSilent = errors.New("the peer has gone silent")
	ErrGone   = errors.New("the peer's process is gone")
	// ErrUpgraded asks the dialler to open the link again, now that there is a direct path.
	ErrUpgraded = errors.New("a better path has opened")
)

// Link is a long-lived stream of messages that notices when its peer stops answering.
type Link struct {
	Peer peer.ID

	stream *Stream
	ctx    context.Context
	fail   context.CancelCauseFunc
	// quiet counts the beats for which the reader has been waiting.
	quiet   atomic.Int32
	waiting atomic.Bool
	wake    chan struct{}
	// verdict explains the error that closing a dead connection causes.
	verdict atomic.Pointer[error]

	mu sync.Mutex
	// queue has small messages run together, so that they cost one write. Its bytes are queued.
	queue  [][]byte
	queued int
}

// Link turns the stream into a link. Call Recv until it fails, then Close.
func (s *Stream) Link() *Link {
	l := &Link{Peer: s.Peer, stream: s, wake: make(chan struct{}, 1)}
	s.in.Reader = bufio.NewReader(listener{l, s.in.Reader})
	l.ctx, l.fail = context.WithCancelCause(s.host.ctx)
	context.AfterFunc(l.ctx, s.reset)
	go l.write()
	if s.conn != nil {
		go l.watch()
	}
	return l
}

// listener counts any byte as a sign of life, also in the middle of a long message.
type listener struct {
	link *Link
	from io.Reader
}

func (r listener) Read(p []byte) (int, error) {
	r.link.waiting.Store(true)
	n, err := r.from.Read(p)
	r.link.waiting.Store(false)
	r.link.quiet.Store(0)
	return n, err
}

// Send queues a message, and never waits. A failure shows in Recv.
func (l *Link) Send(m proto.Message) { l.enqueue(frame(m)) }

func (l *Link) enqueue(data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.ctx.Err() != nil:
	case l.queued > maxBacklog:
		l.fail(errors.New("the peer does not read"))
	case len(l.queue) > 0 && len(l.queue[len(l.queue)-1])+len(data) <= frameSize:
		l.queue[len(l.queue)-1] = append(l.queue[len(l.queue)-1], data...)
	default:
		l.queue = append(l.queue, data)
	}
	l.queued += len(data)
	Signal(l.wake)
}

func (l *Link) write() {
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.wake:
		}
		l.mu.Lock()
		queue := l.queue
		l.queue, l.queued = nil, 0
		l.mu.Unlock()
		for _, data := range queue {
			if _, err := l.stream.raw.Write(data); err != nil {
				l.fail(err)
				return
			}
		}
	}
}

// Recv reads the next message into m.
func (l *Link) Recv(m proto.Message) error {
	for {
		data, err := l.stream.in.next(MaxMessage)
		if err == nil && len(data) == 0 {
			continue // A heartbeat.
		}
		if err == nil {
			err = l.stream.in.decode(data, m)
		}
		if err != nil {
			if why := l.verdict.Load(); why != nil {
				err = *why
			}
			l.fail(err)
			return context.Cause(l.ctx)
		}
		return nil
	}
}

// Context ends with the link.
func (l *Link) Context() context.Context { return l.ctx }

// Close ends the link at once. What is queued may be lost.
func (l *Link) Close() { l.fail(net.ErrClosed) }

// Linger gives the peer a moment to read a last message and end the link, and then closes it.
// Someone must be calling Recv meanwhile.
func (l *Link) Linger() {
	Sleep(l.ctx, Beat)
	l.Close()
}

func (l *Link) watch() {
	h, conn := l.stream.host, l.stream.conn
	via := l.Peer
	if relayed(conn) {
		via = relayOf(conn.RemoteMultiaddr())
	}
	tag := fmt.Sprintf("link %p", l)
	for _, p := range []peer.ID{l.Peer, via} {
		h.p2p.ConnManager().Protect(p, tag)
		defer h.p2p.ConnManager().Unprotect(p, tag)
	}
	// The connection goes first, so that whoever sees the link end cannot open the next one on it.
	giveUp := func(why error) {
		l.verdict.Store(&why)
		h.doubts.add(via)
		if via == l.Peer {
			_ = h.p2p.Network().ClosePeer(via)
		}
		conn.Close()
		l.fail(why)
	}
	for beats := 0; Sleep(l.ctx, Beat); beats++ {
		l.enqueue([]byte{0})
		if beats == 0 || beats%punchBeats == 20 {
			h.punch(conn)
		}
		if !l.waiting.Load() {
			continue
		}
		switch quiet := l.quiet.Add(1); {
		case quiet >= deadBeats:
			giveUp(ErrSilent)
		case quiet == suspectBeats && via == l.Peer:
			go func() {
				if h.portRefuses(l.ctx, conn) && l.quiet.Load() >= suspectBeats {
					giveUp(ErrGone)
				}
			}()
		case l.stream.dialed && l.stream.upgradable():
			l.fail(ErrUpgraded)
		}
	}
}

// portRefuses reports whether the peer's machine answers that nothing listens at the peer's TCP port.
// QUIC has no such signal of its own.
func (h *Host) portRefuses(ctx context.Context, conn network.Conn) bool {
	remote := conn.RemoteMultiaddr()
	if h.cfg.Simulated != nil || isTCP(remote) {
		return false
	}
	// Only an address that the peer advertises: a NAT in front of it refuses in any case.
	advertised := func(a ma.Multiaddr) bool { return isTCP(a) && hostPort(a) == hostPort(remote) }
	if !slices.ContainsFunc(h.p2p.Peerstore().Addrs(conn.RemotePeer()), advertised) {
		return false
	}
	probe, err := (&net.Dialer{Timeout: Beat}).DialContext(ctx, "tcp", hostPort(remote))
	if err == nil {
		probe.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
