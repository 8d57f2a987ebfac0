package owner

import (
	"time"

	"github.com/peergrid/peergrid/internal/wire"
)

// timed learns from the run time of a result.
func (c *Core) timed(_ time.Duration, t *try, result *wire.Result) {
	c.stale = t.job.learn(time.Duration(result.WallNanos).Seconds()*t.worker.speed) || c.stale
}

// remaining is the seconds that the job has left, if that is known.
func (j *Job) remaining(time.Duration) *float64 { return nil }

// gangResult takes the result of a part of a gang, and reports whether it has dealt with it.
func (c *Core) gangResult(time.Duration, time.Time, *try, *wire.Result) bool { return false }
