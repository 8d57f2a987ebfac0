package owner

import (
	"time"

	"github.com/peergrid/peergrid/internal/wire"
)

// The state of verification in a Core, a Job, a task and a queue.
type (
	auditor    struct{}
	jobChecks  struct{}
	taskChecks struct{}
	// queueKind tells apart the tasks of a job that need other workers than the rest. It is comparable, and zero for most.
	queueKind struct{}
)

// kind is that of the queue that the task is to wait in.
func (t *task) kind() queueKind { return queueKind{} }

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
