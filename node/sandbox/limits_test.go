//go:build linux && (amd64 || arm64)

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// A busy machine can only make these tasks use less, so none of the bounds depends on speed.

func testCPU(t *testing.T, f *fixture) {
	const share, period = 0.2, 2 * time.Second
	f.prints("", f.act("echo", "")) // a module is compiled
	began := time.Now()
	r := f.run(Task{Argv: f.act("spin"), CPUs: share, Timeout: period})
	// The slack is for the time before the first looks, and for one look that comes late.
	if most := time.Duration(share*float64(time.Since(began))) + 900*time.Millisecond; r.Cause != TimedOut || r.CPU > most || r.CPU == 0 {
		t.Errorf("got %+v, and want at most %v of CPU", r, most)
	}
}

func testProcessLimit(t *testing.T, f *fixture) {
	f.needsProcesses()
	// The second crowd comes when the task is in its cgroup, if there is one.
	for _, delay := range []string{"0", "0.4"} {
		mark := marker()
		r := f.run(Task{Argv: sh(`sleep $2; i=0; while [ $((i+=1)) -le 40 ]; do sleep $1 & done; wait`, mark, delay), Processes: 20})
		if r.Cause != TooManyProcesses || r.Code != 137 || !strings.Contains(r.Detail, "limit of 20") {
			t.Errorf("got %+v", r)
		}
		f.checkAllDead(mark)
	}
	if r := f.run(Task{Argv: sh(`i=0; while [ $((i+=1)) -le 30 ]; do sleep 0.01; done`), Processes: 20}); r.Code != 0 {
		t.Errorf("one process after another gave %+v", r)
	}
}

func testDisk(t *testing.T, f *fixture) {
	const limit = 20 << 20
	check := func(dir string, argv []string, want Cause) {
		t.Helper()
		if r := f.run(Task{Dir: dir, Argv: argv, Disk: limit}); r.Cause != want || want == Exited && r.Code != 0 {
			t.Errorf("%q gave %+v", argv, r)
		}
	}
	check("a", f.act("write", "4", "big"), Exited)
	must(t, os.Remove(f.job+"/a/big"))
	check("a", f.act("write-and-wait", "12", "half"), OutOfDisk)
	f.needsProcesses()
	check(f.mkdir("b"), sh(`mkdir d; exec >d/f; chmod 0 d; head -c 25000000 /dev/zero; sleep 600`), OutOfDisk)
	check(f.mkdir("c"), sh(`exec >f; rm f; head -c 25000000 /dev/zero; sleep 600`), OutOfDisk)
	check(f.mkdir("d"), sh(`head -c 12000000 /dev/zero >f; ln f g; ln -s /usr l; mkfifo p; truncate -s 1G sparse; sleep 0.3`), Exited)
}

func testOutputLimit(t *testing.T, f *fixture) {
	if r := f.run(Task{Argv: f.act("flood"), Output: 100_001}); r.Cause != TooMuchOutput || len(r.stdout)+len(r.stderr) != 100_001 {
		t.Errorf("got %+v with %d and %d bytes", r.Exit, len(r.stdout), len(r.stderr))
	}
	for limit, want := range map[int64]Cause{4: Exited, 3: TooMuchOutput} {
		if r := f.run(Task{Argv: f.act("echo", "abc"), Output: limit}); r.Cause != want || r.stdout != "abc\n"[:limit] {
			t.Errorf("a limit of %d gave %+v", limit, r)
		}
	}
}

func testCgroup(t *testing.T, f *fixture) {
	f.needs("python3")
	if version, why := ProbeCgroups(); version == 0 || f.watched {
		t.Skip("tasks are only watched: ", why)
	}
	const joined = `until grep -q peergrid- /proc/self/cgroup; do sleep 0.02; done; `
	r := f.run(Task{Argv: sh(joined + `grep -o 'peergrid-.*' /proc/self/cgroup | head -1; exec python3 -c 'x = b"x" * (1 << 30)'`), Memory: 50 << 20})
	if r.Cause != OutOfMemory || r.PeakMemory > 80<<20 {
		t.Errorf("got %+v", r)
	}
	h, _ := ownCgroups()
	if _, err := os.Stat(filepath.Join(h.dirs["memory"], strings.TrimSpace(r.stdout))); !os.IsNotExist(err) {
		t.Errorf("the cgroup %q is left: %v", r.stdout, err)
	}
	// The page cache is no reason to kill.
	if r = f.run(Task{Argv: sh(joined + `head -c 100000000 /dev/zero >f`), Memory: 50 << 20}); r.Code != 0 {
		t.Errorf("writing a file gave %+v", r)
	}
}

// TestCgroupVersion2 uses a folder that stands in for a delegated cgroup.
func TestCgroupVersion2(t *testing.T) {
	dir := t.TempDir()
	must(t, setKnob(dir, "cgroup.controllers", "cpuset cpu io memory pids"))
	must(t, setKnob(dir, "cgroup.procs", fmt.Sprint(os.Getpid(), os.Getppid())))
	if _, err := findCgroups(dir, "0::/\n"); err == nil {
		t.Error("the node took over a cgroup that it shares")
	}
	must(t, setKnob(dir, "cgroup.procs", os.Getpid()))
	h, err := findCgroups(dir, "0::/\n")
	must(t, err)
	g, err := h.create(Task{CPUs: 1.5, Memory: 4096, Processes: 7})
	must(t, err)
	own := g.dirs["cpu"]
	for file, want := range map[string]string{
		dir + "/node/cgroup.procs": fmt.Sprint(os.Getpid()), own + "/cpu.max": "150000 100000", own + "/memory.max": "4096", own + "/pids.max": "7",
	} {
		if got := readFile(file); got != want {
			t.Errorf("%s holds %q, want %q", file, got, want)
		}
	}
	for events, want := range map[string]Cause{"max 9\noom 1\noom_kill 0\n": Exited, "max 9\noom 1\noom_kill 1\n": OutOfMemory} {
		if must(t, setKnob(own, "memory.events", events)); g.breach() != want {
			t.Errorf("%q gave %v", events, g.breach())
		}
	}
}

func testPause(t *testing.T, f *fixture) {
	const timeout = 5 * time.Second
	brake := new(Brake)
	f.prints("", f.act("echo", "")) // a module is compiled
	done := make(chan result, 1)
	go func() {
		defer close(done)
		exit, err := f.box.Run(t.Context(), Task{Dir: "a", Argv: f.act("tick"), Timeout: timeout}.Under(brake))
		done <- result{Exit: exit, stderr: fmt.Sprint(err)}
	}()
	ticks := func() int { return len(readFile(f.job + "/a/ticks")) }
	eventually(t, "the task runs", func() bool { return ticks() > 0 || len(done) > 0 })
	brake.Set(true)
	brake.Set(true)
	var before int
	eventually(t, "the task stands", func() bool {
		before = ticks()
		time.Sleep(time.Second)
		return ticks() == before
	})
	// The whole time limit passes, in which no other task starts.
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	if exit, err := f.box.Run(ctx, Task{Dir: f.mkdir("b"), Argv: f.act("echo", "")}.Under(brake)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a task started during the pause: %+v, %v", exit, err)
	}
	if r := f.run(Task{Dir: "b", Argv: f.act("echo", "")}); r.Code != 0 {
		t.Errorf("a task that is not under the brake gave %+v", r)
	}
	if ticks() != before {
		t.Error("the task ran during the pause")
	}
	f.write(f.job+"/a/stop", "", 0o644)
	brake.Set(false)
	if r := <-done; r.Cause != Exited || r.Code != 0 || r.stderr != "<nil>" {
		t.Errorf("got %+v", r)
	}

	// A task that stands can be killed.
	done = make(chan result, 1)
	go func() {
		_, err := f.box.Run(t.Context(), Task{Dir: "b", Argv: f.act("tick")}.Under(brake))
		done <- result{stderr: fmt.Sprint(err)}
	}()
	eventually(t, "the task runs", func() bool { return readFile(f.job+"/b/ticks") != "" || len(done) > 0 })
	brake.Set(true)
	must(t, f.box.Close())
	if r := <-done; r.stderr != errClosed.Error() {
		t.Errorf("got %+v", r)
	}
}
