package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	firstLook   = 20 * time.Millisecond // shorter tasks are never measured
	usualLook   = 100 * time.Millisecond
	slowestLook = 2 * time.Second
	// cpuSlack is how far a task may be ahead of its share of CPU time, or save up.
	cpuSlack = 30 * time.Millisecond
)

var errOverLimit = errors.New("sandbox: the task is over a limit")

// A subject is a running task as its watch sees it.
type subject interface {
	// usage need be exact about memory only above memoryLimit.
	usage(memoryLimit int64) usage
	// suspend stops the task, or lets it go on. It is called again for as long as the task must stand.
	suspend(bool)
	// warn sends SIGTERM to its processes, where there are signals.
	warn()
}

// A tree is the processes of a task: the descendants of root, and perhaps root itself.
type tree struct {
	root     int
	withRoot bool
}

type usage struct {
	memory  int64
	cpu     time.Duration // from any fixed start
	threads int
}

// A watch holds one task to its limits, from timers, so that a short task costs next to nothing.
type watch struct {
	cancel context.CancelCauseFunc // makes the cell kill the task
	dir    string
	disk   diskWatch

	mu      sync.Mutex
	limits  Task
	subject subject // nil before the task starts and after it ends
	timer   *time.Timer
	period  time.Duration
	cost    time.Duration // of the last look
	verdict *Exit
	output  int64

	started  time.Time // moved on by each pause
	pausedAt time.Time // zero while the task may run
	standing bool      // the subject is suspended

	group      *cgroup
	groupTried bool

	over     bool // the last look was over the memory limit
	peak     int64
	lastLook time.Time
	cpu      time.Duration
	cpuDebt  time.Duration
	// firstCPU and lastCPU are what the looks saw.
	firstCPU, lastCPU time.Duration
}

func overLimit(cause Cause, t Task) *Exit {
	size := func(n int64) string { return humanize.IBytes(uint64(n)) }
	exit := &Exit{Cause: cause, Code: 137}
	switch cause {
	case TimedOut:
		exit.Code, exit.Detail = 124, fmt.Sprintf("ran past its time limit of %v", t.Timeout)
	case OutOfMemory:
		exit.Detail = "went over its memory limit of " + size(t.Memory)
	case TooManyProcesses:
		exit.Detail = fmt.Sprintf("went over its limit of %d processes and threads", t.Processes)
	case OutOfDisk:
		exit.Detail = "went over its disk limit of " + size(t.Disk)
	case TooMuchOutput:
		exit.Detail = "went over its output limit of " + size(t.Output)
	}
	return exit
}

// follow is called by a cell as its task starts, with the limits that it leaves to the watch.
func (w *watch) follow(s subject, limits Task) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.subject, w.limits, w.started, w.period = s, limits, time.Now(), firstLook
	if !w.pausedAt.IsZero() {
		w.pausedAt = w.started
	}
	w.timer = time.AfterFunc(firstLook, w.look)
	if limits.Disk > 0 {
		w.disk.start(s, limits.Disk, func() { w.stop(overLimit(OutOfDisk, limits)) })
	}
}

func (w *watch) stop(verdict *Exit) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopLocked(verdict)
}

func (w *watch) stopLocked(verdict *Exit) {
	if w.verdict == nil {
		w.verdict = verdict
		w.cancel(errOverLimit)
	}
}

func (w *watch) setPaused(paused bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case paused == !w.pausedAt.IsZero():
		return
	case paused:
		w.pausedAt = time.Now()
	default:
		w.started, w.pausedAt, w.lastLook = w.started.Add(time.Since(w.pausedAt)), time.Time{}, time.Now()
	}
	if w.subject != nil {
		w.stand(paused)
		w.timer.Reset(firstLook)
	}
}

func (w *watch) warn() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.subject != nil {
		w.subject.warn()
	}
}

func (w *watch) stand(still bool) {
	if still || w.standing {
		w.subject.suspend(still)
	}
	w.standing = still
}

func (w *watch) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.subject == nil || w.verdict != nil {
		return
	}
	if !w.pausedAt.IsZero() {
		w.stand(true) // it may have been starting, or have woken itself
		w.timer.Reset(5 * usualLook)
		return
	}
	now := time.Now()
	age := now.Sub(w.started)
	used := w.subject.usage(w.limits.Memory)
	if w.lastCPU == 0 {
		w.firstCPU = used.cpu
	}
	w.lastCPU = max(w.lastCPU, used.cpu)
	// Looking at a large tree takes at most a twentieth of a core. One slow look is chance.
	cost := time.Since(now)
	w.period = min(slowestLook, max(min(2*w.period, usualLook), 20*min(cost, w.cost)))
	w.cost = cost
	over := w.limits.Memory > 0 && used.memory > w.limits.Memory
	if over && !w.over {
		// A look is not atomic, and can count the pages of a forking process twice.
		w.over = true
		w.timer.Reset(time.Millisecond)
		return
	}
	if w.over, w.peak = false, max(w.peak, used.memory); w.limits.Holds != nil {
		w.limits.Holds(used.memory)
	}
	cause := w.group.breach()
	switch {
	case over:
		cause = OutOfMemory
	case w.limits.Processes > 0 && used.threads > w.limits.Processes:
		cause = TooManyProcesses
	case w.limits.Timeout > 0 && age >= w.limits.Timeout:
		cause = TimedOut
	}
	if cause != Exited {
		w.stopLocked(overLimit(cause, w.limits))
		return
	}
	// Moving into a cgroup costs more than a short task does.
	if t, ok := w.subject.(tree); ok && !w.groupTried && age >= usualLook {
		w.group, w.groupTried = newCgroup(t, w.limits), true
	}
	next := w.throttle(now, used.cpu)
	if w.limits.Timeout > 0 {
		next = min(next, w.limits.Timeout-age)
	}
	w.timer.Reset(next)
}

// throttle makes a task that is ahead of its share of CPU time stand until it is not, and returns
// when to look next.
func (w *watch) throttle(now time.Time, cpu time.Duration) time.Duration {
	share := w.limits.CPUs
	if share <= 0 || share >= float64(runtime.NumCPU()) || w.group.limitsCPU() {
		w.stand(false)
		return w.period
	}
	if !w.lastLook.IsZero() {
		earned := time.Duration(share * float64(now.Sub(w.lastLook)))
		w.cpuDebt = max(-cpuSlack, w.cpuDebt+max(0, cpu-w.cpu)-earned)
	}
	w.lastLook, w.cpu = now, max(w.cpu, cpu)
	if w.stand(w.cpuDebt > cpuSlack); w.standing {
		return min(slowestLook, time.Duration(float64(w.cpuDebt)/share))
	}
	return w.period
}

// cpuSeen is the CPU time at the first look and at the last, for a cell that has no better figure.
func (w *watch) cpuSeen() (first, last time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.firstCPU, w.lastCPU
}

// finish ends the watch, and corrects what the cell returned if a limit was the reason.
func (w *watch) finish(exit Exit, err error) (Exit, error) {
	w.disk.finish()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.subject != nil {
		w.stand(false)
		w.timer.Stop()
		w.subject = nil
	}
	if cause := w.group.breach(); cause != Exited {
		w.stopLocked(overLimit(cause, w.limits))
	}
	w.group.remove()
	if w.verdict != nil && (err == nil || errors.Is(err, errOverLimit)) {
		exit.Cause, exit.Code, exit.Detail, err = w.verdict.Cause, w.verdict.Code, w.verdict.Detail, nil
	}
	if exit.PeakMemory = max(exit.PeakMemory, w.peak); exit.Cause == OutOfMemory {
		exit.PeakMemory = max(exit.PeakMemory, w.limits.Memory)
	}
	return exit, err
}

// A meteredWriter passes on a task's output as far as the limit that its two streams share.
type meteredWriter struct {
	to    io.Writer
	watch *watch
	limit int64
}

func (m *meteredWriter) Write(p []byte) (int, error) {
	w := m.watch
	w.mu.Lock()
	fits := min(int64(len(p)), m.limit-w.output)
	if w.output += fits; fits < int64(len(p)) {
		w.stopLocked(overLimit(TooMuchOutput, Task{Output: m.limit}))
	}
	w.mu.Unlock()
	if fits == 0 {
		return len(p), nil
	}
	_, err := m.to.Write(p[:fits])
	return len(p), err
}
