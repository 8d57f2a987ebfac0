package discovery

import (
	"math"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v4/mem"
)

// Machine is what the process may use of the machine that it runs on.
type Machine struct {
	CPUs   int
	Memory int64
}

// Probe measures the machine, within the process's CPU affinity and cgroup limits.
func Probe() (Machine, error) {
	memory, err := mem.VirtualMemory()
	if err != nil {
		return Machine{}, err
	}
	return Machine{runtime.NumCPU(), int64(memory.Total)}.within("/"), nil
}

func fields(file string) []string {
	data, _ := os.ReadFile(file) // A file that is not there says nothing.
	return strings.Fields(string(data))
}

// numbers reads the positive numbers in the files.
func numbers(files ...string) (list []int64) {
	for _, file := range files {
		for _, field := range fields(file) {
			if n, err := strconv.ParseInt(field, 10, 64); err == nil && n > 0 {
				list = append(list, n)
			}
		}
	}
	return list
}

// within applies the limits of the process's cgroups, of either version, and of all their ancestors.
func (m Machine) within(root string) Machine {
	groups, _ := os.ReadFile(filepath.Join(root, "proc/self/cgroup")) // Only Linux has it.
	for line := range strings.SplitSeq(string(groups), "\n") {
		parts := strings.SplitN(line, ":", 3)
		if len(parts) < 3 {
			continue
		}
		for group := path.Clean("/" + parts[2]); ; group = path.Dir(group) {
			file := func(name string) string { return filepath.Join(root, "sys/fs/cgroup", parts[1], group, name) }
			for _, limit := range numbers(file("memory.max"), file("memory.limit_in_bytes")) {
				m.Memory = min(m.Memory, limit)
			}
			if quota := numbers(file("cpu.max"), file("cpu.cfs_quota_us"), file("cpu.cfs_period_us")); len(quota) == 2 {
				m.CPUs = min(m.CPUs, int(max(1, quota[0]/quota[1])))
			}
			if group == "/" {
				break
			}
		}
	}
	return m
}

// OnBattery reports whether the machine runs from its battery. It is known on Linux only.
func OnBattery() bool { return onBattery("/") }

func onBattery(root string) bool {
	supplies, _ := filepath.Glob(filepath.Join(root, "sys/class/power_supply/*"))
	for _, supply := range supplies {
		read := func(name string) string { return strings.Join(fields(filepath.Join(supply, name)), " ") }
		// A mouse has a battery too, of scope Device.
		if read("type") == "Battery" && read("scope") != "Device" && read("status") == "Discharging" {
			return true
		}
	}
	return false
}

// Speed is that of one core on a short loop of integer and floating-point arithmetic. 1 is 2.5 ns a turn.
var Speed = sync.OnceValue(func() float64 {
	const turns = 100_000
	best := time.Hour
	// The best of several short runs, since other work can only slow one down.
	for range 20 {
		start, x, sum := time.Now(), uint64(1), 0.0
		for range turns {
			x ^= x << 13
			x ^= x >> 7
			x ^= x << 17
			sum = sum*0.5 + float64(x>>40)
		}
		runtime.KeepAlive(sum)
		best = min(best, time.Since(start))
	}
	if best == 0 {
		return 1 // The clock is too coarse to tell.
	}
	return min(max(math.Round(10*2.5*turns/float64(best))/10, 0.1), 100)
})
