package discovery

import (
	"os"
	"runtime"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/process"
)

// UseMeter tells how much of the machine other programs than the node and its tasks are using. The zero value is ready.
type UseMeter struct {
	at      time.Time
	seconds float64
}

// Cores is their use since the last call. Linux counts niced processes, which tasks are, apart. Elsewhere tasks cannot
// be told from the rest, so it is 0 while the node is working.
func (m *UseMeter) Cores(working bool) float64 {
	all, err := cpu.Times(false)
	own, ownErr := (&process.Process{Pid: int32(os.Getpid())}).Times()
	if err != nil || ownErr != nil || len(all) == 0 || working && runtime.GOOS != "linux" {
		*m = UseMeter{}
		return 0
	}
	last := *m
	*m = UseMeter{time.Now(), all[0].User - own.User}
	if last.at.IsZero() {
		return 0
	}
	return (m.seconds - last.seconds) / m.at.Sub(last.at).Seconds()
}
