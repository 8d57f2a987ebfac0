//go:build linux && (amd64 || arm64)

package sandbox

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

type callKind int

const (
	setMode callKind = iota
	setOwner
	setTimes
	shmOpen
	shmLink
	shmUnlink
)

// absent is the position of an argument that a call does not have.
const absent = -1

// A fileCall changes a file's metadata. Its fields are the positions of its arguments.
type fileCall struct {
	kind                   callKind
	fd, path, value, flags int
}

var fileCalls = merged(oldFileCalls, map[int]fileCall{
	unix.SYS_FCHMOD:    {kind: setMode, fd: 0, path: absent, value: 1, flags: absent},
	unix.SYS_FCHMODAT:  {kind: setMode, fd: 0, path: 1, value: 2, flags: absent},
	unix.SYS_FCHMODAT2: {kind: setMode, fd: 0, path: 1, value: 2, flags: 3},
	unix.SYS_UTIMENSAT: {kind: setTimes, fd: 0, path: 1, value: 2, flags: 3},
	unix.SYS_FCHOWN:    {kind: setOwner, value: 1},
	unix.SYS_FCHOWNAT:  {kind: setOwner, value: 2},
})

// A shmCall is one with which C libraries make shared memory and named semaphores.
type shmCall struct {
	kind          callKind
	path, newPath int
}

var shmCalls = merged(oldShmCalls, map[int]shmCall{
	unix.SYS_OPENAT:   {kind: shmOpen, path: 1},
	unix.SYS_LINKAT:   {kind: shmLink, path: 1, newPath: 3},
	unix.SYS_UNLINKAT: {kind: shmUnlink, path: 1},
})

func merged[V any](from, into map[int]V) map[int]V {
	maps.Copy(into, from)
	return into
}

// changeFile sets a mode or times for the task, if the file is its own.
func (b broker) changeFile(c *call, layout fileCall) error {
	if layout.kind == setOwner {
		// The task's files are its user's already, and it may not give them away.
		uid, gid := c.int(layout.value), c.int(layout.value+1)
		if uid != -1 && uid != os.Geteuid() || gid != -1 && gid != os.Getegid() {
			return unix.EPERM
		}
		return nil
	}
	fd, err := c.open(layout)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// However the path was resolved, the file that is checked is the one that is changed.
	file := "/proc/self/fd/" + strconv.Itoa(fd)
	real, err := os.Readlink(file)
	if err != nil || !slices.ContainsFunc(b.writable, func(dir string) bool { return within(real, dir) }) {
		return unix.EPERM
	}
	if layout.kind == setMode {
		return unix.Chmod(file, uint32(c.args[layout.value])&^(unix.S_ISUID|unix.S_ISGID))
	}
	var times []unix.Timespec
	if address := c.args[layout.value]; address != 0 {
		times = make([]unix.Timespec, 2)
		raw := unsafe.Slice((*byte)(unsafe.Pointer(&times[0])), 2*unsafe.Sizeof(times[0]))
		if got, err := c.read(address, raw); err != nil || len(got) < len(raw) {
			return unix.EFAULT
		}
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, file, times, 0)
}

// open finds the file that a call names, as its caller would.
func (c *call) open(layout fileCall) (int, error) {
	const pathOnly = unix.O_PATH | unix.O_CLOEXEC
	caller := procPath(int(c.thread), "")
	start, flags := caller+"cwd", 0
	if layout.fd != absent && c.int(layout.fd) != unix.AT_FDCWD {
		start = caller + "fd/" + strconv.Itoa(c.int(layout.fd))
	}
	if layout.flags != absent {
		flags = c.int(layout.flags)
	}
	if layout.path == absent || c.args[layout.path] == 0 {
		return unix.Open(start, pathOnly, 0)
	}
	path, err := c.string(layout.path)
	switch rest, aboutSelf := strings.CutPrefix(path, "/proc/self/"); {
	case err != nil:
		return 0, err
	case path == "" && flags&unix.AT_EMPTY_PATH != 0:
		return unix.Open(start, pathOnly, 0)
	case aboutSelf:
		path = caller + rest
	case path != "" && path[0] != '/':
		path = start + "/" + path
	}
	if flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		return unix.Open(path, pathOnly|unix.O_NOFOLLOW, 0)
	}
	return unix.Open(path, pathOnly, 0)
}

// redirectShm gives the task a /dev/shm of its own, since the host's holds other programs' memory.
// Landlock decides on any other path.
func (b broker) redirectShm(c *call, layout shmCall) error {
	name, ok := c.shmName(layout.path)
	if !ok {
		return errProceed
	}
	switch layout.kind {
	case shmUnlink:
		return unix.Unlinkat(b.shm, name, 0)
	case shmLink:
		newName, ok := c.shmName(layout.newPath)
		if !ok {
			return unix.EXDEV
		}
		return unix.Linkat(b.shm, name, b.shm, newName, 0)
	}
	flags := c.int(layout.path + 1)
	const passed = unix.O_ACCMODE | unix.O_CREAT | unix.O_EXCL | unix.O_TRUNC
	fd, err := unix.Openat(b.shm, name, flags&passed|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	add := struct {
		id                             uint64
		flags, source, target, fdFlags uint32
	}{id: c.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(fd), fdFlags: uint32(flags & unix.O_CLOEXEC)}
	if err := b.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&add)); err != nil {
		return err
	}
	return errAnswered
}

func (c *call) shmName(arg int) (string, bool) {
	path, _ := c.string(arg)
	name, ok := strings.CutPrefix(path, "/dev/shm/")
	return name, ok && name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
}
