package worker

import (
	"io/fs"
	"syscall"
)

// changeTime shows a write even if the task set the modification time back.
func changeTime(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctim.Nano() }
