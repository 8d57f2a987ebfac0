// Package sandbox runs tasks so that they cannot harm the machine, and holds them to their
// limits. Filling a task's directory, collecting its files, handing out cores and cards, and deciding
// which tier and runtime are good enough for whose work are left to the caller.
//
// A Box keeps one cell for each task that runs at the same time, and each runtime is a kind of cell.
// For native commands in the confining tiers a cell is a helper process: this binary again, entered
// from this package's init. It is set up once and then runs one task after another, so a task costs
// little more than fork and exec, and everything that descends from the helper belongs to the
// current task. Limits and pauses are the business of a watch, which is the same for all runtimes.
package sandbox

import (
	"io"
	"os"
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

// Runtime is what a task's command is run by.
type Runtime string

// The runtimes. The empty one is Native.
const (
	Native    Runtime = "native"    // a program of the host, a share or the job, in Config.Tier
	WASI      Runtime = "wasi"      // Argv[0] names a WASI preview 1 module in the task's directory
	Container Runtime = "container" // a program in Config.Image
	Slurm     Runtime = "slurm"     // a native command on a compute node of Config.Partition
)

// Network is what a task may reach.
type Network int

// The networks.
const (
	NoNetwork Network = iota
	// Internet is outgoing TCP to public IPv4 addresses, and name look-ups. It leaves out the host's
	// loopback, addresses and subnets, and all private and link-local addresses.
	Internet
	// HostNetwork is all that the host itself can reach, its loopback and LAN too.
	HostNetwork
)

func (n Network) String() string {
	return [...]string{"no network", "the internet", "the host's network"}[n]
}

// Networks lists what a runtime can give to a task that asks for a network, and enforce. The tier
// None keeps no task off any network.
func Networks(runtime Runtime, tier Tier) []Network {
	switch {
	case runtime == WASI || runtime == Container:
		return nil
	case tier == Namespaces:
		return []Network{Internet, HostNetwork}
	}
	return []Network{HostNetwork}
}

// Config describes a sandbox.
type Config struct {
	Runtime Runtime
	// Tier confines native commands. With Slurm, it is the tier that the compute nodes must use.
	Tier Tier
	// Dir holds the tasks' directories on the host. The Box keeps its tasks' temporary files in
	// subdirectories named .cell*, and removes them on Close.
	Dir string
	// Hide lists host paths that stay unreadable even if they lie below a system directory.
	Hide []string
	// Shares are the folders that the job uses. Their bin folders go first on PATH, in this order.
	Shares []Share
	// Network is NoNetwork or one of Networks.
	Network Network
	// GPUs are the machine's cards, from ProbeGPUs. A task reaches only those that it names.
	GPUs []GPU
	// Cache is a directory of the node's in which WASI keeps compiled modules, for all jobs. Without
	// it each cell compiles for itself.
	Cache string
	// Engine and Image are for Container. The image is one that Engine.Pull has returned.
	Engine Engine
	Image  string
	// Partition is for Slurm. Its nodes must see Dir, the shares and this binary at the same paths.
	Partition Partition

	watchOnly bool // tests do without cgroups
}

// nobody is the uid and gid of a root node's tasks.
const nobody = 65534

// Owner is the host uid and gid that must own the files that the node puts in a task's directory,
// and that directory. ok is false when that is the node's own user.
func (c Config) Owner() (uid, gid int, ok bool) {
	switch {
	case c.Runtime == Container && os.Geteuid() == 0:
		return nobody, nobody, true
	case c.Runtime == Container || c.Runtime == WASI:
		return os.Geteuid(), os.Getegid(), false
	}
	return Owner(c.Tier)
}

// Task is one command. Its stdin is empty.
type Task struct {
	// Dir names the subdirectory of Config.Dir that is the working directory. A confined task
	// reaches no other. Reusing a directory is faster than making a new one.
	Dir  string
	Argv []string
	// Digest, if set, stands for the content of the file that Argv[0] names, which then need not be read again.
	Digest []byte
	// Env is added to the sandbox's own PATH, HOME, TMPDIR and LANG, and may replace them.
	Env []string
	// Stdout and Stderr each get one Write at a time, and none after Run has returned. An error
	// from Write kills the task and is Run's error. Nil discards.
	Stdout, Stderr io.Writer
	// GPUs lists the indexes of the task's cards. With Slurm, only their number counts.
	GPUs []int

	// For each limit, 0 is none.

	// Timeout limits the wall time, less pauses and the wait in Slurm's queue.
	Timeout time.Duration
	// Memory limits the bytes held by the whole process tree.
	Memory int64
	// CPUs limits the cores in use. A task that would use more is slowed, not killed.
	CPUs float64
	// Processes limits the processes and threads that exist at one time.
	Processes int
	// Disk limits the bytes in the working directory, inputs too, and the temporary directories.
	// It is looked at only now and then, so whoever collects the files is to Tally them.
	Disk int64
	// Output limits the bytes of stdout and stderr together. The writers get exactly that many.
	Output int64

	// Holds, if set, is told at each look how many bytes of memory the task holds on this machine.
	Holds func(bytes int64)

	brake *Brake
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
	TooManyProcesses
	OutOfDisk
	TooMuchOutput
)

func (c Cause) String() string {
	return [...]string{
		"exited", "signalled", "timed out", "out of memory", "not started",
		"too many processes", "out of disk", "too much output",
	}[c]
}

// Exit is how a task ended.
type Exit struct {
	Cause Cause
	// Code is the status that a shell would show: 128 plus the signal, 124 for TimedOut, 137 for the
	// other limits, and 126 or 127 for NotStarted.
	Code int
	// Detail explains every cause but Exited.
	Detail string
	// CPU is the user and system time of all the task's processes.
	CPU time.Duration
	// PeakMemory is in bytes. It is 0 for a task both too short and too small to measure.
	PeakMemory int64
	// Untouched says that the task is known to have used no file. Only a WASI module can be.
	Untouched bool
}
