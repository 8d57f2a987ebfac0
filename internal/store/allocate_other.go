//go:build !linux

package store

import (
	"io/fs"
	"os"
)

func allocate(*os.File, int64, int64) {}

func allocated(info fs.FileInfo) int64 { return info.Size() }
