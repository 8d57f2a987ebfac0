// Package sched maps tasks to workers with QoS-aware Min-Min, and decides what to offload.
// It is pure: who may run what, and how long it takes, come in as plain data. Times are seconds from now.
package sched

import (
	"math"
	"slices"
)

// UnknownSeconds stands in for a run time until one task has ended. It is long, so that nothing is queued behind such a task.
const UnknownSeconds = 60.0

// Resources is an amount of a worker.
type Resources struct{ CPUs, Memory, Disk, GPUs int64 }

// Fits reports whether r is within room.
func (r Resources) Fits(room Resources) bool {
	return r.CPUs <= room.CPUs && r.Memory <= room.Memory && r.Disk <= room.Disk && r.GPUs <= room.GPUs
}

// Plus adds two amounts.
func (r Resources) Plus(o Resources) Resources {
	return Resources{r.CPUs + o.CPUs, r.Memory + o.Memory, r.Disk + o.Disk, r.GPUs + o.GPUs}
}

// Minus takes o from r.
func (r Resources) Minus(o Resources) Resources {
	return Resources{r.CPUs - o.CPUs, r.Memory - o.Memory, r.Disk - o.Disk, r.GPUs - o.GPUs}
}

// Timeline predicts a worker that starts its tasks in the order that they came, each as soon as it fits.
type Timeline struct {
	// now is the start of the last task booked. Nothing later in the queue starts before it.
	now     float64
	free    Resources
	running []release // by time
	// shared says that a clone has the same list.
	shared bool
}

type release struct {
	at   float64
	need Resources
}

// NewTimeline is an idle worker.
func NewTimeline(capacity Resources) *Timeline { return &Timeline{free: capacity} }

// Start is when one more task would start, or +Inf if it never fits.
func (t *Timeline) Start(need Resources) float64 {
	start, _, _ := t.find(need)
	return start
}

func (t *Timeline) find(need Resources) (start float64, free Resources, ended int) {
	start, free = t.now, t.free
	for ; !need.Fits(free); ended++ {
		if ended == len(t.running) {
			return math.Inf(1), free, ended
		}
		start, free = max(start, t.running[ended].at), free.Plus(t.running[ended].need)
	}
	return start, free, ended
}

// Book queues a task that holds need for the given time. A task that never fits is ignored.
func (t *Timeline) Book(need Resources, seconds float64) {
	start, free, ended := t.find(need)
	if math.IsInf(start, 1) {
		return
	}
	t.now, t.free = start, free.Minus(need)
	if t.shared {
		t.running, t.shared = slices.Clone(t.running), false
	}
	t.running = slices.Delete(t.running, 0, ended)
	at := len(t.running)
	for at > 0 && t.running[at-1].at > start+seconds {
		at--
	}
	t.running = slices.Insert(t.running, at, release{start + seconds, need})
}

// Clone copies the timeline. The cost falls on the first Book after it.
func (t *Timeline) Clone() *Timeline {
	t.shared = true
	return new(*t)
}
