//go:build linux

package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// written is all that the node's process has written, to files and to sockets.
func (p *peer) written() int64 {
	t := p.net.t
	t.Helper()
	text := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/io", p.status().Pid)))(t))
	var n int64
	must(fmt.Sscanf(text[strings.Index(text, "wchar:"):], "wchar: %d", &n))(t)
	return n
}

func TestAnInputForTwentyWorkersLeavesItsOwnerAboutTwice(t *testing.T) {
	const workers, size = 20, 24 << 20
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
	if used < workers/2 || copies < 1 || copies > float64(used)/3 {
		t.Error("that is too few workers to tell, or too many copies")
	}
}
