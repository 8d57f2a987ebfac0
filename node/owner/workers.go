package owner

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
)

// Waits are counted in ticks, so that an owner that was itself asleep gives up on nobody.
const (
	// TickEvery is how often to call Tick.
	TickEvery = 500 * time.Millisecond
	// offerTicks is how long offers, and an owner that has restarted, wait for a worker's link.
	offerTicks = 6
	// lostTicks is how long a broken link has to come back, by another path if need be, before its tasks start elsewhere.
	lostTicks = 12
	// idleTicks is how long an unused link stays open, and how long a lost worker is dialled.
	idleTicks = 120

	// A worker that cannot be reached is not asked for during shutFor, and twice as long each time.
	shutFor, longestShut = 4 * time.Second, 2 * time.Minute
	// maxAssignment bounds the bytes of tasks sent under one allocation.
	maxAssignment = 8 << 20
)

// worker is a node that the owner deals with.
type worker struct {
	id      peer.ID
	contact *wire.Contact
	name    string
	speed   float64
	// tariff and cpus are as it says. It has no tariff if it keeps no accounts.
	tariff *wire.Tariff
	cpus   int32
	// wanted says that the driver keeps a link to it, and linked that one is open and its holding has come.
	wanted, linked bool
	// ticks counts since linked last changed, or since the link was last in use.
	ticks      int
	recovering bool
	shutUntil  time.Duration
	shutLength time.Duration

	offers []offer
	tries  map[tryKey]*try
	jobs   map[string]jobState
}

// jobState is what a worker has been told of a job.
type jobState int

const (
	// jobKnown means on an earlier link, and termsSent on this one.
	jobKnown jobState = iota
	termsSent
	jobEnded
)

type offer struct {
	signed *wire.Signed
	id     uint64
	queue  *queue
	count  int
	firm   bool
}

// want makes sure of a link to a worker. It returns nil if there are too many.
func (c *Core) want(contact *wire.Contact) *worker {
	w := c.workers[contact.Peer()]
	if w == nil {
		w = &worker{id: contact.Peer(), speed: 1, tries: map[tryKey]*try{}, jobs: map[string]jobState{}}
		c.workers[w.id] = w
	}
	moved := !proto.Equal(w.contact, contact)
	if w.contact = contact; w.wanted {
		if moved {
			c.effects.Redial = append(c.effects.Redial, w.id)
			c.remember(w.id, contact)
		}
		return w
	}
	if c.links == MaxWorkers {
		return nil
	}
	c.links++
	w.wanted, w.ticks, c.effects.Link = true, 0, append(c.effects.Link, w.id)
	c.remember(w.id, contact)
	return w
}

func (c *Core) remember(id peer.ID, contact *wire.Contact) {
	if c.commit.Workers == nil {
		c.commit.Workers = map[peer.ID]*wire.Contact{}
	}
	c.commit.Workers[id] = contact
}

// Contact says how to dial a worker, or is nil if no link to it is wanted.
func (c *Core) Contact(id peer.ID) *wire.Contact {
	if w := c.workers[id]; w != nil && w.wanted {
		return w.contact
	}
	return nil
}

// Knock takes word that a worker holds something.
func (c *Core) Knock(contact *wire.Contact) {
	if contact.Small() {
		c.want(contact)
	}
}

// Recover names a worker that the owner was linked to before it restarted.
func (c *Core) Recover(contact *wire.Contact) {
	if w := c.want(contact); w != nil {
		w.recovering = true
	}
}

func (c *Core) to(w *worker) *wire.FromOwner {
	if c.effects.Send == nil {
		c.effects.Send = map[peer.ID]*wire.FromOwner{}
	}
	if c.effects.Send[w.id] == nil {
		c.effects.Send[w.id] = new(wire.FromOwner)
	}
	return c.effects.Send[w.id]
}

// settleNow tells a worker to forget an attempt. One that is not linked lists it again when it is.
func (c *Core) settleNow(w *worker, id *wire.Attempt) {
	if w != nil && w.linked {
		out := c.to(w)
		out.Settled = append(out.Settled, id)
	}
}

func (c *Core) tellEnded(w *worker) {
	for id, state := range w.jobs {
		if state == jobEnded && w.linked {
			delete(w.jobs, id)
			// A retry has begun another round, which the worker must not drop.
			if c.jobs[id] == nil {
				c.to(w).Ended = append(c.to(w).Ended, id)
			}
		}
	}
}

// linked squares what the owner believes with what the worker holds.
func (c *Core) linked(wall time.Time, w *worker, holding *wire.Holding) {
	w.linked, w.recovering, w.ticks, w.shutUntil, w.shutLength, w.name, c.stale = true, false, 0, 0, 0, clipName(holding.Name), true
	held := map[tryKey]bool{}
	for i, id := range slices.Concat(holding.Started, holding.Queued) {
		if t := c.adopt(w, id); t != nil {
			if held[keyOf(id)] = true; i < len(holding.Started) {
				t.start(wall)
			}
		}
	}
	for _, t := range w.sortedTries() {
		if !held[keyOf(t.id)] {
			c.requeue(t)
		}
	}
	c.tellEnded(w)
	if holding.Tariff.Valid() {
		w.tariff, w.cpus = holding.Tariff, holding.Cpus
	}
	c.effects.Linked = append(c.effects.Linked, w.contact)
	c.heldBy(w, holding.Reservations)
	c.repeatRoll(w)
	for _, o := range w.offers {
		o.queue.reserved -= o.count
		c.assign(w, o)
		c.list(o.queue)
	}
	w.offers = nil
}

// adopt finds the try for an attempt that a worker holds, even one that the owner had given up on or does not remember.
// If the attempt is of no use any more, it returns nil and has the worker forget it.
func (c *Core) adopt(w *worker, id *wire.Attempt) *try {
	j := c.jobs[id.GetJob()]
	if j != nil && !j.ended && id.Round == j.Record.Round && id.Task >= 0 && id.Task < j.Record.Tasks && id.Number > 0 && !j.isSettled(id.Task) {
		if t := w.tries[keyOf(id)]; t != nil {
			return t
		}
		known := j.tasks[id.Task]
		recorded := known != nil && id.Number <= known.recorded && (known.checkpoint != nil || slices.Contains(known.failedOn, w.id))
		// A gang that has been gathered since has no use for one part of an earlier attempt.
		if !recorded && (j.gang == nil || j.gang.turn == 0) && (known == nil || !known.checking()) && slices.Contains(j.Workers, w.id) {
			if _, told := w.jobs[id.Job]; !told {
				w.jobs[id.Job] = jobKnown
			}
			c.stale = true
			t := c.hand(w, j, j.claim(id.Task), id.Number)
			c.startMeter(t, false)
			return t
		}
	}
	// Its result may be the very one that is on its way to the disk.
	c.commit.acks = append(c.commit.acks, ack{w.id, id})
	return nil
}

// Unlinked notes that a worker's link has ended. If the worker is leaving, its tasks start elsewhere at once.
func (c *Core) Unlinked(now time.Duration, id peer.ID, leaving bool) {
	w := c.workers[id]
	if w == nil || !w.linked {
		return
	}
	w.linked, w.ticks = false, 0
	delete(c.effects.Send, id)
	for job, state := range w.jobs {
		if state == termsSent {
			w.jobs[job] = jobKnown
		}
	}
	if leaving {
		c.lose(now, w)
	}
}

func (c *Core) lose(now time.Duration, w *worker) {
	for _, t := range w.sortedTries() {
		if t.contract != nil && !t.started.IsZero() {
			c.seen(w.id).Add(false, 0)
		}
		c.requeue(t)
	}
	c.shut(now, w)
}

// shut declines a worker's offers, and asks for no more of them for a while.
func (c *Core) shut(now time.Duration, w *worker) {
	for _, o := range w.offers {
		o.queue.reserved -= o.count
		c.declined = append(c.declined, o.id)
		c.list(o.queue)
	}
	w.offers, w.shutLength, c.stale = nil, min(max(2*w.shutLength, shutFor), longestShut), true
	w.shutUntil = now + w.shutLength
}

// Tick gives up on workers that stay away, and closes idle links.
func (c *Core) Tick(now time.Duration) {
	c.stale = c.rota.advance(now) || c.stale || c.fickle
	c.advance(now)
	c.tickWishes(now)
	c.reviewTails(now)
	c.tickReservations(now)
	c.tickGangs()
	for _, id := range slices.Sorted(maps.Keys(c.workers)) {
		w := c.workers[id]
		c.observeLink(w)
		if w.ticks++; w.linked && len(w.tries) > 0 {
			w.ticks = 0
		}
		switch {
		case !w.wanted:
			if now > w.shutUntil+longestShut {
				delete(c.workers, id)
			}
		case w.ticks >= idleTicks && len(w.offers) == 0:
			c.Unlinked(now, id, false)
			c.links--
			w.wanted, c.effects.Unlink = false, append(c.effects.Unlink, id)
			c.remember(id, nil)
		case w.linked:
			c.recallOverdue(now, w)
		case w.ticks >= lostTicks && len(w.tries) > 0:
			c.lose(now, w)
		case w.ticks >= offerTicks && w.recovering:
			w.recovering, c.stale = false, true
		case w.ticks >= offerTicks && len(w.offers) > 0:
			c.shut(now, w)
		}
	}
}

// Idle reports whether Tick has nothing to do.
func (c *Core) Idle() bool {
	return len(c.workers)+len(c.lines)+len(c.gangs)+len(c.reservations)+len(c.wishful) == 0
}
