//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// run starts a task and returns once all its processes are dead.
func (h *helper) run(req request) (Exit, error) {
	for _, fd := range []uintptr{0, stdoutFD, stderrFD} {
		// An earlier task may have left the shared descriptor non-blocking.
		if _, err := unix.FcntlInt(fd, unix.F_SETFL, 0); err != nil {
			return Exit{}, err
		}
	}
	var r reaper
	pidfd := -1
	cmd := command{dir: h.workPath(), argv: req.Argv, env: req.Env}
	failed, err := cmd.start(func(path string, argv []string) (err error) {
		r.main, err = syscall.ForkExec(path, argv, &syscall.ProcAttr{
			Env:   req.Env,
			Files: []uintptr{0, stdoutFD, stderrFD},
			Sys:   &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL, PidFD: &pidfd},
		})
		return err
	})
	if err != nil {
		return Exit{}, err
	} else if failed != nil {
		return *failed, nil
	}
	defer unix.Close(pidfd)

	err = r.await(pidfd)
	for r.reap() {
		elsewhere(h.killAll)
	}
	exit := cmd.ended(exitOf(r.status))
	exit.CPU = r.cpu
	// The kernel's figure for a child starts at the size of the process that forked it.
	if r.largest > h.ownPeak {
		h.ownPeak = procSize(readProc(os.Getpid(), "status"), "VmHWM") + 1<<20
	}
	if r.largest > h.ownPeak {
		exit.PeakMemory = r.largest
	}
	return exit, err
}

// A reaper collects the processes of a task, whose orphans all become the helper's children.
type reaper struct {
	main    int
	ended   bool // main has ended, with status
	status  syscall.WaitStatus
	cpu     time.Duration
	largest int64
}

// reapEvery bounds how long orphans that have ended still count as processes.
const reapEvery = 50 * time.Millisecond

// await waits until the main process ends or the node hangs up.
func (r *reaper) await(pidfd int) error {
	for !r.ended {
		fds := []unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}, {Fd: socketFD, Events: unix.POLLIN}}
		if _, err := unix.Poll(fds, int(reapEvery.Milliseconds())); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		if fds[1].Revents != 0 {
			return errHungUp
		}
		if fds[0].Revents != 0 {
			break
		}
		r.reap()
	}
	return nil
}

// reap collects children that have ended, and reports whether any may be left. It takes a bounded
// number, so that a task which keeps making more cannot hide that the node has hung up.
func (r *reaper) reap() bool {
	for range 4096 {
		var status syscall.WaitStatus
		var usage syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, unix.WNOHANG|unix.WALL, &usage)
		if pid <= 0 {
			return !errors.Is(err, unix.ECHILD)
		}
		if status.Stopped() { // it asked to be traced
			continue
		}
		r.cpu += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
		r.largest = max(r.largest, usage.Maxrss<<10)
		if pid == r.main && !r.ended {
			r.ended, r.status = true, status
		}
	}
	return true
}

// killAll kills at least the helper's children, and gives them a moment to die.
func (h *helper) killAll() {
	defer time.Sleep(200 * time.Microsecond)
	self := os.Getpid()
	if h.Tier == Namespaces && self == 1 {
		_ = unix.Kill(-1, unix.SIGKILL)
		return
	}
	// The id of a child is safe to use until it is reaped; its own children come to us when it dies.
	// Its group holds only this task's processes, and dies at once however fast it forks.
	for _, child := range children(self) {
		if group, err := unix.Getpgid(child); err == nil && group > 1 && group != self {
			_ = unix.Kill(-group, unix.SIGKILL)
		}
		_ = unix.Kill(child, unix.SIGKILL)
	}
}
