//go:build linux && (amd64 || arm64)

package sandbox

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// TestNetworks runs in two network namespaces of its own, joined to each other and to nothing else:
// one is the volunteer's machine, and the other has all the other addresses.
func TestNetworks(t *testing.T) {
	if _, err := exec.LookPath("ip"); err != nil || os.Geteuid() != 0 {
		t.Skip("making network namespaces needs root and ip")
	}
	if best, why := Probe(); best != Namespaces {
		t.Skip(why)
	}
	for _, uid := range []string{"0", "1234"} {
		cmd := exec.Command("/proc/self/exe", "-test.run=^TestNetworksProcess$", "-test.v")
		cmd.Env = append(os.Environ(), "SANDBOX_TEST_UID="+uid, "TMPDIR=/tmp")
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS}
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestNetworksProcess/namespaces/the_internet") {
			t.Errorf("as uid %s: %v\n%s", uid, err, out)
		}
	}
}

func ip(t *testing.T, commands string) {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(commands + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%s: %v: %s", commands, err, out)
	}
}

// echoOn serves port 80 of every address of the calling thread's namespace.
func echoOn(t *testing.T) {
	l, err := net.Listen("tcp4", ":80")
	if err != nil {
		t.Error(err)
		return
	}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() { _, _ = io.Copy(conn, conn); conn.Close() }()
		}
	}()
}

func buildNetwork(t *testing.T) {
	if links, err := net.Interfaces(); err != nil || len(links) > 0 && links[0].Flags&net.FlagUp != 0 {
		t.Fatal("this is no new network namespace")
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	near := unix.Gettid()
	elsewhere(func() {
		runtime.LockOSThread() // the thread ends, and its listener keeps the namespace
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			t.Error(err)
			return
		}
		ip(t, fmt.Sprintf(`link add far type veth peer name near netns %d
			link set far up
			link set lo up
			address add 198.51.100.1/24 dev far
			address add 203.0.113.5/32 dev far
			address add 10.1.2.3/32 dev far
			address add 169.254.7.7/32 dev far`, near))
		echoOn(t)
	})
	ip(t, "link set lo up\nlink set near up\naddress add 198.51.100.2/24 dev near\nroute add default via 198.51.100.1")
	echoOn(t)

	// The name server, on the volunteer's loopback, has one answer for every question.
	dns, err := net.ListenPacket("udp4", "127.0.0.53:53")
	must(t, err)
	go func() {
		buf := make([]byte, 512)
		for n, from, err := dns.ReadFrom(buf); err == nil; n, from, err = dns.ReadFrom(buf) {
			buf[2], buf[3], buf[7] = 0x81, 0x80, 1
			_, _ = dns.WriteTo(append(buf[:n:n], 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 203, 0, 113, 5), from)
		}
	}()
	conf, err := os.CreateTemp("", "resolv")
	must(t, err)
	defer os.Remove(conf.Name())
	defer conf.Close()
	_, err = conf.WriteString("nameserver 127.0.0.53\noptions timeout:1 attempts:1\n")
	must(t, err)
	must(t, conf.Chmod(0o644))
	must(t, unix.Mount(conf.Name(), "/etc/resolv.conf", "", unix.MS_BIND, ""))
	t.Cleanup(func() { _ = unix.Unmount("/etc/resolv.conf", unix.MNT_DETACH) })
}

func TestNetworksProcess(t *testing.T) {
	var uid int
	if _, err := fmt.Sscan(os.Getenv("SANDBOX_TEST_UID"), &uid); err != nil {
		t.Skip("runs only as a child of another test")
	}
	buildNetwork(t)
	must(t, syscall.Setgid(uid))
	must(t, syscall.Setuid(uid))
	must(t, unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
	abstract, err := net.Listen("unix", "@volunteer")
	must(t, err)
	defer abstract.Close()
	const script = `
from socket import *
import threading
for host in "203.0.113.5 ::ffff:203.0.113.5 grid.test 10.1.2.3 169.254.7.7 198.51.100.1 198.51.100.2 127.0.0.1 0.0.0.0".split():
    try:
        if host == "grid.test": gethostbyname(host) == "203.0.113.5" or exit(1); print(host); continue
        s, data = create_connection((host, 80), 20), b"x" * 1000000
        threading.Thread(target=lambda: (s.sendall(data), s.shutdown(SHUT_WR))).start()
        print(host if s.makefile("rb").read() == data else "broken")
    except OSError: pass
try: socket(AF_UNIX).connect("\0volunteer"); print("abstract")
except OSError: pass`
	const public = "203.0.113.5 ::ffff:203.0.113.5 grid.test"
	for _, v := range variants[:4] {
		t.Run(v.name, func(t *testing.T) {
			for _, network := range append(Networks(Native, v.tier), NoNetwork) {
				t.Run(network.String(), func(t *testing.T) {
					f := v.open(t, func(cfg *Config) { cfg.Network = network })
					f.needs("python3")
					want := map[Network]string{Internet: public, HostNetwork: public + " 10.1.2.3 169.254.7.7 198.51.100.1 198.51.100.2 127.0.0.1 0.0.0.0"}[network]
					for range 2 { // the second task has the first one's cell
						f.prints(strings.ReplaceAll(want, " ", "\n"), []string{"python3", "-Sc", script})
					}
					if network == Internet {
						f.prints("", []string{"python3", "-Sc", `from socket import *; s = create_server(("127.0.0.1", 0)); create_connection(s.getsockname())`})
					}
				})
			}
		})
	}
}

func TestNetworkThatCannotBeEnforced(t *testing.T) {
	for _, tier := range []Tier{Landlock, None} {
		if _, err := Open(Config{Tier: tier, Dir: t.TempDir(), Network: Internet}); err == nil || !strings.Contains(err.Error(), "cannot give") {
			t.Errorf("%s gave %v", tier, err)
		}
	}
}
