//go:build linux && (amd64 || arm64)

package sandbox

import (
	"os"
	"strconv"
	"strings"
)

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// readProc is empty for a process that has gone.
func readProc(pid int, name string) string {
	data, _ := os.ReadFile(procPath(pid, name))
	return string(data)
}

// procNumber reads the number of a "name: number" line, which must not be the first.
func procNumber(text, name string) int {
	_, rest, _ := strings.Cut(text, "\n"+name+":")
	for field := range strings.FieldsSeq(rest) {
		n, _ := strconv.Atoi(field)
		return n
	}
	return 0
}

func procSize(text, name string) int64 { return int64(procNumber(text, name)) << 10 }

func children(pid int) []int {
	var pids []int
	threads, _ := os.ReadDir(procPath(pid, "task"))
	for _, thread := range threads {
		for field := range strings.FieldsSeq(readProc(pid, "task/"+thread.Name()+"/children")) {
			if child, err := strconv.Atoi(field); err == nil {
				pids = append(pids, child)
			}
		}
	}
	return pids
}

type descendant struct{ pid, parent int }

// descendants lists parents before their children.
func descendants(root int) []descendant {
	tree := []descendant{{pid: root}}
	seen := map[int]bool{root: true}
	for i := 0; i < len(tree); i++ {
		for _, child := range children(tree[i].pid) {
			if !seen[child] {
				seen[child] = true
				tree = append(tree, descendant{child, tree[i].pid})
			}
		}
	}
	return tree[1:]
}

// treeMemory is the memory that root's descendants hold, leaving out mapped files, which the kernel
// can drop. Pages that they share count for each of them, which is quick to find, unless the sum is
// over the limit: then each page counts once.
func treeMemory(root int, withRoot bool, limit int64) int64 {
	tree := descendants(root)
	if withRoot {
		tree = append([]descendant{{pid: root}}, tree...)
	}
	var total int64
	resident := make([]int64, len(tree))
	for i, p := range tree {
		status := readProc(p.pid, "status")
		resident[i] = procSize(status, "RssAnon") + procSize(status, "RssShmem") + procSize(status, "VmSwap")
		total += resident[i]
	}
	if limit == 0 || total <= limit {
		return total
	}
	total = 0
	rollups := make(map[int]string, len(tree))
	for i, p := range tree {
		data, err := os.ReadFile(procPath(p.pid, "smaps_rollup"))
		rollup := string(data)
		rollups[p.pid] = rollup
		switch {
		case os.IsPermission(err):
			total += resident[i]
		case rollup != rollups[p.parent]: // between vfork and exec, a child has its parent's memory
			total += procSize(rollup, "Pss_Anon") + procSize(rollup, "Pss_Shmem") + procSize(rollup, "SwapPss")
		}
	}
	return total
}
