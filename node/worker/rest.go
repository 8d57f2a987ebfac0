package worker

import (
	"time"

	"github.com/peergrid/peergrid/overlay"
)

// goodFor is how long the super-peer can do with the figure given for a running task's time left:
// until a third of it has passed and a tenth of the whole, or all of it if it was a mere guess.
func goodFor(b *Batch, left float64) time.Duration {
	if b.seconds > 0 {
		left = max(left/3, b.seconds/10)
	}
	return time.Duration(min(left, Keep.Seconds()) * float64(time.Second))
}

// Rest is how long Tick will find nothing to do about the tasks that are queued or running, if nothing else happens.
func (c *Core) Rest(now time.Duration) time.Duration {
	switch {
	case len(c.queue) > 0:
		return 0
	case len(c.running) > 0:
		return max(0, c.loadDue-now)
	}
	return Keep
}

// KnockPause is how long to leave alone an owner that has been away for the given time.
func KnockPause(away time.Duration) time.Duration { return overlay.Backoff(away, 2*time.Second) }
