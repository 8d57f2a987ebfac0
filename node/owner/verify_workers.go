package owner

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/trust"
)

const (
	// distrustBar is how long a worker that the opinions rule out is first kept from a job.
	distrustBar = 5 * time.Second
	// A super-peer is blamed once it has offered a worker against the demand maxStrikes times, and for strikeGrace.
	// Before that, the demand may not have reached it.
	maxStrikes, strikeGrace = 8, 2 * time.Second
	// patience is how long checks wait for a better guest to turn up.
	patience = 1500 * time.Millisecond
	// window is how far down a queue of checks a worker looks for one that it may run.
	window = 64
)

// acquaintance is what a worker's link has shown.
type acquaintance struct {
	overlay.Standing
	sandbox string
	// strikes counts the offers of it that were against the demand, since the last that was not.
	strikes int
	since   time.Duration
}

// meet takes the opening of a worker's link, before the core squares its holding.
func (c *Core) meet(id peer.ID, holding *wire.Holding) {
	if c.met == nil {
		c.met = map[peer.ID]*acquaintance{}
	} else if len(c.met) > 2*len(c.workers) {
		maps.DeleteFunc(c.met, func(id peer.ID, _ *acquaintance) bool { return c.workers[id] == nil })
	}
	c.met[id] = &acquaintance{Standing: c.opinions.Meet(id, holding.Name), sandbox: holding.Sandbox}
	for _, j := range c.verified {
		if a := j.accounts[id]; a != nil {
			a.name = clipName(holding.Name)
			c.appraise(j, a)
		}
	}
	// It is about to be told to forget these, so a new attempt must not have one's number.
	for _, held := range slices.Concat(holding.Started, holding.Queued) {
		if j := c.jobs[held.GetJob()]; j != nil && j.verifying {
			if t := j.tasks[held.Task]; t != nil && t.checking() && !slices.Contains(t.ran, id) {
				t.ran, t.attempts = append(t.ran, id), max(t.attempts, min(held.Number, t.attempts+1))
			}
		}
	}
}

func (c *Core) isGuest(id peer.ID) bool { return id != c.self && (c.met[id] == nil || c.met[id].Guest) }

// weighs reports whether an allocation is worth a link. Whether its worker is a guest only the link can show.
func (c *Core) weighs(now time.Duration, q *queue, o *wire.Offer) bool {
	id, j := o.Worker.Peer(), q.job
	if c.lastNow = now; j.bars[id] != nil && j.bars[id].until > now {
		c.strike(id, o.Allocation.Author())
		return false
	}
	return c.approves(q, o)
}

// approves reports whether the trust in a worker may be enough for a queue's tasks.
func (c *Core) approves(q *queue, o *wire.Offer) bool {
	return q.job.Spec.MinTrust == 0 || c.opinions.Trust(o.Worker.Peer()) >= q.job.Spec.MinTrust
}

// strike notes that a super-peer has offered a worker that the demand rules out.
func (c *Core) strike(worker, super peer.ID) {
	if met := c.met[worker]; met != nil {
		if met.strikes++; met.strikes == 1 {
			met.since = c.lastNow
		}
		if met.strikes > maxStrikes && c.lastNow-met.since > strikeGrace {
			c.opinions.Led(super, trust.Evidence{Bad: 1})
		}
	}
}

// admits reports whether a linked worker may be given a job's tasks, by its certificate and the owner's own opinions.
func (c *Core) admits(w *worker, j *Job) bool {
	r, guest, reason := c.opinions.Rate(w.id), c.isGuest(w.id), ""
	switch {
	case r.Ruling == trust.Blocked:
		reason = "this node has blocked it"
	case r.Caught():
		reason = "it was caught forging results"
	case r.Refused():
		reason = "others report that it forges results"
	case guest && (!j.Spec.AllowGuests || len(j.terms.Secrets) > 0):
		reason = "it is a guest"
	case r.Trust() < j.Spec.MinTrust:
		reason = fmt.Sprintf("this node's trust in it is %.2f", r.Trust())
	case j.Spec.Level() > int(trust.Low) && c.met[w.id] != nil:
		if level := int(trust.LevelOf(r.Trust(), c.met[w.id].sandbox, guest)); level < j.Spec.Level() {
			reason = "its security level is " + job.Levels[level-1]
		}
	}
	if reason != "" {
		j.bar(c.lastNow, w, distrustBar, reason)
		c.stale = true
	}
	return reason == ""
}

// nextTask takes the task that a worker is to run under an offer, or returns nil.
func (c *Core) nextTask(w *worker, o offer) *task {
	j, first := o.queue.job, o.id != c.lastOffer
	if first && !c.admits(w, j) {
		return nil
	}
	t, wanted := c.choose(w, o.queue)
	if c.lastOffer = o.id; first && t != nil {
		if met := c.met[w.id]; met != nil {
			met.strikes = 0
		}
		c.opinions.Led(o.signed.Author(), trust.Evidence{Good: 1})
	} else if first && !wanted {
		c.strike(w.id, o.signed.Author())
	}
	return t
}

// choose puts checks before first runs, whatever the offer was for: disputes, then the checks that will make more checkers.
// Wanted says that the queue's class allows the worker.
func (c *Core) choose(w *worker, offered *queue) (t *task, wanted bool) {
	j := offered.job
	if !j.verifying {
		return c.nextFor(w, offered), true
	}
	a := c.accountOf(j, w.id, w.name)
	j.unsettled = true
	urgency := func(k queueKind) int {
		if k.disputed || k.need == trust.Member {
			return 3
		} else if k.novice {
			return 1
		}
		return 2
	}
	for _, q := range j.queues {
		if q.kind.check && (t == nil || urgency(q.kind) > urgency(t.next)) && (q == offered || !slices.Contains(q.avoid, w.id)) {
			if next := c.checkFor(a, q); next != nil {
				t = next
			}
		}
	}
	switch {
	case t != nil:
		delete(j.stuck, t.queue)
		return j.claim(t.position), true
	case offered.kind.check || a.full || j.guestless() && a.rank < trust.Member:
		return nil, false
	}
	return c.nextFor(w, offered), true
}

// checkFor finds a check in a queue that a worker may run.
func (c *Core) checkFor(a *account, q *queue) *task {
	j := q.job
	if a.rank < q.kind.need {
		return nil
	}
	for _, position := range q.ready[:min(len(q.ready), window)] {
		t := j.tasks[position]
		another := func(other *account) bool {
			return other.rank == trust.Member && !t.hasVoteOf(other) && c.present(j, other)
		}
		if a.rankFor(t) >= q.kind.need && (!t.hasVoteOf(a) || q.kind.again && a.rank == trust.Member && !slices.ContainsFunc(j.roll, another)) {
			return t
		}
	}
	return nil
}

func (c *Core) present(j *Job, a *account) bool {
	w, b := c.workers[a.id], j.bars[a.id]
	return w != nil && w.linked && (b == nil || b.until <= c.lastNow)
}

// numbers gives the number of a task's next attempt on a worker, and the one that the command is told.
// A check has the first run's, so that it looks like that one and gives the same output.
func (t *task) numbers(w *worker) (number, told int32) {
	if number = t.attempts + 1; !t.checking() {
		return number, number
	}
	if told = t.votes[0].result.Attempt.Number; t.checkpoint == nil && !slices.Contains(t.ran, w.id) {
		number = told
	}
	return number, told
}

// restrict adds to a queue's class what verification asks of its workers.
func (c *Core) restrict(q *queue, class *wire.Class) {
	j := q.job
	membersOnly := len(j.terms.Secrets) > 0 || q.kind.need == trust.Member || !q.kind.check && j.guestless()
	pinned := func(a *account) bool { return a.rank == trust.Member && a.standing.Guest }
	if membersOnly = membersOnly && class.Needs.AllowGuests && !slices.ContainsFunc(j.roll, pinned); membersOnly {
		class.Needs = j.withoutGuests()
	}
	served := false
	for _, a := range j.roll {
		fits := !a.full && (a.rank == trust.Member || !j.guestless())
		if q.kind.check {
			fits = c.checkFor(a, q) != nil
		}
		if served = served || fits && c.present(j, a); !fits && (!membersOnly || !a.standing.Guest) {
			class.Exclude = append(class.Exclude, []byte(a.id))
		}
	}
	if _, known := j.stuck[q]; served || !q.kind.check {
		delete(j.stuck, q)
	} else if c.fickle = true; !known {
		j.stuck[q] = c.lastNow
	}
}

func (j *Job) withoutGuests() *wire.Needs {
	if j.memberNeeds == nil {
		j.memberNeeds = proto.CloneOf(j.terms.Needs)
		j.memberNeeds.AllowGuests = false
	}
	return j.memberNeeds
}

// stranded lists the queues of checks that have long had nobody to run them.
func (j *Job) stranded(now time.Duration) (list []*queue) {
	for _, q := range j.queues {
		if since, stuck := j.stuck[q]; stuck && len(q.ready) == 0 {
			delete(j.stuck, q)
		} else if stuck && now-since >= patience && q.reserved == 0 {
			list = append(list, q)
		}
	}
	return list
}

// wantsMember reports whether a queue's checks wait for a member for as long as there may be one: it may only be busy.
func (q *queue) wantsMember() bool {
	return q.job.best == trust.Member && q.kind.need >= trust.Proven && (!q.kind.disputed || q.kind.again)
}

// lower makes do with lesser guests for checks that no better one has turned up for.
func (c *Core) lower(now time.Duration, j *Job) {
	if len(j.stuck) == 0 {
		return
	}
	for _, q := range j.stranded(now) {
		switch {
		case q.wantsMember():
		case q.kind.need > trust.Related && (!q.kind.disputed || q.kind.again):
			c.settleFor(j, min(j.best, q.kind.need-1))
			return
		case !j.few || q.kind.disputed:
			j.few = true
			c.settleFor(j, j.best)
			return
		default:
			j.notice("results wait for another node to check them; lend a core here, or cancel the job and retry it with --verify off")
		}
	}
}

// settleFor judges the waiting checks again, with the best rank that can be had.
func (c *Core) settleFor(j *Job, best trust.Rank) {
	if j.best = best; best < trust.Proven {
		j.notice("no member can run this job, so guests' results are compared only with those of other guests, who may be in league")
	}
	clear(j.stuck)
	var waiting []*task
	for _, q := range j.queues {
		for _, position := range q.ready {
			if q.kind.check {
				waiting = append(waiting, j.tasks[position])
			}
		}
	}
	for _, t := range waiting {
		if t.checking() && !j.ended { // A verdict on another may have voided it.
			c.poll(j, j.claim(t.position))
		}
	}
}

// Stranded is a job whose checks wait for a member.
type Stranded struct {
	Job string
	// Needs are what one must meet, and Refused lists those that the job cannot use.
	Needs   *wire.Needs
	Refused []peer.ID
}

// Stranded lists the jobs for which the driver is to find out whether any member could run them. Call NoMember if none can.
func (c *Core) Stranded(now time.Duration) (list []Stranded) {
	for _, j := range c.verified {
		if slices.ContainsFunc(j.stranded(now), (*queue).wantsMember) {
			list = append(list, Stranded{j.Record.Id, j.withoutGuests(), j.barred(now)})
		}
	}
	return list
}

// NoMember lets a job's checks go to guests alone.
func (c *Core) NoMember(id string) {
	if j := c.jobs[id]; j != nil && !j.ended && j.verifying && j.best == trust.Member {
		c.settleFor(j, trust.Proven)
	}
}

// Stranded is as on a Core.
func (s *Service) Stranded() (list []Stranded) {
	s.do(func() { list = s.core.Stranded(s.now()) })
	return list
}

// NoMember is as on a Core.
func (s *Service) NoMember(id string) { s.do(func() { s.core.NoMember(id) }) }
