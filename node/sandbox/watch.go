package sandbox

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	firstLook   = 20 * time.Millisecond // shorter tasks are never measured
	usualLook   = 100 * time.Millisecond
	slowestLook = 2 * time.Second
)

// A watch holds one task to its limits. Its user calls check whenever pause has passed.
type watch struct {
	timeout time.Duration
	memory  int64
	measure func(limit int64) int64

	started time.Time
	period  time.Duration
	over    bool // the last look was over the limit
	peak    int64
}

func newWatch(timeout time.Duration, memory int64, measure func(limit int64) int64) *watch {
	return &watch{timeout: timeout, memory: memory, measure: measure, started: time.Now(), period: firstLook}
}

func (w *watch) pause() time.Duration {
	if w.timeout > 0 {
		return max(0, min(w.period, w.timeout-time.Since(w.started)))
	}
	return w.period
}

// check returns how the task must end, or nil if it may go on.
func (w *watch) check() *Exit {
	now := time.Now()
	if w.timeout > 0 && now.Sub(w.started) >= w.timeout {
		return &Exit{Cause: TimedOut, Code: 124, Detail: fmt.Sprintf("ran past its time limit of %v", w.timeout)}
	}
	used := w.measure(w.memory)
	over := w.memory > 0 && used > w.memory
	if over && !w.over {
		// A look is not atomic, and can count the pages of a forking process twice.
		w.over, w.period = true, time.Millisecond
		return nil
	}
	w.over, w.peak = false, max(w.peak, used)
	if over {
		detail := fmt.Sprintf("used %s, over its memory limit of %s", humanize.IBytes(uint64(used)), humanize.IBytes(uint64(w.memory)))
		return &Exit{Cause: OutOfMemory, Code: 137, Detail: detail}
	}
	// Looking at a large tree takes at most a twentieth of a core.
	w.period = min(slowestLook, max(firstLook, min(2*w.period, usualLook), 20*time.Since(now)))
	return nil
}
