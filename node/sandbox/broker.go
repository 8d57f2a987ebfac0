//go:build linux && (amd64 || arm64)

package sandbox

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A broker decides, in the Landlock tier, the system calls that neither Landlock nor a filter can
// judge. A task can change its memory while the broker thinks, so a call is let through only if the
// decision rests on numbers, or if Landlock still checks it. Otherwise the broker acts in its place.
type broker struct {
	listener int
	shm      int      // the directory that stands in for /dev/shm
	writable []string // the directories whose files a task may change
	// relays says that the broker serves the network Internet instead, which takes its privileges.
	relays      bool
	nameServers []netip.AddrPort
}

// A call is a struct seccomp_notif.
type call struct {
	id     uint64
	thread uint32
	_      uint32
	number int32
	_      uint32
	_      uint64
	args   [6]uint64
}

func (c *call) int(arg int) int { return int(int32(c.args[arg])) }

// Two outcomes of a call, besides success and an errno.
var (
	errProceed  = errors.New("the kernel carries the call out")
	errAnswered = errors.New("the call has its answer")
)

// serve answers calls until the confined thread and its tasks are gone.
func (b broker) serve() {
	defer unix.Close(b.listener)
	runtime.LockOSThread() // never unlocked, as it gives up its privileges
	// A signal could make the kernel drop an answer half given.
	preemption := unix.Sigset_t{Val: [16]uint64{1 << (unix.SIGURG - 1)}}
	if !b.relays && dropPrivileges(Landlock) != nil || unix.PthreadSigmask(unix.SIG_BLOCK, &preemption, nil) != nil {
		return // the calls fail
	}
	for {
		fds := []unix.PollFd{{Fd: int32(b.listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(fds, -1); errors.Is(err, unix.EINTR) {
			continue
		} else if fds[0].Revents&unix.POLLIN == 0 {
			return
		}
		var c call
		if b.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c)) == nil {
			b.answer(&c, b.decide(&c))
		}
	}
}

func (b broker) ioctl(request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(b.listener), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}

func (b broker) answer(c *call, outcome error) {
	response := struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}{id: c.id}
	switch errno := unix.EPERM; {
	case errors.Is(outcome, errAnswered):
		return
	case errors.Is(outcome, errProceed):
		response.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	case outcome != nil:
		errors.As(outcome, &errno)
		response.errno = -int32(errno)
	}
	_ = b.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response)) // the caller may have died
}

func (b broker) decide(c *call) error {
	if b.relays {
		return b.prepareConnect(c)
	}
	number := int(c.number)
	if layout, ok := fileCalls[number]; ok {
		return b.changeFile(c, layout)
	}
	if layout, ok := shmCalls[number]; ok {
		return b.redirectShm(c, layout)
	}
	target := c.int(0)
	if _, ok := priorityCalls[number]; ok {
		target = c.int(1)
	}
	if number == unix.SYS_KILL && target <= 0 {
		return ownGroup(-target)
	}
	return ownProcess(target)
}

// ownProcess lets a call proceed if a process or thread belongs to the task.
func ownProcess(pid int) error {
	self := os.Getpid()
	for ancestor := pid; ancestor > 1; {
		status := readProc(ancestor, "status")
		if status == "" && ancestor == pid {
			return unix.ESRCH
		} else if status == "" { // it has just died, and its children have moved up
			return ownProcess(pid)
		}
		if ancestor = procNumber(status, "PPid"); ancestor == self {
			return errProceed
		}
	}
	return unix.EPERM
}

// ownGroup lets a call proceed if a process group belongs to the task; 0 is the caller's. Groups do
// not span sessions, so one member shows that.
func ownGroup(group int) error {
	member := func(p descendant) bool {
		id, err := unix.Getpgid(p.pid)
		return err == nil && id == group
	}
	switch {
	case group == 1: // kill(-1) means every process
		return unix.EPERM
	case group == 0 || slices.ContainsFunc(descendants(os.Getpid()), member):
		return errProceed
	}
	return unix.ESRCH
}

// read copies the caller's memory, as far as it is mapped.
func (c *call) read(address uint64, buf []byte) ([]byte, error) {
	mem, err := unix.Open(procPath(int(c.thread), "mem"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, unix.EPERM
	}
	defer unix.Close(mem)
	n, err := unix.Pread(mem, buf, int64(address))
	if err != nil {
		return nil, unix.EFAULT
	}
	return buf[:n], nil
}

func (c *call) string(arg int) (string, error) {
	var buf [unix.PathMax]byte
	data, err := c.read(c.args[arg], buf[:])
	if err != nil {
		return "", err
	}
	text, _, ended := bytes.Cut(data, []byte{0})
	if !ended {
		return "", unix.ENAMETOOLONG
	}
	return string(text), nil
}
