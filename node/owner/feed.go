package owner

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
)

// A flow's step is a job whose tasks are fed to it one by one, as their inputs come to exist. Until a task is fed, and
// once it has a result, it counts as settled. The job has no record, and may end and come back under the same id.

// idLength is that of a job's id. A step's has stepDigits more.
const idLength, stepDigits = 10, 4

// StepID is the id of the job that runs a flow's step.
func StepID(flow string, step int32) string {
	return fmt.Sprintf("%s%0*s", flow, stepDigits, strconv.FormatInt(int64(step), 36))
}

// SplitStep is the inverse of StepID. Any other id is given back as it is.
func SplitStep(id string) (flow string, step int32, ok bool) {
	if len(id) != idLength+stepDigits {
		return id, 0, false
	}
	n, err := strconv.ParseUint(id[idLength:], 36, 31)
	if err != nil {
		return id, 0, false
	}
	return id[:idLength], int32(n), true
}

// flowOf is the id by which users know a job.
func flowOf(id string) string {
	flow, _, _ := SplitStep(id)
	return flow
}

// IndexVariable holds a task's index.
const IndexVariable = "PEERGRID_INDEX"

// Fed is a task whose inputs exist.
type Fed struct {
	Position int32
	// Key is a digest of all that its result depends on. No result with another is taken.
	Key    []byte
	Inputs []*wire.File
	// Ports are the paths that its placeholders stand for.
	Ports [][]string
	// NoIndex withholds IndexVariable, which is not in the key.
	NoIndex bool
	// Stored is a record with the same key to go on from, if any. Without one, the task has had so many Attempts.
	Stored   *wire.TaskRecord
	Attempts int32
}

// feed is a Job's part as a step.
type feed struct {
	// held says that the job is a step, and expecting that more of its tasks are to come.
	held, expecting bool
	// retractable says that a task with a result may have to run again.
	retractable bool
	feeding     map[int32]*Fed
	// fedAt is when a task was last fed.
	fedAt time.Time
}

// hold makes a new job a step, none of whose tasks has been fed.
func (j *Job) hold(retractable bool) {
	j.feed = feed{held: true, expecting: true, retractable: retractable, feeding: map[int32]*Fed{}}
	for i := range j.settled {
		j.settled[i] = ^uint64(0)
	}
	j.fresh, j.Record.Done = 0, j.Record.Tasks
}

// Feed has tasks of a step wait for workers. Unless more are expected, the job ends once they have results.
// It reports false, and takes none, if the job has ended.
func (c *Core) Feed(wall time.Time, id string, tasks []*Fed, expecting bool) bool {
	j := c.jobs[id]
	if j == nil || j.ended {
		return false
	}
	for _, f := range tasks {
		j.settled[f.Position/64] &^= 1 << (f.Position % 64)
		j.Record.Done, j.fedAt = j.Record.Done-1, wall
		if j.feeding[f.Position] = f; len(f.Inputs) > 0 {
			j.own[f.Position] = f.Inputs
		}
		if f.Stored != nil {
			j.fresh++
			j.Restore(f.Stored)
			f.Stored = nil
			continue
		}
		t := &task{position: f.Position, attempts: f.Attempts, recorded: f.Attempts}
		j.tasks[f.Position] = t
		j.enqueue(t)
	}
	for _, q := range j.queues {
		if len(tasks) > 0 && q.waiting() > 0 {
			c.list(q)
		}
	}
	j.expecting = expecting
	c.endIfDone(wall, j)
	return true
}

// Withdraw takes a task back from a step, wherever it is.
func (c *Core) Withdraw(id string, position int32) {
	j := c.jobs[id]
	if j == nil || j.ended || j.isSettled(position) {
		return
	}
	t := j.claim(position)
	for _, try := range slices.Clone(t.tries) {
		c.settleNow(try.worker, try.id)
		c.forget(try)
	}
	j.settle(position, wire.Outcome_OUTCOME_DONE)
	delete(j.feeding, position)
	delete(j.own, position)
	c.stale = true
}

// dress gives a step's task its command and key.
func (j *Job) dress(t *wire.Task) *wire.Task {
	f := j.feeding[t.Position]
	if f == nil {
		return t
	}
	command, _ := j.Spec.TaskWith(int(t.Position), flowOf(j.Record.Id), int(t.Attempt), f.Ports) // It was tried before the task was fed.
	if f.NoIndex {
		command.Env = slices.DeleteFunc(command.Env, func(pair string) bool { return strings.HasPrefix(pair, IndexVariable+"=") })
	}
	t.Argv, t.Env, t.Key = raw(command.Argv), raw(command.Env), f.Key
	return t
}

// screen turns down results that were made from other inputs than their tasks now have.
// A worker that was out of reach may have gone on with a task that has since been withdrawn and fed again.
func (c *Core) screen(wall time.Time, from peer.ID, msg *wire.FromWorker) {
	for i, r := range msg.Results {
		j := c.jobs[r.GetAttempt().GetJob()]
		if j == nil || !j.held || !r.Ran() {
			continue
		}
		c.noteLong(wall, from, j, r)
		if f := j.feeding[r.Attempt.Task]; f != nil && !bytes.Equal(f.Key, r.Key) {
			msg.Results[i] = &wire.Result{Attempt: r.Attempt, Outcome: wire.Outcome_OUTCOME_RETURNED, Reason: "it ran the task with inputs that have since changed"}
		}
	}
}

// fed is told of each task that has its final result.
func (c *Core) fed(j *Job, t *task, result *wire.Result) {
	f := j.feeding[t.position]
	if f == nil {
		return
	}
	// A result that the owner made up has no key.
	if result.Key = f.Key; !j.retractable {
		delete(j.feeding, t.position)
		delete(j.own, t.position)
	}
}
