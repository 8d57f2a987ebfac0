package sandbox

import (
	"os"
	"sync"
	"time"
)

// A diskWatch measures a task's files. It has a timer and a lock of its own, since a walk can take
// long and must not hold up a pause.
type diskWatch struct {
	work    string
	scratch scratch

	mu    sync.Mutex
	limit int64 // 0 unless it is watching
	timer *time.Timer
}

// A Tally adds up files, each once.
type Tally struct {
	Bytes int64
	seen  map[[2]uint64]bool // by device and inode
}

// leastFileSize is what an empty file counts for, so that the limit bounds their number.
const leastFileSize = 512

func (d *diskWatch) start(s subject, limit int64, exceeded func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.limit = limit
	d.timer = time.AfterFunc(usualLook, func() {
		if d.look(s) {
			exceeded()
		}
	})
}

func (d *diskWatch) look(s subject) (over bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.limit == 0 {
		return false
	}
	began := time.Now()
	var sum Tally
	sum.addTree(d.work)
	for _, part := range scratchParts {
		sum.addTree(d.scratch.path(part))
	}
	if t, ok := s.(interface{ addUnlinked(*Tally) }); ok {
		t.addUnlinked(&sum)
	}
	d.timer.Reset(max(usualLook, 20*time.Since(began)))
	return sum.Bytes > d.limit
}

func (d *diskWatch) finish() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.limit > 0 {
		d.limit = 0
		d.timer.Stop()
	}
}

// addTree never leaves dir, whatever the task renames meanwhile.
func (t *Tally) addTree(dir string) {
	root, err := os.OpenRoot(dir)
	if os.IsPermission(err) && os.Chmod(dir, scratchMode) == nil {
		root, err = os.OpenRoot(dir)
	}
	if err == nil {
		t.addDir(root)
	}
}

// addDir closes dir.
func (t *Tally) addDir(dir *os.Root) {
	defer dir.Close()
	list, err := dir.Open(".")
	if err != nil {
		return
	}
	defer list.Close()
	for err == nil {
		var names []string
		names, err = list.Readdirnames(1024)
		for _, name := range names {
			info, err := dir.Lstat(name)
			if err != nil {
				continue
			}
			if t.Add(info); !info.IsDir() {
				continue
			}
			if info.Mode()&0o500 != 0o500 { // or the task could keep files from being counted
				_ = dir.Chmod(name, info.Mode().Perm()|0o500)
			}
			// With the dot, a pipe that has taken the directory's place is not opened, which would block.
			if below, err := dir.OpenRoot(name + "/."); err == nil {
				t.addDir(below)
			}
		}
	}
}

// readFile is empty for a file that cannot be read.
func readFile(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}
