//go:build linux && (amd64 || arm64)

package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// systemDirs is what a task may read and run, as far as it exists.
var systemDirs = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store",
	"/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage",
}

var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}

// Where a task finds its own directories in the namespace tier.
const (
	innerWork = "/work"
	innerHome = "/home/task"
	innerTmp  = "/tmp"
	innerShm  = "/dev/shm"
)

// A view is the part of the host's files that tasks may read. All its paths are free of symlinks.
type view struct {
	Roots []root
	// Hidden are paths below the roots of which nothing may be seen.
	Hidden []string
	// Private are paths below the roots that may be listed but not read.
	Private []string
}

// A root is a host directory, Real, that tasks know as Name.
type root struct{ Name, Real string }

func newView(cfg Config, dirs []string) view {
	v := view{Hidden: slices.Clone(cfg.Hide)}
	for _, dir := range dirs {
		if real, err := realPath(dir); err == nil {
			v.Roots = append(v.Roots, root{dir, real})
		}
	}
	// System accounts have homes such as / and /usr/sbin, which are not theirs.
	if home, err := realPath(os.Getenv("HOME")); err == nil && !slices.ContainsFunc(v.Roots, func(r root) bool { return within(r.Real, home) }) {
		v.Hidden = append(v.Hidden, home)
	}
	v.Hidden = slices.DeleteFunc(v.Hidden, func(path string) bool {
		return !slices.ContainsFunc(v.Roots, func(r root) bool { return within(path, r.Real) })
	})
	if _, _, foreign := Owner(cfg.Tier); !foreign {
		v.Private = privateConfig()
	}
	return v
}

// privateConfig lists what in /etc is not for everyone, which a task that has the node's uid and
// groups could otherwise read.
var privateConfig = sync.OnceValue(func() (paths []string) {
	_ = filepath.WalkDir("/etc", func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.Type()&fs.ModeSymlink != 0 {
			return nil
		}
		if info, err := e.Info(); err == nil && info.Mode()&0o004 == 0 {
			if unix.Access(path, unix.R_OK) == nil {
				paths = append(paths, path)
			}
			if e.IsDir() {
				return fs.SkipDir
			}
		}
		return nil
	})
	return paths
})

// within reports whether path is dir or lies below it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// reachable reports whether a link leads to a file that tasks can see.
func reachable(link string) bool {
	real, err := filepath.EvalSymlinks(link)
	return err == nil && slices.ContainsFunc(systemDirs, func(dir string) bool { return within(real, dir) })
}
