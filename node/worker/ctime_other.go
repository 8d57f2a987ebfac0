//go:build !linux

package worker

import "io/fs"

// changeTime is not read here, where a node runs only its own user's commands.
func changeTime(fs.FileInfo) int64 { return 0 }
