package overlay

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
)

const (
	// callsPerSecond bounds the calls served for one peer. Those beyond it wait.
	callsPerSecond = 500
	// maxHeld bounds the memory that one peer's messages, and the replies to it, take at once.
	maxHeld = 256 << 20
	// A peer's costly work has one part in workShare of the time, after workBurst at full speed.
	workShare, workBurst = 4, time.Second
	// A neighbour's gossip is heard at up to gossipRate bytes a second, with leastGossip added for each message.
	gossipRate, leastGossip = 4 << 20, 4 << 10
	// It may join or leave topicBurst topics at once, and then one a second.
	topicBurst = 64
)

var errHeld = fmt.Errorf("the peer's messages would take over the limit of %d MiB of memory at once", maxHeld>>20)

// allowance is what one peer may use of this node, for as long as it is connected.
type allowance struct {
	calls, gossip, topics *rate.Limiter
	// turn is full while work is done for the peer, and rested is when that will have been made up for.
	turn   chan struct{}
	rested time.Time

	mu   sync.Mutex
	held int
}

func newAllowance() *allowance {
	return &allowance{
		calls: rate.NewLimiter(callsPerSecond, callsPerSecond), gossip: rate.NewLimiter(gossipRate, 2*gossipRate),
		topics: rate.NewLimiter(1, topicBurst), turn: make(chan struct{}, 1), rested: time.Now(),
	}
}

// allowanceOf is nil for a stranger, and for the node itself.
func (h *Host) allowanceOf(p peer.ID) *allowance {
	if v := h.members.get(p); v != nil {
		return v.allowance
	}
	return nil
}

// Pace waits until a peer may make so many calls.
func (h *Host) Pace(ctx context.Context, p peer.ID, calls int) (err error) {
	for a := h.allowanceOf(p); a != nil && calls > 0 && err == nil; calls -= callsPerSecond {
		err = a.calls.WaitN(ctx, min(calls, callsPerSecond))
	}
	return err
}

// InTurn does work that a peer can make costly, and that says how long it took. A peer has one piece done at a time, and waits
// while it has had more than its share. So whatever it asks, others wait for a lock no longer than one piece takes.
func (h *Host) InTurn(ctx context.Context, p peer.ID, work func() time.Duration) error {
	a := h.allowanceOf(p)
	if a == nil {
		work()
		return nil
	}
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if wait := time.Until(a.rested) - workShare*workBurst; wait > 0 && !Sleep(ctx, wait) {
		return ctx.Err()
	}
	if now := time.Now(); now.After(a.rested) {
		a.rested = now
	}
	a.rested = a.rested.Add(workShare * work())
	return nil
}

// tab is the part of an allowance's memory that one stream has. Without an allowance, each message is bounded alone.
type tab struct {
	*allowance
	own    int
	closed bool
}

// hold makes the stream's part so many bytes.
func (t *tab) hold(bytes int) error {
	if bytes > maxHeld {
		return errHeld
	}
	if t.allowance == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.closed:
	case t.held-t.own+bytes > maxHeld:
		return errHeld
	default:
		t.held, t.own = t.held-t.own+bytes, bytes
	}
	return nil
}

func (t *tab) close() {
	if t.allowance != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.held, t.own, t.closed = t.held-t.own, 0, true
	}
}
