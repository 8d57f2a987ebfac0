//go:build !(linux && (amd64 || arm64))

package sandbox

import (
	"errors"
	"runtime"

	"github.com/shirou/gopsutil/v4/process"
)

const noSandbox = "there is no sandbox for native commands on " + runtime.GOOS + "/" + runtime.GOARCH

func probe() (Tier, string) { return None, noSandbox + "; run the node in a Linux virtual machine" }

func startConfined(Config, scratch) (cell, error) { return nil, errors.New(noSandbox) }

// Owner is the host uid and gid that must own the files that the node puts in a task's directory.
// ok is false when that is the node's own user, as it always is on this system.
func Owner(Tier) (uid, gid int, ok bool) { return 0, 0, false }

func reachable(string) bool { return true }

// treeMemory is the resident memory of a process and its descendants.
func treeMemory(root int, _ bool, _ int64) int64 {
	all, _ := process.Processes()
	children := map[int32][]*process.Process{}
	for _, p := range all {
		if parent, err := p.Ppid(); err == nil {
			children[parent] = append(children[parent], p)
		}
	}
	var total int64
	for tree := []*process.Process{{Pid: int32(root)}}; len(tree) > 0; tree = tree[1:] {
		if info, err := tree[0].MemoryInfo(); err == nil {
			total += int64(info.RSS)
		}
		tree = append(tree, children[tree[0].Pid]...)
		delete(children, tree[0].Pid)
	}
	return total
}
