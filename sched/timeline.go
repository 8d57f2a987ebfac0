// Package sched shares workers among owners, maps tasks to them around what is reserved, and decides what to offload.
// It is pure: who may run what, and how long it takes, come in as plain data. Times are seconds from now.
package sched

import (
	"math"
	"slices"
	"time"
)

// UnknownSeconds stands in for a run time until one task has ended. It is long, so that nothing is queued behind such a task.
const UnknownSeconds = 60.0

// Resources is an amount of a worker.
type Resources struct{ CPUs, Memory, Disk, GPUs int64 }

// OneCore is the least that a task needs.
var OneCore = Resources{CPUs: 1}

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

// Times is n such amounts.
func (r Resources) Times(n int64) Resources {
	return Resources{n * r.CPUs, n * r.Memory, n * r.Disk, n * r.GPUs}
}

// TimesIn is how often r fits in room.
func (r Resources) TimesIn(room Resources) int64 {
	share := func(room, need int64) int64 {
		if need == 0 {
			return math.MaxInt64
		}
		return room / need
	}
	return min(room.CPUs/max(1, r.CPUs), share(room.Memory, r.Memory), share(room.Disk, r.Disk), share(room.GPUs, r.GPUs))
}

// Cores is what r takes of a worker, in cores: half its memory counts as half its cores.
func (r Resources) Cores(capacity Resources) float64 {
	part := func(need, all int64) float64 { return float64(need) / float64(max(need, all, 1)) }
	return max(float64(r.CPUs), float64(capacity.CPUs)*max(part(r.Memory, capacity.Memory), part(r.Disk, capacity.Disk), part(r.GPUs, capacity.GPUs)))
}

// UseMemory is the time in which past use fades to 1/e.
const UseMemory = time.Hour

// Weight is what a task adds to its owner's use: its cores, over the next quarter of a second.
func (r Resources) Weight(capacity Resources, seconds float64) float64 {
	return r.Cores(capacity) * min(1, 4*seconds)
}

// Timeline predicts a worker that starts its tasks in the order that they came, each as soon as it fits.
type Timeline struct {
	capacity Resources
	// now is the start of the last task booked. Nothing later in the queue starts before it.
	now     float64
	free    Resources
	running []release // by time
	// shared says that a clone has the same list.
	shared bool
	holds  Calendar
}

type release struct {
	at   float64
	need Resources
}

// NewTimeline is an idle worker.
func NewTimeline(capacity Resources) *Timeline { return &Timeline{capacity: capacity, free: capacity} }

// Start is when one more task would start if nothing were held, or +Inf if it never fits.
func (t *Timeline) Start(need Resources) float64 {
	start, free := t.now, t.free
	for ended := 0; !need.Fits(free); ended++ {
		if ended == len(t.running) {
			return math.Inf(1)
		}
		start, free = max(start, t.running[ended].at), free.Plus(t.running[ended].need)
	}
	return start
}

// Hold keeps a place.
func (t *Timeline) Hold(h Hold) { t.holds = append(slices.Clip(t.holds), h) }

// startAmongHolds is when a task would start that must leave what is held alone for the given time.
func (t *Timeline) startAmongHolds(need Resources, seconds float64, firm bool) float64 {
	start := t.Start(need)
	if len(t.holds) == 0 {
		return start
	}
	holds := t.holds
	if !firm {
		holds = slices.DeleteFunc(slices.Clone(holds), func(h Hold) bool { return h.Reserved })
	}
	for !math.IsInf(start, 1) && !holds.admits(Hold{Need: need, From: start, Until: start + seconds}, t.freeAt) {
		next := math.Inf(1)
		if at := slices.IndexFunc(t.running, func(r release) bool { return r.at > start }); at >= 0 {
			next = t.running[at].at
		}
		for _, h := range holds {
			if h.Until > start {
				next = min(next, h.Until)
			}
		}
		start = next
	}
	return start
}

func (t *Timeline) freeAt(at float64) Resources {
	free := t.free
	for _, r := range t.running {
		if r.at > at {
			break
		}
		free = free.Plus(r.need)
	}
	return free
}

// Book queues a task that holds need for the given time. A task that never fits is ignored.
func (t *Timeline) Book(need Resources, seconds float64) { t.bookAt(t.Start(need), need, seconds) }

func (t *Timeline) bookAt(start float64, need Resources, seconds float64) {
	if math.IsInf(start, 1) {
		return
	}
	if t.shared {
		t.running, t.shared = slices.Clone(t.running), false
	}
	ended := 0
	for ; ended < len(t.running) && t.running[ended].at <= start; ended++ {
		t.free = t.free.Plus(t.running[ended].need)
	}
	t.now, t.free, t.running = start, t.free.Minus(need), t.running[ended:]
	at := len(t.running)
	for at > 0 && t.running[at-1].at > start+seconds {
		at--
	}
	t.running = slices.Insert(t.running, at, release{start + seconds, need})
}

// Slots says when each of the tasks that the worker could run side by side would start, up to most of them.
func (t *Timeline) Slots(need Resources, most int64) (ready []float64) {
	line := t.Clone()
	for range min(need.TimesIn(t.capacity), most) {
		ready = append(ready, line.Start(need))
		line.bookAt(ready[len(ready)-1], need, math.MaxFloat32)
	}
	return ready
}

// Clone copies the timeline. The cost falls on the first Book after it.
func (t *Timeline) Clone() *Timeline {
	t.shared = true
	return new(*t)
}
