//go:build linux && (amd64 || arm64)

package sandbox

import (
	"os"

	"golang.org/x/sys/unix"
)

// Calls whose first argument is a process.
var (
	signalCalls = []int{unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO}
	tuningCalls = []int{unix.SYS_PRLIMIT64, unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETATTR, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETSCHEDULER}
)

// priorityCalls take a kind of target, then the target. The value is the kind for one process.
var priorityCalls = map[int]int{unix.SYS_SETPRIORITY: unix.PRIO_PROCESS, unix.SYS_IOPRIO_SET: 1}

// filterFor is the policy for the calling thread and the tasks that it starts.
func filterFor(s setup) filter {
	f, tier, abi := filter{}, s.Tier, s.ABI
	f.all(fail(unix.EPERM),
		unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_CHROOT, unix.SYS_SETNS, unix.SYS_FSOPEN, unix.SYS_FSPICK,
		unix.SYS_OPEN_TREE, unix.SYS_OPEN_TREE_ATTR, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR, unix.SYS_STATMOUNT, unix.SYS_LISTMOUNT,
		unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_FANOTIFY_INIT, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD,
		unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_SYSLOG, unix.SYS_PIDFD_GETFD, unix.SYS_KCMP)
	// Programs take ENOSYS for an old kernel and do without. The flags of clone3 cannot be inspected.
	f.all(fail(unix.ENOSYS),
		unix.SYS_CLONE3, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
		unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK)
	const namespaces = unix.CLONE_NEWNS | unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	f.all(append(ifBits(0, namespaces, 0, allow()), fail(unix.EPERM)...), unix.SYS_CLONE, unix.SYS_UNSHARE)

	// This thread shares the tasks' Landlock domain, so only the filter keeps them off it.
	// The runtime's signal for preemption must get through.
	pid, tid := os.Getpid(), unix.Gettid()
	f.on(unix.SYS_TGKILL, ifArg(0, ifArg(2, allow(), int(unix.SIGURG)), pid))
	f.all(ifArg(0, fail(unix.EPERM), pid, tid), signalCalls...)
	f.all(ifArg(0, fail(unix.EPERM), pid, tid), tuningCalls...)
	f.on(unix.SYS_SETPGID, ifArg(1, fail(unix.EPERM), pid))
	for call, process := range priorityCalls {
		other := allow()
		if tier == Landlock {
			other = askBroker()
		}
		f.on(call, ifArg(1, fail(unix.EPERM), pid, tid), ifArg(0, append(ifArg(1, allow(), 0), other...), process), fail(unix.EPERM))
	}

	if tier == Namespaces || s.Network == HostNetwork {
		// Other families, such as vsock, reach past a network namespace.
		f.on(unix.SYS_SOCKET, ifArg(0, allow(), unix.AF_INET, unix.AF_INET6),
			ifArg(0, ifArg(2, allow(), unix.NETLINK_ROUTE), unix.AF_NETLINK))
	}
	if s.Network == Internet {
		f.on(unix.SYS_CONNECT, askBroker())
	}
	if tier == Namespaces {
		// Abstract Unix sockets belong to the network namespace.
		if s.Network == HostNetwork && abi < abiScopes {
			f.shareNetwork(abi)
		}
		f.on(unix.SYS_SOCKET, ifArg(0, allow(), unix.AF_UNIX), fail(unix.EAFNOSUPPORT))
		return f
	}
	if len(s.View.Cards) > 0 {
		// The requests of NVIDIA's driver have the type F, and those of its unified memory have none.
		f.on(unix.SYS_IOCTL, ifBits(1, 0xff00, 'F'<<8, allow()), ifBits(1, 0xcffff800, 0, allow()))
	}
	f.shareProcesses(abi)
	f.shareNetwork(abi)
	f.shareFiles(abi)
	return f
}

// shareProcesses keeps a task from the other processes of the same user.
func (f filter) shareProcesses(abi int) {
	if abi < abiScopes {
		f.all(askBroker(), signalCalls...)
	}
	f.all(append(ifArg(0, allow(), 0), askBroker()...), tuningCalls...)
	f.on(unix.SYS_FCNTL, ifArg(1, fail(unix.EPERM), unix.F_SETOWN, unix.F_SETOWN_EX, unix.F_SETLEASE))
	f.all(fail(unix.ENOSYS), unix.SYS_PIDFD_SEND_SIGNAL, unix.SYS_PROCESS_MRELEASE,
		unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL,
		unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL)
}

// shareNetwork keeps a task off the host's network and sockets.
func (f filter) shareNetwork(abi int) {
	if abi >= abiUnixSocket {
		f.all(ifArg(0, allow(), unix.AF_UNIX), unix.SYS_SOCKET, unix.SYS_SOCKETPAIR)
	} else {
		// A pair of datagram sockets could send to any path.
		const kind = 0xf
		f.on(unix.SYS_SOCKETPAIR, ifArg(0, append(ifBits(1, kind, unix.SOCK_STREAM, allow()), ifBits(1, kind, unix.SOCK_SEQPACKET, allow())...), unix.AF_UNIX))
	}
	f.all(fail(unix.EACCES), unix.SYS_SOCKET, unix.SYS_SOCKETPAIR)
}

// shareFiles covers what Landlock does not.
func (f filter) shareFiles(abi int) {
	for call := range fileCalls {
		f.on(call, askBroker())
	}
	f.all(fail(unix.EOPNOTSUPP), unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT,
		unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR, unix.SYS_REMOVEXATTRAT, unix.SYS_FILE_SETATTR,
		unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_GETXATTRAT)
	f.all(fail(unix.ENOSYS), unix.SYS_INOTIFY_INIT1, unix.SYS_INOTIFY_ADD_WATCH)
	f.all(fail(unix.ENOSYS), oldTimeCalls...)
	// File systems have many requests that change a file which is open only for reading.
	const fionbio, fionclex, fioclex = 0x5421, 0x5450, 0x5451
	f.on(unix.SYS_IOCTL, ifArg(1, allow(), unix.TIOCINQ, fionbio, fionclex, fioclex, unix.FICLONE, unix.FICLONERANGE), fail(unix.ENOTTY))

	if abi < abiTruncate {
		f.on(unix.SYS_TRUNCATE, fail(unix.EACCES))
		f.on(unix.SYS_OPENAT2, fail(unix.ENOSYS))
	}
	for call, c := range shmCalls {
		ask := askBroker()
		if c.kind == shmOpen {
			flags := c.path + 1
			if abi < abiTruncate {
				const mask = unix.O_TRUNC | unix.O_ACCMODE
				f.on(call, ifBits(flags, mask, unix.O_TRUNC, fail(unix.EACCES)), ifBits(flags, mask, mask, fail(unix.EACCES)))
			}
			// The flags of shm_open and sem_open, which spare most other opens the detour.
			const fresh = unix.O_RDWR | unix.O_EXCL
			ask = append(ifBits(flags, unix.O_NOFOLLOW|unix.O_DIRECTORY|unix.O_PATH, unix.O_NOFOLLOW, ask), ifBits(flags, fresh, fresh, ask)...)
		}
		if c.path > 0 {
			ask = ifArg(0, ask, unix.AT_FDCWD)
		}
		f.on(call, ask)
	}
}
