//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The Landlock ABI in which each ability came. Below it, seccomp makes up for the lack.
const (
	abiRefer      = 2 // before it, no file can move to another directory, so it is the least we use
	abiTruncate   = 3
	abiScopes     = 6
	abiUnixSocket = 9
)

const (
	readAccess   = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	deviceAccess = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
	writeAccess  = ^uint64(unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK)
)

// landlockABI is the kernel's, or 0 if it is of no use.
func landlockABI() int {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 || abi < abiRefer {
		return 0
	}
	return int(abi)
}

// A ruleset collects what a thread may do with files. It is made with the system calls, since
// go-landlock restricts all threads of a process.
type ruleset struct {
	fd      uintptr
	handled uint64
	err     error
}

// restrictFiles confines this thread to the view, the working directory and the scratch.
func (h *helper) restrictFiles() error {
	attr := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_REFER<<1 - 1}
	if h.ABI >= abiTruncate {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if h.ABI >= abiScopes {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	if h.ABI >= abiUnixSocket {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(fd))
	r := ruleset{fd: fd, handled: attr.Handled_access_fs}
	if h.Tier == Namespaces {
		r.allow("/", readAccess)
		r.allow(innerShm, writeAccess)
		if len(h.View.Cards) > 0 {
			r.allow("/proc", deviceAccess) // CUDA names its threads there
		}
	} else {
		for _, root := range h.View.Roots {
			r.allowExcept(root.Real, !root.File, h.View)
		}
		r.allow("/proc", readAccess) // no rule can name /proc/self
	}
	for _, device := range devices {
		r.allow(device, deviceAccess)
	}
	for _, card := range h.View.Cards {
		if h.Tier == Namespaces {
			card = innerDevice(card)
		}
		r.allow(card, deviceAccess)
	}
	for _, share := range h.View.Shares {
		if r.allow(share.Real, readAccess); share.Writable {
			r.allow(share.Real, writeAccess)
		}
	}
	for _, dir := range []*os.File{h.work, h.temp[0], h.temp[1]} {
		r.allow(fdPath(dir), writeAccess)
	}
	if r.err != nil {
		return r.err
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, fd, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func (r *ruleset) allow(path string, access uint64) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return // what is not allowed is denied
	}
	defer unix.Close(fd)
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access & r.handled, Parent_fd: int32(fd)}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, r.fd, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno != 0 {
		r.err = errors.Join(r.err, fmt.Errorf("%s: %w", path, errno))
	}
}

// allowExcept lets path be read, but for what the view keeps back. A rule covers all that lies
// below it, so a directory that holds such a path is allowed entry by entry.
func (r *ruleset) allowExcept(path string, isDir bool, v view) {
	below := func(other string) bool { return within(other, path) }
	switch hidden := slices.ContainsFunc(v.Hidden, below); {
	case slices.Contains(v.Hidden, path), slices.Contains(v.Private, path):
		return
	case !isDir:
		r.allow(path, readAccess&^unix.LANDLOCK_ACCESS_FS_READ_DIR)
		return
	case !hidden && !slices.ContainsFunc(v.Private, below):
		r.allow(path, readAccess)
		return
	case !hidden:
		r.allow(path, unix.LANDLOCK_ACCESS_FS_READ_DIR)
	}
	entries, _ := os.ReadDir(path)
	for _, e := range entries {
		if e.Type()&fs.ModeSymlink == 0 {
			r.allowExcept(filepath.Join(path, e.Name()), e.IsDir(), v)
		}
	}
}
