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

	w := newWatch(req.Timeout, req.Memory, func(limit int64) int64 { return treeMemory(os.Getpid(), false, limit) })
	stopped, err := r.await(pidfd, w)
	for r.reap() {
		elsewhere(h.killAll)
	}
	if err != nil {
		return Exit{}, err
	}
	exit := cmd.ended(exitOf(r.status))
	if stopped != nil {
		exit = *stopped
	}
	exit.CPU, exit.PeakMemory = r.cpu, w.peak
	// The kernel's figure for a child starts at the size of the process that forked it.
	if r.largest > h.ownPeak {
		h.ownPeak = procSize(readProc(os.Getpid(), "status"), "VmHWM") + 1<<20
	}
	if r.largest > h.ownPeak {
		exit.PeakMemory = max(exit.PeakMemory, r.largest)
	}
	return exit, nil
}

// A reaper collects the processes of a task, whose orphans all become the helper's children.
type reaper struct {
	main    int
	ended   bool // main has ended, with status
	status  syscall.WaitStatus
	cpu     time.Duration
	largest int64
}

// await waits until the main process ends, the watch stops it or the node hangs up.
func (r *reaper) await(pidfd int, w *watch) (*Exit, error) {
	for due := time.Now().Add(w.pause()); ; {
		fds := []unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}, {Fd: socketFD, Events: unix.POLLIN}}
		pause := unix.NsecToTimespec(int64(max(0, time.Until(due))))
		if _, err := unix.Ppoll(fds, &pause, nil); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return nil, err
		}
		if fds[1].Revents != 0 {
			return nil, errHungUp
		}
		if fds[0].Revents != 0 {
			return nil, nil
		}
		if r.reap(); r.ended {
			return nil, nil
		}
		if stopped := w.check(); stopped != nil {
			return stopped, nil
		}
		due = time.Now().Add(w.pause())
	}
}

// reap collects children that have ended, and reports whether any may be left. It takes a bounded
// number, so that a task which keeps making more cannot hold off its watch.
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
