package owner

import (
	"math"
	"slices"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
)

// Once none of a job's tasks waits, the one that will end last is copied to an idle worker, if that should end it well before.
const (
	// A copy must be expected to take at most copyMargin of the time that its task has left, and to save leastGain seconds.
	copyMargin, leastGain = 0.8, 2.0
	// A copy is not asked for unless a worker as fast as any that the owner has met, or a little faster, could make it in time.
	hope = 0.9
	// maxTries bounds the attempts at one task that run at once.
	maxTries = 3
)

// tail is a job's watch on its last tasks.
type tail struct {
	// copies is the queue of the straggler, if there is one. A worker must take at most within seconds for a mean task.
	copies    *queue
	straggler *task
	within    float64
	watched   bool
}

// watch has a job looked at for stragglers at the next tick, and from then on.
func (c *Core) watch(j *Job) {
	// Two copies must not meet on the network or in a shared folder, and checks count a task's results themselves.
	if s := j.Spec; c.NoCopies || j.seconds == 0 || j.fresh > 0 && !j.held || s.Network || len(s.Use) > 0 || s.Checkpoint != "" ||
		j.gang != nil || s.Reservation != "" || s.Verifies() {
		return
	}
	if c.reviewIn = 0; !j.watched {
		j.watched, c.tails = true, append(c.tails, j)
	}
}

// reviewTails is the part of a tick that looks for stragglers.
func (c *Core) reviewTails(now time.Duration) {
	if c.reviewIn--; c.reviewIn >= 0 {
		return
	}
	c.tails = slices.DeleteFunc(c.tails, func(j *Job) bool { return j.ended })
	pause := math.Inf(1)
	for _, j := range c.tails {
		pause = min(pause, c.findStraggler(now, j))
	}
	c.reviewIn = int(min(pause, 3600) / TickEvery.Seconds())
}

// findStraggler brings a job's straggler up to date, and says for how many seconds that will do.
func (c *Core) findStraggler(now time.Duration, j *Job) (pause float64) {
	c.stale = c.stale || j.straggler != nil
	j.straggler, j.within, pause = nil, 0, math.Inf(1)
	for _, t := range j.tasks {
		within := math.Inf(1)
		for _, try := range t.tries {
			if try.started.IsZero() {
				within, pause = 0, 0
				break
			}
			left, size := try.outlook(now)
			within, pause = min(within, min(copyMargin*left, left-leastGain)/size), min(pause, left/4+j.expected(try.worker)/20)
		}
		if len(t.tries) > 0 && len(t.tries) < maxTries && !t.uncopied && within > 0 && within*c.fastest > hope*j.seconds &&
			(within > j.within || within == j.within && t.position < j.straggler.position) {
			j.straggler, j.within = t, within
		}
	}
	if j.straggler != nil {
		if j.copies == nil {
			j.copies = &queue{job: j}
		}
		c.list(j.copies)
	}
	return pause
}

// describeCopy makes a class ask for a copy of the straggler, on another worker than those that have it.
func (j *Job) describeCopy(class *wire.Class) {
	class.Within, class.Starved = j.within, false
	for _, t := range j.straggler.tries {
		class.Exclude = append(class.Exclude, []byte(t.worker.id))
	}
}

// copyFor is the straggler, if it still runs, and not on that worker, or nil.
func (c *Core) copyFor(w *worker, j *Job) *task {
	t := j.straggler
	j.straggler, c.reviewIn = nil, 0
	if t == nil || len(t.tries) == 0 || !c.admits(w, j) || slices.ContainsFunc(t.tries, func(t *try) bool { return t.worker == w }) {
		return nil
	}
	return t
}

// outlived drops the failure of a task that is still running elsewhere, and reports whether it did.
func (c *Core) outlived(t *try, result *wire.Result) bool {
	if result.Outcome != wire.Outcome_OUTCOME_FAILED || !t.job.watched ||
		!slices.ContainsFunc(t.task.tries, func(other *try) bool { return other != t && other.worker.linked && !other.started.IsZero() }) {
		return false
	}
	t.task.uncopied, t.task.attempts = true, max(t.task.attempts, t.id.Number)
	c.settleNow(t.worker, t.id)
	c.forget(t)
	return true
}
