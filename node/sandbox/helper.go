//go:build linux && (amd64 || arm64)

package sandbox

import (
	"encoding/gob"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func init() {
	if len(os.Args) != 1 || os.Args[0] != helperName {
		return
	}
	socket := os.NewFile(socketFD, "node")
	h := &helper{enc: gob.NewEncoder(socket), dec: gob.NewDecoder(socket)}
	if err := h.main(); !errors.Is(err, errHungUp) {
		_ = h.enc.Encode(reply{Err: err.Error()})
	}
	syscall.Exit(0)
}

var errHungUp = errors.New("the node hung up")

// A helper is the process behind a confined cell. Landlock, seccomp and credentials belong to
// threads: one thread confines itself to the working directory and starts the tasks, which inherit
// that. The other threads keep the rights to mount and to clean up. No task can reach any of them.
type helper struct {
	setup
	yielder
	enc *gob.Encoder
	dec *gob.Decoder

	job  *os.File   // the job's directory
	work *os.File   // the working directory, held so that its inode number is not used again
	temp []*os.File // the scratchParts
	// emptyAt has, for each of those, a change time at which it is known to be empty.
	emptyAt [3]unix.Timespec
	ownPeak int64 // this process's largest resident size
}

func (h *helper) main() error {
	if err := h.dec.Decode(&h.setup); err != nil {
		return err
	}
	if err := h.prepare(); err != nil {
		return err
	}
	req, err := h.exchange(reply{})
	for err == nil {
		if err = h.enter(req); err == nil {
			elsewhere(func() { req, err = h.serve(req) })
		}
	}
	return err
}

// elsewhere runs f on another thread than that of its caller, which must be locked. The runtime
// never makes a thread by copying a locked one, so f starts unconfined.
func elsewhere(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (h *helper) exchange(rep reply) (req request, err error) {
	if h.enc.Encode(&rep) != nil || h.dec.Decode(&req) != nil {
		return req, errHungUp
	}
	return req, nil
}

func (h *helper) prepare() (err error) {
	if err := unix.CloseRange(socketFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close_range: %w", err)
	}
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		return fmt.Errorf("the kernel does not list a process's children: %w", err)
	}
	unix.Umask(0o022)
	defaultSignals()
	yieldToOthers()
	err = errors.Join(unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}), unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	if err != nil {
		return err
	}
	paths := []string{h.Dir, h.Scratch.path("tmp"), h.Scratch.path("home"), h.Scratch.path("shm")}
	if h.Tier == Namespaces {
		err := h.buildRoot()
		if err == nil && h.Network != HostNetwork {
			err = raiseLoopback()
		}
		if err == nil && h.Network == Internet {
			err = h.openInternet()
		}
		if err != nil {
			return err
		}
		paths = []string{h.workPath(), h.View.place(innerTmp), h.View.place(innerHome), innerShm}
	}
	dirs := make([]*os.File, len(paths))
	for i, path := range paths {
		if dirs[i], err = os.Open(path); err != nil {
			return err
		}
	}
	h.job, h.temp = dirs[0], dirs[1:]
	return nil
}

// defaultSignals removes the runtime's handlers, which would let a task end the first process of
// its namespace, and keeps tasks from inheriting what the node ignores.
func defaultSignals() {
	var action [4]uint64 // a struct sigaction with SIG_DFL
	for sig := unix.Signal(1); sig <= 64; sig++ {
		if reserved := sig == unix.SIGURG || sig >= 32 && sig <= 34; !reserved {
			// This tells the runtime that the handler is gone, or it would remove it again in each child.
			signal.Ignore(sig)
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0)
		}
	}
}

// yieldToOthers makes tasks the first to go when memory runs out, and lowers the priority of their
// session: where the kernel schedules by session, a process's niceness counts only inside its own.
func yieldToOthers() {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("500"), 0)
	group, err := unix.Open("/proc/self/autogroup", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	go func() {
		defer unix.Close(group)
		for { // the kernel takes ten such writes a second
			if _, err := unix.Write(group, []byte(strconv.Itoa(niceness))); !errors.Is(err, unix.EAGAIN) {
				return
			}
			time.Sleep(100 * time.Millisecond)
		}
	}()
}

func fdPath(f *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(f.Fd())) }

// enter makes the request's directory the working directory.
func (h *helper) enter(req request) error {
	fd, err := unix.Openat(int(h.job.Fd()), req.Dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening %s: %w", req.Dir, err)
	}
	previous := h.work
	defer previous.Close()
	h.work = os.NewFile(uintptr(fd), req.Dir)
	if h.Tier == Namespaces {
		if err := mountWork(h.work, h.workPath(), previous != nil); err != nil {
			return err
		}
	}
	return os.Chdir(h.workPath())
}

func (h *helper) workPath() string {
	if h.Tier == Namespaces {
		return h.View.place(innerWork)
	}
	return filepath.Join(h.Dir, h.work.Name())
}

// serve confines its thread for good and runs tasks. It returns the first request that is for
// another directory.
func (h *helper) serve(req request) (request, error) {
	runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
	if err := h.confine(); err != nil {
		return req, err
	}
	for dir, inode := req.Dir, req.Inode; req.Dir == dir && req.Inode == inode; {
		h.yield()
		exit, err := h.run(req)
		if killed := errors.Is(err, errHungUp); err == nil || killed {
			req, err = h.exchange(reply{Exit: exit, Killed: killed, Spent: killed || !h.tidy()})
		}
		if err != nil {
			return req, err
		}
	}
	return req, nil
}

func (h *helper) confine() error {
	// A node that is already less important than that may not rise, and need not.
	if current, err := unix.Getpriority(unix.PRIO_PROCESS, 0); err == nil && 20-current < niceness {
		if err := unix.Setpriority(unix.PRIO_PROCESS, 0, niceness); err != nil {
			return fmt.Errorf("lowering the priority: %w", err)
		}
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("no_new_privs: %w", err)
	}
	if h.ABI > 0 {
		if err := h.restrictFiles(); err != nil {
			return fmt.Errorf("landlock: %w", err)
		}
	}
	if err := dropPrivileges(h.Tier); err != nil {
		return fmt.Errorf("dropping privileges: %w", err)
	}
	// This keeps tasks out of the helper's memory and descriptors. A change of uid resets it.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("refusing tracers: %w", err)
	}
	brokered := h.Tier == Landlock || h.Network == Internet
	listener, err := installFilter(filterFor(h.setup), brokered)
	if err != nil {
		return fmt.Errorf("seccomp: %w", err)
	}
	if brokered {
		b := broker{listener: listener, shm: int(h.temp[2].Fd()), writable: []string{h.workPath(), h.temp[0].Name(), h.temp[1].Name()}}
		for _, share := range h.View.Shares {
			if share.Writable {
				b.writable = append(b.writable, share.Real)
			}
		}
		b.relays, b.nameServers = h.Network == Internet, h.NameServers
		go b.serve()
	}
	return nil
}

// dropPrivileges acts on this thread alone, where the wrappers in syscall would act on all.
func dropPrivileges(tier Tier) error {
	if uid, gid, foreign := Owner(tier); foreign {
		for _, call := range [][2]uintptr{{unix.SYS_SETGROUPS, 0}, {unix.SYS_SETRESGID, uintptr(gid)}, {unix.SYS_SETRESUID, uintptr(uid)}} {
			if _, _, errno := unix.RawSyscall(call[0], call[1], call[1], call[1]); errno != 0 {
				return errno
			}
		}
	}
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}
