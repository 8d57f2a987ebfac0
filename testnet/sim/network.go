package sim

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/overlay"
)

const (
	// hop is what a message takes beyond the scenario's latency.
	hop = 100 * time.Microsecond
	// A link ends in the sixth beat of silence, or in the third if the peer's machine says that its process is gone.
	silentAfter, goneAfter = 5 * overlay.Beat, 2 * overlay.Beat
	// A new connection takes dialTrips round trips. A node with more than crowd of them closes those idle for idleFor.
	dialTrips, crowd, idleFor = 2, 24, 30 * time.Second
)

func (w *world) latency(a, b *machine) time.Duration {
	switch latency := w.plan.Scenario.Latency; {
	case a == b:
		return hop
	case a.site == b.site:
		return hop + time.Duration(latency.WithinSite) + a.delay + b.delay
	default:
		return hop + time.Duration(latency.BetweenSites) + a.delay + b.delay
	}
}

// reaches reports whether what l sends gets to the other's process, which may be paused.
func (l *life) reaches(other *life) bool { return other != nil && !other.dead && other.side == l.side }

// refusedBy reports whether the machine answers that no node runs on it.
func (l *life) refusedBy(m *machine) bool { return m.life == nil && !m.off && m.side == l.side }

func (l *life) crowded() bool { return len(l.ends)+len(l.talked) > crowd }

// keeps reports whether a connection that was last used at the given time is still open.
func (l *life) keeps(other *life, last time.Duration) bool {
	return l.now-last < idleFor || !l.crowded() && !other.crowded() || slices.ContainsFunc(l.ends, func(e *end) bool { return e.peer.life == other })
}

// connect returns how long it takes until a first message has reached the machine.
func (l *life) connect(to *machine, k kind) time.Duration {
	trip, other := l.latency(l.machine, to), to.life
	if other == l || !l.reaches(other) {
		return trip
	}
	last, known := l.talked[other]
	if l.talked[other], other.talked[l] = l.now, l.now; known && l.keeps(other, last) {
		return trip
	}
	l.count(k, l, other, 0, handshakeBytes)
	return trip + 2*dialTrips*trip
}

// call has serve run on another node and return the size of its answer. Done is told whether that came in time.
func (l *life) call(to *machine, k kind, size int, limit time.Duration, serve func(*life) int, done func(ok bool)) {
	deadline := l.now + limit
	l.schedule(l.now+l.connect(to, k), nil, func() {
		other, back := to.life, l.now+l.latency(to, l.machine)
		if l.reaches(other) && other.pauses == 0 {
			if l.count(k, l, other, 2, size+serve(other)+callBytes); back <= deadline {
				l.schedule(back, l, func() { done(true) })
				return
			}
		} else if l.count(k, l, nil, 1, failedDialBytes); l.refusedBy(to) {
			deadline = min(deadline, back)
		}
		l.schedule(deadline, l, func() { done(false) })
	})
}

// end is one end of a link: an ordered stream that holds messages back while the path is down, and ends after a silence.
type end struct {
	life *life
	// peer is nil until the link has been accepted.
	peer *end
	// beats is the kind that its heartbeats count as, at the end that dialled.
	beats   *gauge
	receive func(proto.Message)
	// broken is called if the link ends other than by close.
	broken func(gone bool)

	closed, greeted bool
	// arrives is when the last message sent does, and held are those that wait for the path.
	arrives time.Duration
	held    []proto.Message
	// doubt is set while the peer is silent, and differs from one silence to the next.
	doubt *time.Duration
}

// dial opens a link, which breaks unless the other node says something within the limit.
func (l *life) dial(to *machine, k kind, beats *gauge, limit time.Duration, accept func(*end)) *end {
	near := &end{life: l}
	l.after(limit, func() {
		if !near.greeted {
			near.fail(false)
		}
	})
	l.schedule(l.now+l.connect(to, k), nil, func() {
		switch other := to.life; {
		case near.closed || l.dead:
		case l.reaches(other):
			far := &end{life: other, peer: near, receive: func(proto.Message) {}, broken: func(bool) {}}
			near.peer, l.ends, other.ends = far, append(l.ends, near), append(other.ends, far)
			if l.count(k, l, other, 1, callBytes); other != l {
				near.beats = beats
				beats.add(l.now, 1)
			}
			other.after(0, func() { accept(far) })
			near.listen()
		case l.refusedBy(to):
			l.after(l.latency(to, l.machine), func() { near.fail(false) })
		default:
			l.count(k, l, nil, 1, failedDialBytes)
		}
	})
	return near
}

func (e *end) send(k kind, msg proto.Message) {
	if !e.closed {
		e.life.count(k, e.life, e.peer.life, 1, proto.Size(msg)+packetBytes)
		e.held = append(e.held, msg)
		e.release()
	}
}

// release sends on what is held, if the path is up. Nil stands for the end of the stream.
func (e *end) release() {
	l, peer := e.life, e.peer
	if !l.reaches(peer.life) {
		return
	}
	e.arrives = max(e.arrives, l.now+l.latency(l.machine, peer.life.machine))
	for _, msg := range e.held {
		l.schedule(e.arrives, peer.life, func() {
			if msg == nil {
				peer.fail(false)
			} else if !peer.closed {
				peer.greeted = true
				peer.receive(msg)
			}
		})
	}
	clear(e.held)
	e.held = e.held[:0]
}

// close ends the link, and tells the peer if it can be reached.
func (e *end) close() {
	if !e.closed && e.peer != nil {
		e.held = append(e.held, nil)
		e.release()
	}
	e.drop()
}

// drop ends the link without a word.
func (e *end) drop() {
	if e.closed {
		return
	}
	if e.closed, e.held = true, nil; e.beats != nil {
		e.beats.add(e.life.now, -1)
	}
	if e.peer != nil {
		e.life.ends = slices.DeleteFunc(e.life.ends, func(other *end) bool { return other == e })
		e.peer.listen()
	}
}

func (e *end) fail(gone bool) {
	if !e.closed {
		e.close()
		e.broken(gone)
	}
}

// listen stands for the heartbeats. Call it whenever they may have stopped or resumed.
func (e *end) listen() {
	l, other := e.life, e.peer.life
	switch {
	case e.closed:
	case !e.peer.closed && l.reaches(other) && other.pauses == 0:
		e.doubt = nil
	case e.doubt == nil:
		doubt, wait, gone := new(l.now), silentAfter, l.refusedBy(other.machine)
		if e.doubt = doubt; gone {
			wait = goneAfter
		}
		l.after(wait+l.jitter(overlay.Beat), func() {
			if e.doubt == doubt {
				e.fail(gone)
			}
		})
	}
}

// recheck follows a change in who can hear the node.
func (l *life) recheck() {
	for _, near := range l.ends {
		for _, e := range []*end{near, near.peer} {
			if e.listen(); !e.closed {
				e.release()
			}
		}
	}
}
