package main

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// dropProgramPages unmaps the parts of the program's file that it has only read. Most ran once, at the start.
// The kernel brings back those that are needed again.
func dropProgramPages() {
	self, _ := os.Executable()
	maps, _ := os.ReadFile("/proc/self/smaps") // Without it, nothing is dropped.
	var start, end uintptr
	ours := false
	for line := range strings.Lines(string(maps)) {
		var from, to uintptr
		var access string
		if n, _ := fmt.Sscanf(line, "%x-%x %s", &from, &to, &access); n == 3 {
			start, end, ours = from, to, !strings.Contains(access, "w") && strings.HasSuffix(line, " "+self+"\n")
		} else if fields := strings.Fields(line); ours && len(fields) > 1 && fields[0] == "Anonymous:" && fields[1] == "0" {
			// No page of it differs from the file, as those that a loader has relocated do.
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
		}
	}
}
