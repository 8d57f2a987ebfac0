package owner

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/trust"
)

// A result that may be forged is not final when it comes. It waits in its worker's dossier, until it is either picked for
// a check or released by the checks of others. A task that is picked runs again until its votes give a verdict.
// Package trust decides all that; these files keep the tasks and queues in step with it.

// verifier is what verification needs of the opinions.
type verifier interface {
	trust.Policy[peer.ID]
	Meet(id peer.ID, name string) overlay.Standing
	Rate(peer.ID) trust.Rating
	Led(super peer.ID, e trust.Evidence)
	Pardon(peer.ID)
	Caught() []peer.ID
	Draw() float64
}

// auditor is the state of verification in a Core.
type auditor struct {
	verified []*Job
	met      map[peer.ID]*acquaintance
	// lastOffer is the allocation whose tasks are being chosen.
	lastOffer uint64
	// convicted is called when a job ends in which a worker was caught.
	convicted func()
}

// jobChecks is the state of verification in a Job.
type jobChecks struct {
	verifying bool
	// memberNeeds are the job's, without guests.
	memberNeeds *wire.Needs
	accounts    map[peer.ID]*account
	// roll lists the accounts in order, and stirred those with news.
	roll, stirred []*account
	// unsettled says that anything has happened since the last audit.
	unsettled bool
	// unchecked counts the results in dossiers, and open the tasks that are being checked.
	unchecked, open int
	// pairs are the final results that guests confirmed among themselves.
	pairs    map[int32]pair
	restored []*wire.TaskRecord

	// best is the highest rank of checker that can be had, and few says that no further node can be.
	best trust.Rank
	few  bool
	// stuck says since when no known worker could take the checks of a queue.
	stuck map[*queue]time.Duration

	// agreed counts the tasks on which nodes agreed, and odd those that were not reproducible.
	agreed, odd int
	// split says that members have disagreed, so that nobody is blamed. Blamed lists those that were before.
	split  bool
	blamed []*account
}

// account is one worker's part in a job.
type account struct {
	id       peer.ID
	name     string
	standing overlay.Standing
	// rank is its own, and exempt says that its results stand as they come.
	rank                    trust.Rank
	exempt                  bool
	dossier                 trust.Dossier[*task]
	full, stirred, expelled bool
	// disputes counts the open ones that it has a vote in. It gets no first runs meanwhile: they may all be in vain.
	disputes int
	// backed lists the final results that stand on its word alone, and paired those that are in the job's pairs.
	backed, paired []int32
}

type pair struct {
	backers  []*account
	attempts int32
}

// taskChecks is the state of verification in a task.
type taskChecks struct {
	votes []vote
	// first is the account of the first vote. Unchecked says that the task is still in its dossier.
	first     *account
	unchecked bool
	want      trust.Rank
	// next is the kind of queue that the task is to wait in.
	next queueKind
	// parties counts the votes whose accounts know of a dispute.
	parties int
	// savers are the guests whose checkpoints the present run rests on, and ran the workers that may remember an attempt.
	savers, ran []peer.ID
}

// queueKind tells apart the tasks of a job that need other workers than the rest. It is zero for first runs.
type queueKind struct {
	check bool
	need  trust.Rank
	// disputed says that the votes differ, and again is as in a trust.Verdict.
	disputed, again bool
	// novice says that the first vote is of a worker that has had none confirmed.
	novice bool
}

// checking reports whether the task has a result that is not yet believed.
func (t *task) checking() bool { return len(t.votes) > 0 }

// sealed reports whether an attempt's output must not be shown before it has been checked.
func (t *try) sealed() bool {
	a := t.job.accounts[t.worker.id]
	return t.job.verifying && (a == nil || !a.exempt || t.task.checking() || len(t.task.savers) > 0)
}

// startChecks takes up the checks of a job that is being added.
func (c *Core) startChecks(wall time.Time, j *Job) {
	if c.lastWall = wall; j.Spec.Verifies() && !j.verifying {
		j.verifying, j.best, c.verified = true, trust.Member, append(c.verified, j)
		j.accounts, j.pairs, j.stuck = map[peer.ID]*account{}, map[int32]pair{}, map[*queue]time.Duration{}
	}
}

// audited reports whether a job whose tasks all have results may end. A task has none while it waits for a check.
func (c *Core) audited(j *Job) bool {
	c.takeRestored(j)
	return j.Record.Done+j.Record.Failed == j.Record.Tasks
}

// accountOf finds or opens a worker's account. One that has not linked since a restart is taken for a guest.
func (c *Core) accountOf(j *Job, id peer.ID, name string) *account {
	a := j.accounts[id]
	if a == nil {
		a = &account{id: id, name: name}
		a.standing.Guest, j.accounts[id], j.roll, j.few = true, a, append(j.roll, a), false
		c.appraise(j, a)
	} else if a.expelled { // It has been pardoned.
		a.expelled, j.roll = false, append(j.roll, a)
	}
	return a
}

// appraise brings an account up to date with the opinions, and says how its results are to be checked.
func (c *Core) appraise(j *Job, a *account) (s trust.Scrutiny, refused bool) {
	if met := c.met[a.id]; met != nil {
		a.standing = met.Standing
	}
	r, s, rank := c.opinions.Rate(a.id), c.opinions.Scrutiny(a.id), trust.Unrelated
	switch {
	case r.Ruling == trust.Pinned || !a.standing.Guest:
		rank = trust.Member
	case s.Proven() && !a.dossier.Suspect:
		rank = trust.Proven
	}
	if rank > a.rank {
		j.best, c.stale = max(j.best, rank), true
	}
	a.rank, a.exempt = rank, rank == trust.Member && j.Spec.Verify == "" || r.Ruling == trust.Pinned && j.Spec.Verify == job.VerifyAdaptive
	return s, r.Refused()
}

func (j *Job) stir(a *account) {
	if j.unsettled = true; a != nil && !a.stirred {
		a.stirred, j.stirred = true, append(j.stirred, a)
	}
}

// audit starts the checks that are due, and releases the results that need no more.
func (c *Core) audit(now time.Duration) {
	c.advance(now)
	for _, j := range c.verified {
		c.takeRestored(j)
		c.lower(now, j)
		for j.unsettled && !j.ended {
			c.auditJob(now, j)
		}
		if j.ended && len(j.blamed) > 0 && c.convicted != nil {
			c.convicted()
		}
	}
	c.verified = slices.DeleteFunc(c.verified, func(j *Job) bool { return j.ended })
}

func (c *Core) auditJob(now time.Duration, j *Job) {
	accounts := j.stirred
	j.stirred, j.unsettled = nil, false
	for _, a := range accounts {
		a.stirred = false
	}
	ending := !slices.ContainsFunc(j.queues, func(q *queue) bool { return !q.kind.check && q.waiting()+q.reserved > 0 })
	if ending {
		for _, a := range j.roll {
			if a.dossier.Len() > 0 && !slices.Contains(accounts, a) {
				accounts = append(accounts, a)
			}
		}
	}
	scrutiny := make([]trust.Scrutiny, len(accounts))
	for i, a := range accounts {
		var refused bool
		if scrutiny[i], refused = c.appraise(j, a); refused && !a.expelled {
			c.expel(j, a)
		}
		for _, t := range a.dossier.Pick(scrutiny[i], ending && a.dossier.Len() > 0 && !c.working(j, a.id), now) {
			c.open(j, t, scrutiny[i].Novice)
		}
	}
	for i, a := range accounts {
		for _, t := range a.dossier.Release(scrutiny[i], ending && j.open == 0, now) {
			j.unchecked--
			a.backed = append(a.backed, t.position)
			c.accept(j, t, t.votes[0], &wire.Check{Backers: [][]byte{[]byte(a.id)}})
		}
		if full := a.dossier.Full(scrutiny[i]) || a.disputes > 0 && !scrutiny[i].Hasty && a.rank < trust.Member; full != a.full {
			a.full, c.stale = full, true
		}
	}
}

// working reports whether a worker has first runs of a job.
func (c *Core) working(j *Job, id peer.ID) bool {
	if w := c.workers[id]; w != nil {
		for _, t := range w.tries {
			if t.job == j && !t.task.checking() {
				return true
			}
		}
	}
	return false
}
