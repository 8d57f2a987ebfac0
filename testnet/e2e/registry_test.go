//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestANodeCannotPublishUnderAnothersID(t *testing.T) {
	n := newNetwork(t)
	a := n.up("a", "--cpus", "0")
	id := a.status().Id
	impostor := n.up("b", "--cpus", "0", "--name", id)
	a.awaitGrids(2)
	n.write("true.txt", "true")
	n.write("false.txt", strings.Repeat("false", 20_000))
	command := func(p *peer, args ...string) (string, error) {
		stdout, stderr, err := p.try("data", args...)
		return stdout + stderr, err
	}
	must(command(a, "publish", "facts@1", "true.txt"))(t)
	await(t, "both keep the impostor's entry", func() bool {
		return strings.Contains(must(command(impostor, "publish", "facts@2", "false.txt"))(t), "kept on 2 nodes")
	})
	if said, err := command(a, "get", id+"/facts@2", "--out-dir", t.TempDir()); err == nil {
		t.Errorf("a version that only the impostor has: %s", said)
	}
	if said, err := command(a, "get", id+"/facts", "--out-dir", t.TempDir()); err != nil || !strings.Contains(said, "true.txt") {
		t.Errorf("by id: %v, %s", err, said)
	}

	// What a revoked node published is not kept for ever.
	archives := func() int { return len(must(filepath.Glob(filepath.Join(a.Dir, "registry", "*", "*")))(t)) }
	if archives() != 1 {
		t.Fatalf("a keeps %d large archives", archives())
	}
	a.run("revoke", impostor.status().Id)
	a.down()
	check(t, os.MkdirAll(filepath.Join(a.Dir, "registry", "abandoned", "part"), 0o700))
	if a.start(); archives() != 0 {
		t.Errorf("a still keeps %d", archives())
	}
}
