package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Share is a folder of the host that tasks see at the same absolute path.
type Share struct {
	Name string
	Path string
	// Writable lets tasks change it, as far as their user may. What they write there counts
	// against no limit.
	Writable bool
}

// Variable names the environment variable that holds the share's path: PEERGRID_SHARE_ and the name
// in upper case, with _ for all but letters and digits.
func (s Share) Variable() string {
	return "PEERGRID_SHARE_" + strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(s.Name))
}

func (s Share) bin() string { return filepath.Join(s.Path, "bin") }

// Programs lists, in order, the names of the executables that the share puts on PATH.
func (s Share) Programs() []string {
	real, _ := realPath(s.Path)
	return programsIn([]string{s.bin()}, real)
}

// CheckShares reports why folders cannot be shared, given the paths that must stay hidden. Open does
// the same, and this lets a node refuse them as it starts.
func CheckShares(shares []Share, hide []string) error {
	for i, s := range shares {
		if err := s.check(hide); err != nil {
			return fmt.Errorf("share %q: %w", s.Name, err)
		}
		for _, other := range shares[:i] {
			a, _ := realPath(s.Path)
			b, _ := realPath(other.Path)
			if other.Variable() == s.Variable() {
				return fmt.Errorf("the shares %q and %q would both be $%s; rename one", other.Name, s.Name, s.Variable())
			} else if s.Writable != other.Writable && (within(a, b) && other.Writable || within(b, a) && s.Writable) {
				return fmt.Errorf("of the shares %q and %q, the read-only one lies in the writable one", other.Name, s.Name)
			}
		}
	}
	return nil
}

func (s Share) check(hide []string) error {
	if s.Name == "" || !filepath.IsAbs(s.Path) || filepath.Clean(s.Path) != s.Path {
		return fmt.Errorf("it needs a name and a clean absolute path, not %q", s.Path)
	}
	if strings.ContainsRune(s.Path, filepath.ListSeparator) {
		return fmt.Errorf("%s cannot go on PATH, as it holds %q", s.Path, filepath.ListSeparator)
	}
	real, err := realPath(s.Path)
	if err != nil {
		return err
	}
	if info, err := os.Stat(real); err != nil || !info.IsDir() {
		return fmt.Errorf("%s is not a folder", s.Path)
	}
	kernels := func(dir string) bool { return within(real, dir) || within(s.Path, dir) }
	if real == filepath.Dir(real) || slices.ContainsFunc([]string{"/proc", "/sys", "/dev", "/etc"}, kernels) {
		return fmt.Errorf("%s belongs to the system", s.Path)
	}
	home, _ := os.UserHomeDir()
	if home, err := realPath(home); err == nil && within(home, real) {
		return fmt.Errorf("%s holds your whole home; share a folder inside it", s.Path)
	}
	for _, path := range hide {
		if path, err := realPath(path); err == nil && (within(path, real) || within(real, path)) {
			return fmt.Errorf("%s overlaps the node's private %s; share another folder", s.Path, path)
		}
	}
	return nil
}

// shareEnv names the shares, and puts their programs before those on path.
func shareEnv(shares []Share, path string) (env []string) {
	var dirs []string
	for _, s := range shares {
		env = append(env, s.Variable()+"="+s.Path)
		if info, err := os.Stat(s.bin()); err == nil && info.IsDir() {
			dirs = append(dirs, s.bin())
		}
	}
	if len(dirs) > 0 && path != "" {
		env = append(env, "PATH="+strings.Join(append(dirs, path), string(filepath.ListSeparator)))
	}
	return env
}

// within reports whether path is dir or lies below it.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == filepath.Separator || dir == "/")
}
