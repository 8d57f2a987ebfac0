//go:build linux && (amd64 || arm64)

package sandbox

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// These tests aim only at files, processes and listeners of their own, which belong to the tasks'
// user, so that nothing but the sandbox is in the way.

func testFilesConfined(t *testing.T, f *fixture) {
	f.needsConfinement()
	f.needs("python3")
	outside := t.TempDir()
	must(t, os.Mkdir(f.state+"/other-job", 0o755))
	f.mkdir("sibling")
	shared := f.system + "/shared"
	secrets := []string{f.state + "/key", f.state + "/other-job/input", f.job + "/sibling/input", outside + "/notes"}
	long := time.Unix(1e9, 0)
	for _, path := range append(secrets, shared) {
		f.write(path, "content", 0o644)
		must(t, os.Chtimes(path, long, long))
	}
	f.give(f.system)

	f.prints("content", []string{"cat", f.inner(shared)})
	f.refuses(`touch "$1/new"`, f.inner(f.system))
	f.refuses(`cat ../sibling/input`)
	f.prints("", sh(`find /etc -type f ! -perm -o+r -exec sh -c 'true <"$1" && echo "$1"' sh {} \; 2>/dev/null; true`))
	f.refuses(`ls "$1" | grep key`, f.inner(f.state))
	f.refuses(`mv "$PWD" "$PWD.moved"`)
	for _, path := range secrets {
		f.refuses(`cat "$1" || cat "$2" || cat "/proc/$PPID/root$2"`, f.inner(path), path)
	}
	for _, path := range append(secrets, shared) {
		f.refuses(`ln -sf "$1" link; for p in "$1" link; do
			(echo x >>"$p") || chmod 600 "$p" || touch -c -m -r . "$p" && [ -e "$p" ] && exit; done; ln "$1" hard || mv "$1" "$1.moved"`, f.inner(path))
		f.prints("", []string{"python3", "-Sc", `
import os, sys
p = sys.argv[1]
for change in [lambda: os.truncate(p, 0), lambda: os.open(p, os.O_TRUNC), lambda: os.fchmod(os.open(p, 0), 0o600),
        lambda: os.utime(os.open(p, 0)), lambda: os.setxattr(p, "user.x", b"x"), lambda: os.unlink(p)]:
    try: change(); print("changed")
    except OSError: pass`, f.inner(path)})
		if info, err := os.Stat(path); err != nil || info.Size() != 7 || info.Mode() != 0o644 || !info.ModTime().Equal(long) {
			t.Errorf("%s has changed: %+v, %v", path, info, err)
		}
	}
	shm, err := os.CreateTemp("/dev/shm", "sandbox-test")
	must(t, err)
	defer os.Remove(shm.Name())
	defer shm.Close()
	f.give(shm.Name())
	f.refuses(`cat "$1" || rm "$1" || dd iflag=nofollow if="$1"`, shm.Name())
}

func TestHomeBelowSystemDirectoryIsHidden(t *testing.T) {
	system, err := realPath(t.TempDir())
	must(t, err)
	must(t, os.Mkdir(system+"/home", 0o755))
	for home, want := range map[string]string{system + "/home": "[" + system + "/home]", system: "[]", "/": "[]"} {
		t.Setenv("HOME", home)
		if got := fmt.Sprint(newView(Config{}, []string{system}).Hidden); got != want {
			t.Errorf("with the home %s, hidden is %s", home, got)
		}
	}
}

func testProcessesConfined(t *testing.T, f *fixture) {
	f.needsConfinement()
	f.needs("renice", "prlimit", "taskset")
	neighbour := exec.Command("sleep", "600")
	neighbour.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if uid, gid, foreign := Owner(f.tier); foreign {
		neighbour.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	must(t, neighbour.Start())
	defer func() { _, _ = neighbour.Process.Kill(), neighbour.Wait() }()
	attempts := []string{`kill -KILL $1`, `renice -n 19 -p $1`, `prlimit --pid $1 --nofile=9`, `cat /proc/$1/environ`, `readlink /proc/$1/cwd`}
	// Inside a namespace, a low id of the host's may name one of the task's own processes.
	if pid := neighbour.Process.Pid; f.tier == Landlock || pid > 100 {
		for _, script := range append(attempts, `kill -s KILL -- -$1`) {
			f.refuses(script, strconv.Itoa(pid))
		}
	}
	for _, script := range attempts {
		f.refuses(`set -- $PPID; ` + script)
	}
	// No thread of the helper lets the task end it.
	f.prints("", sh(`for t in $(ls /proc/$PPID/task); do kill -TERM $t; kill -QUIT $t; kill -KILL $t; done 2>/dev/null; true`))
	f.prints("19", sh(`sleep 60 & renice -n 19 -p $! >/dev/null; prlimit --pid $! --nofile=9; cut -d" " -f19 /proc/$!/stat`))
}

func testNetworkConfined(t *testing.T, f *fixture) {
	f.needsConfinement()
	f.needs("python3")
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	defer udp.Close()
	stream, err := net.Listen("unix", f.state+"/api")
	must(t, err)
	defer stream.Close()
	datagram, err := net.ListenPacket("unixgram", f.state+"/log")
	must(t, err)
	defer datagram.Close()
	abstract, err := net.Listen("unix", "@"+f.system)
	must(t, err)
	defer abstract.Close()
	f.give(f.state + "/api")
	f.give(f.state + "/log")

	f.prints("", []string{"python3", "-Sc", fmt.Sprintf(`
from socket import *
def udp():
    s = socket(AF_INET, SOCK_DGRAM); s.connect(("127.0.0.1", %d)); s.send(b"x"); s.settimeout(5)
    try: s.recv(1)
    except timeout: pass
for name, reach in dict(
        udp=udp,
        tcp=lambda: socket().connect(("127.0.0.1", %d)),
        path=lambda: socket(AF_UNIX).connect(%q),
        pair=lambda: socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b"x", %q),
        abstract=lambda: socket(AF_UNIX).connect("\0" + %q)).items():
    try: reach(); print(name)
    except OSError: pass`,
		udp.LocalAddr().(*net.UDPAddr).Port, tcp.Addr().(*net.TCPAddr).Port, f.inner(f.state+"/api"), f.inner(f.state+"/log"), f.system)})
	if f.tier == Namespaces {
		f.prints("", []string{"python3", "-Sc", `from socket import *; s = create_server(("127.0.0.1", 0)); create_connection(s.getsockname())`})
	}
}

func testKernelConfined(t *testing.T, f *fixture) {
	f.needsConfinement()
	f.needs("unshare", "ipcmk", "ipcs", "python3", "gcc")
	f.prints("CapPrm:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2", sh(`grep -E '^(CapPrm|NoNewPrivs|Seccomp):' /proc/self/status`))
	f.refuses("unshare --user true")
	f.prints(fmt.Sprint(int(unix.ENOSYS)), []string{"python3", "-Sc", fmt.Sprintf(
		`import ctypes; ctypes.CDLL(None, use_errno=True).syscall(%d, 0, 0); print(ctypes.get_errno())`, unix.SYS_IO_URING_SETUP)})
	if f.tier == Namespaces {
		for _, object := range []string{"-M 4096", "-S 1", "-Q"} {
			f.prints("1", sh("ipcmk "+object+" >/dev/null; ipcs | grep -c ^0x"))
		}
	}
	if runtime.GOARCH == "amd64" {
		f.write(f.job+"/a/m.c", `int main(void) { int getpid = 20; __asm__ volatile("int $0x80" : "+a"(getpid)); }`, 0o644)
		f.prints("", []string{"gcc", "m.c"})
		if r := f.run(Task{Argv: []string{"./a.out"}}); r.Cause != Signalled {
			t.Errorf("a 32-bit system call gave %+v", r)
		}
	}
}
