package store

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/table"
	"golang.org/x/sys/unix"
)

// unmapTables takes the pages of Badger's tables out of the process, which would otherwise seem to grow with all that it
// has stored. They stay in the system's cache.
func unmapTables(db *badger.DB) error {
	dir, err := filepath.Abs(db.Opts().Dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	before := map[uint64]bool{}
	for _, t := range db.Tables() {
		before[t.ID] = true
	}
	if err != nil || len(before) == 0 {
		return err
	}
	return db.View(func(txn *badger.Txn) error {
		// The same call on other memory would erase it, so no address may change hands meanwhile. An iterator keeps
		// the tables that it began with mapped, and those that were there both before and after are among them.
		it := txn.NewIterator(badger.IteratorOptions{})
		defer it.Close()
		held := map[string]bool{}
		for _, t := range db.Tables() {
			held[table.NewFilename(t.ID, dir)] = before[t.ID]
		}
		maps, err := os.ReadFile("/proc/self/maps")
		for line := range strings.Lines(string(maps)) {
			if _, name, _ := strings.Cut(line, " /"); held["/"+strings.TrimSuffix(name, "\n")] {
				var start, end uintptr
				if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil {
					_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
				}
			}
		}
		return err
	})
}
