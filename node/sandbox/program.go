package sandbox

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Programs lists, in order, the names of the executables on a task's PATH.
func Programs() []string { return programsIn(filepath.SplitList(defaultPath()), "") }

// programsIn leaves out links that lead neither to a system directory nor into share.
func programsIn(dirs []string, share string) []string {
	var names []string
	for _, dir := range dirs {
		if real, err := realPath(dir); err != nil || real != dir && slices.Contains(dirs, real) {
			continue
		}
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			path := filepath.Join(dir, e.Name())
			if e.Type()&fs.ModeSymlink != 0 && !reachable(path, share) {
				continue
			}
			if info, err := os.Stat(path); err == nil && executable(info) {
				names = append(names, strings.TrimSuffix(e.Name(), programSuffix))
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// environ is a task's whole environment.
func environ(home, tmp string, extra ...[]string) []string {
	env := append(systemEnv(tmp), "PATH="+defaultPath(), "HOME="+home, "TMPDIR="+tmp)
	for _, list := range extra {
		env = append(env, list...)
	}
	return lastValues(env)
}

// lastValues keeps the later of two values for one name.
func lastValues(env []string) []string {
	seen := make(map[string]bool, len(env))
	slices.Reverse(env)
	env = slices.DeleteFunc(env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		replaced := seen[name]
		seen[name] = true
		return replaced
	})
	slices.Reverse(env)
	return env
}

// A command is a task's program as seen from its working directory, dir.
type command struct {
	dir       string
	argv, env []string
	path      string // set by start
}

// start finds the program and calls spawn as execvp would. If the fault is the command's, it
// returns the Exit that says so.
func (c *command) start(spawn func(path string, argv []string) error) (*Exit, error) {
	if c.path = c.lookPath(); c.path == "" {
		hint := ""
		if info, err := os.Stat(c.abs(c.argv[0])); err == nil && !info.IsDir() {
			hint = fmt.Sprintf("; to run the file of that name, write ./%s", c.argv[0])
		}
		return new(notStarted(127, "%s: command not found%s", c.argv[0], hint)), nil
	}
	err := spawn(c.path, c.argv)
	// A process that the node forks holds a freshly written program open until its own exec.
	for wait := time.Millisecond; errors.Is(err, syscall.ETXTBSY) && wait < 2*time.Second; wait *= 2 {
		time.Sleep(wait)
		err = spawn(c.path, c.argv)
	}
	if err == nil {
		return nil, nil
	}
	head := c.head()
	if errors.Is(err, syscall.ENOEXEC) && !bytes.HasPrefix(head, []byte("#!")) && !bytes.Contains(head, []byte{0}) && !hasCRLF(head) {
		err = spawn("/bin/sh", append([]string{"/bin/sh", c.path}, c.argv[1:]...))
		if err == nil {
			return nil, nil
		}
	}
	for _, ours := range []error{syscall.EAGAIN, syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE, syscall.ETXTBSY} {
		if errors.Is(err, ours) {
			return nil, fmt.Errorf("starting a process: %w", err)
		}
	}
	return new(c.explain(err, head)), nil
}

func (c *command) abs(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return c.dir + string(filepath.Separator) + path
}

func (c *command) lookPath() string {
	name := c.argv[0]
	if filepath.Base(name) != name {
		return name
	}
	if filepath.Ext(name) == "" {
		name += programSuffix
	}
	var search, unusable string
	for _, entry := range c.env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			search = value
		}
	}
	for dir := range strings.SplitSeq(search, string(filepath.ListSeparator)) {
		path := c.abs(filepath.Join(dir, name))
		info, err := os.Stat(path)
		if err != nil || info.IsDir() {
			continue
		}
		if executable(info) {
			return path
		}
		unusable = path
	}
	return unusable
}

// head returns the first bytes of the program, or none if it cannot be read.
func (c *command) head() []byte {
	if info, err := os.Stat(c.abs(c.path)); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, err := os.Open(c.abs(c.path))
	if err != nil {
		return nil
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(f, 256))
	return head
}

func hasCRLF(head []byte) bool {
	line, _, _ := bytes.Cut(head, []byte("\n"))
	return bytes.HasSuffix(line, []byte("\r")) && !bytes.Contains(line, []byte{0})
}

func (c *command) crlf() Exit {
	return notStarted(126, "%s has Windows (CRLF) line endings; convert it with dos2unix", c.argv[0])
}

// explain turns the terse error of exec into the real cause.
func (c *command) explain(err error, head []byte) Exit {
	name := c.argv[0]
	if errno := syscall.Errno(0); errors.As(err, &errno) {
		err = errno
	}
	info, statErr := os.Stat(c.abs(c.path))
	system := builtFor(head)
	line, _, _ := bytes.Cut(head, []byte("\n"))
	interpreter, isScript := bytes.CutPrefix(line, []byte("#!"))
	switch {
	case errors.Is(err, syscall.E2BIG):
		return notStarted(126, "%s: the arguments and environment are too long", name)
	case errors.Is(err, syscall.EINVAL):
		return notStarted(126, "%s: an argument or variable holds a NUL byte", name)
	case errors.Is(statErr, fs.ErrNotExist):
		return notStarted(127, "%s: no such file", name)
	case statErr != nil:
	case info.IsDir():
		return notStarted(126, "%s is a directory", name)
	case !executable(info):
		return notStarted(126, "%s is not executable; run chmod +x on it", name)
	case hasCRLF(head):
		return c.crlf()
	case isScript:
		return notStarted(126, "%s: bad interpreter %q: %v", name, bytes.TrimSpace(interpreter), err)
	case system != "" && system != runtime.GOOS+"/"+runtime.GOARCH && system != runtime.GOOS:
		return notStarted(126, "%s is built for %s, and this machine is %s/%s", name, system, runtime.GOOS, runtime.GOARCH)
	case errors.Is(err, fs.ErrNotExist):
		return notStarted(126, "%s needs a dynamic loader that this machine lacks; link it statically", name)
	}
	return notStarted(126, "%s: %v", name, err)
}

// ended corrects the exit of a script that env could not start, because "#!/usr/bin/env sh\r" names
// no program.
func (c *command) ended(exit Exit) Exit {
	if exit.Cause == Exited && exit.Code == 127 && hasCRLF(c.head()) {
		return c.crlf()
	}
	return exit
}

// builtFor names the system that a binary is for, or is empty.
func builtFor(head []byte) string {
	switch {
	case bytes.HasPrefix(head, []byte("\x7fELF")) && len(head) >= 20:
		machines := map[uint16]string{3: "386", 21: "ppc64le", 40: "arm", 62: "amd64", 183: "arm64", 243: "riscv64"}
		if arch, ok := machines[binary.LittleEndian.Uint16(head[18:])]; ok {
			return "linux/" + arch
		}
		return "another processor"
	case bytes.HasPrefix(head, []byte("\xcf\xfa\xed\xfe")), bytes.HasPrefix(head, []byte("\xca\xfe\xba\xbe")):
		return "darwin"
	case bytes.HasPrefix(head, []byte("MZ")):
		return "windows"
	case bytes.HasPrefix(head, []byte("\x00asm")):
		return "WebAssembly"
	}
	return ""
}

func notStarted(code int, format string, args ...any) Exit {
	return Exit{Cause: NotStarted, Code: code, Detail: fmt.Sprintf(format, args...)}
}

func exitOf(status syscall.WaitStatus) Exit {
	if status.Signaled() {
		sig := status.Signal()
		return Exit{Cause: Signalled, Code: 128 + int(sig), Detail: fmt.Sprintf("ended by signal %d (%v)", int(sig), sig)}
	}
	return Exit{Cause: Exited, Code: status.ExitStatus()}
}
