package owner

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/trust"
)

const (
	// memberShare of the checks go to members however many guests are proven, in case those are all in league;
	// fewer if the members cannot keep up.
	memberShare = 1.0 / 8
	// oddTasks is how many tasks that are not reproducible the user is told of one by one.
	oddTasks = 3
)

// vote is one run of a task. Its digest is worked out only if the task is checked.
type vote struct {
	trust.Vote[peer.ID]
	by     *account
	result *wire.Result
}

// digestOf covers stdout and the output files, but not their times or stderr, where programs put their progress.
func digestOf(r *wire.Result) (digest [32]byte) {
	if r.Outcome != wire.Outcome_OUTCOME_DONE {
		return digest
	}
	var text []byte
	add := func(part []byte) { text = append(binary.AppendUvarint(text, uint64(len(part))), part...) }
	content := func(b *wire.Blob) {
		if text = binary.AppendVarint(text, b.GetSize()); b.GetSize() > 0 {
			add(b.Hash)
		}
	}
	content(r.Stdout)
	for _, f := range slices.SortedStableFunc(slices.Values(r.Outputs), func(a, b *wire.File) int { return bytes.Compare(a.Path, b.Path) }) {
		add(f.Path)
		add(f.Link)
		text = fmt.Append(text, f.Blob != nil, f.Blob != nil && f.Mode&0o100 != 0)
		content(f.Blob)
	}
	return sha256.Sum256(text)
}

// rankFor is how far a worker is believed when it runs a task after the first.
func (a *account) rankFor(t *task) trust.Rank {
	first := t.votes[0].by
	switch {
	case a.rank == trust.Member || a == first:
	case a.standing.Address != "" && a.standing.Address == first.standing.Address:
		return trust.Related
	case a.rank < trust.Proven && a.standing.Invite == first.standing.Invite:
		return trust.Related
	}
	return a.rank
}

// conclude takes the last word of a worker on a task.
func (c *Core) conclude(wall time.Time, t *try, result *wire.Result) {
	j, task := t.job, t.task
	if !j.verifying {
		c.record(wall, t, result, true)
		return
	}
	a := c.accountOf(j, t.worker.id, t.worker.name)
	v := vote{by: a, result: result}
	v.Worker, v.Rank, v.Failed = a.id, a.rank, result.Outcome != wire.Outcome_OUTCOME_DONE
	v.Mixed = slices.ContainsFunc(task.savers, func(id peer.ID) bool { return id != a.id })
	if j.stir(a); a.exempt && !v.Mixed && !task.checking() {
		c.record(wall, t, result, true)
		return
	}
	if v.Mixed {
		v.Rank = trust.Related
	} else if task.checking() {
		v.Rank = a.rankFor(task)
	}
	result.Attempt, task.recorded = t.id, t.id.Number
	c.commit.acks = append(c.commit.acks, ack{a.id, t.id})
	c.stopOthers(t)
	c.forget(t)
	c.retire(task)
	task.ran = append(task.ran, a.id)
	task.votes, task.savers, task.failedOn, task.faultedOn = append(task.votes, v), nil, nil, nil
	switch {
	case len(task.votes) > 1:
		task.votes[len(task.votes)-1].Digest = digestOf(result)
		c.poll(j, task)
	case v.Failed || v.Mixed || j.Spec.Copies() > 0:
		task.first, a.dossier.Open = a, append(a.dossier.Open, task)
		c.open(j, task, false)
	default:
		c.hold(j, task)
		c.note(j, task, "")
	}
}

// hold puts a task's one result in its worker's dossier.
func (c *Core) hold(j *Job, t *task) {
	v := t.votes[0]
	t.first, t.unchecked = v.by, true
	j.unchecked++
	v.by.dossier.Add(t, proto.Size(v.result), c.opinions.Draw(), c.lastNow)
}

// open starts the check of a task that is in a dossier's Open.
func (c *Core) open(j *Job, t *task, novice bool) {
	if t.unchecked {
		t.unchecked = false
		j.unchecked--
	}
	j.open++
	t.votes[0].Digest, t.want, t.next.novice = digestOf(t.votes[0].result), trust.Proven, novice
	backlog := func(q *queue) bool { return q.kind.need == trust.Member && len(q.ready) > 0 }
	if t.votes[0].Mixed || c.opinions.Draw() < memberShare && !slices.ContainsFunc(j.queues, backlog) {
		t.want = trust.Member
	}
	c.poll(j, t)
}

// poll judges a task that is neither waiting nor with a worker, and either queues its next run or settles it.
func (c *Core) poll(j *Job, t *task) {
	votes := make([]trust.Vote[peer.ID], len(t.votes))
	disputed := false
	for i, v := range t.votes {
		votes[i], disputed = v.Vote, disputed || v.Digest != t.votes[0].Digest
	}
	rule := trust.Rule{Copies: j.Spec.Copies(), Want: t.want, Best: j.best}
	verdict := c.opinions.Judge(votes, rule)
	if rule.Last = disputed && !verdict.Decided && c.exhausted(j, t, verdict); rule.Last {
		verdict = c.opinions.Judge(votes, rule)
	}
	if !verdict.Decided {
		if disputed {
			j.involve(t, len(t.votes))
		}
		t.next = queueKind{true, verdict.Need, disputed, verdict.Again, t.next.novice && !disputed}
		c.list(j.enqueue(t))
		c.note(j, t, "")
		return
	}
	j.open--
	j.involve(t, 0)
	t.first.dossier.Checked(t)
	won, check := t.votes[verdict.Winner], new(wire.Check)
	var backers []*account
	for _, v := range t.votes {
		if v.Digest != won.Digest {
			// Until it is known to have lied, none of its results stands unchecked.
			v.by.dossier.Suspect = v.by.dossier.Suspect || !v.Failed && !v.Mixed
		} else if !slices.Contains(backers, v.by) {
			backers = append(backers, v.by)
		}
	}
	if check.Agreed = int32(len(backers)); !won.Failed && !verdict.Unsettled && won.Rank < trust.Member {
		j.pairs[t.position] = pair{backers, t.attempts}
		for _, a := range backers {
			a.paired, check.Backers = append(a.paired, t.position), append(check.Backers, []byte(a.id))
		}
	}
	if verdict.Irreproducible && !won.Failed {
		won.result, check.Notice = c.irreproducible(j, t, won, verdict)
	} else if !won.Failed {
		j.agreed++
	}
	if verdict.Irreproducible = verdict.Irreproducible || disputed && j.split; disputed {
		c.stale = true
	}
	for _, id := range c.opinions.Learn(votes, verdict) {
		check.Notice = c.convict(j, t, j.accounts[id])
	}
	c.accept(j, t, won, check)
}

// exhausted reports whether a dispute must do without the run that a verdict asks for.
func (c *Core) exhausted(j *Job, t *task, verdict trust.Verdict) bool {
	if verdict.Again && verdict.Need > trust.Related {
		return false // A lesser rank is tried first.
	}
	able := func(a *account) bool { return a.rankFor(t) >= verdict.Need && !t.hasVoteOf(a) && c.present(j, a) }
	return verdict.Need < trust.Member && j.guestless() || j.few && !slices.ContainsFunc(j.roll, able)
}

func (t *task) hasVoteOf(a *account) bool {
	return slices.ContainsFunc(t.votes, func(v vote) bool { return v.by == a && !v.Mixed })
}

// involve makes the first so many of a task's voters parties to a dispute, and no others.
func (j *Job) involve(t *task, parties int) {
	for i, v := range t.votes {
		if i < t.parties && i >= parties {
			v.by.disputes--
		} else if i >= t.parties && i < parties {
			v.by.disputes++
		}
		j.stir(v.by)
	}
	t.parties = parties
}

// guestless reports whether so much of the job is not reproducible that guests' results are of no use.
func (j *Job) guestless() bool {
	return j.Spec.AllowGuests && j.best == trust.Member && j.odd >= oddTasks && j.odd > j.agreed
}

// irreproducible marks the result of a task whose runs differ, and tells the user.
func (c *Core) irreproducible(j *Job, t *task, won vote, verdict trust.Verdict) (result *wire.Result, notice string) {
	result = proto.CloneOf(won.result)
	result.Reason = fmt.Sprintf("not reproducible: %d runs did not agree; this is the result from %s", len(t.votes), won.by.name)
	if verdict.Unsettled {
		result = &wire.Result{Attempt: result.Attempt, Outcome: wire.Outcome_OUTCOME_FAILED,
			Reason: "its runs on guests differ, and no member could run it; if its output is meant to vary, use --verify off"}
	}
	if verdict.Split && !j.split {
		j.split = true
		for _, a := range j.blamed {
			c.opinions.Pardon(a.id)
			delete(j.bars, a.id)
			j.notice(a.name + " is no longer blamed, since the job's results can differ on their own")
		}
		j.blamed = nil
	}
	if j.odd++; j.odd <= oddTasks {
		notice = j.notice(fmt.Sprintf("task %d is not reproducible: its runs gave different results, and nobody is blamed", j.Spec.Index(int(t.position))))
	} else {
		notice = j.notice("more tasks are not reproducible; 'peergrid tasks' marks them")
	}
	if j.guestless() {
		j.notice("guests get no more of this job, since their results cannot be checked; --verify off takes them on trust")
	}
	return result, notice
}

// accept makes a vote the task's final result.
func (c *Core) accept(j *Job, t *task, v vote, check *wire.Check) {
	attempts := t.votes[0].result.Attempt.Number
	t.votes, t.unchecked = nil, false
	c.store(&wire.TaskRecord{Result: v.result, Final: true, Node: v.by.name, Attempts: attempts, Check: check})
	c.finish(c.lastWall, j, t, v.result)
}

// note stores a task that has votes and no final result, or that has lost its result.
func (c *Core) note(j *Job, t *task, notice string) {
	r := &wire.TaskRecord{Attempts: t.attempts, Check: t.check(), Result: &wire.Result{
		Attempt: &wire.Attempt{Job: j.Record.Id, Round: j.Record.Round, Task: t.position, Number: t.recorded},
		Outcome: wire.Outcome_OUTCOME_RETURNED, Reason: "its result awaits a check",
	}}
	if r.Check == nil {
		r.Check, r.Result.Reason = &wire.Check{Notice: notice}, "its result was withdrawn"
	}
	c.store(r)
}

// check is the task's votes as they are stored, or nil.
func (t *task) check() *wire.Check {
	if !t.checking() {
		return nil
	}
	check := &wire.Check{Held: t.unchecked, Want: int32(t.want)}
	for _, v := range t.votes {
		check.Votes = append(check.Votes, &wire.Vote{
			Node: []byte(v.Worker), Name: v.by.name, Rank: int32(v.Rank), Result: wire.Marshal(v.result), Mixed: v.Mixed,
			Invite: []byte(v.by.standing.Invite), Address: v.by.standing.Address,
		})
	}
	return check
}

// restoreCheck takes a stored result, and reports whether it has dealt with the task. The core does the rest.
func (j *Job) restoreCheck(r *wire.TaskRecord) bool {
	if r.Check.GetNotice() != "" {
		j.notice(r.Check.Notice)
	}
	if !j.Spec.Verifies() {
		return false
	}
	// A retry starts its checks afresh.
	pending := len(r.Check.GetVotes()) > 0 && r.Result.Attempt.Round == j.Record.Round
	if pending {
		id := r.Result.Attempt
		j.tasks[id.Task] = &task{position: id.Task, attempts: r.Attempts, recorded: id.Number, checkpoint: r.Checkpoint, failedOn: wire.PeerIDs(r.FailedOn)}
	}
	if pending || len(r.Check.GetBackers()) > 0 || r.Checkpoint != nil {
		j.restored = append(j.restored, &wire.TaskRecord{Result: &wire.Result{Attempt: r.Result.Attempt}, Final: r.Final, Attempts: r.Attempts, Check: r.Check})
	}
	return pending
}

func (c *Core) takeRestored(j *Job) {
	restored := j.restored
	j.restored = nil
	var checks []*task
	for _, r := range restored {
		position := r.Result.Attempt.Task
		if t := j.tasks[position]; t != nil {
			if c.restoreVotes(j, t, r.Check) {
				checks = append(checks, t)
			}
			continue
		}
		p := pair{attempts: r.Attempts}
		for _, id := range wire.PeerIDs(r.Check.GetBackers()) {
			a := c.accountOf(j, id, id.String())
			p.backers, a.paired = append(p.backers, a), append(a.paired, position)
			j.stir(a)
		}
		j.pairs[position] = p
	}
	for _, t := range checks {
		j.open++
		t.first.dossier.Open = append(t.first.dossier.Open, t)
	}
	for _, t := range checks {
		if t.checking() && t.queue == nil { // A verdict on another may have voided it.
			c.poll(j, t)
		}
	}
}

// restoreVotes reports whether the task was being checked.
func (c *Core) restoreVotes(j *Job, t *task, check *wire.Check) bool {
	if t.checkpoint != nil {
		t.savers = []peer.ID{""} // Who made it is not stored.
	}
	if t.queue != nil {
		return false
	}
	for _, stored := range check.GetVotes() {
		v := vote{by: c.accountOf(j, peer.ID(stored.Node), stored.Name), result: new(wire.Result)}
		if proto.Unmarshal(stored.Result, v.result) != nil {
			continue
		}
		v.by.name, v.by.standing.Invite, v.by.standing.Address = stored.Name, peer.ID(stored.Invite), stored.Address
		v.Vote = trust.Vote[peer.ID]{Worker: v.by.id, Rank: trust.Rank(stored.Rank), Digest: digestOf(v.result), Mixed: stored.Mixed}
		v.Failed = v.result.Outcome != wire.Outcome_OUTCOME_DONE
		t.votes, t.ran = append(t.votes, v), append(t.ran, v.Worker)
		j.stir(v.by)
	}
	switch {
	case !t.checking():
		c.list(j.enqueue(t))
	case check.Held:
		c.hold(j, t)
	default:
		t.first, t.want = t.votes[0].by, trust.Rank(check.Want)
	}
	return t.checking() && !check.Held
}
