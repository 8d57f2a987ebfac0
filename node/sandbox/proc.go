//go:build linux && (amd64 || arm64)

package sandbox

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// readProc is empty for a process that has gone.
func readProc(pid int, name string) string { return readFile(procPath(pid, name)) }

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

// Fields of /proc/PID/stat, counted from the one after the name.
const (
	statFlags = 6
	statTimes = 11 // user and system time, then the same of reaped children
	tick      = 10 * time.Millisecond
	notExeced = 0x40 // PF_FORKNOEXEC
)

func procStat(pid int) (numbers [statTimes + 4]int) {
	text := readProc(pid, "stat")
	fields := strings.Fields(text[strings.LastIndexByte(text, ')')+1:])
	for i := range min(len(fields), len(numbers)) {
		numbers[i], _ = strconv.Atoi(fields[i])
	}
	return numbers
}

func (t tree) processes() []descendant {
	list := descendants(t.root)
	if t.withRoot {
		return append([]descendant{{pid: t.root}}, list...)
	}
	// Until its exec, a helper's child has the helper's memory, and stopping it would stop both.
	if len(list) == 1 && procStat(list[0].pid)[statFlags]&notExeced != 0 {
		return nil
	}
	return list
}

// suspend stops parents before their children and wakes them after, so that none sees a child stand.
func (t tree) suspend(still bool) {
	if !still {
		for _, p := range slices.Backward(t.processes()) {
			_ = syscall.Kill(p.pid, syscall.SIGCONT)
		}
		return
	}
	stopped := map[int]bool{}
	for round, again := 0, true; again && round < 8; round++ {
		again = false
		for _, p := range t.processes() {
			if !stopped[p.pid] {
				stopped[p.pid], again = true, true
				_ = syscall.Kill(p.pid, syscall.SIGSTOP)
			}
		}
	}
}

func (t tree) warn() {
	for _, p := range t.processes() {
		_ = syscall.Kill(p.pid, syscall.SIGTERM)
	}
}

// addUnlinked counts the files that are open and have no name, as temporary files often are.
func (t tree) addUnlinked(sum *Tally) {
	for _, p := range t.processes() {
		fds, _ := os.ReadDir(procPath(p.pid, "fd"))
		for _, fd := range fds {
			info, err := os.Stat(procPath(p.pid, "fd/"+fd.Name()))
			if err == nil && info.Mode().IsRegular() && info.Sys().(*syscall.Stat_t).Nlink == 0 {
				sum.Add(info)
			}
		}
	}
}

// usage leaves mapped files out of the memory, since the kernel can drop them. Pages that processes
// share count for each of them, which is quick to find, unless the sum is over the limit: then each
// page counts once.
func (t tree) usage(memoryLimit int64) (u usage) {
	if !t.withRoot { // it has reaped the orphans
		stat := procStat(t.root)
		u.cpu = tick * time.Duration(stat[statTimes+2]+stat[statTimes+3])
	}
	list := t.processes()
	resident := make([]int64, len(list))
	for i, p := range list {
		status, stat := readProc(p.pid, "status"), procStat(p.pid)
		resident[i] = procSize(status, "RssAnon") + procSize(status, "RssShmem") + procSize(status, "VmSwap")
		u.memory += resident[i]
		u.threads += procNumber(status, "Threads")
		for _, ticks := range stat[statTimes:] {
			u.cpu += tick * time.Duration(ticks)
		}
	}
	if memoryLimit > 0 && u.memory > memoryLimit {
		u.memory = proportionalMemory(list, resident)
	}
	return u
}

func proportionalMemory(tree []descendant, resident []int64) (total int64) {
	rollups := make(map[int]string, len(tree))
	for i, p := range tree {
		// Between vfork and exec, a child has its parent's memory.
		const kcmpVM = 1
		if differs, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(p.pid), uintptr(p.parent), kcmpVM, 0, 0, 0); errno == 0 && differs == 0 {
			continue
		}
		data, err := os.ReadFile(procPath(p.pid, "smaps_rollup"))
		rollup := string(data)
		rollups[p.pid] = rollup
		switch {
		case os.IsPermission(err):
			total += resident[i]
		case rollup != rollups[p.parent]: // the same, where kcmp is refused
			total += procSize(rollup, "Pss_Anon") + procSize(rollup, "Pss_Shmem") + procSize(rollup, "SwapPss")
		}
	}
	return total
}
