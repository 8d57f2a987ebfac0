package owner

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/trust"
)

const (
	// maxFaults is how often workers may fail to run a task before the task is taken to be the cause.
	maxFaults = 5
	// jobFaults is the same for each worker of a job that has yet to run anywhere.
	jobFaults = 2
	// How long a worker is first kept from a job after it refused tasks, failed to run one, or turned out unfit.
	refusalBar, faultBar, unfitBar, longestBar = 250 * time.Millisecond, 2 * time.Second, time.Minute, 10 * time.Minute
)

// Delivery is a result whose blobs are still with the worker.
type Delivery struct {
	From   *wire.Contact
	Result *wire.Result
	// Blobs are those to fetch, and Shelf is where they go.
	Blobs []*wire.Blob
	Shelf string
	try   *try
}

// shelfFor names the shelf for a result's blobs. A checkpoint has one of its own, so that it can go when the next has come.
func shelfFor(t *try, result *wire.Result) string {
	if result.Outcome != wire.Outcome_OUTCOME_CHECKPOINT {
		return t.id.Job
	}
	return fmt.Sprintf("%s/%d-%d-%d-%s", t.id.Job, t.id.Round, t.id.Task, t.id.Number, t.worker.id)
}

// Receive takes a message from a worker's link.
func (c *Core) Receive(now time.Duration, wall time.Time, from peer.ID, msg *wire.FromWorker) {
	w := c.workers[from]
	if w == nil || !w.wanted {
		return
	}
	if c.lastNow, c.lastWall = now, wall; msg.Contact.Peer() == from && msg.Contact.Small() {
		c.want(msg.Contact)
	}
	if msg.Holding != nil {
		c.meet(from, msg.Holding)
		c.linked(wall, w, msg.Holding)
	}
	for _, id := range msg.Started {
		if t := w.try(id); t != nil {
			t.start(wall)
		}
	}
	for _, result := range msg.Results {
		t := w.try(result.Attempt)
		if t == nil || t.fetching {
			continue // It has been settled, and the worker told or soon to be.
		}
		switch {
		case result.Check() != nil:
			c.cheat(now, wall, t, "the worker sent a malformed result")
		case c.opinions.Rate(from).Refused():
			c.result(now, wall, t, &wire.Result{Outcome: wire.Outcome_OUTCOME_RETURNED, Reason: "this node refuses it"})
		case !c.inImage(t, result):
			c.result(now, wall, t, &wire.Result{Outcome: wire.Outcome_OUTCOME_RETURNED, Reason: "it has another version of the image"})
		case result.Ran() && slices.ContainsFunc(c.toFetch(t, result), func(b *wire.Blob) bool { return !b.Carried() }):
			t.start(wall)
			t.fetching, c.effects.Fetch = true, append(c.effects.Fetch, &Delivery{w.contact, result, c.toFetch(t, result), shelfFor(t, result), t})
		default:
			c.result(now, wall, t, result)
		}
	}
	c.answered(now, wall, w, msg)
	if msg.Leaving {
		c.Unlinked(now, from, true)
	}
}

func (w *worker) try(id *wire.Attempt) *try {
	if t := w.tries[keyOf(id)]; t != nil && t.id.Round == id.Round {
		return t
	}
	return nil
}

// Wants reports whether a delivery is still of use.
func (c *Core) Wants(d *Delivery) bool { return d.try.worker.tries[keyOf(d.try.id)] == d.try }

// Fetched takes a delivery whose blobs are on disk, or that the worker has failed to make.
func (c *Core) Fetched(now time.Duration, wall time.Time, d *Delivery, err error) {
	switch {
	case !c.Wants(d):
	case err != nil:
		c.cheat(now, wall, d.try, "the worker did not deliver the outputs: "+err.Error())
	default:
		d.Result.Grant = nil
		c.result(now, wall, d.try, d.Result)
	}
}

func (c *Core) result(now time.Duration, wall time.Time, t *try, result *wire.Result) {
	j, w := t.job, t.worker
	if c.noteFiles(t, result) {
		return
	}
	if c.bill(t, result); j.gang != nil && c.gangResult(now, wall, t, result) || c.outlived(t, result) {
		return
	}
	switch result.Outcome {
	case wire.Outcome_OUTCOME_DONE:
		t.start(wall)
		delete(j.bars, w.id)
		for _, other := range t.task.tries {
			if j.watched {
				c.payOff(other)
			}
		}
		c.opinions.Observe(w.id, w.name, trust.Evidence{Good: 1})
		// Only now is it known that the task could succeed, and so that those failures say something of their workers.
		// A guest's word is not enough for that.
		for _, id := range slices.Concat(t.task.failedOn, t.task.faultedOn) {
			if id != w.id && !c.isGuest(w.id) {
				c.opinions.Observe(id, "", trust.Evidence{Bad: 1})
			}
		}
		c.timed(now, t, result)
		c.retire(t.task)
		c.conclude(wall, t, result)
	case wire.Outcome_OUTCOME_FAILED:
		t.start(wall)
		t.task.failedOn = append(t.task.failedOn, w.id)
		c.timed(now, t, result)
		if len(t.task.failedOn) > j.Spec.Retries {
			c.conclude(wall, t, result)
		} else {
			c.record(wall, t, result, false)
		}
	case wire.Outcome_OUTCOME_CHECKPOINT:
		t.start(wall)
		c.retire(t.task)
		t.task.checkpoint = &wire.Checkpoint{Files: result.Outputs, Stdout: result.Stdout, Stderr: result.Stderr, Shelf: shelfFor(t, result)}
		result.Outputs, result.Stdout, result.Stderr = nil, nil, nil
		if j.verifying && c.isGuest(w.id) {
			t.task.savers = append(t.task.savers, w.id)
		}
		// Any other try began from the checkpoint before.
		c.stopOthers(t)
		c.record(wall, t, result, false)
	case wire.Outcome_OUTCOME_RETURNED, wire.Outcome_OUTCOME_UNFIT:
		if result.Outcome == wire.Outcome_OUTCOME_UNFIT {
			j.bar(now, w, unfitBar, result.Reason)
		} else if result.Reason != "" {
			j.bar(now, w, refusalBar, result.Reason)
		}
		c.settleNow(w, t.id)
		c.requeue(t)
	default:
		c.fault(now, wall, t, result.Reason)
	}
}

// fault handles an attempt that the worker could not run. It uses up no retry. If that goes on for one task,
// or for a job on all its workers, the cause is likelier the job's, such as an image that does not exist.
func (c *Core) fault(now time.Duration, wall time.Time, t *try, reason string) {
	j, w := t.job, t.worker
	if t.task.faultedOn = append(t.task.faultedOn, w.id); len(t.task.faultedOn) >= maxFaults || j.faults >= jobFaults*len(j.Workers) {
		c.conclude(wall, t, &wire.Result{Outcome: wire.Outcome_OUTCOME_FAULT, Reason: reason})
		return
	}
	if j.bar(now, w, faultBar, reason) && j.samples == 0 {
		j.faults++
	}
	c.settleNow(w, t.id)
	c.requeue(t)
}

// cheat handles a result that no honest worker sends.
func (c *Core) cheat(now time.Duration, wall time.Time, t *try, reason string) {
	c.opinions.Observe(t.worker.id, t.worker.name, trust.Evidence{Bad: 1})
	c.fault(now, wall, t, reason)
}

// bar keeps a worker from the job, and reports whether it was not already.
func (j *Job) bar(now time.Duration, w *worker, least time.Duration, reason string) bool {
	b := j.bars[w.id]
	if b == nil {
		b = new(bar)
		j.bars[w.id] = b
	}
	if b.until > now {
		return false
	}
	b.length = min(max(2*b.length, least), longestBar)
	b.until, b.reason = now+b.length, w.name+": "+reason
	return true
}

// record stores a result. A final one settles the task, and ends its other tries.
func (c *Core) record(wall time.Time, t *try, result *wire.Result, final bool) {
	j, task := t.job, t.task
	result.Attempt, task.recorded = t.id, t.id.Number
	c.store(&wire.TaskRecord{
		Result: result, Final: final, Node: t.worker.name, Attempts: max(1, task.attempts), FailedOn: wire.RawIDs(task.failedOn),
		Checkpoint: task.checkpoint, Check: task.check(),
	})
	c.commit.acks = append(c.commit.acks, ack{t.worker.id, t.id})
	if !final {
		if j.verifying {
			task.ran = append(task.ran, t.worker.id)
		}
		c.requeue(t)
		return
	}
	c.stopOthers(t)
	c.forget(t)
	c.finish(wall, j, task, result)
}

func (c *Core) store(r *wire.TaskRecord) {
	c.commit.Results = append(c.commit.Results, r)
	if c.uncommitted++; c.uncommitted == maxUncommitted+1 {
		c.stale = true
	}
}

// finish settles a task whose final result has been stored, and that no worker has.
func (c *Core) finish(wall time.Time, j *Job, task *task, result *wire.Result) {
	j.settle(task.position, result.Outcome)
	c.fed(j, task, result)
	c.endIfDone(wall, j)
}

func (c *Core) stopOthers(t *try) {
	for _, other := range slices.Clone(t.task.tries) {
		if other != t {
			c.settleNow(other.worker, other.id)
			c.forget(other)
		}
	}
}

// retire has a task's checkpoint deleted once the next record is on disk.
func (c *Core) retire(t *task) {
	if t.checkpoint != nil {
		c.commit.Retired, t.checkpoint = append(c.commit.Retired, t.checkpoint.Shelf), nil
	}
}

// answered takes what a worker says of starts, reservations and gangs, after its results.
func (c *Core) answered(now time.Duration, wall time.Time, w *worker, msg *wire.FromWorker) {
	for _, id := range slices.Concat(msg.Holding.GetStarted(), msg.Started) {
		if t := w.try(id); t != nil && t.since == 0 {
			t.since = now
			c.watch(t.job)
		}
	}
	if msg.Tariff != nil && msg.Tariff.Valid() {
		w.tariff, w.cpus = msg.Tariff, msg.Cpus
	}
	c.cosigned(w, msg.Contracts)
	for _, answer := range msg.Reserved {
		c.reserved(w.id, answer)
	}
	for _, turn := range msg.Mustered {
		c.mustered(now, wall, w, turn)
	}
}
