package worker

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/sandbox"
)

// maxOutputs bounds the files that one task returns, and maxOutputPaths the length of all their names.
const maxOutputs, maxOutputPaths = 100_000, 16 << 20

// outputError is a fault in what a task wrote.
type outputError struct{ error }

// errOverDisk means that a task left more than its disk limit.
var errOverDisk = errors.New("over the disk limit")

// harvest is the state of one collect.
type harvest struct {
	*workspace
	globs []string
	// unmet says, for each glob that has matched nothing that can come back, why not.
	unmet []string
	store func(io.Reader, int64) (*wire.Blob, error)
	files []*wire.File
	names int
	// used is what lies on the disk, and stored what comes back, in which a sparse file is whole. Neither may exceed limit.
	used          sandbox.Tally
	stored, limit int64
	// left is what stays for the next task.
	left map[string]*placed
}

// collect returns the files that match the globs or, if there are none, all that is new or changed.
// It leaves only the shared inputs that are as they were.
func (w *workspace) collect(globs []string, limit int64, store func(io.Reader, int64) (*wire.Blob, error)) ([]*wire.File, error) {
	h := &harvest{workspace: w, globs: globs, limit: limit, store: store, left: make(map[string]*placed, len(w.placed))}
	w.size = 0
	for _, glob := range globs {
		h.unmet = append(h.unmet, "the task wrote nothing that matches --output "+glob)
	}
	if err := w.restoreMode(); err != nil {
		return nil, err
	}
	if _, err := h.walk(".", len(globs) == 0); err != nil {
		return h.files, err
	}
	w.placed = h.left
	if i := slices.IndexFunc(h.unmet, func(why string) bool { return why != "" }); i >= 0 {
		return h.files, &outputError{errors.New(h.unmet[i])}
	}
	return h.files, nil
}

// open opens what the task may have made unreadable.
func (h *harvest) open(name string, mode fs.FileMode) (*os.File, error) {
	f, err := h.root.Open(name)
	if errors.Is(err, fs.ErrPermission) && h.root.Chmod(name, mode) == nil {
		return h.root.Open(name)
	}
	return f, err
}

func (h *harvest) list(dir string) ([]string, error) {
	if dir == "." {
		if _, err := h.top.Seek(0, io.SeekStart); err != nil {
			return nil, err
		}
		return h.top.Readdirnames(0)
	}
	f, err := h.open(dir, 0o755)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(0)
	if info, _ := f.Stat(); err == nil && info != nil && info.Mode()&0o700 != 0o700 {
		err = f.Chmod(info.Mode() | 0o700)
	}
	return names, err
}

// walk harvests a directory, and returns how many entries it had. Taken says that all below it is wanted.
func (h *harvest) walk(dir string, taken bool) (int, error) {
	names, err := h.list(dir)
	if err != nil || len(names) == 0 {
		return 0, err
	}
	// Every shared input is looked at after every task, and a root opens each directory of a path anew.
	here, prefix := h.root, ""
	if dir != "." {
		if here, err = h.root.OpenRoot(dir); err != nil {
			return 0, err
		}
		defer here.Close()
		prefix = dir + "/"
	}
	slices.Sort(names)
	for _, name := range names {
		info, err := here.Lstat(name)
		if err == nil {
			err = h.visit(prefix+name, info, taken)
		}
		if err != nil {
			return 0, err
		}
	}
	return len(names), nil
}

func (h *harvest) visit(name string, info fs.FileInfo, taken bool) (err error) {
	h.size += info.Size()
	if h.used.Add(info); h.used.Bytes > h.limit {
		return errOverDisk
	}
	if slices.Contains(h.withheld, name) {
		return removeAll(filepath.Join(h.dir, name))
	}
	var matches []int
	for i, glob := range h.globs {
		if doublestar.MatchUnvalidated(glob, name) {
			matches, taken = append(matches, i), true
		}
	}
	was := h.placed[name]
	same := was != nil && os.SameFile(was.info, info) && was.info.Mode() == info.Mode() &&
		(info.IsDir() || was.info.Size() == info.Size() && was.info.ModTime().Equal(info.ModTime()) && changeTime(was.info) == changeTime(info))
	// An input that is named as an output comes back even if it is unchanged.
	wanted := taken && (!same || len(h.globs) > 0)
	if same && was.shared && !wanted && !info.IsDir() {
		h.left[name] = was
		return nil
	}
	file := &wire.File{Path: []byte(name), Mode: uint32(info.Mode().Perm()), ModifiedUnixNano: info.ModTime().UnixNano()}
	if len(name) > wire.MaxPath {
		return &outputError{fmt.Errorf("the task made a path of over %d bytes", wire.MaxPath)}
	}
	var refusal string
	switch {
	case info.IsDir():
		entries, err := h.walk(name, taken)
		if err != nil {
			return err
		}
		wanted = wanted && entries == 0
		// What is left below an input directory keeps it there, whatever became of the directory itself.
		same = was != nil && was.info.IsDir()
	case !wanted:
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := h.root.Readlink(name)
		if err != nil {
			return err
		}
		// A link out of the directory would mean something else on the owner's machine.
		file.Link = []byte(target)
		if file.Check() != nil {
			wanted, refusal = false, fmt.Sprintf("the output %q is a link to %q, which cannot come back: copy the file, or make a relative link inside the task's directory", name, target)
		}
	case info.Mode().IsRegular():
		if file.Blob, err = h.content(name, info, was); err != nil {
			return err
		}
		wanted = file.Blob != nil
	default:
		wanted, refusal = false, fmt.Sprintf("the output %q is not a file, a link or a directory", name)
	}
	for _, i := range matches {
		if h.unmet[i] != "" {
			h.unmet[i] = refusal
		}
	}
	if wanted {
		if h.names += len(name); len(h.files) == maxOutputs || h.names > maxOutputPaths {
			return &outputError{fmt.Errorf("the task wrote more than %d files: pack them with tar, or narrow them with --output", len(h.files))}
		}
		h.files = append(h.files, file)
	}
	if same && was.shared {
		h.left[name] = was
		if info.IsDir() && info.Mode() != was.info.Mode() {
			return h.root.Chmod(name, was.info.Mode())
		}
		return nil
	}
	return h.root.Remove(name)
}

// content stores a file. It returns nil for an input that was only touched, unless it was asked for by name.
func (h *harvest) content(name string, info fs.FileInfo, was *placed) (*wire.Blob, error) {
	f, err := h.open(name, 0o600)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if len(h.globs) == 0 && was != nil && was.file.GetBlob() != nil && was.file.Blob.Size == info.Size() && was.info.Mode() == info.Mode() {
		hash := sha256.New()
		if _, err := io.Copy(hash, io.NewSectionReader(f, 0, info.Size())); err != nil || bytes.Equal(hash.Sum(nil), was.file.Blob.Hash) {
			return nil, err
		}
	}
	if h.stored += info.Size(); h.stored > h.limit {
		return nil, errOverDisk
	}
	return h.store(f, info.Size())
}
