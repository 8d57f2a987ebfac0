package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// scratch is the host directory that holds a cell's temporary files, in scratchParts.
type scratch string

var scratchParts = []string{"tmp", "home", "shm"}

const scratchMode = 0o700

func newScratch(cfg Config) (scratch, error) {
	dir, err := os.MkdirTemp(cfg.Dir, ".cell")
	if err != nil {
		return "", err
	}
	s := scratch(dir)
	uid, gid, foreign := cfg.Owner()
	for _, part := range scratchParts {
		err := os.Mkdir(s.path(part), scratchMode)
		if err == nil && foreign {
			err = os.Chown(s.path(part), uid, gid)
		}
		if err != nil {
			return "", errors.Join(err, s.remove())
		}
	}
	return s, nil
}

func (s scratch) path(part string) string { return filepath.Join(string(s), part) }

func (s scratch) remove() error {
	if err := emptyDir(string(s)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(string(s))
}

// emptyDir removes what is in dir, also below directories that a task made read-only.
func emptyDir(dir string) error {
	if err := os.Chmod(dir, scratchMode); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	entries, err := fs.ReadDir(root.FS(), ".")
	if err != nil {
		return err
	}
	for _, e := range entries {
		if root.RemoveAll(e.Name()) == nil {
			continue
		}
		unlock(root, e)
		if err := root.RemoveAll(e.Name()); err != nil {
			return err
		}
	}
	return nil
}

// unlock makes a tree of directories writable. What it cannot do shows when the tree is removed.
func unlock(parent *os.Root, e fs.DirEntry) {
	if !e.IsDir() || parent.Chmod(e.Name(), scratchMode) != nil {
		return
	}
	dir, err := parent.OpenRoot(e.Name())
	if err != nil {
		return
	}
	defer dir.Close()
	entries, _ := fs.ReadDir(dir.FS(), ".")
	for _, child := range entries {
		unlock(dir, child)
	}
}

// Where a task finds its own directories, if it has a root of its own.
const (
	innerWork = "/work"
	innerHome = "/home/task"
	innerTmp  = "/tmp"
	innerShm  = "/dev/shm"
)

// place is where a task finds one of its own directories: at the usual path, unless one of the
// shared paths needs that.
func place(usual string, shared ...string) string {
	for _, path := range shared {
		if within(path, usual) || within(usual, path) {
			return "/.task" + usual
		}
	}
	return usual
}
