//go:build unix

package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"
)

const (
	programSuffix = ""
	niceness      = 10
)

func defaultPath() string {
	const path = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
	if runtime.GOOS == "darwin" {
		return "/opt/homebrew/bin:" + path
	}
	return path
}

func systemEnv(string) []string {
	if runtime.GOOS == "darwin" {
		return []string{"LANG=en_US.UTF-8"}
	}
	return []string{"LANG=C.UTF-8"}
}

func executable(info fs.FileInfo) bool { return info.Mode().IsRegular() && info.Mode()&0o111 != 0 }

// A group is the process group of a cell's current task. A guard process is told each group's id,
// and kills the last one if the node dies.
type group struct {
	id      int
	guard   *os.Process
	toGuard *os.File
}

const guardScript = `while read -r id; do last=$id; done; [ -z "$last" ] || kill -s KILL -- "-$last"`

// catchIgnored has the node catch and drop the signals that it was started to ignore, as by nohup. Tasks would ignore them too.
var catchIgnored = sync.OnceFunc(func() {
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
})

func newGroup() (*group, error) {
	catchIgnored()
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	guard, err := os.StartProcess("/bin/sh", []string{"sh", "-c", guardScript}, &os.ProcAttr{
		Dir: "/", Env: []string{}, Files: []*os.File{r}, Sys: &syscall.SysProcAttr{Setpgid: true},
	})
	if err != nil {
		w.Close()
		return nil, err
	}
	return &group{guard: guard, toGuard: w}, nil
}

func (g *group) start(path string, argv []string, attr *os.ProcAttr) (*os.Process, error) {
	attr.Sys = &syscall.SysProcAttr{Setpgid: true}
	process, err := os.StartProcess(path, argv, attr)
	if err != nil {
		return nil, err
	}
	g.id = process.Pid
	fmt.Fprintln(g.toGuard, g.id)
	_ = syscall.Setpriority(syscall.PRIO_PGRP, g.id, niceness) // fails if it has ended, or is lower already
	return process, nil
}

func (g *group) kill() {
	_ = syscall.Kill(-g.id, syscall.SIGKILL)
	fmt.Fprintln(g.toGuard)
}

func (g *group) close() {
	g.toGuard.Close()
	_, _ = g.guard.Wait()
}

// Add counts the blocks that a file holds.
func (t *Tally) Add(info fs.FileInfo) {
	stat := info.Sys().(*syscall.Stat_t)
	id := [2]uint64{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Dev is narrower on some systems.
	// Its other names may have been deleted since.
	if t.seen[id] {
		return
	}
	if stat.Nlink != 1 && !info.IsDir() {
		if t.seen == nil {
			t.seen = map[[2]uint64]bool{}
		}
		t.seen[id] = true
	}
	t.Bytes += max(leastFileSize, stat.Blocks*512)
}

// ownGroupAttr keeps a process from the signals of the node's terminal.
func ownGroupAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

func ownCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// reserve returns zeroes that take no memory until they are touched, or nil.
func reserve(size uint64) []byte {
	data, _ := syscall.Mmap(-1, 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_NORESERVE)
	return data
}

func unreserve(data []byte) { _ = syscall.Munmap(data) }

// blockingPipe is a pipe that stays out of the runtime's poller, which is slower than a thread that waits.
func blockingPipe() (r, w *os.File, err error) {
	var ends [2]int
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := syscall.Pipe(ends[:]); err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	return os.NewFile(uintptr(ends[0]), "pipe"), os.NewFile(uintptr(ends[1]), "pipe"), nil
}
