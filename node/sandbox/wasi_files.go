package sandbox

import (
	"errors"
	"io/fs"
	"os"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"github.com/tetratelabs/wazero/experimental/sysfs"
	"github.com/tetratelabs/wazero/sys"
)

// rootedFS keeps a module inside a directory, where wazero's own file system follows links out of
// it. A module has one thread and can make no links, so what is checked is what is then used.
type rootedFS struct {
	wasi.UnimplementedFS
	dir  wasi.FS
	root *os.Root
	// used says that a module has named something in it.
	used bool
}

func newRootedFS(root *os.Root) *rootedFS {
	return &rootedFS{dir: sysfs.DirFS(root.Name()), root: root}
}

func (r *rootedFS) access(writable bool) wasi.FS {
	if writable {
		return r
	}
	return readOnlyFS{&sysfs.ReadFS{FS: r}}
}

// readOnlyFS also refuses the flags that change a file which is opened only for reading.
type readOnlyFS struct{ wasi.FS }

func (r readOnlyFS) OpenFile(name string, flag wasi.Oflag, perm fs.FileMode) (wasi.File, wasi.Errno) {
	if flag&(wasi.O_CREAT|wasi.O_TRUNC) != 0 {
		return nil, wasi.EROFS
	}
	return r.FS.OpenFile(name, flag, perm)
}

// leaves reports whether a name leads outside. With follow, its last part may be a link too.
func (r *rootedFS) leaves(name string, follow bool) bool {
	stat := r.root.Lstat
	if follow {
		stat = r.root.Stat
	}
	if name == "" {
		name = "."
	}
	r.used = r.used || name != "."
	_, err := stat(name)
	return err != nil && !errors.Is(err, fs.ErrNotExist)
}

func (r *rootedFS) change(do func() wasi.Errno, names ...string) wasi.Errno {
	for _, name := range names {
		if r.leaves(name, false) {
			return wasi.EPERM
		}
	}
	return do()
}

func (r *rootedFS) OpenFile(name string, flag wasi.Oflag, _ fs.FileMode) (wasi.File, wasi.Errno) {
	if r.leaves(name, true) {
		return nil, wasi.EPERM
	}
	return r.dir.OpenFile(name, flag, 0o644)
}

func (r *rootedFS) Stat(name string) (sys.Stat_t, wasi.Errno) {
	if r.leaves(name, true) {
		return sys.Stat_t{}, wasi.EPERM
	}
	return r.dir.Stat(name)
}

func (r *rootedFS) Lstat(name string) (sys.Stat_t, wasi.Errno) {
	if r.leaves(name, false) {
		return sys.Stat_t{}, wasi.EPERM
	}
	return r.dir.Lstat(name)
}

func (r *rootedFS) Readlink(name string) (string, wasi.Errno) {
	if r.leaves(name, false) {
		return "", wasi.EPERM
	}
	return r.dir.Readlink(name)
}

func (r *rootedFS) Utimens(name string, accessed, modified int64) wasi.Errno {
	if r.leaves(name, true) {
		return wasi.EPERM
	}
	return r.dir.Utimens(name, accessed, modified)
}

func (r *rootedFS) Mkdir(name string, _ fs.FileMode) wasi.Errno {
	return r.change(func() wasi.Errno { return r.dir.Mkdir(name, 0o755) }, name)
}

func (r *rootedFS) Rename(from, to string) wasi.Errno {
	return r.change(func() wasi.Errno { return r.dir.Rename(from, to) }, from, to)
}

func (r *rootedFS) Rmdir(name string) wasi.Errno {
	return r.change(func() wasi.Errno { return r.dir.Rmdir(name) }, name)
}

func (r *rootedFS) Unlink(name string) wasi.Errno {
	return r.change(func() wasi.Errno { return r.dir.Unlink(name) }, name)
}
