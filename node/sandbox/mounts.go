//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	writableAttr = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnlyAttr = writableAttr | unix.MOUNT_ATTR_RDONLY
	deviceAttr   = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_RDONLY
)

// A rootBuilder fills a new root directory. After an error it does nothing.
type rootBuilder struct {
	root   string
	err    error
	covers []string // what becomes read-only once the shares are mounted
}

func (b *rootBuilder) do(what string, step func() error) {
	if b.err == nil {
		if err := step(); err != nil {
			b.err = fmt.Errorf("%s: %w", what, err)
		}
	}
}

func (b *rootBuilder) mount(kind, target string, flags uintptr, options string) {
	b.do("mounting "+kind, func() error {
		if err := os.MkdirAll(b.root+target, 0o755); err != nil {
			return err
		}
		return unix.Mount(kind, b.root+target, kind, flags|unix.MS_NOSUID|unix.MS_NODEV, options)
	})
}

func (b *rootBuilder) bind(source, target string, attr uint64) {
	b.do("mounting "+target, func() error {
		path := b.root + target
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if info, _ := os.Stat(source); err == nil && info != nil && !info.IsDir() {
			err = os.WriteFile(path, nil, 0o644)
		} else if err == nil {
			err = os.MkdirAll(path, 0o755)
		}
		if err != nil {
			return err
		}
		return bind(source, path, attr)
	})
}

func (b *rootBuilder) link(target, name string) {
	b.do("linking "+name, func() error { return os.Symlink(target, b.root+name) })
}

// hide covers a path with something empty.
func (b *rootBuilder) hide(target string) {
	info, err := os.Lstat(b.root + target)
	switch {
	case errors.Is(err, os.ErrNotExist): // it lies below one that is hidden
	case err == nil && info.IsDir():
		b.mount("tmpfs", target, 0, "mode=755")
		b.covers = append(b.covers, target)
	default:
		b.do("hiding "+target, func() error { return bind(os.DevNull, b.root+target, readOnlyAttr) })
	}
}

func bind(source, target string, attr uint64) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attr})
}

// buildRoot replaces the helper's file system with what tasks may see, and the job's directory at
// innerWork, which mountWork covers before any task runs.
func (h *helper) buildRoot() error {
	if os.Getpid() != 1 {
		return errors.New("the helper is not in namespaces of its own")
	}
	b := rootBuilder{root: h.Scratch.path("root")}
	b.do("making mounts private", func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") })
	b.mount("tmpfs", "", 0, "mode=755")
	b.do("keeping the root out of itself", func() error { return unix.Mount("", b.root, "", unix.MS_UNBINDABLE, "") })
	for _, r := range h.View.Roots {
		if r.Real != r.Name && within(r.Real, "/usr") && filepath.Dir(r.Name) == "/" {
			b.link(r.Real, r.Name)
			continue
		}
		b.bind(r.Real, r.Name, readOnlyAttr)
		for _, path := range slices.Concat(h.View.Hidden, h.View.Private) {
			if within(path, r.Real) {
				b.hide(r.Name + strings.TrimPrefix(path, r.Real))
			}
		}
	}
	for _, device := range devices {
		b.bind(device, device, deviceAttr)
	}
	for _, card := range h.View.Cards {
		b.bind(card, innerDevice(card), deviceAttr)
	}
	b.share(h.View)
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		b.link("/proc/self/fd"+target, "/dev/"+name)
	}
	procFlags := uintptr(unix.MS_NOEXEC | unix.MS_RDONLY)
	if len(h.View.Cards) > 0 {
		procFlags = unix.MS_NOEXEC
	}
	b.mount("proc", "/proc", procFlags, "")
	b.bind(h.Scratch.path("tmp"), h.View.place(innerTmp), writableAttr)
	b.bind(h.Scratch.path("tmp"), h.View.place("/var/tmp"), writableAttr)
	b.bind(h.Scratch.path("home"), h.View.place(innerHome), writableAttr)
	b.bind(h.Scratch.path("shm"), innerShm, writableAttr)
	b.bind(h.Dir, h.workPath(), writableAttr)
	b.do("changing the root", func() error {
		if err := unix.Chdir(b.root); err != nil {
			return err
		}
		if err := unix.PivotRoot(".", "."); err != nil {
			return err
		}
		if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
			return err
		}
		return unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_set: readOnlyAttr})
	})
	return b.err
}

// share mounts the shares, each inner one after the one that holds it.
func (b *rootBuilder) share(v view) {
	shares := slices.SortedFunc(slices.Values(v.Shares), func(a, b root) int { return strings.Compare(a.Real, b.Real) })
	for _, s := range shares {
		attr := uint64(readOnlyAttr)
		if s.Writable {
			attr = writableAttr
		}
		b.bind(s.Real, s.Real, attr)
	}
	for _, s := range shares {
		// In what is mounted from the host, the links that lead to the share are there already.
		holds := func(r root) bool { return within(s.Name, r.Real) || r.Name != s.Name && within(s.Name, r.Name) }
		if !slices.ContainsFunc(slices.Concat(v.Roots, shares), holds) {
			b.do("linking "+s.Name, func() error { return os.MkdirAll(filepath.Dir(b.root+s.Name), 0o755) })
			b.link(s.Real, s.Name)
		}
	}
	for _, path := range b.covers {
		b.do("hiding "+path, func() error {
			err := unix.MountSetattr(unix.AT_FDCWD, b.root+path, 0, &unix.MountAttr{Attr_set: readOnlyAttr})
			if errors.Is(err, unix.ENOENT) { // another covers it
				return nil
			}
			return err
		})
	}
}

// mountWork puts dir at target, in place of the previous task's if there was one.
func mountWork(dir *os.File, target string, replace bool) error {
	var err error
	if replace {
		err = unix.Unmount(target, unix.MNT_DETACH)
	}
	if err == nil {
		err = unix.Mount(fdPath(dir), target, "", unix.MS_BIND, "")
	}
	if err != nil {
		return fmt.Errorf("mounting %s: %w", dir.Name(), err)
	}
	return nil
}

// raiseLoopback lets the processes of one task talk to each other, as MPI and R's clusters do.
func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("raising loopback: %w", err)
	}
	defer unix.Close(fd)
	req, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	req.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, req); err != nil {
		return fmt.Errorf("raising loopback: %w", err)
	}
	return nil
}
