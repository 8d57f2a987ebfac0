package sandbox

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

// This architecture has only the newer calls.
var (
	oldTimeCalls []int
	oldFileCalls map[int]fileCall
	oldShmCalls  map[int]shmCall
)
