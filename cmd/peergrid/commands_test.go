package main

import (
	"context"
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
)

// startFake gives the test a directory of its own and a fake node.
func startFake(t *testing.T) *fakeNode {
	dir := t.TempDir()
	t.Setenv("PEERGRID_DIR", dir)
	t.Chdir(t.TempDir())
	f, err := serveFake(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.server.Close() })
	return f
}

// expect runs a command line, and matches its stdout and stderr against regular expressions.
func expect(t *testing.T, line string, status int, stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	got := execute(t.Context(), strings.Fields(line), &out, &errOut)
	if got != status || !regexp.MustCompile("(?s)"+stdout).MatchString(out.String()) || !regexp.MustCompile("(?s)"+stderr).MatchString(errOut.String()) {
		t.Errorf("peergrid %s\nexit %d, want %d\nstdout, want %q:\n%s\nstderr, want %q:\n%s", line, got, status, stdout, &out, stderr, &errOut)
	}
	if strings.Contains(line, "--json") && !json.Valid([]byte(out.String())) {
		t.Errorf("peergrid %s printed no valid JSON:\n%s", line, &out)
	}
}

func TestRunPrintsAndExits(t *testing.T) {
	startFake(t)
	expect(t, "run -- echo hi", 0, "^hi\n$", "^$")
	expect(t, "run --each a=1,2 --each b=x,y -- echo {a}{b} {c}", 0, "^1x {c}\n1y {c}\n2x {c}\n2y {c}\n$", "{c} stays.*4 tasks done")
	expect(t, "logs last 3", 0, "^2x {c}\n$", "^$")
	expect(t, "run --json -- echo <hi>", 0, `"stdout":"<hi>\\n".*"state":"done"`, "^$")
	expect(t, "run -- exit 7", 7, "^$", "task 1 failed on w: exit status 7")
	expect(t, "run --each n=0,7,7 -- exit {}", 1, "^$", `task 2 \(7\) failed.*1 done, 2 failed`)
	expect(t, "wait last", 1, "1 done, 2 failed", "exit status 7")
	expect(t, "why last", 0, "2 tasks failed, first task 2: exit status 7", "^$")
	expect(t, "why last --json", 0, `"count": 2`, "^$")
	expect(t, "tasks last --json", 0, `"index":2,"item":"7","state":"failed","node":"w","attempts":1,"exit_code":7,`, "^$")
}

func TestResultsAreNotOverwrittenUnasked(t *testing.T) {
	startFake(t)
	expect(t, "run -- write old", 0, "^$", "fetched 1 file to results/")
	expect(t, "run -- write new", 1, "^$", "results/1/out: a different file.*get J --force")
	expect(t, "get last --json --out-dir other", 0, `"files":\["other/1/out"\]`, "")
	expect(t, "get last --force", 0, "^$", "fetched 1 file")
	if got, err := os.ReadFile("results/1/out"); string(got) != "new\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSubmitAndWait(t *testing.T) {
	f := startFake(t)
	expect(t, "submit --cpus 64 -- hang", 0, "^J\n$", "must stay on.*too few cores\n  cpus >= 64: met by 0 of 2 nodes; nearest: 8\n.*kept waiting")
	expect(t, "wait J --timeout 1ms --json", 124, `"submitted": "2001-09-09T01:46:40Z",\s+"finished": null`, "has not ended")
	expect(t, "tasks J --json", 0, `"exit_code":null`, "")
	expect(t, "logs J --json", 0, `^\[\]`, "left out 1 task")
	expect(t, "cancel J", 0, "1 cancelled", "")
	expect(t, "wait J --timeout 1ns", 1, "1 cancelled", "")
	expect(t, "retry J --memory 2G --timeout 0 --min-trust 0.5", 0, "", "")
	f.mu.Lock()
	defer f.mu.Unlock()
	if want := `{"memory":2147483648,"min_trust":0.5,"timeout":"0"}`; f.limits != want {
		t.Errorf("the new limits are %s, want %s", f.limits, want)
	}
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(data []byte) (int, error) { return w(data) }

func TestInterruptCancels(t *testing.T) {
	startFake(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var stderr strings.Builder
	stdout := writerFunc(func(data []byte) (int, error) { interrupt(); return len(data), nil })
	status := execute(ctx, strings.Fields("run --each do=echo,hang,write -- {}"), stdout, &stderr)
	if _, err := os.Stat("results/3/out"); status != 130 || err != nil || !strings.Contains(stderr.String(), "2 done, 1 cancelled") {
		t.Errorf("exit %d, %v:\n%s", status, err, &stderr)
	}
}

func TestFlagsAddToAJobFile(t *testing.T) {
	startFake(t)
	if err := os.CopyFS("sub", fstest.MapFS{
		"job.yaml": {Data: []byte("each_line: items\ncommand: [echo, {}]\n")}, "items": {Data: []byte("inner\n")},
	}); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile("items", []byte("outer\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	expect(t, "run sub/job.yaml", 0, "^inner\n$", "")
	expect(t, "run sub/job.yaml --each-line items", 0, "^outer\n$", "")
	expect(t, "run --array 4-5 sub/job.yaml", 0, "^4\n5\n$", "")
	expect(t, "run -- echo items", 0, "", "sending items")
}

func TestWrongUsage(t *testing.T) {
	startFake(t)
	for line, want := range map[string]string{
		"jbos":                                "Did you mean this.*jobs",
		"run":                                 "nothing to run",
		"run echo hi":                         "run -- echo hi",
		"run gzip -k":                         "put -- before the command",
		"run --each-file a.md b.md -- wc":     "in quotes",
		"run --memory 8 -- true":              "--memory.*no unit",
		"run --array 1-2 --array 3-4 -- true": "twice",
		"run --local 0 -- true":               "from 1 to",
		"run --require bad -- true":           "^peergrid: the expression is bad\n$",
		"submit absent.yaml":                  "absent.yaml: no such file",
		"tasks":                               "needs a job",
		"logs J first":                        "not a task's index",
		"status now":                          "unexpected argument",
	} {
		expect(t, line, 2, "^$", want)
	}
	expect(t, "wait absent", 1, "^$", "^peergrid: no job is called absent\n$")
}

func TestNodeCommands(t *testing.T) {
	startFake(t)
	expect(t, "status", 0, "lends +2 cores, 8GiB of memory", "^$")
	expect(t, "status --json", 0, `"super_peer": "",.*"addresses": \[\],.*"memory": 8589934592,`, "^$")
	expect(t, "invite --expires 1d", 0, "^token-24h0m0s\n$", "only this machine")
	expect(t, "nodes", 0, `^NAME[^\n]*\na\\x1b\[2J\\tb\\n [^\n\x1b]*\n$`, "^$")
	expect(t, "nodes --json", 0, `^\[.*"labels":{}.*"rank":null`, "^$")
	expect(t, "find --json", 0, `"matches": 1,\s+"match_ms": 0,\s+"nodes"`, "^$")
	expect(t, "doctor", 1, "failed +disk +full\n +fix: free some", "^$")
	expect(t, "down", 0, "lab is down", "^$")
	for _, line := range []string{"status", "down", "jobs", "run -- true", "submit -- true", "wait J", "logs -f J", "tasks J"} {
		expect(t, line, 3, "^$", "no node is running")
	}
}
