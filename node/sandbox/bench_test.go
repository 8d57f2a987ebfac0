//go:build linux && (amd64 || arm64)

package sandbox

import (
	"bytes"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// BenchmarkTrue runs /bin/true two at a time, beside xargs. cpu-µs/op counts every process.
func BenchmarkTrue(b *testing.B) {
	b.Run("xargs", func(b *testing.B) {
		defer reportCPU(b, cpuTime())
		cmd := exec.Command("xargs", "-P2", "-n1", "/bin/true")
		cmd.Stdin, cmd.Env = strings.NewReader(strings.Repeat("x\n", b.N)), environ("/", "/tmp", nil)
		must(b, cmd.Run())
	})
	for _, v := range variants {
		if v.runtime != "" {
			continue // Only the tiers are compared.
		}
		b.Run(v.name, func(b *testing.B) { benchmarkTrue(b, v, 1) })
		b.Run(v.name+"+changing-directory", func(b *testing.B) { benchmarkTrue(b, v, 2) })
	}
}

func benchmarkTrue(b *testing.B, v variant, dirsPerSlot int) {
	f := v.open(b)
	defer reportCPU(b, cpuTime())
	b.ResetTimer()
	var started atomic.Int64
	var slots sync.WaitGroup
	for slot := range 2 {
		var dirs []string
		for i := range dirsPerSlot {
			dirs = append(dirs, f.mkdir(fmt.Sprint(slot, "-", i)))
		}
		slots.Go(func() {
			var out bytes.Buffer
			for i := 0; started.Add(1) <= int64(b.N); i++ {
				exit, err := f.box.Run(b.Context(), Task{
					Dir: dirs[i%len(dirs)], Argv: []string{"/bin/true", "x"}, Stdout: &out, Stderr: &out,
					Timeout: time.Hour, Memory: 1 << 30, CPUs: 1, Processes: 4096, Disk: 1 << 30, Output: 1 << 30,
				})
				if err != nil || exit.Code != 0 {
					b.Error(exit, err)
					return
				}
			}
		})
	}
	slots.Wait()
	b.StopTimer()
	must(b, f.box.Close())
}

func cpuTime() (nanoseconds int64) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		_ = syscall.Getrusage(who, &usage)
		nanoseconds += usage.Utime.Nano() + usage.Stime.Nano()
	}
	return nanoseconds
}

func reportCPU(b *testing.B, before int64) {
	b.ReportMetric(float64(cpuTime()-before)/1e3/float64(b.N), "cpu-µs/op")
}

// BenchmarkJob opens a Box, runs one task and closes it.
func BenchmarkJob(b *testing.B) {
	for _, v := range variants {
		b.Run(v.name, func(b *testing.B) {
			for b.Loop() {
				f := v.open(b)
				f.run(Task{Argv: []string{"/bin/true"}})
				must(b, f.box.Close())
			}
		})
	}
}

func BenchmarkOutput(b *testing.B) {
	const size = 1 << 28
	for _, v := range variants {
		b.Run(v.name, func(b *testing.B) {
			f := v.open(b)
			b.SetBytes(size)
			for b.Loop() {
				f.run(Task{Argv: []string{"head", "-c", fmt.Sprint(size), "/dev/zero"}, Stdout: io.Discard})
			}
		})
	}
}
