// Package owner holds a node's jobs: it asks for workers, sends them tasks, and commits exactly one result for each.
// Which worker gets what is left to the super-peer.
//
// Core makes the decisions, from the messages and the time that it is given. Service runs the links and the store.
package owner

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/trust"
)

const (
	// MaxWorkers caps the workers that an owner is linked to at once.
	MaxWorkers = 512
	// A demand lists the first perLine queues of those with the same needs, and maxClasses in all.
	perLine, maxClasses = 32, 1024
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

// Commit is what must be on disk before workers are told to forget it.
type Commit struct {
	Results []*wire.TaskRecord
	// Ended are the jobs whose records are to be stored, after the results.
	Ended []*Job
	// Workers are those to link to after a restart; one mapped to nil no longer is.
	Workers map[peer.ID]*wire.Contact
	// Retired are the shelves of checkpoints that these results make obsolete.
	Retired []string
	// Given lists the first time that a worker is given a job's tasks. No other's results are ever taken.
	Given []Given
	// Accounts have changed with these results.
	Accounts []*wire.Account
	Observed []*wire.Observed

	acks []ack
}

// Given pairs a job with a worker.
type Given struct {
	Job    string
	Worker peer.ID
}

type ack struct {
	worker  peer.ID
	attempt *wire.Attempt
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

	offersSeen uint64
	declined   []uint64
	// stale says that the super-peer should have a new demand.
	stale bool
	// fickle says that the last demand named bars or opinions, which change with time alone.
	fickle bool
	// served is when an offer was last used, or nothing was waiting.
	served time.Duration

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

// list makes sure that a queue with waiting tasks is in the demand.
func (c *Core) list(q *queue) {
	c.stale = true
	if q.id == 0 {
		c.lastID++
		q.id, c.queues[c.lastID] = c.lastID, q
	}
	if !q.inLine {
		key := q.job.line
		if q == q.job.copies {
			key = ""
		} else if q.job.wishful() {
			key = q.job.Record.Id // All of them compete.
		}
		at, _ := slices.BinarySearchFunc(c.lines[key], q, compareQueues)
		q.inLine, c.lines[key] = true, slices.Insert(c.lines[key], at, q)
	}
}

func compareQueues(a, b *queue) int {
	return cmp.Or(cmp.Compare(b.job.Spec.Priority, a.job.Spec.Priority), cmp.Compare(b.job.Urgency, a.job.Urgency), cmp.Compare(a.id, b.id))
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
	if j.Record.Done+j.Record.Failed == j.Record.Tasks && !j.awaitsTasks() && c.audited(wall, j) {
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

// Commit takes what is to be stored next, or returns nil. Call Committed once it is on disk.
func (c *Core) Commit() *Commit {
	if !c.Unsaved() {
		return nil
	}
	commit := c.commit
	c.commit = Commit{}
	c.takeAccounts(&commit)
	return &commit
}

// Unsaved reports whether Commit has anything.
func (c *Core) Unsaved() bool {
	return len(c.commit.Results)+len(c.commit.Ended)+len(c.commit.Workers)+len(c.commit.Given)+len(c.commit.acks)+len(c.unbilled) > 0
}

// Committed lets the workers forget what is now on disk.
func (c *Core) Committed(commit *Commit) {
	c.stale = c.stale || c.uncommitted > maxUncommitted
	c.uncommitted -= len(commit.Results)
	for _, a := range commit.acks {
		c.settleNow(c.workers[a.worker], a.attempt)
	}
	for _, j := range commit.Ended {
		delete(c.jobs, j.Record.Id)
		for _, w := range c.workers {
			if _, has := w.jobs[j.Record.Id]; has {
				w.jobs[j.Record.Id] = jobEnded
				c.tellEnded(w)
			}
		}
	}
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
	if c.stale {
		c.stale, e.Demand = false, c.demand(now)
	}
	return e
}

// front lists the queues at the head of each line, and drops those that have emptied.
func (c *Core) front() (front []*queue) {
	for key, line := range c.lines {
		kept, seen := 0, 0
		for ; seen < len(line) && kept < perLine; seen++ {
			if q := line[seen]; !q.job.ended && q.waiting() > 0 && !q.direct() && (q.job.chosen || !q.job.picky) {
				line[kept] = q
				kept++
			} else {
				q.inLine = false
			}
		}
		copy(line[seen-kept:], line[:kept])
		clear(line[:seen-kept])
		line = line[seen-kept:]
		if front, c.lines[key] = append(front, line[:kept]...), line; len(line) == 0 {
			delete(c.lines, key)
		}
	}
	slices.SortFunc(front, compareQueues)
	return front[:min(len(front), maxClasses)]
}

func (c *Core) demand(now time.Duration) *wire.Demand {
	d := &wire.Demand{OffersSeen: c.offersSeen, Declined: c.declined}
	c.declined, c.fickle = nil, false
	shut, hold := c.shutOut(now), c.full || c.uncommitted > maxUncommitted || c.recovering()
	front := c.front()
	if hold || len(front) == 0 {
		c.served = now
		return d
	}
	for _, q := range front {
		j := q.job
		class := &wire.Class{
			Id: q.id, Count: int64(q.waiting()), Needs: j.terms.Needs, Seconds: j.seconds, Starved: j.out == 0 && q.reserved == 0,
			Avoid: wire.RawIDs(q.avoid), Urgency: j.Urgency, Paces: c.listPaces(j),
			Exclude: wire.RawIDs(append(j.barred(now), shut...)),
		}
		c.describeData(q, class)
		if j.told = j.seconds; j.usesTrust {
			class.Trust, class.Observed = c.opinions.Ratings(), c.Observed()
		}
		c.describeWish(now, q, class)
		c.restrict(q, class)
		d.Classes, c.fickle = append(d.Classes, class), c.fickle || len(class.Exclude) > 0 || j.usesTrust
		if q == j.copies {
			j.describeCopy(class)
		}
	}
	return d
}

// recovering reports whether, after a restart, a worker has yet to say what it holds. That is not sent out again before.
func (c *Core) recovering() bool {
	for _, w := range c.workers {
		if w.recovering {
			return true
		}
	}
	return false
}

// shutOut lists the workers that could not be reached just now.
func (c *Core) shutOut(now time.Duration) (ids []peer.ID) {
	for id, w := range c.workers {
		if w.shutUntil > now {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

func (j *Job) barred(now time.Duration) (ids []peer.ID) {
	for id, b := range j.bars {
		if b.until > now {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Unserved is the oldest class of demand and for how long no offer has come, if any is waiting.
func (c *Core) Unserved(now time.Duration) (*wire.Class, time.Duration) {
	stale, declined, fickle := c.stale, c.declined, c.fickle
	d := c.demand(now)
	if c.stale, c.declined, c.fickle = stale, declined, fickle; len(d.Classes) == 0 || d.Classes[0].Within > 0 || d.Classes[0].Wish != nil || d.Classes[0].Needs.Qos == job.Controlled {
		return nil, 0
	}
	return d.Classes[0], now - c.served
}
