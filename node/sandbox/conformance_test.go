//go:build linux && (amd64 || arm64)

package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

type testCase struct {
	name string
	test func(*testing.T, *fixture)
}

// TestConformance holds every runtime and tier to the same behaviour.
func TestConformance(t *testing.T) {
	forAll := []testCase{
		{"basics", testBasics},
		{"cancelled", testCancelled},
		{"cpu", testCPU},
		{"process-limit", testProcessLimit},
		{"disk", testDisk},
		{"output-limit", testOutputLimit},
		{"pause", testPause},
		{"shares", testShares},
		{"conda", testConda},
		{"gpus", testGPUs},
		{"node-killed", testNodeKilled},
	}
	// These lean on the host's programs.
	forNative := []testCase{
		{"exits", testExits},
		{"not-started", testNotStarted},
		{"environment", testEnvironment},
		{"tools", testTools},
		{"python", testPython},
		{"compiler", testCompiler},
		{"temporary-files", testTemporaryFiles},
		{"directories", testDirectories},
		{"concurrent", testConcurrent},
		{"output", testOutput},
		{"timeout", testTimeout},
		{"memory", testMemory},
		{"cgroup", testCgroup},
		{"leftovers", testLeftovers},
		{"interruptions", testInterruptions},
		{"helper-killed", testHelperKilled},
		{"files", testFilesConfined},
		{"processes", testProcessesConfined},
		{"network", testNetworkConfined},
		{"kernel", testKernelConfined},
	}
	for _, v := range variants {
		t.Run(v.name, func(t *testing.T) {
			t.Parallel()
			cases := forAll
			if v.runtime == "" {
				cases = slices.Concat(forAll, forNative)
			}
			for _, c := range cases {
				t.Run(c.name, func(t *testing.T) {
					t.Parallel()
					c.test(t, v.open(t))
				})
			}
		})
	}
}

func testExits(t *testing.T, f *fixture) {
	for _, c := range []struct {
		script string
		cause  Cause
		code   int
	}{
		{"true", Exited, 0},
		{"exit 3", Exited, 3},
		{"exit 127", Exited, 127},
		{"kill $$; sleep 60", Signalled, 143},
		{"kill -ABRT $$; sleep 60", Signalled, 134},
		{"kill -HUP $$; sleep 60", Signalled, 129},
		{"kill -KILL $$", Signalled, 137},
		{"kill 0; sleep 60", Signalled, 143},
		{"sleep 60 & kill -KILL $!; wait $!", Exited, 137},
		{"timeout 0.01 sleep 60", Exited, 124},
	} {
		if r := f.run(Task{Argv: sh(c.script)}); r.Cause != c.cause || r.Code != c.code {
			t.Errorf("%s: got %+v, want %v with %d", c.script, r, c.cause, c.code)
		}
	}
	f.prints("y\n141", sh(`(yes; echo $? >status) | head -1; cat status; rm status`))
	f.prints("", sh("ls -A")) // no core file
}

func testNotStarted(t *testing.T, f *fixture) {
	binary, err := os.ReadFile("/bin/true")
	must(t, err)
	foreign := slices.Clone(binary)
	foreign[18] = 243
	for _, c := range []struct {
		content string
		mode    os.FileMode
		argv    []string
		code    int
		detail  string
	}{
		{argv: []string{"no-such-program"}, code: 127, detail: "no-such-program: command not found"},
		{argv: []string{"./missing"}, code: 127, detail: "no such file"},
		{argv: []string{""}, code: 127, detail: "empty"},
		{argv: []string{"/usr"}, code: 126, detail: "is a directory"},
		{argv: []string{"true", "a\x00b"}, code: 126, detail: "NUL"},
		{argv: []string{"true", strings.Repeat("x", 4<<20)}, code: 126, detail: "too long"},
		{"#!/bin/sh\n", 0o755, []string{"p"}, 127, "write ./p"},
		{"#!/bin/sh\n", 0o644, []string{"./p"}, 126, "not executable"},
		{"#!/no/such\n", 0o755, []string{"./p"}, 126, `bad interpreter "/no/such"`},
		{"#!/bin/sh\r\ntrue\r\n", 0o755, []string{"./p"}, 126, "CRLF"},
		{"#!/usr/bin/env sh\r\ntrue\r\n", 0o755, []string{"./p"}, 126, "CRLF"},
		{string(foreign), 0o755, []string{"./p"}, 126, "built for linux/riscv64"},
		{"MZ\x90\x00", 0o755, []string{"./p"}, 126, "built for windows"},
		{strings.Replace(string(binary), "/ld-", "/no-", 1), 0o755, []string{"./p"}, 126, "dynamic loader"},
	} {
		must(t, os.RemoveAll(f.job+"/a/p"))
		if c.content != "" {
			f.write(f.job+"/a/p", c.content, c.mode)
		}
		if r := f.run(Task{Argv: c.argv}); r.Cause != NotStarted || r.Code != c.code || !strings.Contains(r.Detail, c.detail) {
			t.Errorf("got %+v, want %d and %q", r, c.code, c.detail)
		}
	}
	f.write(f.job+"/a/bare", `echo "$1"`, 0o755)
	f.prints("no first line", []string{"./bare", "no first line"})
}

func testEnvironment(t *testing.T, f *fixture) {
	r := f.run(Task{Argv: []string{"env"}, Env: []string{"A=1", "LANG=C", "A=2 \xff"}})
	var names []string
	for line := range strings.Lines(r.stdout) {
		name, _, _ := strings.Cut(line, "=")
		names = append(names, name)
	}
	if !slices.Equal(names, []string{"PATH", "HOME", "TMPDIR", "LANG", "A"}) || !strings.HasSuffix(r.stdout, "LANG=C\nA=2 \xff\n") {
		t.Errorf("the environment is %q", r.stdout)
	}
	f.prints("", []string{"cat"})
	if f.tier != None { // which passes on what the node itself inherited
		f.prints("0\n1\n2\n3", []string{"ls", "/proc/self/fd"})
	}
	f.prints("", sh(`until [ "$(nice)" -ge 10 ]; do sleep 0.01; done`))
}

func testTools(_ *testing.T, f *fixture) {
	f.needs("gzip", "tar", "ps")
	f.prints("text", sh(`echo text >f; gzip f; gunzip f.gz; cat f`))
	f.prints("751 1000000000", sh(`set -e; mkdir d; touch -d @1000000000 d/f; chmod 751 d/f; ln -s f d/l; cp -a d e; tar cf t e; rm -r e
		tar xpf t; mv e/f "$TMPDIR"; stat -c '%a %Y' "$TMPDIR/f"`))
	f.prints("b", sh(`echo a >s; sed -i s/a/b/ s; cat s`))
	f.prints("out\nerr\n8", sh(`echo out >/dev/stdout; (echo err >/dev/stderr) 2>&1; head -c8 /dev/urandom | wc -c; cat /dev/stdin >/dev/null`))
	f.prints("sh", sh(`ps -o comm= -p $$; true`))
	f.prints("", sh(`nice -n 1 true; ulimit -n 100; id -u >/dev/null; [ "$(nproc)" -ge 1 ]; cd "$PWD"`))
}

func testPython(t *testing.T, f *fixture) {
	f.needs("python3")
	f.write(f.job+"/a/sibling.py", "def square(x): return x * x", 0o644)
	f.write(f.job+"/a/main.py", `
import multiprocessing as mp, sibling, tempfile, time
from multiprocessing import shared_memory
if __name__ == "__main__":
    for method in "fork", "spawn":
        with mp.get_context(method).Pool(2) as pool:
            print(sum(pool.map(sibling.square, range(10))))
    p = mp.get_context("fork").Process(target=time.sleep, args=(60,)); p.start(); p.terminate(); p.join(); print(p.exitcode)
    a = shared_memory.SharedMemory(create=True, size=1); b = shared_memory.SharedMemory(a.name)
    a.buf[0] = 7; print(b.buf[0]); a.close(); b.close(); a.unlink()
    tempfile.TemporaryFile().close()
`, 0o644)
	f.prints("285\n285\n-15\n7", []string{"python3", "main.py"})
	if f.tier != Landlock || min(f.abi, landlockABI()) >= abiUnixSocket {
		f.prints("[1]", []string{"python3", "-c", "import multiprocessing as mp; m = mp.Manager(); print(m.list([1]))"})
	}
	if r := f.run(Task{Argv: []string{"python3", "-c", "import os; os.abort()"}}); r.Cause != Signalled || r.Code != 134 {
		t.Errorf("abort gave %+v", r)
	}
	// One task's change to its output does not reach the next.
	f.prints("", []string{"python3", "-c", "import os; os.set_blocking(1, False)"})
	f.prints("True", []string{"python3", "-c", "import os; print(os.get_blocking(1))"})
}

func testCompiler(_ *testing.T, f *fixture) {
	f.needs("gcc")
	f.write(f.job+"/a/m.c", "#include <stdio.h>\nint main(void) { puts(\"built\"); }\n", 0o644)
	f.prints("built\na.out\nm.c", sh("gcc m.c && ./a.out && ls -A"))
}

func testTemporaryFiles(t *testing.T, f *fixture) {
	dirs := `"$TMPDIR" "$HOME"`
	if f.tier == Namespaces {
		dirs += " /tmp /var/tmp /dev/shm"
	}
	for range 2 {
		f.prints("", sh(`for d in `+dirs+` .; do ls -A "$d"; done
			for d in `+dirs+`; do n=$((n+1)); mkdir -p "$d/$n/e"; echo x >"$d/$n/e/f"; ln -s "$PWD" "$d/$n/l"; chmod 0 "$d/$n/e" "$d/$n"; done
			chmod 500 "$HOME"`))
	}
	f.prints("", sh(`: >"$HOME/x"`))
	must(t, f.box.Close())
	if left, _ := filepath.Glob(f.job + "/*"); !slices.Equal(left, []string{f.job + "/a"}) {
		t.Errorf("after Close the job's directory holds %q", left)
	}
}

func testDirectories(t *testing.T, f *fixture) {
	f.mkdir("b c")
	for _, dir := range []string{"a", "b c", "a"} {
		f.run(Task{Dir: dir, Argv: sh(`printf %s "$1" >>f`, dir)})
	}
	f.prints("aa", []string{"cat", "f"})
	must(t, os.RemoveAll(f.job+"/a"))
	f.mkdir("a")
	f.prints("new", sh("touch new; ls"))
	must(t, os.Symlink("a", f.job+"/link"))
	for _, dir := range []string{"", ".", "..", "a/..", "/tmp", "missing", "link"} {
		if _, err := f.box.Run(t.Context(), Task{Dir: dir, Argv: []string{"true"}}); err == nil {
			t.Errorf("a task ran in %q", dir)
		}
	}
	f.prints("new", []string{"ls"})
}

func testConcurrent(t *testing.T, f *fixture) {
	const n = 4
	var tasks sync.WaitGroup
	for i := range n {
		dir := f.mkdir(fmt.Sprint(i))
		tasks.Go(func() {
			var out bytes.Buffer
			argv := sh(`echo $1 >"$TMPDIR/x"; : >wrote; until [ -e go ]; do sleep 0.01; done; cat "$TMPDIR/x"`, dir)
			if exit, err := f.box.Run(t.Context(), Task{Dir: dir, Argv: argv, Stdout: &out}); err != nil || out.String() != dir+"\n" {
				t.Errorf("task %s read %q: %+v, %v", dir, &out, exit, err)
			}
		})
	}
	eventually(t, "all have written", func() bool {
		wrote, _ := filepath.Glob(f.job + "/?/wrote")
		return len(wrote) == n
	})
	for i := range n {
		f.write(fmt.Sprint(f.job, "/", i, "/go"), "", 0o644)
	}
	tasks.Wait()
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

func testOutput(t *testing.T, f *fixture) {
	var want strings.Builder
	for i := range 100_000 {
		fmt.Fprintln(&want, i+1)
	}
	if r := f.run(Task{Argv: sh("seq 100000 >&2 & seq 100000; wait")}); r.stdout != want.String() || r.stderr != want.String() {
		t.Errorf("got %d and %d bytes, want %d", len(r.stdout), len(r.stderr), want.Len())
	}
	// A writer that is slower than the task loses nothing.
	var got bytes.Buffer
	slow := writerFunc(func(p []byte) (int, error) {
		if got.Len() == 0 {
			time.Sleep(2 * straggle)
		}
		return got.Write(p)
	})
	if f.run(Task{Argv: []string{"seq", "10000"}, Stdout: slow}); !strings.HasSuffix(got.String(), "\n10000\n") {
		t.Errorf("a slow writer got %d bytes", got.Len())
	}
}

func TestGigabyteOfOutput(t *testing.T) {
	best, _ := Probe()
	f := variant{tier: best, abi: anyABI}.open(t)
	const size = 1 << 30
	var before, after runtime.MemStats
	var got int
	count := writerFunc(func(p []byte) (int, error) { got += len(p); return len(p), nil })
	runtime.ReadMemStats(&before)
	f.run(Task{Argv: []string{"head", "-c", fmt.Sprint(size), "/dev/zero"}, Stdout: count})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; got != size || allocated > 32<<20 {
		t.Errorf("got %d bytes, and allocated %d", got, allocated)
	}
}

func testTimeout(t *testing.T, f *fixture) {
	r := f.run(Task{Argv: sh(`trap "" TERM; sleep 600`), Timeout: 50 * time.Millisecond})
	if r.Cause != TimedOut || r.Code != 124 || !strings.Contains(r.Detail, "50ms") {
		t.Errorf("got %+v", r)
	}
	r = f.run(Task{Argv: sh(`(while [ $((i+=1)) -lt 50000 ]; do :; done); true`)})
	if r.Code != 0 || r.CPU < 5*time.Millisecond {
		t.Errorf("a child's CPU time is missing from %+v", r)
	}
}

func testMemory(t *testing.T, f *fixture) {
	f.needs("python3")
	const limit = 100 << 20
	python := func(program string) result {
		return f.run(Task{Argv: []string{"python3", "-c", "import os, subprocess, time\n" + program}, Memory: limit})
	}
	r := python("os.fork(); os.fork(); x = b'x' * (40 << 20); time.sleep(600)")
	if r.Cause != OutOfMemory || r.Code != 137 || r.PeakMemory < limit || !strings.Contains(r.Detail, "limit of 100 MiB") {
		t.Errorf("four processes of 40 MiB gave %+v", r)
	}
	r = python(`x = b'x' * (60 << 20)
for _ in range(3):
    if os.fork() == 0: time.sleep(0.3); os._exit(0)
for _ in range(200): subprocess.run("true")`)
	if r.Cause != Exited || r.Code != 0 || r.PeakMemory > limit || r.PeakMemory < 50<<20 {
		t.Errorf("processes that share 60 MiB gave %+v", r)
	}
	if r = f.run(Task{Argv: []string{"true"}, Memory: limit}); r.PeakMemory > 4<<20 {
		t.Errorf("true gave %+v", r)
	}
}

// family starts two sleepers, as daemons where the tier can follow those, and prints when they run.
func (f *fixture) family(mark, then string) []string {
	escape := "setsid"
	if f.tier == None {
		escape = "nohup"
	}
	return sh(`started() { until [ "$(cat /proc/$1/comm)" = sleep ]; do :; done; }
		(`+escape+` sleep $1 & started $!); sleep $1 & started $!; echo ready; `+then, mark)
}

func (f *fixture) checkAllDead(mark string) {
	f.t.Helper()
	if f.tier == None { // its orphans are killed, but not waited for
		eventually(f.t, "the task's processes are dead", func() bool { return sleepers(mark) == 0 })
	} else if n := sleepers(mark); n != 0 {
		f.t.Errorf("%d processes are left", n)
	}
}

func testLeftovers(_ *testing.T, f *fixture) {
	mark := marker()
	f.prints("ready", f.family(mark, "exit"))
	f.checkAllDead(mark)
	f.needsConfinement()
	// Each process starts the next and ends, so that no id stays valid for long.
	f.write(f.job+"/a/hop", `echo $1 >count; [ $1 -ge 5000 ] || sh hop $(($1+1)) &`, 0o644)
	f.prints("", sh("setsid sh hop 0; sleep 0.05"))
	f.prints("", sh(`rm count; sleep 0.05; [ ! -e count ]`))
}

func testInterruptions(t *testing.T, f *fixture) {
	errFull := errors.New("full")
	for _, want := range []error{context.Canceled, errFull, errClosed} {
		f.prints("usable", []string{"echo", "usable"})
		mark := marker()
		ctx, cancel := context.WithCancel(t.Context())
		interrupt := writerFunc(func(p []byte) (int, error) {
			if n := sleepers(mark); n == 0 {
				t.Error("the test cannot see the task's processes")
			}
			switch {
			case errors.Is(want, errFull):
				return 0, errFull
			case errors.Is(want, errClosed):
				go f.box.Close()
			default:
				cancel()
			}
			return len(p), nil
		})
		if _, err := f.box.Run(ctx, Task{Dir: "a", Argv: f.family(mark, "wait"), Stdout: interrupt}); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		cancel()
		f.checkAllDead(mark)
	}
	if _, err := f.box.Run(t.Context(), Task{Dir: "a", Argv: []string{"true"}}); !errors.Is(err, errClosed) {
		t.Errorf("after Close: %v", err)
	}
}

// TestNodeProcess is the node that testNodeKilled kills.
func TestNodeProcess(t *testing.T) {
	name := os.Getenv("SANDBOX_TEST_VARIANT")
	i := slices.IndexFunc(variants, func(v variant) bool { return v.name == name })
	if i < 0 {
		t.Skip("runs only as a child of another test")
	}
	f := variants[i].openIn(t, os.Getenv("SANDBOX_TEST_DIR"))
	if f.runtime == WASI {
		f.run(Task{Argv: f.act("tick")})
	}
	f.run(Task{Argv: f.family(os.Getenv("SANDBOX_TEST_MARK"), "wait")})
}

func testNodeKilled(t *testing.T, f *fixture) {
	mark := marker()
	node := exec.Command("/proc/self/exe", "-test.run=^TestNodeProcess$")
	node.Env = append(os.Environ(), "SANDBOX_TEST_VARIANT="+f.name, "SANDBOX_TEST_DIR="+f.system+"/node", "SANDBOX_TEST_MARK="+mark)
	node.Env = append(node.Env, "SANDBOX_TEST_COMMON="+common, "SANDBOX_TEST_IMAGE="+f.box.cfg.Image)
	must(t, node.Start())
	defer func() { _, _ = node.Process.Kill(), node.Wait() }()
	if f.runtime == WASI {
		eventually(t, "the module runs", func() bool { return readFile(f.system+"/node/state/job/a/ticks") != "" })
		family := descendants(node.Process.Pid)
		must(t, node.Process.Kill())
		eventually(t, "the node's children are dead", func() bool {
			return !slices.ContainsFunc(family, func(p descendant) bool { return readProc(p.pid, "cmdline") != "" })
		})
		return
	}
	eventually(t, "the task runs", func() bool { return sleepers(mark) == 2 })
	family := descendants(node.Process.Pid)
	must(t, node.Process.Kill())
	eventually(t, "the task and the node's children are dead", func() bool {
		return sleepers(mark) == 0 && !slices.ContainsFunc(family, func(p descendant) bool { return readProc(p.pid, "cmdline") != "" })
	})
}

func testHelperKilled(t *testing.T, f *fixture) {
	f.needsConfinement()
	helper := f.box.idle[0].cell.(*confinedCell).process
	mark := marker()
	kill := writerFunc(func(p []byte) (int, error) { return len(p), helper.Kill() })
	_, err := f.box.Run(t.Context(), Task{Dir: "a", Argv: sh("echo; exec sleep $1", mark), Stdout: kill, Stderr: io.Discard})
	if err == nil || !strings.Contains(err.Error(), "helper has died") {
		t.Errorf("got %v", err)
	}
	eventually(t, "the task is dead", func() bool { return sleepers(mark) == 0 })
	f.prints("again", []string{"echo", "again"})
}

func TestProbe(t *testing.T) {
	tier, why := Probe()
	t.Log(tier, why)
	if (tier == Namespaces) != (why == "") {
		t.Errorf("tier %s has the reason %q", tier, why)
	}
	if _, err := Open(Config{Tier: "strong", Dir: t.TempDir()}); err == nil {
		t.Error("an unknown tier opened")
	}
	if _, err := Open(Config{Tier: tier}); err == nil {
		t.Error("a Box opened without a directory")
	}
}

func TestPrograms(t *testing.T) {
	names := Programs()
	if !slices.Contains(names, "sh") || slices.Contains(names, "X11") || !slices.IsSorted(names) {
		t.Errorf("got %q", names)
	}
}
