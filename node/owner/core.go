// Package owner holds a node's jobs: it asks for workers, sends them tasks, and commits exactly one result for each.
// Which worker gets what is left to the super-peer.
//
// Core makes the decisions, from the messages and the time that it is given. Service runs the links and the store.
package owner

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/trust"
)

const (
	// MaxWorkers caps the workers that an owner is linked to at once.
	MaxWorkers = 512
	// A demand lists the first perLine queues of those with the same needs.
	perLine = 32
	// maxUncommitted is how many results may wait for the disk before no more work is asked for.
	maxUncommitted = 20_000
)

// Opinions is the owner's view of other nodes.
type Opinions interface {
	Trust(peer.ID) float64
	Ratings() []*wire.Rating
	Observe(subject peer.ID, name string, e trust.Evidence)
	verifier
}

// Effects is what the driver is to do.
type Effects struct {
	// Link keeps a link to each worker open, until it is in Unlink.
	Link, Unlink []peer.ID
	// Redial gives up a dial under way, since the worker has a new contact.
	Redial []peer.ID
	Send   map[peer.ID]*wire.FromOwner
	// Fetch gets a result's blobs; call Fetched when done.
	Fetch  []*Delivery
	Demand *wire.Demand
	// Linked are the workers whose links have just opened.
	Linked []*wire.Contact
	Seek   []*Seek
	// Reservations says that they are to be stored.
	Reservations bool
}

// Core is the state of one owner. Times are monotonic.
type Core struct {
	self     peer.ID
	opinions Opinions
	// grant lets a worker fetch from a shelf. A job's own has the job's id for a name.
	grant func(worker peer.ID, shelf string) *wire.Signed

	jobs    map[string]*Job
	queues  map[uint64]*queue
	lastID  uint64
	lines   map[string][]*queue // each sorted
	workers map[peer.ID]*worker
	// links counts the workers wanted.
	links int

	reservations []*reservation
	gangs        []*Job // oldest first
	// tails are the jobs that may have stragglers. They are looked at again after reviewIn ticks.
	tails    []*Job
	reviewIn int
	// fastest is the greatest speed of any worker so far.
	fastest float64
	// NoCopies leaves stragglers alone, for experiments.
	NoCopies bool
	// Key signs contracts. Only workers with a tariff need one.
	Key      wire.Key
	wishful  []*Job
	unbilled []*bill
	// records has what the owner has seen of workers.
	records map[peer.ID]*wire.Record
	// epoch is the date at monotonic time 0.
	epoch time.Time
	// The time as last given, for the steps that get none.
	lastNow  time.Duration
	lastWall time.Time

	offersSeen uint64
	declined   []uint64
	// stale says that the super-peer should have a new demand.
	stale bool
	// hushed holds that back for now.
	hushed bool
	// fickle says that the last demand named bars or opinions, which change with time alone.
	fickle bool
	// served is when an offer was last used, or nothing was waiting.
	served time.Duration
	rota   rota

	commit      Commit
	uncommitted int
	full        bool
	effects     Effects

	auditor
	holders
	feeder
}

// NewCore starts an owner with no jobs.
func NewCore(self peer.ID, opinions Opinions, grant func(peer.ID, string) *wire.Signed) *Core {
	return &Core{
		self: self, opinions: opinions, grant: grant,
		jobs: map[string]*Job{}, queues: map[uint64]*queue{}, lines: map[string][]*queue{}, workers: map[peer.ID]*worker{},
	}
}

// Add starts a job that is on disk.
func (c *Core) Add(wall time.Time, j *Job) {
	c.jobs[j.Record.Id] = j
	c.startChecks(wall, j)
	c.startWishes(j)
	if c.enter(j); j.gang != nil {
		c.gangs = append(c.gangs, j)
	}
	for _, q := range j.queues {
		c.list(q)
	}
	c.endIfDone(wall, j)
}

// Cancel ends a job now. It reports whether the job was still going.
func (c *Core) Cancel(wall time.Time, id string) bool {
	j := c.jobs[id]
	if j == nil || j.ended {
		return false
	}
	j.Record.Cancelled = true
	c.end(wall, j)
	return true
}

func (c *Core) endIfDone(wall time.Time, j *Job) {
	if j.Record.Done+j.Record.Failed == j.Record.Tasks && !j.expecting && c.audited(j) {
		c.end(wall, j)
		return
	}
	switch r := j.Record; {
	case j.ended || r.Done+r.Failed == r.Tasks:
	case r.Failed > 0 && j.gang != nil:
		c.stop(wall, j, "a part of the gang has failed")
	case j.Spec.MaxFails > 0 && int(r.Failed) >= j.Spec.MaxFails:
		c.stop(wall, j, "--max-fails is %d and that many tasks have failed", r.Failed)
	case j.out == 0 && c.broke(j, false):
		c.stopBroke(wall, j)
	}
}

// stop ends a job as failed, and tells its user why.
func (c *Core) stop(wall time.Time, j *Job, format string, args ...any) {
	j.Record.Cancelled, j.Record.Doomed = true, true
	j.tell("stopped, since "+format, args...)
	c.end(wall, j)
}

func (c *Core) end(wall time.Time, j *Job) {
	j.ended, j.Record.FinishedUnixNano, c.stale = true, wall.UnixNano(), true
	for _, t := range j.tasks {
		for len(t.tries) > 0 {
			c.payOff(t.tries[0])
			c.forget(t.tries[0])
		}
	}
	for _, q := range j.queues {
		delete(c.queues, q.id)
	}
	if j.copies != nil {
		delete(c.queues, j.copies.id)
	}
	c.commit.Ended = append(c.commit.Ended, j)
}

// SetFull says whether the disk is too full to ask for more work.
func (c *Core) SetFull(full bool) { c.full, c.stale = full, c.stale || full != c.full }

// Joined starts afresh with a new super-peer.
func (c *Core) Joined(now time.Duration) {
	c.offersSeen, c.declined, c.stale, c.served = 0, nil, true, now
}

// Effects returns what has been decided since the last call.
func (c *Core) Effects(now time.Duration) Effects {
	c.audit(now)
	c.dispatch(now)
	e := c.effects
	c.effects = Effects{}
	if c.stale && !c.hushed {
		c.stale, e.Demand = false, c.demand(now)
	}
	return e
}

// SetClock says what the date is at a monotonic time. Reservations, deadlines and bills go by it.
func (c *Core) SetClock(now time.Duration, wall time.Time) { c.epoch = wall.Round(0).Add(-now) }

// advance notes the time, for the steps that are not given it.
func (c *Core) advance(now time.Duration) {
	c.lastNow, c.lastWall = now, c.lastWall.Add(max(0, now-c.lastNow))
}

func (c *Core) wall(now time.Duration) time.Time { return c.epoch.Add(now) }

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
