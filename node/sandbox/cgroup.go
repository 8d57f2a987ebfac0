//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A hierarchy is the node's own cgroup, below which its tasks get theirs. They thus stay within
// whatever limits the node has.
type hierarchy struct {
	version int
	dirs    map[string]string // by controller
}

var controllers = []string{"cpu", "memory", "pids"}

var ownCgroups = sync.OnceValues(func() (*hierarchy, error) {
	return findCgroups("/sys/fs/cgroup", readProc(os.Getpid(), "cgroup"))
})

// ProbeCgroups returns the version of the cgroups that back the limits, or 0 and the reason why
// tasks are only watched. With version 2, the first use moves this process into a child of its cgroup.
func ProbeCgroups() (version int, why string) {
	h, err := ownCgroups()
	if err != nil {
		return 0, fmt.Sprintf("no cgroup can be used (%v); run the node in a systemd unit with Delegate=yes", err)
	}
	return h.version, ""
}

func findCgroups(mount, membership string) (*hierarchy, error) {
	h, unified := &hierarchy{version: 1, dirs: map[string]string{}}, ""
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && fields[1] == "" {
			unified = filepath.Join(mount, fields[2])
		}
		for _, name := range controllers {
			if len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), name) {
				h.dirs[name] = filepath.Join(mount, fields[1], fields[2])
			}
		}
	}
	if len(h.dirs) == 0 && unified != "" {
		if err := h.delegate(unified); err != nil {
			return nil, err
		}
	}
	if len(h.dirs) == 0 {
		return nil, errors.New("no controller is on offer")
	}
	for _, dir := range h.dirs {
		if err := unix.Access(dir, unix.W_OK); err != nil {
			return nil, fmt.Errorf("%s: %w", dir, err)
		}
		sweepCgroups(dir)
	}
	return h, nil
}

// delegate takes over a version 2 cgroup that holds nothing but this node. Only a cgroup without
// processes can hand controllers down, so the node moves into a child.
func (h *hierarchy) delegate(dir string) error {
	h.version = 2
	self := tree{root: os.Getpid(), withRoot: true}.processes()
	members := strings.Fields(readFile(dir + "/cgroup.procs"))
	for _, member := range members {
		if !slices.ContainsFunc(self, func(p descendant) bool { return strconv.Itoa(p.pid) == member }) {
			return errors.New("the node shares its cgroup with other programs")
		}
	}
	if err := os.MkdirAll(dir+"/node", 0o755); err != nil {
		return err
	}
	for _, member := range members {
		_ = setKnob(dir+"/node", "cgroup.procs", member) // one that stays makes the next step fail
	}
	for _, name := range strings.Fields(readFile(dir + "/cgroup.controllers")) {
		if slices.Contains(controllers, name) {
			if err := setKnob(dir, "cgroup.subtree_control", "+"+name); err != nil {
				return err
			}
			h.dirs[name] = dir
		}
	}
	return nil
}

const cgroupName = "peergrid-%d-%d"

// sweepCgroups removes the empty cgroups of nodes that were killed.
func sweepCgroups(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		var pid, serial int
		if _, err := fmt.Sscanf(e.Name(), cgroupName, &pid, &serial); err == nil && errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
			_ = unix.Rmdir(filepath.Join(dir, e.Name()))
		}
	}
}

func setKnob(dir, name string, value any) error {
	return os.WriteFile(filepath.Join(dir, name), fmt.Append(nil, value), 0o644)
}

// A cgroup holds one task. Nil is none.
type cgroup struct {
	version int
	dirs    map[string]string // by controller
	partial bool              // some process could not be moved in
}

var cgroupsMade atomic.Int64

// newCgroup moves a task into a cgroup with its limits. It returns nil if that cannot be done.
func newCgroup(t tree, limits Task) *cgroup {
	h, err := ownCgroups()
	if err != nil {
		return nil
	}
	g, err := h.create(limits)
	// A process that forks while it waits to be moved has a child outside.
	moved := map[int]bool{}
	for round, again := 0, len(g.dirs) > 0; err == nil && again && round < 8; round++ {
		again = false
		for _, p := range t.processes() {
			if !moved[p.pid] && err == nil {
				moved[p.pid], again, err = true, true, g.admit(p.pid)
			}
		}
	}
	if err != nil && len(moved) == 0 {
		g.remove()
		return nil
	}
	g.partial = err != nil
	return g
}

func (h *hierarchy) create(limits Task) (*cgroup, error) {
	const period = 100_000 // µs
	quota := max(1000, int64(limits.CPUs*period))
	wanted := map[string]bool{"cpu": limits.CPUs > 0, "memory": limits.Memory > 0, "pids": limits.Processes > 0}
	g := &cgroup{version: h.version, dirs: map[string]string{}}
	name := fmt.Sprintf(cgroupName, os.Getpid(), cgroupsMade.Add(1))
	for controller, parent := range h.dirs {
		if !wanted[controller] {
			continue
		}
		dir := filepath.Join(parent, name)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return g, err
		}
		g.dirs[controller] = dir
		var err error
		// Writes whose errors are dropped are to knobs that not every kernel has.
		switch {
		case controller == "pids":
			err = setKnob(dir, "pids.max", limits.Processes)
		case controller == "cpu" && h.version == 1:
			err = setKnob(dir, "cpu.cfs_quota_us", quota)
			_ = setKnob(dir, "cpu.shares", 110) // the weight of niceness 10, which counts only inside a cgroup
		case controller == "cpu":
			err = setKnob(dir, "cpu.max", fmt.Sprint(quota, period))
			_ = setKnob(dir, "cpu.weight.nice", niceness)
		case h.version == 1:
			err = setKnob(dir, "memory.limit_in_bytes", limits.Memory)
			_ = setKnob(dir, "memory.memsw.limit_in_bytes", limits.Memory)
		default:
			err = setKnob(dir, "memory.max", limits.Memory)
			_ = setKnob(dir, "memory.swap.max", 0)
		}
		if err != nil {
			return g, err
		}
	}
	return g, nil
}

func (g *cgroup) admit(pid int) error {
	for _, dir := range g.dirs {
		if err := setKnob(dir, "cgroup.procs", pid); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

func (g *cgroup) limitsCPU() bool { return g != nil && !g.partial && g.dirs["cpu"] != "" }

// breach is the limit that the kernel has had to enforce, or Exited.
func (g *cgroup) breach() Cause {
	if g == nil {
		return Exited
	}
	counted := func(controller, file, event string) bool {
		dir := g.dirs[controller]
		if dir == "" {
			return false
		}
		_, rest, found := strings.Cut("\n"+readFile(dir+"/"+file), "\n"+event+" ")
		return found && !strings.HasPrefix(rest, "0")
	}
	switch {
	case g.version == 1 && counted("memory", "memory.oom_control", "oom_kill"),
		g.version == 2 && counted("memory", "memory.events", "oom_kill"):
		return OutOfMemory
	case counted("pids", "pids.events", "max"):
		return TooManyProcesses
	}
	return Exited
}

// remove leaves a cgroup that still has processes to a later node's sweep.
func (g *cgroup) remove() {
	if g == nil {
		return
	}
	for _, dir := range g.dirs {
		// In the tier None, killed processes are not waited for.
		for try := 0; errors.Is(unix.Rmdir(dir), unix.EBUSY) && try < 100; try++ {
			time.Sleep(5 * time.Millisecond)
		}
	}
}
