package testnet

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// shell runs commands for a test, which ends if one fails.
type shell struct {
	*testing.T
	dir string
	env []string
}

func (s shell) try(program string, args ...string) (stdout, stderr string, err error) {
	var out, messages strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = s.dir, append(os.Environ(), s.env...), &out, &messages
	err = cmd.Run()
	return strings.TrimSpace(out.String()), messages.String(), err
}

func (s shell) run(program string, args ...string) string {
	s.Helper()
	stdout, stderr, err := s.try(program, args...)
	if err != nil {
		s.Fatalf("%s %s: %v\n%s", program, args, err, stderr)
	}
	return stdout
}

func (s shell) await(what string, holds func() bool) {
	s.Helper()
	start := time.Now()
	for poll := time.Tick(200 * time.Millisecond); !holds(); <-poll {
		if time.Since(start) > 3*time.Minute {
			s.Fatalf("three minutes were not enough for this: %s", what)
		}
	}
	s.Logf("%s after %.1f s", what, time.Since(start).Seconds())
}

// printed is any of the things that the commands below print.
type printed struct {
	Name, State, Node string
	SuperPeer         string `json:"super_peer"`
	Attempts          int
}

func (s shell) list(program string, args ...string) (list []printed) {
	s.Helper()
	if err := json.Unmarshal([]byte(s.run(program, append(args, "--json")...)), &list); err != nil {
		s.Fatal(err)
	}
	return list
}

// TestDocker needs PEERGRID_DOCKER=1, since it fills the user's own engine with containers for a minute.
func TestDocker(t *testing.T) {
	if os.Getenv("PEERGRID_DOCKER") == "" || runtime.GOOS != "linux" {
		t.Skip("it needs Linux, a Docker engine and PEERGRID_DOCKER=1")
	}
	engine, err := FindEngine(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	binary, err := Build(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Run("twelve containers finish a job through a kill and a partition", func(t *testing.T) { twelveContainers(t, binary, engine) })
	t.Run("tasks and scenarios run on a base image", func(t *testing.T) { baseImage(t, binary) })
	t.Run("the kept compose file forms a network", func(t *testing.T) { keptFile(t, binary) })
}

func testnetShell(t *testing.T, peergrid string) shell {
	s := shell{T: t, dir: t.TempDir(), env: []string{"PEERGRID_DIR=net"}}
	t.Cleanup(func() { _, _, _ = s.try(peergrid, "testnet", "down") }) // A test that passed has done so.
	return s
}

func twelveContainers(t *testing.T, peergrid string, engine Engine) {
	s, start := testnetShell(t, peergrid), time.Now()
	_, stderr, err := s.try(peergrid, "testnet", "up", "--nodes", "12", "--compose")
	if err != nil {
		t.Fatalf("%v\n%s", err, stderr)
	}
	t.Logf("formed in %.1f s", time.Since(start).Seconds())
	if strings.Contains(stderr, "oversubscribed") != (engine.NCPU < 24) {
		t.Errorf("24 cores are lent on %d, and it said: %s", engine.NCPU, stderr)
	}
	project := strings.Fields(s.run("docker", "compose", "--file", "net/compose.yaml", "ps", "--format", "{{.Project}}"))[0]
	if limit := s.run("docker", "inspect", "--format", "{{.HostConfig.NanoCpus}}", project+"-node2"); limit != "1000000000" {
		t.Errorf("the node with one core is limited to %s nanocores", limit)
	}
	// leaders lists the super-peers of the running nodes, or nothing while one of them has none.
	leaders := func() (ids []string) {
		for _, n := range s.list(peergrid, "testnet", "status") {
			if n.State == "running" && n.SuperPeer == "" {
				return nil
			} else if n.State == "running" && !slices.Contains(ids, n.SuperPeer) {
				ids = append(ids, n.SuperPeer)
			}
		}
		return ids
	}
	const tasks, owner = 560, "--dir=net/nodes/node2"
	some := func(state string) bool {
		return slices.ContainsFunc(s.list(peergrid, "tasks", "last", owner), func(task printed) bool { return task.State == state })
	}
	s.await("there is one grid", func() bool { return len(leaders()) == 1 })
	first := leaders()[0]
	s.run(peergrid, "submit", owner, "--array", fmt.Sprint("1-", tasks), "--", "peergrid", "testnet", "sleep", "1.5")
	s.await("tasks end", func() bool { return some("done") })

	s.run(peergrid, "testnet", "kill", "super")
	if running := strings.Fields(s.run("docker", "compose", "--file", "net/compose.yaml", "ps", "--quiet")); len(running) != 11 {
		t.Fatalf("%d containers run", len(running))
	}
	s.await("another node leads", func() bool { now := leaders(); return len(now) == 1 && now[0] != first })
	s.run(peergrid, "testnet", "partition", "node9", "node10", "node11", "node12")
	s.await("each side has a super-peer", func() bool { return len(leaders()) == 2 })
	if !some("waiting") {
		t.Fatal("the job ended before the partition")
	}
	s.run(peergrid, "testnet", "heal")
	s.await("the sides are one grid again", func() bool { return len(leaders()) == 1 })

	s.run(peergrid, "wait", "last", owner, "--timeout", "3m")
	list := s.list(peergrid, "tasks", "last", owner)
	if len(list) != tasks || slices.ContainsFunc(list, func(task printed) bool { return task.State != "done" }) {
		t.Errorf("the tasks are %v", list)
	}
	s.run(peergrid, "testnet", "restart", "node1")
	s.await("the first node sees all twelve", func() bool { return len(s.list(peergrid, "nodes")) == 12 })

	s.run(peergrid, "testnet", "down")
	for _, kind := range [][]string{{"ps", "--all"}, {"images"}, {"volume", "ls"}, {"network", "ls"}} {
		if left := s.run("docker", kind...); strings.Contains(left, project) {
			t.Errorf("down left this:\n%s", left)
		}
	}
	if _, err := os.Stat(filepath.Join(s.dir, "net")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("down left its directory (%v)", err)
	}
}

func baseImage(t *testing.T, peergrid string) {
	s, image := testnetShell(t, peergrid), fmt.Sprint("peergrid-test-base-", os.Getpid())
	// The base has one program, which is peergrid by another name.
	s.run("sh", "-ec", `mkdir -p base/usr/bin; cp "$0" base/usr/bin/tool; tar -C base -c . | docker import - "$1"`, peergrid, image)
	defer s.run("docker", "rmi", "--force", image)
	s.run(peergrid, "testnet", "up", "--nodes", "2", "--compose", "--base-image", image, "--binary", peergrid)
	if got := s.run(peergrid, "run", "--require", `name == "node2"`, "--", "tool", "--version"); !strings.HasPrefix(got, "peergrid version") {
		t.Errorf("the task printed %q", got)
	}
	s.run(peergrid, "testnet", "down")

	const scenario = `
machines: [{name: owner, cpus: 0}, {count: 2}]
workload: [{tasks: 8, run: 0.5s}]
faults: [{at: 0.2s, pause: node1, for: 1s}, {at: 0.7s, stop: node2, for: 1s}]
limit: 1m
expect: [{metric: done, at_least: 8}]
`
	if err := os.WriteFile(filepath.Join(s.dir, "s.yaml"), []byte(scenario), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Log(s.run(peergrid, "testnet", "run", "s.yaml", "--dir", "net", "--compose", "--base-image", image))
}

func keptFile(t *testing.T, peergrid string) {
	s := shell{T: t, dir: t.TempDir(), env: []string{fmt.Sprint("COMPOSE_PROJECT_NAME=peergrid-test-", os.Getpid())}}
	shell{T: t}.run("cp", "compose.yaml", "Dockerfile", ".dockerignore", peergrid, s.dir)
	defer s.run("docker", "compose", "down", "--volumes", "--rmi", "all", "--timeout", "0")
	s.run("docker", "compose", "up", "--detach", "--build", "--scale", "worker=8")
	inside := []string{"compose", "exec", "-T", "founder", "peergrid"}
	s.await("the founder sees nine nodes", func() bool {
		stdout, _, _ := s.try("docker", append(inside, "nodes", "--json")...)
		return strings.Count(stdout, `"id"`) == 9
	})
	if got := s.run("docker", append(inside, "run", "--array", "1-16", "--", "peergrid", "--version")...); strings.Count(got, "peergrid version") != 16 {
		t.Errorf("the job printed %q", got)
	}
}
