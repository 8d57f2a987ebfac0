package overlay

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

const (
	blobProtocol = "/peergrid/blob/1"
	maxFetch     = 20_000
	// A transfer that gets no byte for stallTimeout is resumed, on another path if there is one, up to maxResumes times in a row.
	stallTimeout = 6 * time.Second
	maxResumes   = 4
	// The receiver allows only about queueDelay's worth of bytes in flight, so that a heartbeat never waits long behind them.
	queueDelay           = 200 * time.Millisecond
	minWindow, maxWindow = 64 << 10, 16 << 20
)

// Shelf is a shelf as transfers use it.
type Shelf struct {
	store.Shelf
	// Covers, if set, narrows a grant for the shelf to some of its blobs.
	Covers func(hash []byte) bool
	// Pace, if set, caps the bytes per second sent from it and fetched to it. Its burst must be at least PaceBurst.
	Pace *rate.Limiter
}

func (s Shelf) paced(ctx context.Context, r io.Reader) io.Reader {
	if s.Pace == nil || s.Pace.Limit() == rate.Inf {
		return r
	}
	return pacedReader{ctx, r, s.Pace}
}

// PaceBurst is the most that is read at once under a cap.
const PaceBurst = 16 << 10

type pacedReader struct {
	ctx  context.Context
	from io.Reader
	pace *rate.Limiter
}

func (r pacedReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p[:min(len(p), PaceBurst)])
	if err == nil {
		err = r.pace.WaitN(r.ctx, n)
	}
	return n, err
}

// Grant lets a peer fetch from one of this node's shelves.
func (h *Host) Grant(to peer.ID, shelf string, life time.Duration) *wire.Signed {
	return h.Key.Sign(&wire.Grant{Peer: []byte(to), Shelf: shelf, ExpiresUnix: time.Now().Add(life).Unix()})
}

// ServeBlobs sends blobs to peers that show a grant. Find returns the shelf that a grant names.
func (h *Host) ServeBlobs(find func(name string) (Shelf, bool)) {
	h.shelves = find
	h.Handle(blobProtocol, func(s *Stream) {
		var ask wire.Fetch
		if s.request(&ask) != nil {
			return
		}
		shelf, err := h.granted(s.Peer, &ask)
		if err != nil {
			_ = writeMessage(s.raw, &wire.Reply{Error: err.Error()})
			return
		}
		if writeMessage(s.raw, &wire.Reply{}) != nil || send(s, shelf, &ask) != nil {
			s.reset()
			return
		}
		// Closing with credits unread could reset the stream under the last bytes.
		_, _ = io.Copy(io.Discard, s.in)
	})
}

// granted finds the shelf that a peer may fetch from, and checks that all that it asks for is there.
func (h *Host) granted(asker peer.ID, ask *wire.Fetch) (Shelf, error) {
	var grant wire.Grant
	by, err := ask.Grant.Open(&grant)
	shelf, ok := h.shelves(grant.Shelf)
	if err != nil || !ok || by != h.ID() || peer.ID(grant.Peer) != asker || time.Now().Unix() > grant.ExpiresUnix {
		return shelf, errors.New("no valid grant for them")
	}
	if len(shelf.Missing(ask.Blobs)) > 0 {
		return shelf, errors.New("they are no longer there")
	}
	return shelf, nil
}

// copyOwn is a fetch from the node itself.
func (h *Host) copyOwn(ctx context.Context, ask *wire.Fetch, to *store.Batch) error {
	from, err := h.granted(h.ID(), ask)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotServed, err)
	}
	for _, b := range ask.Blobs {
		r, err := from.Open(b)
		if err != nil {
			return err
		}
		_, err = to.Add(r, b.Size, b.Hash)
		if err := errors.Join(err, r.Close(), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (h *Host) download(ctx context.Context, from *wire.Contact, ask *wire.Fetch, shelf Shelf, to *store.Batch) error {
	t := &transfer{ctx: ctx, host: h, from: from, ask: ask}
	defer t.close()
	for _, b := range ask.Blobs {
		if _, err := to.Add(shelf.paced(ctx, t), b.Size, b.Hash); err != nil {
			return err
		}
	}
	return nil
}

func send(s *Stream, shelf Shelf, ask *wire.Fetch) error {
	out := bufio.NewWriterSize(&creditWriter{stream: s}, minWindow)
	skip := ask.Skip
	for _, b := range ask.Blobs {
		if skip >= b.Size {
			skip -= b.Size
			continue
		}
		r, err := shelf.Open(&wire.Blob{Hash: b.Hash, Size: b.Size})
		if err != nil {
			return err
		}
		if _, err = io.CopyN(io.Discard, r, skip); err == nil {
			_, err = io.CopyN(out, shelf.paced(s.host.ctx, r), b.Size-skip)
		}
		r.Close()
		if err != nil {
			return err
		}
		skip = 0
	}
	return out.Flush()
}

// creditWriter writes no more than the receiver has allowed.
type creditWriter struct {
	stream *Stream
	used   int64 // beyond the credit given, which starts at minWindow
}

func (w *creditWriter) Write(p []byte) (written int, err error) {
	for len(p) > 0 && err == nil {
		_ = w.stream.raw.SetDeadline(time.Now().Add(callTimeout))
		room := minWindow - w.used
		if room <= 0 {
			var credit wire.Credit
			err = w.stream.in.message(&credit, 64)
			w.used -= min(max(credit.Bytes, 1), maxWindow)
			continue
		}
		var n int
		n, err = w.stream.raw.Write(p[:min(int64(len(p)), room)])
		p, written, w.used = p[n:], written+n, w.used+int64(n)
	}
	return written, err
}

// Fetch puts on the shelf those of the blobs that it lacks, checking each against its hash.
func (h *Host) Fetch(ctx context.Context, from *wire.Contact, grant *wire.Signed, blobs []*wire.Blob, shelf Shelf) error {
	batch := shelf.Batch()
	for chunk := range slices.Chunk(shelf.Missing(blobs), maxFetch) {
		var err error
		if ask := (&wire.Fetch{Grant: grant, Blobs: chunk}); from.Peer() == h.ID() {
			err = h.copyOwn(ctx, ask, batch)
		} else {
			err = h.download(ctx, from, ask, shelf, batch)
		}
		if err != nil {
			return err
		}
	}
	return batch.Commit()
}

// transfer reads the bytes of a fetch, over as many streams as that takes.
type transfer struct {
	ctx  context.Context
	host *Host
	from *wire.Contact
	ask  *wire.Fetch

	stream *Stream
	unhook func() bool
	// window is the bytes allowed in flight, of which owed have arrived and not been credited.
	window, owed int64
	credited     time.Time
}

// ErrNotServed means that the holder answered, and will not send the files.
var ErrNotServed = errors.New("the files were refused")

func (t *transfer) Read(p []byte) (n int, err error) {
	for try := 0; ; try++ {
		if t.stream == nil {
			err = t.open()
		}
		if err == nil {
			if n, err = t.read(p); n > 0 {
				return n, nil
			}
		}
		t.close()
		if errors.Is(err, ErrNotServed) || try == maxResumes || !Sleep(t.ctx, time.Duration(try)*time.Second) {
			return 0, fmt.Errorf("transfer failed: %w", err)
		}
	}
}

func (t *transfer) open() (err error) {
	ctx, cancel := context.WithTimeout(t.ctx, stallTimeout)
	defer cancel()
	if t.stream, err = t.host.Open(ctx, t.from, blobProtocol); err != nil {
		return err
	}
	t.unhook = context.AfterFunc(t.ctx, t.stream.reset)
	t.window, t.owed, t.credited = minWindow, 0, time.Now()
	_ = t.stream.raw.SetDeadline(time.Now().Add(stallTimeout))
	var reply wire.Reply
	if err = writeMessage(t.stream.raw, t.ask); err == nil {
		err = t.stream.in.message(&reply, maxHello)
	}
	if err == nil && reply.Error != "" {
		err = fmt.Errorf("%w: %s", ErrNotServed, reply.Error)
	}
	return err
}

func (t *transfer) read(p []byte) (int, error) {
	_ = t.stream.raw.SetDeadline(time.Now().Add(stallTimeout))
	n, err := t.stream.in.Read(p)
	t.ask.Skip += int64(n)
	if t.owed += int64(n); err != nil || t.owed < t.window/4 {
		return n, err
	}
	if t.stream.upgradable() {
		t.close()
		return n, nil
	}
	// Steer the window towards what arrives in a round trip and the allowed delay.
	rate := float64(t.owed) / max(time.Since(t.credited).Seconds(), 1e-6)
	target := rate * (queueDelay + 2*t.host.RTT(t.stream.Peer)).Seconds()
	next := int64(min(max(target, float64(t.window-t.owed/2), minWindow), float64(t.window+2*t.owed), maxWindow))
	credit := t.owed + next - t.window
	t.window, t.owed, t.credited = next, 0, time.Now()
	if writeMessage(t.stream.raw, &wire.Credit{Bytes: credit}) != nil {
		t.close()
	}
	return n, nil
}

func (t *transfer) close() {
	if t.stream != nil {
		t.unhook()
		t.stream.reset()
		t.stream = nil
	}
}

// transfers is what a host's fetches and the streams that it serves have in common.
type transfers struct{}

// MaxHashes bounds the hashes in one grant.
const MaxHashes = 20_000

// GrantKept lets a peer fetch up to MaxHashes blobs that others keep for this node.
func (h *Host) GrantKept(to peer.ID, hashes [][]byte, life time.Duration) *wire.Signed {
	return h.Key.Sign(&wire.Grant{Peer: []byte(to), Hashes: hashes, ExpiresUnix: time.Now().Add(life).Unix()})
}
