package owner

import (
	"slices"
	"strings"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/trust"
)

// A worker gives back what it cannot soon start. One that does not has its tasks recalled after startPatience, and the time that
// their inputs take at slowestInputs bytes a second. One that has started may wait in a cluster's queue for any time, and is at most copied.
const startPatience, slowestInputs = 15 * time.Second, 16 << 10

// overdue reports whether a worker has had a try for longer than an honest one would. It has longer after each recall.
func (t *try) overdue() bool {
	j, held := t.job, time.Duration(t.ticks)*TickEvery
	if b := j.bars[t.worker.id]; b != nil {
		held -= b.length
	}
	if !t.started.IsZero() || j.gang != nil || j.inside != nil || held < startPatience {
		return false
	}
	var own float64
	for _, b := range slices.Concat(wire.BlobsOf(j.own[t.task.position]), t.task.checkpoint.Blobs()) {
		own += float64(b.Size)
	}
	// All of the job's transfers may share one slow link.
	return (held-startPatience).Seconds()*slowestInputs >= float64(j.sharedBytes)*float64(len(j.Workers))+own*float64(j.out)
}

// recallOverdue is the part of a tick that looks at a linked worker's tries.
func (c *Core) recallOverdue(now time.Duration, w *worker) {
	for _, t := range w.tries {
		t.ticks++
	}
	if w.id != c.self {
		c.recall(now, w, "it holds tasks and does not run them", (*try).overdue)
	}
}

// Stalled notes for how long a linked worker has failed to send a delivery. Once that is longer than the task took, it and
// the worker's other deliveries of the job are made again.
func (c *Core) Stalled(now time.Duration, d *Delivery, failing time.Duration) {
	// The worker's word for that counts only as far as the job's age bears it out.
	t := d.try
	took := min(time.Duration(d.Result.WallNanos), c.wall(now).Sub(time.Unix(0, t.job.Record.SubmittedUnixNano))-failing)
	if c.Wants(d) && t.worker.linked && t.job.gang == nil && failing > took {
		c.recall(now, t.worker, "it does not send its outputs", func(other *try) bool { return other.fetching && other.job == t.job })
	}
}

// recall has some of a worker's tries wait for another worker. It uses up no retry.
func (c *Core) recall(now time.Duration, w *worker, reason string, match func(*try) bool) {
	var recalled []*try
	for _, t := range w.tries {
		if match(t) {
			recalled = append(recalled, t)
		}
	}
	if len(recalled) > 0 {
		c.opinions.Observe(w.id, w.name, trust.Evidence{Bad: 1})
	}
	slices.SortFunc(recalled, compareTries)
	for _, t := range recalled {
		t.job.bar(now, w, startPatience, reason)
		c.settleNow(w, t.id)
		c.requeue(t)
	}
}

// clipName bounds a worker's, which is stored with each of its results.
func clipName(name string) string { return strings.ToValidUTF8(name[:min(len(name), 256)], "") }
