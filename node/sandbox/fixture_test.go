//go:build linux && (amd64 || arm64)

package sandbox

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// A variant is a tier, with Landlock held to an ABI.
type variant struct {
	name string
	tier Tier
	abi  int
	// watched does without cgroups.
	watched bool
	runtime Runtime // empty for Native
}

const anyABI = 1000

var variants = []variant{
	{name: "namespaces", tier: Namespaces, abi: anyABI},
	{name: "namespaces-no-landlock", tier: Namespaces, watched: true},
	{name: "landlock", tier: Landlock, abi: anyABI},
	{name: "landlock-abi4", tier: Landlock, abi: 4, watched: true},
	{name: "landlock-abi2", tier: Landlock, abi: 2, watched: true},
	{name: "none", tier: None},
	{name: "wasi", runtime: WASI},
	{name: "container", runtime: Container},
	{name: "slurm", runtime: Slurm, tier: Namespaces},
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fixture is a node's private directory with one job, and an extra system directory.
type fixture struct {
	variant
	t      testing.TB
	box    *Box
	state  string // the node's directory, which lies below system and is hidden
	system string
	job    string
}

// open makes a fixture, whose Config the changes may add to.
func (v variant) open(t testing.TB, changes ...func(*Config)) *fixture {
	t.Helper()
	best, why := Probe()
	if v.tier == Namespaces && best != Namespaces || v.tier == Landlock && (best == None || landlockABI() == 0) {
		t.Skipf("the tier does not work here: %s", why)
	}
	// The name is short, for the sake of socket paths.
	system, err := os.MkdirTemp("", "box")
	must(t, err)
	t.Cleanup(func() { must(t, scratch(system).remove()) })
	must(t, os.Chmod(system, 0o755))
	return v.openIn(t, system, changes...)
}

// innerSystem is where the namespace tier shows a fixture's system directory.
const innerSystem = "/srv"

func (v variant) openIn(t testing.TB, system string, changes ...func(*Config)) *fixture {
	f := &fixture{variant: v, t: t, system: system, state: system + "/state", job: system + "/state/job"}
	must(t, os.MkdirAll(f.job, 0o700))
	start := func(cfg Config, s scratch) (cell, error) {
		view := newView(cfg, append(slices.Clone(systemDirs), system))
		view.Roots[len(view.Roots)-1].Name = innerSystem
		return startHelper(cfg, setup{Scratch: s, View: view, ABI: min(v.abi, landlockABI())})
	}
	if v.tier == None {
		start = startPlain
	}
	cfg := Config{Tier: v.tier, Dir: f.job, Hide: []string{f.state}, watchOnly: v.watched}
	if v.runtime != "" {
		start = v.configure(t, &cfg)
	}
	for _, change := range changes {
		change(&cfg)
	}
	var err error
	f.box, err = open(cfg, start)
	must(t, err)
	t.Cleanup(func() { must(t, f.box.Close()) })
	f.mkdir("a")
	return f
}

// inner is the path by which a task would reach a host path below the system directory.
func (f *fixture) inner(path string) string {
	if f.tier == Namespaces {
		return innerSystem + strings.TrimPrefix(path, f.system)
	}
	return path
}

// give makes a path the tasks' user's, so that only the sandbox can keep them from it.
func (f *fixture) give(path string) {
	uid, gid, _ := f.box.cfg.Owner()
	must(f.t, os.Lchown(path, uid, gid))
}

func (f *fixture) mkdir(name string) string {
	must(f.t, os.Mkdir(filepath.Join(f.job, name), 0o700))
	f.give(filepath.Join(f.job, name))
	if f.runtime == WASI {
		module, err := actor()
		must(f.t, err)
		f.write(filepath.Join(f.job, name, "actor.wasm"), string(module), 0o644)
	}
	return name
}

func (f *fixture) write(path, content string, mode os.FileMode) {
	must(f.t, os.WriteFile(path, []byte(content), mode))
	f.give(path)
}

type result struct {
	Exit
	stdout, stderr string
}

func (f *fixture) run(task Task) result {
	f.t.Helper()
	var stdout, stderr bytes.Buffer
	if task.Dir == "" {
		task.Dir = "a"
	}
	if task.Stdout == nil {
		task.Stdout = &stdout
	}
	if task.Timeout == 0 {
		task.Timeout = 3 * time.Minute
	}
	task.Stderr = &stderr
	exit, err := f.box.Run(f.t.Context(), task)
	must(f.t, err)
	return result{exit, stdout.String(), stderr.String()}
}

func sh(script string, args ...string) []string {
	return append([]string{"sh", "-c", script, "sh"}, args...)
}

// prints checks that a command succeeds quietly with the given output.
func (f *fixture) prints(want string, argv []string) {
	f.t.Helper()
	if r := f.run(Task{Argv: argv}); r.Code != 0 || r.stderr != "" || strings.TrimSpace(r.stdout) != want {
		f.t.Errorf("%q\ngave %+v\nwant %q", argv, r, want)
	}
}

// refuses checks that a script runs and fails.
func (f *fixture) refuses(script string, args ...string) {
	f.t.Helper()
	if r := f.run(Task{Argv: sh(script, args...)}); r.Cause != Exited || r.Code == 0 || r.Code == 127 {
		f.t.Errorf("%s %q was not refused: %+v", script, args, r)
	}
}

func (f *fixture) needs(programs ...string) {
	f.t.Helper()
	for _, name := range programs {
		if (&command{argv: []string{name}, env: environ("", "", nil)}).lookPath() == "" {
			f.t.Skipf("%s is not installed", name)
		}
	}
}

func (f *fixture) needsConfinement() {
	if f.tier == None {
		f.t.Skip("this tier does not confine")
	}
}

// marker is an argument for sleep by which a test finds its own processes.
func marker() string {
	return "600." + strconv.Itoa(os.Getpid()) + strconv.FormatInt(time.Now().UnixNano(), 10)
}

func sleepers(mark string) (n int) {
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		if pid, err := strconv.Atoi(e.Name()); err == nil && readProc(pid, "cmdline") == "sleep\x00"+mark+"\x00" {
			n++
		}
	}
	return n
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// acts are what the cases for all runtimes ask of a task. testdata/actor does the same as a module.
var acts = map[string]string{
	"echo":           `printf '%s\n' "$1"`,
	"exit":           `echo out; echo err >&2; exit $1`,
	"getenv":         `eval "printf %s \"\$$1\""`,
	"cat":            `cat "$1"`,
	"temp":           `ls -A "$TMPDIR"; : >"$TMPDIR/left"`,
	"spin":           `while :; do :; done & while :; do :; done`,
	"flood":          `yes >&2 & yes`,
	"grow":           `x=x; i=0; while [ $((i+=1)) -le 28 ]; do x=$x$x; done; sleep 600`,
	"write":          `head -c $(($1 << 20)) /dev/zero >"$2"`,
	"write-and-wait": `head -c $(($1 << 20)) /dev/zero >"$2"; cp "$2" "$TMPDIR"; sleep 600`,
	"tick":           `(until [ -e stop ]; do echo >>ticks; sleep 0.01; done); true`,
}

func (f *fixture) act(name string, args ...string) []string {
	if f.runtime == WASI {
		return append([]string{"actor.wasm", name}, args...)
	}
	return sh(acts[name], args...)
}

func (f *fixture) needsProcesses() {
	if f.runtime == WASI {
		f.t.Skip("a module starts no processes")
	}
}
