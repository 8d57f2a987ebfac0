//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/peergrid/peergrid/testnet"
)

const (
	super, owner, worker = "super", "owner", "worker"

	diskSize, lentDisk = 1 << 30, 192 << 20
	metricsPort        = "9470"
)

// A seat is a node's place in the network.
type seat struct {
	name, role, site string
	// mortal nodes are killed. The others live through the whole soak, so that their leaks add up.
	mortal bool
}

// seats starts with the founder.
var seats = []seat{
	{"super-a", super, "a", false}, {"owner-a", owner, "a", false}, {"worker-a", worker, "a", false},
	{"super-b", super, "b", true}, {"owner-b", owner, "b", true}, {"worker-b", worker, "b", true}, {"worker-c", worker, "b", true},
}

var roleFlags = map[string][]string{
	super:  {"--role=super", "--cpus=0"},
	owner:  {"--cpus=0"},
	worker: {"--cpus=3", "--memory=1G", fmt.Sprint("--disk=", lentDisk), "--on-battery"},
}

// A machine is a node with a network namespace, a disk and a wall clock of its own.
type machine struct {
	seat
	space *testnet.Space
	// disk is a mount, which holds the node's directory. The names of its files elsewhere start with prefix.
	disk, prefix string

	mu      sync.Mutex
	process *testnet.Process
	// pid is 0 while the soak has it down.
	pid int
}

func newMachine(s seat, binary, dir string, core *testnet.Space) (_ *machine, err error) {
	m := &machine{seat: s, disk: filepath.Join(dir, s.name), prefix: filepath.Join(dir, s.name+".")}
	if m.space, err = testnet.NewSpace(); err != nil {
		return nil, err
	}
	m.process = &testnet.Process{
		Program: slices.Concat([]string{"env", "SOAK_CLOCK=" + m.prefix + "clock", "SOAK_PROFILES=" + m.prefix}, m.space.Enter(), []string{binary}),
		Dir:     filepath.Join(m.disk, "node"),
	}
	// The log is kept off the disk, to tell what happened while that was full.
	return m, errors.Join(core.Plug(m.space), m.setClock(0), os.Mkdir(m.disk, 0o700), unix.Mount("soak", m.disk, "tmpfs", 0, fmt.Sprint("size=", diskSize)),
		os.Mkdir(m.process.Dir, 0o700), os.Symlink(m.prefix+"log", m.process.Log()))
}

// found starts the node for the first time. Without a token it founds the network.
func (m *machine) found(ctx context.Context, token string) error {
	flags := append([]string{"--name", m.name, "--site", m.site, "--log-level=debug", "--metrics", m.space.IP + ":" + metricsPort}, roleFlags[m.role]...)
	if token != "" {
		flags = append(flags, "--join", token)
	}
	return m.start(ctx, flags...)
}

func (m *machine) start(ctx context.Context, flags ...string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.pid != 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := m.process.Up(ctx, flags...); err != nil {
		return fmt.Errorf("starting %s: %w", m.name, err)
	}
	m.pid = m.process.PID()
	return nil
}

func (m *machine) kill() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pid = 0
	return m.process.Kill()
}

// look gives the node's process id, or 0, and says once if it has ended by itself.
func (m *machine) look() (pid int, died bool) {
	if !m.mu.TryLock() {
		return 0, false
	}
	defer m.mu.Unlock()
	if died = m.pid != 0 && m.process.PID() == 0; died {
		m.pid = 0
	}
	return m.pid, died
}

func (m *machine) signal(s syscall.Signal) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.process.Signal(s); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

// setClock writes in place, since the node has the file mapped.
func (m *machine) setClock(skew time.Duration) error {
	f, err := os.OpenFile(m.prefix+"clock", os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(binary.Write(f, binary.NativeEndian, int64(skew/time.Second)), f.Close())
}

func (m *machine) filler() string { return filepath.Join(m.disk, "filler") }

// fill has another program take all of the disk but left bytes.
func (m *machine) fill(left int64) error {
	f, err := os.Create(m.filler())
	if err != nil {
		return err
	}
	defer f.Close()
	for size := int64(0); ; {
		var disk unix.Statfs_t
		if err := unix.Statfs(m.disk, &disk); err != nil {
			return err
		}
		step := min(int64(disk.Bavail)*disk.Bsize-left, 64<<20)
		if step <= 0 {
			return nil
		}
		if err := unix.Fallocate(int(f.Fd()), 0, size, step); err == nil {
			size += step
		} else if !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// run runs a command in dir, as the node's user would. Its clock is true.
func (m *machine) run(ctx context.Context, dir, verb string, args ...string) (string, error) {
	user := testnet.Process{Program: m.process.Program[len(m.process.Program)-1:], Dir: m.process.Dir}
	var stderr strings.Builder
	cmd := user.Command(ctx, verb, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", verb, err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(out)), err
}
