package client

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

var errTaken = errors.New("a different file is there")

// A staged file is being written under a temporary name. Its first error stays until it is to be moved.
type staged struct {
	root *os.Root
	perm fs.FileMode
	temp string // empty until the file is made, and once it is moved or removed
	file *os.File
	// held is what has not been written yet. A short log that is added to another never needs a file.
	held []byte
	err  error

	name     string // where a log is to go
	modified time.Time
}

const maxHeld = 32 << 10

func (s *staged) write(data []byte) {
	if len(s.held)+len(data) <= maxHeld {
		s.held = append(s.held, data...)
	} else {
		s.flush(data)
	}
}

// flush writes what is held and then more, and leaves the file open.
func (s *staged) flush(more []byte) {
	switch {
	case s.err != nil || s.file != nil:
	case s.temp == "":
		s.temp = ".peergrid-" + rand.Text()
		s.file, s.err = s.root.OpenFile(s.temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, s.perm)
	default:
		s.file, s.err = s.root.OpenFile(s.temp, os.O_WRONLY|os.O_APPEND, 0)
	}
	for _, data := range [][]byte{s.held, more} {
		if s.err == nil && len(data) > 0 {
			_, s.err = s.file.Write(data)
		}
	}
	s.held = nil
}

func (s *staged) close() {
	if s.flush(nil); s.file != nil {
		s.err, s.file = cmp.Or(s.err, s.file.Close()), nil
	}
}

func (s *staged) remove() {
	if s.file != nil {
		s.file.Close()
	}
	if s.temp != "" {
		_ = s.root.Remove(s.temp) // nothing depends on it
	}
	s.file, s.temp = nil, ""
}

// add appends another file to a closed one, and removes the other.
func (s *staged) add(other *staged) {
	defer other.remove()
	if s.err = cmp.Or(s.err, other.err); s.err == nil && other.temp != "" {
		var from *os.File
		if from, s.err = other.root.Open(other.temp); s.err == nil {
			defer from.Close()
		}
		if s.flush(nil); s.err == nil {
			_, s.err = io.Copy(s.file, from)
		}
	}
	s.held = other.held
	s.close()
}

// moveTo gives the file its name. It is no error if the same content is there already.
func (s *staged) moveTo(name string, replace bool) error {
	if s.err != nil {
		return s.err
	}
	info, err := makeRoom(s.root, name)
	switch {
	case err != nil:
		return err
	case info != nil && info.Mode().IsRegular() && sameContent(s.root, s.temp, name):
		return nil
	case info != nil && !replace:
		return errTaken
	}
	if !s.modified.IsZero() {
		_ = s.root.Chtimes(s.temp, time.Time{}, s.modified) // some file systems keep no times
	}
	if err := s.root.Rename(s.temp, name); err != nil {
		return err
	}
	s.temp = ""
	return nil
}

// makeRoom makes the directories above name, and gives the file or link that is at name, if there is one.
func makeRoom(root *os.Root, name string) (fs.FileInfo, error) {
	if !filepath.IsLocal(name) {
		return nil, errors.New("a value in the path leads out of the directory before it")
	}
	info, err := root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, root.MkdirAll(path.Dir(name), 0o777)
	case err != nil:
		return nil, err
	case info.Mode().Type()&^fs.ModeSymlink != 0:
		return nil, errors.New("a directory or device is there")
	}
	return info, nil
}

func sameContent(root *os.Root, a, b string) bool {
	infoA, errA := root.Stat(a)
	infoB, errB := root.Stat(b)
	if errA != nil || errB != nil || infoA.Size() != infoB.Size() {
		return false
	}
	sumA, errA := sum(root, a)
	sumB, errB := sum(root, b)
	return errA == nil && errB == nil && bytes.Equal(sumA, sumB)
}

func sum(root *os.Root, name string) ([]byte, error) {
	file, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	h := sha256.New()
	_, err = io.Copy(h, file)
	return h.Sum(nil), err
}

// climbsBack matches a path that cleaning could make lead elsewhere: one with .. after a name.
var climbsBack = regexp.MustCompile(`([^./]|\.\.\.)[^/]*/(.*/)?\.\.(/|$)`)

// makeLink makes a symbolic link that must stay below dir, since os.Root does not look at where a new link points.
func makeLink(root *os.Root, dir, name, target string, replace bool) error {
	// In a clean target .. can only come first, where it climbs the link's own directories, which must be real.
	if climbsBack.MatchString(target) {
		return fmt.Errorf("it is a link to %q, where .. follows a name that may be a link too; make the link without that detour", target)
	}
	target = path.Clean(target)
	inside := strings.TrimPrefix(name, dir+"/")
	if name == dir || path.IsAbs(target) || !filepath.IsLocal(path.Join(path.Dir(inside), target)) {
		return fmt.Errorf("it is a link to %q, outside the task's results", target)
	}
	for above := path.Dir(inside); above != "."; above = path.Dir(above) {
		if info, err := root.Lstat(path.Join(dir, above)); err == nil && !info.IsDir() {
			return errors.New("it is a link inside another link")
		}
	}
	info, err := makeRoom(root, name)
	if err != nil {
		return err
	}
	if info != nil {
		if old, err := root.Readlink(name); err == nil && old == target {
			return nil
		}
		if !replace {
			return errTaken
		}
		if err := root.Remove(name); err != nil {
			return err
		}
	}
	return root.Symlink(target, name)
}
