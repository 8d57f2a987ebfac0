// Package worker lends a node's resources: it checks allocations, runs tasks in order as they fit, and holds
// each result until its owner has it. Which tasks come here is left to the super-peer.
//
// Core makes the decisions, from the messages and the time that it is given. Service runs the tasks and the links.
package worker

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

const (
	// maxHeld bounds the attempts, and the jobs, held for one owner.
	maxHeld = 100_000
	// An allocation from the last super-peer is still good this long, since it may have been on its way.
	superGrace = 5 * time.Second
	// Keep is how long results wait for an absent owner, counted while the worker runs.
	Keep = 7 * 24 * time.Hour
)

type jobKey struct {
	owner peer.ID
	id    string
	round uint32
	// part tells apart the parts of a gang, which have needs of their own.
	part int32
}

type attemptKey struct {
	job          string
	round        uint32
	task, number int32
}

func keyOf(a *wire.Attempt) attemptKey {
	return attemptKey{a.GetJob(), a.GetRound(), a.GetTask(), a.GetNumber()}
}

// Job is a job that an owner has sent terms for.
type Job struct {
	key   jobKey
	Terms *wire.Terms
	need  sched.Resources
	query *discovery.Query
	// contract is nil until the owner has sent a good one.
	contract *wire.Contract
	// frozen is since when its running tasks have been suspended; 0 if they are not.
	frozen time.Duration
	// current says that its owner has sent the terms on the present link, and so will say when it ends.
	current bool
	// active counts its attempts that are queued or running, and idle is since when that has been 0.
	active int
	idle   time.Duration
}

// Batch is the tasks that came under one allocation.
type Batch struct {
	Job   *Job
	Owner *wire.Contact
	Grant *wire.Signed
	// Sources has the holders of the inputs that the owner does not have.
	Sources *wire.Sources
	// queued are the attempts not yet started, in order.
	queued []*Attempt
	// active counts those that have not finished.
	active  int
	seconds float64
	period  time.Duration
	arrived time.Duration
	// deadline is when the queued attempts go back. It is 0 until their inputs are here.
	deadline time.Duration
	// firm says that its tasks are not evicted for guaranteed work, and evicts that they are such work.
	firm, evicts bool
	inside       *reservation
	muster       *muster
}

type stage int

const (
	queued stage = iota
	running
	finished
)

// Attempt is one try at a task.
type Attempt struct {
	ID    *wire.Attempt
	Task  *wire.Task
	Batch *Batch
	owner *owner
	stage stage
	// since is when it entered its stage.
	since  time.Duration
	result *wire.Result
	// told says that the owner has been sent its stage, kept that its result is in the store, and dropped that it is not wanted.
	told, kept, dropped bool
	// evicted is why it must leave this worker, if it must.
	evicted string
	// cores is what its owner is charged while it runs.
	cores float64
}

// Owner is the node that the attempt is for.
func (a *Attempt) Owner() peer.ID { return a.owner.contact.Peer() }

type owner struct {
	contact   *wire.Contact
	name      string
	connected bool
	attempts  map[attemptKey]*Attempt
	// news are the attempts that have started or finished since the last report.
	news []*Attempt
	// answers is all else that it is to be told, or nil.
	answers *wire.FromWorker
}

func (o *owner) reply() *wire.FromWorker {
	if o.answers == nil {
		o.answers = new(wire.FromWorker)
	}
	return o.answers
}

// Effects is what the driver is to do.
type Effects struct {
	// Fetch gets a batch's inputs; call Fetched when done.
	Fetch []*Batch
	// Stop kills running attempts; call Finished for each as usual.
	Stop []*Attempt
	// Evict asks running attempts to save their state and leave; call Finished for each as usual.
	Evict []*Attempt
	// Freeze and Thaw suspend a job's running tasks, and let them go on.
	Freeze, Thaw []*Job
	// Release lets go of the inputs of batches that have no more use for them.
	Release []*Batch
	// Discard deletes finished attempts' files and records.
	Discard []*Attempt
	// Close frees what a job holds.
	Close []*Job
	// Calendar says that the reservations are to be stored, before anything is sent.
	Calendar bool
}

// Core is the state of one worker. Times are monotonic.
type Core struct {
	self    peer.ID
	ad      *wire.Ad
	free    sched.Resources
	queries discovery.Queries

	super, lastSuper peer.ID
	superSince       time.Duration

	owners  map[peer.ID]*owner
	jobs    map[jobKey]*Job
	jobsOf  map[peer.ID]int
	queue   []*Batch
	running map[*Attempt]bool
	// Key signs contracts. Only an ad with a tariff needs one.
	Key      wire.Key
	favours  map[peer.ID]float64
	calendar []*reservation
	uses     map[peer.ID]*use
	// used holds recent allocations, so that none is used twice, and seen those that the super-peer has not been told of.
	used map[uint64]time.Duration
	seen []uint64
	// loadChanged says that the super-peer's picture is out of date.
	loadChanged bool
	// loadDue is when time alone will have made it so, and useDue when the uses are next told.
	loadDue, useDue time.Duration
	effects         Effects
}

// NewCore starts an idle worker that lends what the ad says.
func NewCore(self peer.ID, ad *wire.Ad) *Core {
	return &Core{
		self: self, ad: ad, free: ad.Lends.Amount(),
		owners: map[peer.ID]*owner{}, jobs: map[jobKey]*Job{}, running: map[*Attempt]bool{}, used: map[uint64]time.Duration{},
		uses: map[peer.ID]*use{}, jobsOf: map[peer.ID]int{},
	}
}

// Effects returns what has been decided since the last call.
func (c *Core) Effects() Effects {
	e := c.effects
	c.effects = Effects{}
	return e
}

// SetSuper names the super-peer whose allocations count.
func (c *Core) SetSuper(now time.Duration, id peer.ID) {
	if id != c.super {
		c.super, c.lastSuper, c.superSince = id, c.super, now
	}
}

func (c *Core) owner(contact *wire.Contact) *owner {
	o := c.owners[contact.Peer()]
	if o == nil {
		o = &owner{attempts: map[attemptKey]*Attempt{}}
		c.owners[contact.Peer()] = o
	}
	o.contact = contact
	return o
}

// Connected opens a link from an owner, and returns all that is held for it. The results follow in the next report.
func (c *Core) Connected(contact *wire.Contact) *wire.Holding {
	o := c.owner(contact)
	c.Disconnected(contact.Peer())
	o.connected = true
	holding := &wire.Holding{Name: c.ad.Name, Sandbox: c.ad.Sandbox, Reservations: c.reservationsOf(o), Tariff: c.ad.Tariff, Cpus: c.ad.Lends.Cpus}
	for _, key := range slices.SortedFunc(maps.Keys(o.attempts), func(a, b attemptKey) int {
		return cmp.Or(cmp.Compare(a.job, b.job), cmp.Compare(a.round, b.round), cmp.Compare(a.task, b.task), cmp.Compare(a.number, b.number))
	}) {
		a := o.attempts[key]
		if a.stage == running || a.stage == finished && a.result.StartedUnixNano != 0 {
			holding.Started = append(holding.Started, a.ID)
		} else {
			holding.Queued = append(holding.Queued, a.ID)
		}
		if a.told = a.stage != finished; !a.told {
			o.news = append(o.news, a)
		}
	}
	return holding
}

// Disconnected notes that an owner's link has ended. Its tasks go on.
func (c *Core) Disconnected(id peer.ID) {
	if o := c.owners[id]; o != nil {
		o.connected, o.news, o.answers = false, nil, nil
	}
	for _, j := range c.jobs {
		j.current = j.current && j.key.owner != id
	}
}

func (c *Core) closeJobs(done func(*Job) bool) {
	for key, j := range c.jobs {
		if done(j) {
			delete(c.jobs, key)
			if c.jobsOf[key.owner]--; c.jobsOf[key.owner] == 0 {
				delete(c.jobsOf, key.owner)
			}
			c.effects.Close = append(c.effects.Close, j)
		}
	}
}

// Fetched notes that a batch's inputs are here, or why not. A fault is this worker's; any other failure is the network's.
func (c *Core) Fetched(now time.Duration, b *Batch, err error, fault bool) {
	switch {
	case err == nil:
		b.deadline = now + b.period
	case fault:
		c.giveBack(now, b, wire.Outcome_OUTCOME_FAULT, "cannot store the inputs: "+err.Error())
	default:
		c.giveBack(now, b, wire.Outcome_OUTCOME_RETURNED, "cannot fetch the inputs: "+err.Error())
	}
}

// giveBack ends a batch's queued attempts without running them.
func (c *Core) giveBack(now time.Duration, b *Batch, outcome wire.Outcome, reason string) {
	for _, a := range b.queued {
		c.finish(now, a, &wire.Result{Outcome: outcome, Reason: clean(reason)})
	}
	b.queued = nil
}

func (c *Core) enter(now time.Duration, a *Attempt, s stage) {
	fresh := a.stage == queued || a.told
	a.stage, a.since, a.told, c.loadChanged = s, now, false, true
	if fresh && a.owner.connected {
		a.owner.news = append(a.owner.news, a)
	}
}

// Finished takes the result of an attempt that Next started.
func (c *Core) Finished(now time.Duration, a *Attempt, result *wire.Result) {
	c.vacate(now, a)
	if a.evicted != "" && !result.Ran() {
		result = &wire.Result{Outcome: wire.Outcome_OUTCOME_RETURNED, Reason: a.evicted}
	}
	if c.finish(now, a, result); a.dropped {
		c.effects.Discard = append(c.effects.Discard, a)
	}
}

func (c *Core) finish(now time.Duration, a *Attempt, result *wire.Result) {
	if m := a.Batch.muster; m != nil && m.holding && a.stage == queued {
		c.free = c.free.Plus(a.Batch.Job.need)
	}
	a.Batch.Job.active, a.Batch.Job.idle = a.Batch.Job.active-1, now
	if a.Batch.active--; a.Batch.active == 0 {
		c.effects.Release = append(c.effects.Release, a.Batch)
	}
	result.Attempt, result.Key, a.result = a.ID, a.Task.GetKey(), result
	c.enter(now, a, finished)
}

// drop forgets attempts, whatever their stage.
func (c *Core) drop(now time.Duration, attempts ...*Attempt) {
	thinned := map[*Batch]bool{}
	for _, a := range attempts {
		if a == nil || a.dropped {
			continue
		}
		delete(a.owner.attempts, keyOf(a.ID))
		a.dropped = true
		switch a.stage {
		case queued:
			thinned[a.Batch] = true
			c.finish(now, a, new(wire.Result))
		case running:
			c.effects.Stop = append(c.effects.Stop, a)
		case finished:
			c.effects.Discard = append(c.effects.Discard, a)
		}
	}
	for b := range thinned {
		b.queued = slices.DeleteFunc(b.queued, func(a *Attempt) bool { return a.dropped })
	}
}

// Expel stops and forgets all that is held for the owners that match.
func (c *Core) Expel(now time.Duration, match func(peer.ID) bool) {
	for id, o := range c.owners {
		if match(id) {
			c.drop(now, slices.Collect(maps.Values(o.attempts))...)
			for _, id := range c.reservationsOf(o) {
				c.unreserve(now, c.reservation(o, id), "")
			}
		}
	}
}
