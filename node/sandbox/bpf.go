//go:build linux && (amd64 || arm64)

package sandbox

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The filter is assembled here because go-seccomp-bpf gives the calls of another architecture the
// default action, which would let 32-bit calls past a list of denials.

// code is a piece of a seccomp program.
type code []unix.SockFilter

// Offsets in struct seccomp_data.
const (
	numberOffset = 0
	archOffset   = 4
	argsOffset   = 16
)

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

// provided runs body only if the loaded value compares with k by op.
func provided(op uint16, k uint32, body code) code {
	return append(code{{Code: unix.BPF_JMP | op | unix.BPF_K, K: k, Jf: uint8(len(body))}}, body...)
}

func verdict(action uint32) code { return code{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }

func allow() code                { return verdict(unix.SECCOMP_RET_ALLOW) }
func askBroker() code            { return verdict(unix.SECCOMP_RET_USER_NOTIF) }
func fail(errno unix.Errno) code { return verdict(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// ifBits runs body if the masked bits of an argument are value. Only the low half is compared, as
// the kernel ignores the rest of an int.
func ifBits(arg int, mask, value uint32, body code) code {
	return append(code{
		load(argsOffset + 8*uint32(arg)),
		{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: mask},
	}, provided(unix.BPF_JEQ, value, body)...)
}

// ifArg runs body if an argument is one of the values.
func ifArg(arg int, body code, values ...int) code {
	var c code
	for _, value := range values {
		c = append(c, ifBits(arg, ^uint32(0), uint32(value), body)...)
	}
	return c
}

// A filter says what to do with each system call. Steps run in the order given, and a call that none
// decides is allowed.
type filter map[int]code

func (f filter) on(call int, steps ...code) {
	f[call] = slices.Concat(f[call], slices.Concat(steps...))
}

func (f filter) all(step code, calls ...int) {
	for _, call := range calls {
		f.on(call, step)
	}
}

// lastKnownCall is the newest system call that the filter was written for.
const lastKnownCall = unix.SYS_FILE_SETATTR

func (f filter) assemble() code {
	program := slices.Concat(
		code{load(archOffset), {Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: auditArch, Jt: 1}},
		verdict(unix.SECCOMP_RET_KILL_PROCESS),
		code{load(numberOffset)},
		provided(unix.BPF_JGT, lastKnownCall, fail(unix.ENOSYS)), // covers x32 too
	)
	for call := range lastKnownCall + 1 {
		if steps, ok := f[call]; ok {
			program = append(program, provided(unix.BPF_JEQ, uint32(call), slices.Concat(steps, allow()))...)
		}
	}
	return append(program, allow()...)
}

// installFilter applies f to this thread. If brokered, it returns the descriptor on which calls arrive.
func installFilter(f filter, brokered bool) (int, error) {
	// Some kernels otherwise slow all filtered programs to guard them from themselves.
	flags := uintptr(unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW)
	if brokered {
		flags |= unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	}
	program := f.assemble()
	prog := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	fd, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}
