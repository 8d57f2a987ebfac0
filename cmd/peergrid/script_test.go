package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/node/sandbox"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"peergrid": main}) }

// patience is how long a script waits for what should take a moment.
const patience = time.Minute

// TestScripts runs testdata/*.txt against real nodes on loopback. Their directories are below $NODES,
// and commands reach the one called a unless they are given a --dir.
func TestScripts(t *testing.T) {
	if tier, why := sandbox.Probe(); tier == sandbox.None {
		t.Skip("nodes do not run each other's tasks without a sandbox:", why)
	}
	if discovery.OnBattery() {
		t.Skip("nodes do not run each other's tasks on battery")
	}
	project, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			nodes, err := os.MkdirTemp("", "nodes")
			if err != nil {
				return err
			}
			env.Defer(func() {
				if err := stopNodes(nodes); err != nil {
					t.Error(err)
				}
			})
			env.Setenv("NODES", nodes)
			env.Setenv("PROJECT", project)
			env.Setenv("PEERGRID_DIR", filepath.Join(nodes, "a"))
			env.Setenv("PEERGRID_LISTEN", "127.0.0.1:0")
			return nil
		},
		Condition: func(name string) (bool, error) {
			if name != "namespaces" {
				return false, fmt.Errorf("unknown condition %q", name)
			}
			tier, _ := sandbox.Probe()
			return tier == sandbox.Namespaces, nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"node": scriptNode, "exits": scriptExits, "await": scriptAwait, "json": scriptJSON, "keep": scriptKeep,
		},
	})
}

// stopNodes stops the nodes that run from the directories below dir, and removes it.
func stopNodes(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		c := client.New(filepath.Join(dir, entry.Name()))
		if status, absent := c.Node.Status(ctx, nil); absent == nil {
			if stuck := c.Down(ctx); stuck != nil {
				process, _ := os.FindProcess(int(status.Pid))
				err = errors.Join(err, fmt.Errorf("node %s did not stop: %w", entry.Name(), stuck), process.Kill())
			}
		}
		cancel()
	}
	return errors.Join(err, os.RemoveAll(dir))
}

// node NAME [FLAG...] starts a node with one core. Any but a joins a's network, and is seen there on return.
func scriptNode(ts *testscript.TestScript, _ bool, args []string) {
	name := args[0]
	up := []string{"up", "-d", "--dir", filepath.Join(ts.Getenv("NODES"), name), "--listen", "127.0.0.1:0", "--name", name, "--cpus", "1"}
	if name != "a" {
		ts.Check(ts.Exec("peergrid", "invite"))
		up = append(up, "--join", strings.TrimSpace(ts.ReadFile("stdout")))
	}
	ts.Check(ts.Exec("peergrid", append(up, args[1:]...)...))
	scriptAwait(ts, false, []string{`(?m)^` + name + ` `, "peergrid", "nodes"})
}

// exits STATUS PROGRAM [ARG...] is exec for a program that must end with that status.
func scriptExits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// await PATTERN PROGRAM [ARG...] runs a program until its stdout matches.
func scriptAwait(ts *testscript.TestScript, _ bool, args []string) {
	pattern, err := regexp.Compile(args[0])
	ts.Check(err)
	poll := time.NewTicker(50 * time.Millisecond)
	defer poll.Stop()
	for start := time.Now(); ts.Exec(args[1], args[2:]...) != nil || !pattern.MatchString(ts.ReadFile("stdout")); <-poll.C {
		if time.Since(start) > patience {
			ts.Fatalf("no match for %s after %s", pattern, patience)
		}
	}
}

// json PATH PATTERN... matches the whole of each value in the last stdout. In a path such as nodes.*.name, a star
// stands for every element, and the values are joined by spaces. They are written as in JSON, so text has quotes.
func scriptJSON(ts *testscript.TestScript, _ bool, args []string) {
	for ; len(args) > 0; args = args[2:] {
		got := jsonAt(ts, args[0])
		if ok, err := regexp.MatchString(`^(?:`+args[1]+`)$`, got); err != nil || !ok {
			ts.Fatalf("%s is %s, want %s", args[0], got, args[1])
		}
	}
}

// keep VARIABLE [PATH] sets a variable to the last stdout, or to a value in it.
func scriptKeep(ts *testscript.TestScript, _ bool, args []string) {
	value := strings.TrimSpace(ts.ReadFile("stdout"))
	if len(args) > 1 {
		value = strings.Trim(jsonAt(ts, args[1]), `"`)
	}
	ts.Setenv(args[0], value)
}

func jsonAt(ts *testscript.TestScript, path string) string {
	values := []json.RawMessage{[]byte(ts.ReadFile("stdout"))}
	for step := range strings.SplitSeq(path, ".") {
		var next []json.RawMessage
		for _, value := range values {
			var list []json.RawMessage
			var members map[string]json.RawMessage
			switch i, notIndex := strconv.Atoi(step); {
			case step == "*":
				ts.Check(json.Unmarshal(value, &list))
				next = append(next, list...)
			case notIndex == nil && json.Unmarshal(value, &list) == nil && i < len(list):
				next = append(next, list[i])
			case json.Unmarshal(value, &members) == nil && members[step] != nil:
				next = append(next, members[step])
			default:
				ts.Fatalf("%s: no %s in %s", path, step, value)
			}
		}
		values = next
	}
	var text bytes.Buffer
	for _, value := range values {
		ts.Check(json.Compact(&text, value))
		text.WriteByte(' ')
	}
	return strings.TrimSuffix(text.String(), " ")
}
