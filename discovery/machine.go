package discovery

import (
	"math"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/shirou/gopsutil/v4/mem"
	"golang.org/x/sys/cpu"

	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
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

// Describe puts in an ad the machine's distribution, its processor's features, and whether it is a laptop, a desktop or a server.
func Describe(ad *wire.Ad) {
	ad.Distro, ad.Machine = distribution("/"), chassis("/")
	x86 := cpu.X86
	for _, level := range []struct {
		name string
		has  bool
	}{
		{"x86-64-v2", x86.HasCX16 && x86.HasPOPCNT && x86.HasSSSE3 && x86.HasSSE41 && x86.HasSSE42},
		{"x86-64-v3", x86.HasAVX2 && x86.HasBMI1 && x86.HasBMI2 && x86.HasFMA},
		{"x86-64-v4", x86.HasAVX512F && x86.HasAVX512BW && x86.HasAVX512CD && x86.HasAVX512DQ && x86.HasAVX512VL},
	} {
		if !level.has || ad.Arch != "amd64" {
			break
		}
		ad.Microarch = level.name
	}
	for name, has := range map[string]bool{"sse4.2": x86.HasSSE42, "avx": x86.HasAVX, "fma": x86.HasFMA, "avx2": x86.HasAVX2, "avx512": x86.HasAVX512F, "sve": cpu.ARM64.HasSVE} {
		if has {
			ad.Features = append(ad.Features, name)
		}
	}
	slices.Sort(ad.Features)
}

// distribution is known on Linux only.
func distribution(root string) string {
	for _, field := range fields(filepath.Join(root, "etc/os-release")) {
		if id, ok := strings.CutPrefix(field, "ID="); ok && len(id) < 64 {
			return ontology.Shipped().Canonical("os", strings.Trim(strings.ToValidUTF8(id, ""), `"'`))
		}
	}
	return ""
}

// chassis goes by the SMBIOS type, which Linux tells. A machine that does not say is taken for a PC.
func chassis(root string) string {
	for _, kind := range numbers(filepath.Join(root, "sys/class/dmi/id/chassis_type")) {
		switch kind {
		case 3, 4, 5, 6, 7, 13, 35:
			return "desktop"
		case 8, 9, 10, 14, 31, 32:
			return "laptop"
		case 17, 23, 25, 28, 29:
			return "server"
		}
	}
	return "pc"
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
