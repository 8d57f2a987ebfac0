package owner

import (
	"slices"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
)

// The state of verification in a Core, a Job, a task and a queue.
type (
	// verifier is what verification needs of the opinions.
	verifier   interface{}
	auditor    struct{}
	jobChecks  struct{}
	taskChecks struct{}
	// queueKind tells apart the tasks of a job that need other workers than the rest. It is comparable, and zero for most.
	queueKind struct{}
)

// kind is that of the queue that the task is to wait in.
func (t *task) kind() queueKind { return queueKind{} }

// startChecks takes up the checks of a job that is being added.
func (c *Core) startChecks(time.Time, *Job) {}

// audit starts the checks that are due, and releases the results that need no more.
func (c *Core) audit(time.Duration) {}

// admits reports whether a linked worker may be given a job's tasks.
func (c *Core) admits(*worker, *Job) bool { return true }

// nextTask takes the task that a worker is to run under an offer, or returns nil.
func (c *Core) nextTask(w *worker, o offer) *task { return c.nextFor(w, o.queue) }

// numbers gives the number of a task's next attempt on a worker, and the one that the command is told.
func (t *task) numbers(*worker) (number, told int32) { return t.attempts + 1, t.attempts + 1 }

// checking reports whether the task has a result that is not yet believed.
func (t *task) checking() bool { return false }

// sealed reports whether an attempt's output must not be shown before it has been checked.
func (t *try) sealed() bool { return false }

// awaiting counts the results that wait for the checks of their workers.
func (j *Job) awaiting() int { return 0 }

func (s *Service) retractLoop() {}

// weighs reports whether the owner's opinions allow an allocation, and notes what it says of the super-peer that signed it.
func (c *Core) weighs(now time.Duration, q *queue, o *wire.Offer) bool {
	return !slices.Contains(q.job.barred(now), o.Worker.Peer()) && c.approves(q, o)
}

// approves reports whether the owner's own opinions allow a queue's tasks on the worker offered.
func (c *Core) approves(q *queue, o *wire.Offer) bool {
	return q.job.Spec.MinTrust == 0 || c.opinions.Trust(o.Worker.Peer()) >= q.job.Spec.MinTrust
}

// restrict adds to a queue's class what verification asks of its workers.
func (c *Core) restrict(_ *queue, _ *wire.Class) {}

// restoreCheck takes a stored result, and reports whether it has dealt with the task.
func (j *Job) restoreCheck(_ *wire.TaskRecord) bool { return false }

// audited reports whether a job whose tasks all have results may end.
func (c *Core) audited(_ time.Time, _ *Job) bool { return true }
