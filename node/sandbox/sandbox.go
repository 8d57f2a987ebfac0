// Package sandbox runs a job's native commands so that they cannot harm the machine, and holds
// them to their time and memory. Filling a task's directory, collecting its files and deciding
// which tier is good enough for whose work are left to the caller.
//
// A Box keeps one cell for each task that runs at the same time. In the confining tiers a cell is a
// helper process: this binary again, entered from this package's init. It is set up once and then
// runs one task after another, so a task costs little more than fork and exec, and everything that
// descends from the helper belongs to the current task.
package sandbox

import (
	"io"
	"sync"
	"time"
)

// Tier is a way of confining tasks.
type Tier string

// The tiers, best first.
const (
	Namespaces Tier = "namespaces" // namespaces, Landlock and seccomp
	Landlock   Tier = "landlock"   // Landlock and seccomp alone
	None       Tier = "none"       // no confinement
)

var probeOnce = sync.OnceValues(probe)

// Probe finds, once per process, the best tier that really works here. why says what rules out the
// better ones and the remedy, and is empty for the best.
func Probe() (tier Tier, why string) { return probeOnce() }

// Config describes the sandbox of one job.
type Config struct {
	Tier Tier
	// Dir is the job's directory on the host. The Box keeps its tasks' temporary files in
	// subdirectories named .cell*, and removes them on Close.
	Dir string
	// Hide lists host paths that stay unreadable even if they lie below a system directory.
	Hide []string
}

// Task is one command. Its stdin is empty.
type Task struct {
	// Dir names the subdirectory of Config.Dir that is the working directory. A confined task
	// reaches no other. Reusing a directory is faster than making a new one.
	Dir  string
	Argv []string
	// Env is added to the sandbox's own PATH, HOME, TMPDIR and LANG, and may replace them.
	Env []string
	// Stdout and Stderr each get one Write at a time, and none after Run has returned. An error
	// from Write kills the task and is Run's error. Nil discards.
	Stdout, Stderr io.Writer
	// Timeout limits the wall time; 0 is no limit.
	Timeout time.Duration
	// Memory limits the bytes held by the whole process tree; 0 is no limit.
	Memory int64
}

// Cause is why a task ended.
type Cause int

// The causes.
const (
	Exited Cause = iota
	Signalled
	TimedOut
	OutOfMemory
	NotStarted
)

func (c Cause) String() string {
	return [...]string{"exited", "signalled", "timed out", "out of memory", "not started"}[c]
}

// Exit is how a task ended.
type Exit struct {
	Cause Cause
	// Code is the status that a shell would show: 128 plus the signal (137 for OutOfMemory), 124 for
	// TimedOut, and 126 or 127 for NotStarted.
	Code int
	// Detail explains every cause but Exited.
	Detail string
	// CPU is the user and system time of all the task's processes.
	CPU time.Duration
	// PeakMemory is in bytes. It is 0 for a task both too short and too small to measure.
	PeakMemory int64
}
