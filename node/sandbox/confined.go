//go:build linux && (amd64 || arm64)

package sandbox

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// The node sends a helper one setup and then requests, and gets a reply to each. Closing the socket
// makes the helper kill its task and end, so cancelling and the node's death are one case.
type (
	setup struct {
		Tier    Tier
		Dir     string
		Scratch scratch
		View    view
		ABI     int // the Landlock ABI to use; 0 for none
		Network Network
		// NameServers are those that the relay reaches.
		NameServers []netip.AddrPort
	}
	request struct {
		Dir       string
		Inode     uint64 // of Dir, which may have been made anew under the same name
		Argv, Env []string
	}
	reply struct {
		Exit   Exit
		Err    string
		Spent  bool // the task left something that the helper cannot remove
		Killed bool // because the node hung up
	}
)

// The helper's descriptors.
const (
	socketFD = 3 + iota
	stdoutFD
	stderrFD
	relayFD
)

const helperName = "peergrid-sandbox"

// confinedCell is the node's end of a helper.
type confinedCell struct {
	dir       string
	home, tmp string
	env       []string
	relay     *relay // nil unless the network is Internet
	process   *os.Process
	socket    *os.File
	enc       *gob.Encoder
	dec       *gob.Decoder
	// pipes carry stdout and stderr. They outlive tasks: once a task's processes are dead, what is in
	// them is the rest of its output.
	pipes [2]*os.File
	chunk [64 << 10]byte
}

func startConfined(cfg Config, s scratch) (cell, error) {
	return startHelper(cfg, setup{Scratch: s, View: newView(cfg, systemDirs), ABI: landlockABI()})
}

func startHelper(cfg Config, s setup) (_ cell, err error) {
	s.Tier, s.Dir, s.Network = cfg.Tier, cfg.Dir, cfg.Network
	if s.View.Cards, err = gpuDevices(cfg.GPUs); err != nil {
		return nil, err
	}
	if s.Network == Internet {
		s.NameServers = nameServers()
	}
	if s.Tier == Landlock && s.ABI == 0 {
		return nil, errors.New("the kernel offers no Landlock, or only its first version")
	}
	c := &confinedCell{dir: s.Dir, home: s.View.place(innerHome), tmp: s.View.place(innerTmp)}
	if len(cfg.GPUs) > 0 {
		c.env = []string{gpuEnv(cfg.GPUs)}
	}
	if s.Tier == Landlock {
		c.home, c.tmp = s.Scratch.path("home"), s.Scratch.path("tmp")
	}
	err = c.spawn(s)
	if err == nil {
		c.enc, c.dec = gob.NewEncoder(c.socket), gob.NewDecoder(c.socket)
		err = c.enc.Encode(s)
	}
	if err == nil {
		_, err = c.await(io.Discard, io.Discard)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *confinedCell) spawn(s setup) error {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("socketpair: %w", err)
	}
	c.socket = os.NewFile(uintptr(pair[0]), "helper")
	files := []*os.File{null, null, os.Stderr, os.NewFile(uintptr(pair[1]), "node")}
	defer files[socketFD].Close()
	uid, gid, _ := Owner(s.Tier)
	for i := range c.pipes {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return fmt.Errorf("pipe: %w", err)
		}
		c.pipes[i] = os.NewFile(uintptr(ends[0]), "output")
		in := os.NewFile(uintptr(ends[1]), "output")
		defer in.Close()
		files = append(files, in)
		// Opening /dev/stdout needs the rights to the pipe.
		if err := errors.Join(in.Chown(uid, gid), unix.SetNonblock(ends[0], true)); err != nil {
			return err
		}
	}
	if s.Network == Internet {
		var end *os.File
		if c.relay, end, err = startRelay(s.NameServers); err != nil {
			return fmt.Errorf("starting the relay: %w", err)
		}
		defer end.Close()
		files = append(files, end)
	}
	c.process, err = os.StartProcess("/proc/self/exe", []string{helperName}, &os.ProcAttr{
		Dir: "/", Env: []string{"GOMAXPROCS=2"}, Files: files, Sys: helperAttr(s.Tier, s.Network),
	})
	return err
}

func helperAttr(tier Tier, network Network) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setsid: true}
	if tier != Namespaces {
		return attr
	}
	attr.Cloneflags = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	if network != HostNetwork {
		attr.Cloneflags |= unix.CLONE_NEWNET
	}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE}
	}
	return attr
}

func (c *confinedCell) run(ctx context.Context, t Task, w *watch) (Exit, bool, error) {
	dir := filepath.Join(c.dir, t.Dir)
	var stat unix.Stat_t
	if err := unix.Lstat(dir, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return Exit{}, true, fmt.Errorf("sandbox: %s is not a directory", dir)
	}
	req := request{Dir: t.Dir, Inode: stat.Ino, Argv: t.Argv, Env: environ(c.home, c.tmp, c.env, t.Env)}
	if err := c.enc.Encode(&req); err != nil {
		return Exit{}, false, fmt.Errorf("sandbox: the helper has died: %w", err)
	}
	w.follow(tree{root: c.process.Pid}, t)
	if c.relay != nil {
		defer c.relay.reset()
	}
	stop := context.AfterFunc(ctx, c.hangUp)
	rep, err := c.await(t.Stdout, t.Stderr)
	cancelled := !stop()
	var failed writeError
	switch {
	case err == nil && rep.Killed:
		return rep.Exit, false, context.Cause(ctx)
	case err == nil:
		return rep.Exit, !cancelled && !rep.Spent, nil
	case errors.As(err, &failed):
		return Exit{}, false, failed.error
	case cancelled:
		return Exit{}, false, context.Cause(ctx)
	}
	return Exit{}, false, fmt.Errorf("sandbox: %w", err)
}

type writeError struct{ error }

// await passes output on until the helper replies. It waits in its own thread, since a turn through the runtime's poller
// costs as much as a twentieth of a short task.
func (c *confinedCell) await(stdout, stderr io.Writer) (reply, error) {
	writers := [2]io.Writer{stdout, stderr}
	var rep reply
	var fds [3]unix.PollFd
	// The socket is looked at first, so once it has the reply, a pipe that seems empty stays so.
	for i, f := range []*os.File{c.socket, c.pipes[0], c.pipes[1]} {
		fds[i] = unix.PollFd{Fd: int32(f.Fd()), Events: unix.POLLIN}
	}
	for {
		if _, err := unix.Poll(fds[:], -1); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return rep, err
		}
		if fds[0].Revents != 0 {
			break
		}
		if err := c.forward(fds[1:], writers, false); err != nil {
			return rep, err
		}
	}
	if err := c.dec.Decode(&rep); err != nil {
		return rep, fmt.Errorf("the helper has died: %w", err)
	} else if rep.Err != "" {
		return rep, errors.New(rep.Err)
	}
	return rep, c.forward(fds[1:], writers, true)
}

// forward passes on one chunk of each pipe that is ready, or all that is in it.
func (c *confinedCell) forward(pipes []unix.PollFd, to [2]io.Writer, all bool) error {
	for i, pipe := range pipes {
		for more := pipe.Revents != 0; more; more = all {
			n, _ := unix.Read(int(pipe.Fd), c.chunk[:]) // it never waits, so it fails only when empty
			if n <= 0 {
				break
			}
			if _, err := to[i].Write(c.chunk[:n]); err != nil {
				return writeError{err}
			}
		}
	}
	return nil
}

func (c *confinedCell) hangUp() {
	if conn, err := c.socket.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
	}
}

func (c *confinedCell) close() {
	if c.process != nil {
		c.hangUp()
		_, _ = c.process.Wait()
	}
	for _, f := range []*os.File{c.socket, c.pipes[0], c.pipes[1]} {
		f.Close() // nil after a failed start
	}
}
