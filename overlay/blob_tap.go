package overlay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
)

// The receiver allows only about queueDelay's worth of bytes in flight, so that a heartbeat never waits long behind them.
// A fetch's lanes share minWindow.
const (
	queueDelay           = 200 * time.Millisecond
	minWindow, maxWindow = 64 << 10, 8 << 20
)

// tap is the receiving end of a stream that carries one piece after another.
type tap struct {
	ctx    context.Context
	stream *Stream
	unhook func() bool

	tapTerms
	// Of the piece's size in bytes, the sender has been allowed some, and got have arrived since it began.
	size, allowed, got int64
	began              time.Time
	// fresh counts the bytes since the window was last steered.
	fresh   int64
	steered time.Time
}

type tapTerms struct {
	shelf Shelf
	// window is the bytes allowed in flight.
	window, leastWindow int64
	// If floor is set, the sender must keep up that many bytes a second after its grace.
	floor float64
	grace time.Duration
}

func (t *tap) deadline() time.Time {
	now := time.Now()
	if t.floor == 0 {
		return now.Add(stallTimeout)
	}
	earned := time.Duration(min(float64(t.got)/t.floor, 1e6) * float64(time.Second))
	return now.Add(min(stallTimeout, t.began.Add(t.grace+earned).Sub(now)))
}

// ask asks for a piece. Unless there are referrals, its bytes follow.
func (t *tap) ask(ctx context.Context, h *Host, from *wire.Contact, grant *wire.Signed, ask *wire.Fetch, terms tapTerms) (referrals []*wire.Contact, err error) {
	if t.stream != nil && t.stream.Peer != from.Peer() {
		t.close()
	}
	t.ctx, t.tapTerms, t.began = ctx, terms, time.Now()
	t.size, t.allowed, t.got, ask.Credit = 0, t.window, 0, t.window
	for _, s := range ask.Spans {
		t.size += 1 + s.Length
	}
	if t.stream == nil {
		dial, cancel := context.WithDeadline(ctx, t.deadline())
		defer cancel()
		if t.stream, err = h.Open(dial, from, blobProtocol); err != nil {
			return nil, err
		}
		t.unhook, t.fresh, t.steered, ask.Grant = context.AfterFunc(ctx, t.stream.reset), 0, time.Now(), grant
	}
	if ask.Referred && relayed(t.stream.conn) {
		return nil, errors.New("a relay would have to carry it") // A hole may be punched by the next time.
	}
	_ = t.stream.raw.SetDeadline(t.deadline())
	answer := &wire.Served{Wait: true}
	for err = writeMessage(t.stream.raw, ask); err == nil && answer.Wait; {
		if time.Since(t.began) > longestWait+stallTimeout {
			return nil, errors.New("the holder does not get round to it")
		}
		_ = t.stream.raw.SetDeadline(t.deadline())
		err = t.stream.in.message(answer, maxHello)
	}
	switch {
	case err != nil:
		return nil, err
	case answer.Refusal != "":
		return nil, fmt.Errorf("%w: %s", ErrNotServed, answer.Refusal)
	case len(answer.Referrals) > maxReferrals || len(answer.Referrals) > 0 && ask.Sharer == nil:
		return nil, errors.New("the holder refers this node on, unasked")
	}
	return answer.Referrals, nil
}

// fill reads until p is full.
func (t *tap) fill(p []byte) (filled int, err error) {
	for filled < len(p) && err == nil {
		var n int
		_ = t.stream.raw.SetDeadline(t.deadline())
		n, err = t.stream.in.Read(p[filled:min(len(p), filled+t.shelf.stride())])
		if filled, t.got, t.fresh = filled+n, t.got+int64(n), t.fresh+int64(n); err == nil {
			before := time.Now()
			err = t.shelf.pay(t.ctx, n)
			t.began = t.began.Add(time.Since(before)) // This node's own cap is not the sender's fault.
		}
		if err == nil && t.fresh >= t.window/4 {
			err = t.steer()
		}
	}
	if filled < len(p) {
		return filled, err
	}
	// What has arrived is good, and a failure can wait for the next read.
	if err != nil {
		t.stream.reset()
	}
	return filled, nil
}

// steer moves the window towards what arrives in a round trip and the allowed delay, and gives credit for it.
func (t *tap) steer() error {
	if t.stream.upgradable() {
		return ErrUpgraded
	}
	rate := float64(t.fresh) / max(time.Since(t.steered).Seconds(), 1e-6)
	target := rate * (queueDelay + 2*t.stream.host.RTT(t.stream.Peer)).Seconds()
	t.window = int64(min(max(target, float64(t.window-t.fresh/2), float64(t.leastWindow)), float64(t.window+2*t.fresh), maxWindow))
	t.fresh, t.steered = 0, time.Now()
	credit := t.got + t.window - t.allowed
	if credit <= 0 || t.allowed >= t.size {
		return nil
	}
	t.allowed += credit
	return writeMessage(t.stream.raw, &wire.Fetch{Credit: credit})
}

func (t *tap) close() {
	if t.stream != nil {
		t.unhook()
		t.stream.reset()
		t.stream = nil
	}
}
