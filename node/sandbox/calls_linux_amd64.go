package sandbox

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// The calls that only this architecture has. C libraries set times with utimensat.
var (
	oldTimeCalls = []int{unix.SYS_UTIME, unix.SYS_UTIMES, unix.SYS_FUTIMESAT}
	oldFileCalls = map[int]fileCall{
		unix.SYS_CHMOD:  {kind: setMode, fd: absent, path: 0, value: 1, flags: absent},
		unix.SYS_CHOWN:  {kind: setOwner, value: 1},
		unix.SYS_LCHOWN: {kind: setOwner, value: 1},
	}
	oldShmCalls = map[int]shmCall{
		unix.SYS_OPEN:   {kind: shmOpen},
		unix.SYS_LINK:   {kind: shmLink, newPath: 1},
		unix.SYS_UNLINK: {kind: shmUnlink},
	}
)
