package sim

import (
	"math"
	"time"
)

const never = time.Duration(math.MaxInt64)

// event is something that happens to a life, or to the world if that is nil.
type event struct {
	at   time.Duration
	seq  uint64
	life *life
	do   func()
}

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.seq < other.seq
}

// clock is virtual time. Events of one moment happen in the order that they were set.
type clock struct {
	now time.Duration
	seq uint64
	// events is a heap. It is written out because container/heap would allocate for every event.
	events []event
}

func (c *clock) schedule(at time.Duration, l *life, do func()) {
	c.seq++
	e, i := event{max(at, c.now), c.seq, l, do}, len(c.events)
	c.events = append(c.events, e)
	for ; i > 0 && e.before(&c.events[(i-1)/2]); i = (i - 1) / 2 {
		c.events[i] = c.events[(i-1)/2]
	}
	c.events[i] = e
}

func (c *clock) pop() event {
	n := len(c.events) - 1
	first, last, i := c.events[0], c.events[n], 0
	for child := 1; child < n; i, child = child, 2*child+1 {
		if child+1 < n && c.events[child+1].before(&c.events[child]) {
			child++
		}
		if !c.events[child].before(&last) {
			break
		}
		c.events[i] = c.events[child]
	}
	c.events[i] = last
	c.events[n] = event{}
	c.events = c.events[:n]
	return first
}

// step runs the next event, if there is one by the given time. A dead node's events are dropped, and a paused one's kept for later.
func (c *clock) step(until time.Duration) bool {
	if len(c.events) == 0 || c.events[0].at > until {
		c.now = max(c.now, until)
		return false
	}
	e := c.pop()
	switch c.now = e.at; {
	case e.life == nil || !e.life.dead && e.life.pauses == 0:
		e.do()
	case !e.life.dead:
		e.life.missed = append(e.life.missed, e.do)
	}
	return true
}

// timer can be set again and again without filling the clock with events.
type timer struct {
	life       *life
	fire, ring func()
	want       time.Duration
	// pending has the times of its events, the soonest last.
	pending []time.Duration
}

func (l *life) newTimer(fire func()) *timer {
	t := &timer{life: l, fire: fire, want: never}
	t.ring = func() {
		if t.pending = t.pending[:len(t.pending)-1]; l.now < t.want {
			t.set(t.want)
			return
		}
		t.want = never
		t.fire()
	}
	return t
}

func (t *timer) set(at time.Duration) {
	at = max(at, t.life.now)
	if t.want = at; at != never && (len(t.pending) == 0 || at < t.pending[len(t.pending)-1]) {
		t.pending = append(t.pending, at)
		t.life.schedule(at, t.life, t.ring)
	}
}

// by makes sure that the timer fires no later than the given time.
func (t *timer) by(at time.Duration) { t.set(min(t.want, at)) }
