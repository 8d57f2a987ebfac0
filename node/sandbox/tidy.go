//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tidy removes what a task left outside its working directory, and reports whether that was all.
func (h *helper) tidy() bool {
	var err error
	for i, dir := range h.temp {
		if !pristine(int(dir.Fd()), &h.emptyAt[i]) {
			elsewhere(func() { err = errors.Join(err, emptyDir(fdPath(dir))) })
		}
	}
	return err == nil && (h.Tier != Namespaces || !systemVInUse())
}

// clockGrain is the coarsest step of any file system's times. Once a time is that old, no change can leave it as it is.
const clockGrain = 2 * time.Second

func pristine(dir int, emptyAt *unix.Timespec) bool {
	var stat unix.Stat_t
	if unix.Fstat(dir, &stat) != nil || stat.Mode&0o777 != scratchMode {
		return false
	}
	if stat.Ctim == *emptyAt {
		return true
	}
	var buf [512]byte // room for . and .. and any third name
	if _, err := unix.Seek(dir, 0, 0); err != nil {
		return false
	}
	n, err := unix.Getdents(dir, buf[:])
	if err != nil {
		return false
	}
	_, names, _ := unix.ParseDirent(buf[:n], 1, nil)
	if names == 0 && time.Since(time.Unix(stat.Ctim.Unix())) > clockGrain {
		*emptyAt = stat.Ctim
	}
	return names == 0
}

// systemVInUse reports whether the IPC namespace holds shared memory, semaphores or message queues.
func systemVInUse() bool {
	const shmInfo, semInfo, msgInfo = 14, 19, 12
	var shm, sem, msg [16]int32
	_, _, _ = unix.RawSyscall(unix.SYS_SHMCTL, 0, shmInfo, uintptr(unsafe.Pointer(&shm)))
	_, _, _ = unix.RawSyscall6(unix.SYS_SEMCTL, 0, 0, semInfo, uintptr(unsafe.Pointer(&sem)), 0, 0)
	_, _, _ = unix.RawSyscall(unix.SYS_MSGCTL, 0, msgInfo, uintptr(unsafe.Pointer(&msg)))
	return shm[0] != 0 || sem[7] != 0 || msg[0] != 0 // used_ids, semusz and msgpool
}
