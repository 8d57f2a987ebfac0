//go:build linux && (amd64 || arm64)

package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// systemDirs is what a task may read and run, as far as it exists.
var systemDirs = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store",
	"/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage",
}

var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}

// A view is the part of the host's files that tasks may read. All its paths are free of symlinks.
type view struct {
	Roots []root
	// Hidden are paths below the roots of which nothing may be seen.
	Hidden []string
	// Private are paths below the roots that may be listed but not read.
	Private []string
	Shares  []root
	// Cards are the device nodes of the task's GPUs.
	Cards []string
}

// A root is a host directory, Real, that tasks know as Name.
type root struct {
	Name, Real string
	File       bool // it is a single file
	Writable   bool
}

// gpuDirs is what the driver's libraries read about the cards.
var gpuDirs = []string{"/sys/module/nvidia", "/sys/module/nvidia_uvm", "/sys/bus/pci", "/sys/devices/system/memory"}

func innerDevice(path string) string { return "/dev/" + filepath.Base(path) }

func (v view) place(usual string) string {
	var shared []string
	for _, s := range v.Shares {
		shared = append(shared, s.Name, s.Real)
	}
	return place(usual, shared...)
}

func newView(cfg Config, dirs []string) view {
	v := view{Hidden: slices.Clone(cfg.Hide)}
	if len(cfg.GPUs) > 0 {
		dirs = slices.Concat(gpuDirs, dirs)
	}
	if real, err := realPath("/etc/resolv.conf"); err == nil && cfg.Network != NoNetwork && !reachable(real, "") {
		v.Roots = append(v.Roots, root{Name: real, Real: real, File: true})
	}
	for _, share := range cfg.Shares {
		if real, err := realPath(share.Path); err == nil {
			v.Shares = append(v.Shares, root{Name: share.Path, Real: real, Writable: share.Writable})
		}
	}
	for _, dir := range dirs {
		if real, err := realPath(dir); err == nil {
			v.Roots = append(v.Roots, root{Name: dir, Real: real})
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

// reachable reports whether a link leads to a file that tasks can see.
func reachable(link, share string) bool {
	real, err := filepath.EvalSymlinks(link)
	return err == nil && (share != "" && within(real, share) ||
		slices.ContainsFunc(systemDirs, func(dir string) bool { return within(real, dir) }))
}
