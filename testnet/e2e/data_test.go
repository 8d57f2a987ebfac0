//go:build linux

package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// written is all that the node's process has written, to files and to TCP sockets, which nodes prefer on loopback.
func (p *peer) written() int64 {
	t := p.net.t
	t.Helper()
	text := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/io", p.status().Pid)))(t))
	var n int64
	_, text, _ = strings.Cut(text, "wchar:")
	must(fmt.Sscan(text, &n))(t)
	return n
}

func TestAnInputForTwentyWorkersLeavesItsOwnerAboutTwice(t *testing.T) {
	const workers, size = 20, 16 << 20
	n := newNetwork(t)
	owner := n.up("owner", "--cpus", "0")
	for i := range workers {
		n.up(fmt.Sprint("w", i), "--cpus", "1")
	}
	owner.awaitGrids(workers + 1)
	file, hash := must(os.Create(filepath.Join(n.work, "big")))(t), sha256.New()
	must(io.CopyN(io.MultiWriter(file, hash), rand.NewChaCha8([32]byte{}), size))(t)
	check(t, file.Close())

	before := owner.written()
	sums := owner.run("run", "--input", "big", "--array", fmt.Sprint("1-", workers), "--estimate", "1h", "--shell", "sha256sum < big")
	// One copy went to the owner's own disk.
	copies, used := float64(owner.written()-before)/size-1, len(owner.tasksByNode("last"))
	t.Logf("for %d workers, the owner sent the input %.2f times", used, copies)
	if right := strings.Count(sums, fmt.Sprintf("%x", hash.Sum(nil))); right != workers {
		t.Errorf("%d tasks saw the right input:\n%s", right, sums)
	}
	if used < workers/2 || copies < 0.25 || copies > float64(used)/2 {
		t.Error("that is too few workers to tell, or too many copies")
	}
}

// handOver makes a file from a shared input on one worker, and reads both on another.
const handOver = `
data:
  seed: seed
steps:
  make:
    require: name == "maker"
    shell: for i in 1 2 3 4 5 6 7 8; do cat {seed}; done > {bytes}
    out: {bytes: bytes}
  read:
    require: name == "reader"
    shell: for i in 1 2 3 4 5 6 7 8; do cat {seed}; done | cmp - {make.bytes} && wc -c < {make.bytes}
`

const seedSize = 2 << 20

// runHandOver returns what the owner wrote meanwhile.
func (p *peer) runHandOver() int64 {
	t := p.net.t
	t.Helper()
	p.net.write("flow.yaml", handOver)
	p.net.write("seed", string(must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), seedSize)))(t)))
	before := p.written()
	if got := p.run("run", "flow.yaml"); got != fmt.Sprint(8*seedSize) {
		t.Errorf("the reader printed %q", got)
	}
	return p.written() - before
}

// keeps reports whether the node's cache has a file of the size.
func (p *peer) keeps(size int64) bool {
	return slices.ContainsFunc(must(filepath.Glob(filepath.Join(p.Dir, "work/cache/*/*")))(p.net.t), func(name string) bool {
		info, err := os.Stat(name)
		return err == nil && info.Size() == size
	})
}

func TestAnIntermediateFileGoesFromWorkerToWorker(t *testing.T) {
	n := newNetwork(t)
	owner, maker := n.up("owner", "--cpus", "0"), n.up("maker", "--cpus", "1")
	n.up("reader", "--cpus", "1")
	if written := owner.runHandOver(); written >= 8*seedSize || !maker.keeps(8*seedSize) {
		t.Errorf("the owner wrote %d bytes, or the maker has not kept its file", written)
	}
	// A new process knows from its store alone whom to tell.
	owner.down()
	owner.start()
	owner.run("rm", "last")
	await(t, "the maker has dropped its file", func() bool { return !maker.keeps(8 * seedSize) })

	// With no room to keep it, the file goes by way of the owner.
	maker.down()
	maker.start("--disk", "48M")
	if written := owner.runHandOver(); written < 8*seedSize {
		t.Errorf("the owner wrote only %d bytes", written)
	}
}

func TestWorkersBehindSymmetricNATsExchangeFiles(t *testing.T) {
	n, i := newNetwork(t), newInternet(t)
	n.upIn(i.public().enter(), "hub", "--cpus", "0")
	owner := n.upIn(i.home(friendly).host().enter(), "owner", "--cpus", "0")
	for _, name := range []string{"maker", "reader"} {
		n.upIn(i.home(symmetric).host().enter(), name, "--cpus", "1").awaitReach("closed")
	}
	owner.runHandOver()
}
