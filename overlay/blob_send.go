package overlay

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
)

// frameSize is the most that fits in one Noise message, after its tag and yamux's header. A byte more would cost a second one.
const frameSize = 65535 - 16 - 12

// hashSize is what each hash takes in a permit.
const hashSize = 96

// ServeBlobs sends blobs to peers that show a grant. Find returns the shelf that a grant names.
func (h *Host) ServeBlobs(find func(name string) (Shelf, bool)) {
	h.shelves = find
	h.Handle(blobProtocol, func(s *Stream) {
		ask := new(wire.Fetch)
		if s.request(ask) != nil {
			return
		}
		d := &sender{stream: s}
		d.out = bufio.NewWriterSize(d, 2*frameSize)
		p, err := openGrant(ask.Grant, s.Peer)
		kept := tab{allowance: s.in.allowance}
		defer kept.close()
		if err == nil {
			err = kept.hold(hashSize * len(p.hashes))
		}
		for d.permit = p; err == nil; {
			if err = d.serve(ask); err == nil {
				err = d.next(ask)
			}
		}
		if errors.Is(err, errNoGrant) {
			_ = d.answer(&wire.Served{Refusal: err.Error()}) // The asker notices.
		} else {
			s.reset()
		}
	})
}

// sender serves one stream.
type sender struct {
	stream *Stream
	permit *permit
	out    *bufio.Writer

	// The rest is for the piece being sent. The asker has allowed credit more bytes.
	credit int64
	shelf  Shelf
	crowd  *crowd
}

// next reads the next ask, past any credit that the last piece did not need.
func (d *sender) next(ask *wire.Fetch) (err error) {
	_ = d.stream.raw.SetDeadline(time.Now().Add(callTimeout))
	for ask.Reset(); err == nil && len(ask.Spans) == 0; {
		err = d.stream.in.message(ask, maxRequest)
	}
	return err
}

func (d *sender) answer(m *wire.Served) error {
	_ = d.stream.raw.SetDeadline(time.Now().Add(callTimeout))
	return writeMessage(d.stream.raw, m)
}

// await waits for a change, or else tells the asker to keep waiting. That fails once the asker has left.
func (d *sender) await(changed <-chan struct{}) error {
	timer := time.NewTimer(waitBeat)
	defer timer.Stop()
	select {
	case <-changed:
		return nil
	case <-timer.C:
		return d.answer(&wire.Served{Wait: true})
	}
}

func malformed(s *wire.Span) bool {
	return len(s.Hash) != sha256.Size || s.Offset < 0 || s.Length <= 0 || s.Offset >= s.Size || s.Length > s.Size-s.Offset
}

func (d *sender) serve(ask *wire.Fetch) (err error) {
	h := d.stream.host
	if len(ask.Spans) == 0 || len(ask.Spans) > maxSpans || len(ask.Avoid) > maxAvoided || slices.ContainsFunc(ask.Spans, malformed) {
		return errors.New("a malformed fetch")
	}
	if time.Now().After(d.permit.expires) {
		return errNoGrant
	}
	if d.credit, d.crowd = min(max(ask.Credit, 0), maxWindow), nil; ask.Referred {
		return d.passOn(ask.Spans)
	}
	if d.shelf, err = h.granted(d.permit); err != nil {
		return err
	}
	covered := func(s *wire.Span) bool { return d.shelf.Covers == nil || d.shelf.Covers(s.Hash) }
	if ask.Sharer.Peer() == d.stream.Peer && covered(ask.Spans[0]) {
		referrals, sent, failed := d.refer(ask)
		if failed != nil {
			return failed
		} else if len(referrals) > 0 {
			return d.answer(&wire.Served{Referrals: referrals})
		}
		defer func() { sent(err == nil) }()
	}
	return d.send(ask.Spans, func(i int) (io.ReadCloser, error) {
		s := ask.Spans[i]
		if !covered(s) {
			return nil, errNoGrant
		}
		return d.shelf.OpenAt(&wire.Blob{Hash: s.Hash, Size: s.Size}, s.Offset)
	})
}

// send sends the spans that open can read.
func (d *sender) send(spans []*wire.Span, open func(int) (io.ReadCloser, error)) error {
	if err := d.answer(new(wire.Served)); err != nil {
		return err
	}
	for i, s := range spans {
		r, err := open(i)
		if err != nil {
			err = d.out.WriteByte(0)
		} else {
			if err = d.out.WriteByte(1); err == nil {
				_, err = io.CopyN(d.out, r, s.Length)
			}
			r.Close()
		}
		if err != nil {
			return err
		}
	}
	return d.out.Flush()
}

// Write writes no more than the asker and the cap allow.
func (d *sender) Write(p []byte) (written int, err error) {
	for len(p) > 0 {
		for d.credit == 0 {
			var more wire.Fetch
			_ = d.stream.raw.SetDeadline(time.Now().Add(callTimeout))
			if err := d.stream.in.message(&more, 64); err != nil {
				return written, err
			}
			d.credit = min(max(more.Credit, 1), maxWindow)
		}
		n := min(len(p), int(d.credit), frameSize, d.shelf.stride())
		if err := d.shelf.pay(d.stream.host.ctx, n); err != nil {
			return written, err
		}
		_ = d.stream.raw.SetDeadline(time.Now().Add(callTimeout))
		if n, err = d.stream.raw.Write(p[:n]); err != nil {
			return written + n, err
		}
		p, written, d.credit = p[n:], written+n, d.credit-int64(n)
		d.crowd.count(n)
	}
	return written, nil
}
