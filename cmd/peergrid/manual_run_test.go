package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/node/sandbox"
)

// manualPrelude starts each page's script.
const manualPrelude = `set -euo pipefail -o errtrace
trap 'echo "$block: failed: $BASH_COMMAND" >&2' ERR
hub() {
  peergrid up -d --dir ~/hub --name hub --cpus 2
  TOKEN=$(peergrid invite --dir ~/hub)
}
join() {
  hub
  peergrid up -d --join "$TOKEN"
}
`

// script is all that a reader of the page types and saves, in order.
func (p manualPage) script() string {
	var script strings.Builder
	for _, block := range p.blocks {
		fmt.Fprintf(&script, "block=%s:%d\n", p.name, block.line)
		switch {
		case block.runs():
			script.WriteString(block.text)
		case block.note != "" && (block.language == "yaml" || block.language == "text"):
			fmt.Fprintf(&script, "cat > %s <<'END OF BLOCK'\n%sEND OF BLOCK\n", block.note, block.text)
		}
	}
	return manualPrelude + script.String()
}

func TestManualRuns(t *testing.T) {
	if tier, why := sandbox.Probe(); tier == sandbox.None {
		t.Skip("nodes do not run each other's tasks without a sandbox:", why)
	}
	if discovery.OnBattery() {
		t.Skip("nodes do not run each other's tasks on battery")
	}
	for _, page := range readManual(t) {
		if !slices.ContainsFunc(page.blocks, manualBlock.runs) {
			continue
		}
		t.Run(strings.TrimSuffix(filepath.Base(page.name), ".md"), func(t *testing.T) {
			t.Parallel()
			home := newReader(t)
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			shell := exec.CommandContext(ctx, "bash", "-c", page.script())
			shell.Dir, shell.WaitDelay = filepath.Join(home, "peergrid"), patience
			shell.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + os.TempDir(), "PEERGRID_LISTEN=127.0.0.1:0"}
			if out, err := shell.CombinedOutput(); err != nil {
				t.Errorf("%v, after:\n%s", err, out[max(len(out)-4000, 0):])
			} else {
				t.Logf("%s", out)
			}
		})
	}
}

// newReader makes a home directory, with what a release's archive holds in peergrid. The nodes below it stop with the test.
func newReader(t *testing.T) string {
	home := t.TempDir()
	t.Cleanup(func() {
		_ = filepath.WalkDir(home, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type() == fs.ModeSocket {
				ctx, cancel := context.WithTimeout(context.Background(), patience)
				defer cancel()
				c := client.New(filepath.Dir(name))
				if _, absent := c.Node.Status(ctx, nil); absent == nil {
					if err := c.Down(ctx); err != nil {
						t.Errorf("the node in %s did not stop: %v", filepath.Dir(name), err)
					}
				}
			}
			return nil // Files go as the nodes stop.
		})
	})
	for _, dir := range []string{"docs", "examples", "testnet/scenarios"} {
		if err := os.CopyFS(filepath.Join(home, "peergrid", dir), os.DirFS(filepath.Join(projectRoot, dir))); err != nil {
			t.Fatal(err)
		}
	}
	licence, err := os.ReadFile(filepath.Join(projectRoot, "LICENSE"))
	if err == nil {
		err = os.WriteFile(filepath.Join(home, "peergrid", "LICENSE"), licence, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	return home
}
