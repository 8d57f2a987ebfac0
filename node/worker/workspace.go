package worker

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/sandbox"
)

const workspaceMode = 0o755

// workspace is a task's directory. The job's tasks use it one after another, and shared inputs that
// a task left alone stay in place, so that a large one is copied once for each slot and not for each task.
type workspace struct {
	name string
	dir  string
	// All access goes through root, which no link that a task made can lead out of.
	root *os.Root
	// top is the directory itself, kept open since it is listed after every task.
	top      *os.File
	uid, gid int
	chown    bool
	placed   map[string]*placed
	// stock is the job whose inputs it holds between tasks, if it holds any.
	stock *yard
	// withheld names what never comes back, such as a secret, and size is what the last task left.
	withheld []string
	size     int64
}

// placed is an input as it was put in the workspace, or a directory made for one.
type placed struct {
	file *wire.File
	info fs.FileInfo
	// shared says that the next task needs it too.
	shared bool
}

func newWorkspace(dir string, box sandbox.Config) (*workspace, error) {
	w := &workspace{name: filepath.Base(dir), dir: dir, placed: map[string]*placed{}}
	w.uid, w.gid, w.chown = box.Owner()
	err := os.Mkdir(dir, workspaceMode)
	if err == nil {
		err = os.Chmod(dir, workspaceMode)
	}
	if err == nil {
		w.root, err = os.OpenRoot(dir)
	}
	if err != nil {
		return nil, err
	}
	if w.top, err = w.root.Open("."); err == nil {
		err = w.own(".")
	}
	if err != nil {
		w.remove()
		return nil, err
	}
	return w, nil
}

// restoreMode undoes what a task did to the directory itself. It cannot go through root, which that may have locked.
func (w *workspace) restoreMode() error {
	if info, err := w.top.Stat(); err != nil || info.Mode() == fs.ModeDir|workspaceMode {
		return err
	}
	return os.Chmod(w.dir, workspaceMode)
}

func (w *workspace) remove() {
	w.top.Close()
	w.root.Close()
	_ = removeAll(w.dir) // What is left goes with the job.
}

// onlyShared reports whether all that was placed is for the next task too.
func (w *workspace) onlyShared() bool {
	for _, p := range w.placed {
		if !p.shared {
			return false
		}
	}
	return true
}

func (w *workspace) placedSize() (size int64) {
	for _, p := range w.placed {
		size += p.info.Size()
	}
	return size
}

// empty deletes the shared inputs, which are all that a tidy workspace holds.
func (w *workspace) empty() (err error) {
	for name := range w.placed {
		if path.Dir(name) == "." {
			err = errors.Join(err, w.root.RemoveAll(name))
		}
	}
	clear(w.placed)
	return err
}

func (w *workspace) own(name string) error {
	if !w.chown {
		return nil
	}
	return w.root.Lchown(name, w.uid, w.gid)
}

// fill puts in place the shared inputs that are missing, and the task's own, which win over them.
func (w *workspace) fill(shelf store.Shelf, shared, own []*wire.File) error {
	for _, f := range shared {
		if w.placed[string(f.Path)] == nil {
			if err := w.place(shelf, f, true); err != nil {
				return err
			}
		}
	}
	for _, f := range own {
		if was := w.placed[string(f.Path)]; was != nil {
			if was.info.IsDir() {
				continue
			}
			if err := w.root.Remove(string(f.Path)); err != nil {
				return err
			}
		}
		if err := w.place(shelf, f, false); err != nil {
			return err
		}
	}
	return nil
}

func (w *workspace) place(shelf store.Shelf, f *wire.File, shared bool) (err error) {
	name := string(f.Path)
	if parent := path.Dir(name); parent != "." && w.placed[parent] == nil {
		if err := w.place(shelf, &wire.File{Path: []byte(parent), Mode: 0o755}, shared); err != nil {
			return err
		}
	}
	switch {
	case len(f.Link) > 0:
		err = w.root.Symlink(string(f.Link), name)
	case f.Blob == nil:
		if err = w.root.Mkdir(name, 0o700); err == nil {
			err = w.root.Chmod(name, fs.FileMode(f.Mode).Perm()|0o700)
		}
	default:
		err = w.write(shelf, f)
	}
	if err == nil {
		err = w.own(name)
	}
	if err != nil {
		return err
	}
	info, err := w.root.Lstat(name)
	w.placed[name] = &placed{f, info, shared}
	return err
}

func (w *workspace) write(shelf store.Shelf, f *wire.File) error {
	from, err := shelf.Open(f.Blob)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := w.root.OpenFile(string(f.Path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	if err = errors.Join(err, to.Chmod(fs.FileMode(f.Mode).Perm()|0o400), to.Close()); err != nil {
		return err
	}
	// Programs such as gzip and make read the time. One in the past also makes any write show.
	modified := time.Unix(0, f.ModifiedUnixNano)
	return w.root.Chtimes(string(f.Path), modified, modified)
}

// hide puts secrets in place, and returns the function that overwrites them, wherever the task has moved them.
func (w *workspace) hide(secrets []*wire.File) (wipe func(), err error) {
	var open []*os.File
	wipe = func() {
		for _, f := range open {
			if info, err := f.Stat(); err == nil {
				_, _ = f.WriteAt(make([]byte, min(info.Size(), wire.MaxSecrets)), 0) // The file is deleted in any case.
			}
			f.Close()
		}
	}
	for _, secret := range secrets {
		private := &wire.File{Path: secret.Path, Mode: 0o600 | secret.Mode&0o100, Blob: secret.Blob, ModifiedUnixNano: secret.ModifiedUnixNano}
		if err := w.fill(store.Shelf{}, nil, []*wire.File{private}); err != nil {
			return wipe, err
		}
		f, err := w.root.OpenFile(string(secret.Path), os.O_WRONLY, 0)
		if err != nil {
			return wipe, err
		}
		open = append(open, f)
	}
	return wipe, nil
}

// removeAll also removes directories that a task made read-only.
func removeAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			_ = os.Chmod(path, 0o700) // RemoveAll reports what this leaves.
		}
		return nil
	})
	return os.RemoveAll(dir)
}
