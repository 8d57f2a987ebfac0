package overlay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multistream"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay/admission"
)

const (
	helloProtocol = "/peergrid/hello/1"
	helloTimeout  = 10 * time.Second
	// maxHello bounds what a stranger can make a node read.
	maxHello = 64 << 10
	// A member's further hellos each count as so many calls, since a certificate has many signatures.
	helloCalls = 10

	// generation is raised when the peer protocols gain something, and oldestGeneration when they lose something.
	generation, oldestGeneration = 1, 1
)

// RefusedError is a peer's own reason for not admitting this node, or for not answering a call.
type RefusedError struct{ Reason string }

func (e *RefusedError) Error() string { return e.Reason }

func (h *Host) connected(_ network.Network, conn network.Conn) {
	h.members.expectAnew(conn.RemotePeer())
	if conn.Stat().Direction == network.DirOutbound {
		go h.sayHello(conn)
		return
	}
	time.AfterFunc(helloTimeout, func() {
		if h.members.get(conn.RemotePeer()) == nil {
			conn.Close()
		}
	})
}

func (h *Host) disconnected(n network.Network, conn network.Conn) {
	p := conn.RemotePeer()
	m := h.members
	m.mu.Lock()
	gone := len(n.ConnsToPeer(p)) == 0
	if v := m.peers[p]; gone && v != nil {
		select {
		case <-v.done:
			delete(m.peers, p)
		default: // Whoever awaits it may be served by a connection that is being made.
		}
	}
	m.mu.Unlock()
	if gone {
		h.p2p.ConnManager().Unprotect(p, relayTag)
	}
	if isDirect(conn) {
		h.slots.lost(p) // The relay may have seen all connections end, though this node has another by now.
	}
}

// hello is what this node says of itself.
func (h *Host) hello(conn network.Conn) *wire.Hello {
	m := h.members
	m.mu.Lock()
	defer m.mu.Unlock()
	return &wire.Hello{
		Generation: generation, OldestGeneration: oldestGeneration, Incarnation: h.cfg.Incarnation,
		Network: []byte(m.network), Certificate: m.cert, Join: m.claim, RollDigest: m.roll.Digest(),
		Observed: conn.RemoteMultiaddr().Bytes(), TimeUnixNano: time.Now().UnixNano(),
	}
}

func (h *Host) sayHello(conn network.Conn) {
	p := conn.RemotePeer()
	ctx, cancel := context.WithTimeout(h.ctx, helloTimeout)
	defer cancel()
	mine, answer := h.hello(conn), new(wire.Hello)
	sent := time.Now()
	err := exchangeHello(ctx, conn, mine, answer)
	rtt := time.Since(sent)
	var lineage admission.Lineage
	if err == nil {
		h.hearRoll(p, answer.Roll)
		lineage, err = h.checkAnswer(p, answer)
	}
	if err != nil {
		conn.Close()
		if h.members.get(p) == nil {
			h.members.decide(p, verdict{err: err})
		}
		return
	}
	h.p2p.Peerstore().RecordLatency(p, rtt)
	h.admit(conn, answer, lineage, rtt/2)
	if !bytes.Equal(answer.RollDigest, h.hello(conn).RollDigest) {
		h.members.mu.Lock()
		roll := h.members.roll.Entries()
		h.members.mu.Unlock()
		h.pushRoll(ctx, p, roll)
	}
}

// exchangeHello goes around the libp2p host, which would first wait for identify, which waits for this.
func exchangeHello(ctx context.Context, conn network.Conn, mine, answer *wire.Hello) error {
	raw, err := conn.NewStream(ctx)
	if err != nil {
		return err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { _ = raw.Reset() })()
	if err := raw.SetProtocol(helloProtocol); err != nil {
		return err
	}
	lazy := multistream.NewMSSelect(raw, helloProtocol)
	if err := writeMessage(lazy, mine); err != nil {
		return err
	}
	return newReader(lazy, nil).message(answer, maxRequest)
}

func (h *Host) checkAnswer(p peer.ID, answer *wire.Hello) (admission.Lineage, error) {
	if answer.Refusal != "" {
		return nil, &RefusedError{answer.Refusal}
	}
	lineage, err := h.check(p, answer, answer.Certificate)
	if err != nil {
		return nil, err
	}
	m := h.members
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.claim == nil {
		return lineage, nil
	}
	cert := admission.Extend(answer.Join, answer.Certificate)
	own, err := admission.Verify(m.network, h.ID(), cert)
	if err != nil {
		return nil, err
	}
	m.cert, m.lineage, m.claim = cert, own, nil
	return lineage, m.saveLocked()
}

// check decides whether a peer belongs.
func (h *Host) check(p peer.ID, hello *wire.Hello, cert *wire.Certificate) (admission.Lineage, error) {
	switch {
	case peer.ID(hello.Network) != h.Network():
		return nil, admission.ErrNoCertificate
	case hello.Generation < oldestGeneration:
		return nil, fmt.Errorf("node %s runs a peergrid too old for node %s: upgrade the first", p, h.ID())
	case hello.OldestGeneration > generation:
		return nil, fmt.Errorf("node %s runs a peergrid too old for node %s: upgrade the first", h.ID(), p)
	}
	lineage, err := admission.Verify(h.Network(), p, cert)
	if err != nil {
		return nil, err
	}
	h.members.mu.Lock()
	defer h.members.mu.Unlock()
	return lineage, h.members.roll.Check(lineage)
}

func (h *Host) answerHello(s network.Stream) {
	defer s.Close()
	conn := s.Conn()
	_ = s.SetDeadline(time.Now().Add(helloTimeout)) // Both transports support deadlines.
	hello := new(wire.Hello)
	if h.Pace(h.ctx, conn.RemotePeer(), helloCalls) != nil || newReader(s, nil).message(hello, maxHello) != nil {
		return
	}
	answer, lineage, err := h.welcome(conn, hello)
	if err != nil {
		answer = &wire.Hello{Refusal: err.Error()}
		if revoked, ok := errors.AsType[*admission.RevokedError](err); ok {
			answer.Roll = &wire.Roll{Revocations: []*wire.Signed{revoked.Proof}}
		}
		h.members.decide(conn.RemotePeer(), verdict{err: err})
		if writeMessage(s, answer) == nil {
			// Closing at once could discard the refusal. The peer closes its side when it has read it.
			_, _ = io.CopyN(io.Discard, s, 1)
		}
		conn.Close()
		return
	}
	h.admit(conn, hello, lineage, 0)
	_ = writeMessage(s, answer) // If it is lost, the peer drops the connection.
}

func (h *Host) welcome(conn network.Conn, hello *wire.Hello) (_ *wire.Hello, _ admission.Lineage, err error) {
	answer, cert := h.hello(conn), hello.Certificate
	if answer.Join != nil {
		return nil, nil, errors.New("that node is itself still joining")
	}
	if hello.Join != nil && h.Guest(h.ID()) {
		return nil, nil, errors.New("that node is a guest, and cannot let others in")
	}
	if hello.Join != nil {
		if answer.Join, err = admission.Countersign(h.Key, h.Network(), conn.RemotePeer(), hello.Join, time.Now()); err != nil {
			return nil, nil, err
		}
		cert = admission.Extend(answer.Join, answer.Certificate)
	}
	lineage, err := h.check(conn.RemotePeer(), hello, cert)
	if err == nil && !bytes.Equal(hello.RollDigest, answer.RollDigest) {
		h.members.mu.Lock()
		answer.Roll = h.members.roll.Entries()
		h.members.mu.Unlock()
	}
	return answer, lineage, err
}

// admit lets the peer in. The hello was said the given time ago.
func (h *Host) admit(conn network.Conn, hello *wire.Hello, lineage admission.Lineage, age time.Duration) {
	p := conn.RemotePeer()
	var seenAt netip.Addr
	if !relayed(conn) {
		seenAt = h.place.observed(hello.Observed)
	}
	skew := time.Until(time.Unix(0, hello.TimeUnixNano)) + age
	last := h.members.decide(p, verdict{lineage: lineage, incarnation: hello.Incarnation, skew: skew, seenAt: seenAt})
	if last.admitted() && last.incarnation != hello.Incarnation {
		// The peer has restarted, and QUIC would take half a minute to notice.
		h.slots.lost(p)
		for _, old := range h.p2p.Network().ConnsToPeer(p) {
			if old.Stat().Opened.Before(conn.Stat().Opened) {
				go old.Close()
			}
		}
	}
	h.maybeProbe(p, seenAt)
}

// Join gets a certificate from one of the members that the token names. The host must have been made for the token's network.
func (h *Host) Join(ctx context.Context, token *admission.Token) error {
	m := h.members
	m.mu.Lock()
	m.claim = token.Claim(h.ID())
	m.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan error, len(token.Seeds))
	for i, seed := range token.Seeds {
		go func() {
			// The issuer comes first, which keeps certificates short.
			Sleep(ctx, time.Duration(i)*250*time.Millisecond)
			results <- h.Connect(ctx, seed)
		}()
	}
	for range token.Seeds {
		err := <-results
		if _, refused := errors.AsType[*RefusedError](err); err == nil || refused {
			return err
		}
	}
	var tried []string
	for _, seed := range token.Seeds {
		tried = append(tried, Addresses(seed)...)
	}
	return fmt.Errorf("no node in the invite answers at %s: check that one is up, and that its port is open for UDP or TCP", strings.Join(tried, ", "))
}
