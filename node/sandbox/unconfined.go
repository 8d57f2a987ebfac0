//go:build !(linux && (amd64 || arm64))

package sandbox

import (
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

const noSandbox = "there is no sandbox for native commands on " + runtime.GOOS + "/" + runtime.GOARCH

func probe() (Tier, string) { return None, noSandbox + "; run the node in a Linux virtual machine" }

func startConfined(Config, scratch) (cell, error) { return nil, errors.New(noSandbox) }

// Owner is the host uid and gid that must own the files that the node puts in a task's directory.
// ok is false when that is the node's own user, as it always is on this system.
func Owner(Tier) (uid, gid int, ok bool) { return 0, 0, false }

func reachable(_, _ string) bool { return true }

// ProbeCgroups returns the version of the cgroups that back the limits, or 0 and the reason why
// tasks are only watched.
func ProbeCgroups() (version int, why string) { return 0, "this system has no cgroups" }

type cgroup struct{}

func newCgroup(tree, Task) *cgroup { return nil }
func (*cgroup) limitsCPU() bool    { return false }
func (*cgroup) breach() Cause      { return Exited }
func (*cgroup) remove()            {}

func (tree) addUnlinked(*Tally) {}

// processes lists parents before their children.
func (t tree) processes() []*process.Process {
	all, _ := process.Processes()
	children := map[int32][]*process.Process{}
	for _, p := range all {
		if parent, err := p.Ppid(); err == nil {
			children[parent] = append(children[parent], p)
		}
	}
	list := []*process.Process{{Pid: int32(t.root)}}
	for i := 0; i < len(list); i++ {
		list = append(list, children[list[i].Pid]...)
		delete(children, list[i].Pid)
	}
	return list
}

func (t tree) usage(int64) (u usage) {
	for _, p := range t.processes() {
		if info, err := p.MemoryInfo(); err == nil {
			u.memory += int64(info.RSS)
		}
		if times, err := p.Times(); err == nil {
			u.cpu += time.Duration((times.User + times.System) * float64(time.Second))
		}
		threads, _ := p.NumThreads()
		u.threads += max(1, int(threads))
	}
	return u
}

// suspend wakes a process before it stops it again, because Windows counts the stops.
func (t tree) suspend(still bool) {
	for _, p := range slices.Backward(t.processes()) {
		if !still || runtime.GOOS == "windows" {
			_ = p.Resume()
		}
		if still {
			_ = p.Suspend()
		}
	}
}

func (t tree) warn() {
	for _, p := range t.processes() {
		_ = p.Terminate()
	}
}
