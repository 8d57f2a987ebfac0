package owner

import (
	"time"

	"github.com/peergrid/peergrid/internal/wire"
)

// The feeding of tasks, in a Core and in a Job.
type (
	feeder struct{}
	feed   struct {
		// held says that the job's tasks wait only once they have been fed.
		held bool
	}
)

// fed is told of each task that has its final result.
func (c *Core) fed(_ time.Time, _ *Job, _ *task, _ *wire.Result) {}
