package owner

import (
	"time"

	"github.com/peergrid/peergrid/internal/wire"
)

// Who holds which files, in a Core and in a Job.
type (
	holders struct{}
	jobData struct{}
)

// nextFor takes the waiting task that suits a worker best, or returns nil.
func (c *Core) nextFor(_ *worker, q *queue) *task { return q.pop() }

// locate tells a worker where to fetch the inputs of an assignment.
func (c *Core) locate(w *worker, j *Job, as *wire.Assignment) {
	if len(j.terms.Inputs)+len(j.own) > 0 {
		as.Grant = c.grant(w.id, j.Record.Id)
	}
}

// describeData says in a queue's class what has to move, and who has it.
func (c *Core) describeData(q *queue, class *wire.Class) {
	j := q.job
	if class.SharedBytes, class.TaskBytes = j.sharedBytes, j.taskBytes; j.sharedBytes > 0 {
		class.Cached = wire.RawIDs(j.Workers)
	}
}

// toFetch lists the blobs of a result that the owner must have before the result counts.
func (c *Core) toFetch(_ *try, result *wire.Result) []*wire.Blob { return result.Blobs() }

// noteFiles takes what a result says of files, and reports whether it has dealt with the try.
func (c *Core) noteFiles(_ time.Duration, _ *try, _ *wire.Result) bool { return false }
