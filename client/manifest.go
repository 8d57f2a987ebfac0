package client

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// everyTask is the position of an input that all tasks share.
const everyTask = -1

const (
	maxInputs = 2_000_000
	// maxUses bounds the pairs of a task and an input that not all tasks share.
	maxUses = 10_000_000
)

// An entry is a file, directory or link that tasks find in their directory.
type entry struct {
	source, dest   string
	mode           fs.FileMode
	size           int64
	modified       int64
	link           string
	shared, secret bool
	tasks          []int32
}

// A manifest collects what travels with a job.
type manifest struct {
	// Tasks may get different files under one name, so the key is the pair.
	entries map[[2]string]*entry
	// byDest has the entries of each path in a task.
	byDest map[string][]*entry
	uses   int
	// private are the real paths of state directories, which hold a node's keys.
	private  []string
	realDirs map[string]string
	// outward are links that leave the directory in which they were found.
	outward []*entry
	notes   []string
	// sources are the paths that add was given.
	sources []string
}

func newManifest(stateDirs ...string) *manifest {
	m := &manifest{entries: map[[2]string]*entry{}, byDest: map[string][]*entry{}, realDirs: map[string]string{}}
	for _, dir := range stateDirs {
		if abs, err := filepath.Abs(dir); err == nil && dir != "" {
			if resolved, err := filepath.EvalSymlinks(abs); err == nil {
				m.private = append(m.private, resolved)
			}
		}
	}
	return m
}

func (m *manifest) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); len(m.notes) < 10 && !slices.Contains(m.notes, text) {
		m.notes = append(m.notes, text)
	}
}

// below tells whether a clean absolute path is dir or inside it.
func below(dir, name string) bool {
	rest, ok := strings.CutPrefix(name, strings.TrimSuffix(dir, string(filepath.Separator)))
	return ok && (rest == "" || rest[0] == filepath.Separator)
}

func (m *manifest) isPrivate(resolved string) bool {
	return slices.ContainsFunc(m.private, func(dir string) bool { return below(dir, resolved) })
}

// resolve follows the links in a path, at the cost of one system call for most.
func (m *manifest) resolve(source string) (string, fs.FileInfo, error) {
	info, err := os.Lstat(source)
	if err != nil {
		return "", nil, err
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		if source, err = filepath.EvalSymlinks(source); err != nil {
			return "", nil, err
		}
		info, err = os.Stat(source)
		return source, info, err
	}
	dir, name := filepath.Split(source)
	if m.realDirs[dir] == "" {
		m.realDirs[dir], err = filepath.EvalSymlinks(dir)
	}
	return filepath.Join(m.realDirs[dir], name), info, err
}

// add takes a file or directory that the author named, which is why a link is followed.
func (m *manifest) add(source, dest string, pos int) error {
	resolved, info, err := m.resolve(source)
	if err != nil {
		return fmt.Errorf("input %s: %w", source, cause(err))
	}
	dest, m.sources = path.Clean(dest), append(m.sources, source)
	switch {
	case m.isPrivate(resolved):
		return fmt.Errorf("%s is in the node's state directory, which holds its keys and never travels; move it, or give the node another --dir", source)
	case !filepath.IsLocal(dest) || dest == "." && !info.IsDir():
		return fmt.Errorf("input %s: %q is not a path inside the task's directory; give a relative one that does not climb out of it", source, dest)
	case info.IsDir():
		return m.addTree(resolved, dest, pos)
	case !info.Mode().IsRegular():
		return fmt.Errorf("input %s is a pipe, socket or device; save its content to a file", source)
	}
	return m.put(newEntry(resolved, dest, info), pos)
}

// cause drops the path and the system call from an error, for a message that has its own.
func cause(err error) error {
	if bad, ok := errors.AsType[*fs.PathError](err); ok {
		return bad.Err
	}
	return err
}

func newEntry(source, dest string, info fs.FileInfo) *entry {
	e := &entry{source: source, dest: dest, mode: info.Mode(), modified: info.ModTime().UnixNano()}
	if e.mode.IsRegular() {
		e.size = info.Size()
	}
	return e
}

func (m *manifest) addTree(root, dest string, pos int) error {
	return filepath.WalkDir(root, func(source string, d fs.DirEntry, err error) error {
		var info fs.FileInfo
		if m.isPrivate(source) {
			m.note("%s holds the node's keys, and stays here", source)
			return fs.SkipDir
		}
		if err == nil {
			info, err = d.Info()
		}
		if err != nil {
			return fmt.Errorf("input %s: %w", source, cause(err))
		}
		e := newEntry(source, path.Join(dest, filepath.ToSlash(source[len(root):])), info)
		switch {
		case e.dest == ".":
			return nil
		case e.mode&fs.ModeSymlink != 0:
			inner, err := e.readLink(root)
			if err != nil {
				return err
			}
			if !inner {
				e.shared, e.tasks = pos == everyTask, []int32{int32(pos)}
				m.outward = append(m.outward, e)
				return nil
			}
		case !e.mode.IsRegular() && !e.mode.IsDir():
			m.note("%s is a pipe, socket or device, and stays here", source)
			return nil
		}
		return m.put(e, pos)
	})
}

// readLink sets e.link, and tells whether it stays below root. It gives such a link in its shortest relative form,
// in which no .. comes after another link.
func (e *entry) readLink(root string) (inner bool, err error) {
	target, err := os.Readlink(e.source)
	if err != nil {
		return false, err
	}
	dir := filepath.Dir(e.source)
	if filepath.IsAbs(target) || filepath.Clean(target) != target || !below(root, filepath.Join(dir, target)) {
		if resolved, err := filepath.EvalSymlinks(e.source); err == nil {
			if target, err = filepath.Rel(dir, resolved); err != nil {
				return false, err
			}
		}
	}
	e.link = filepath.ToSlash(filepath.Clean(target))
	return !filepath.IsAbs(target) && below(root, filepath.Join(dir, target)), nil
}

func (m *manifest) put(e *entry, pos int) error {
	key := [2]string{e.source, e.dest}
	if e.mode.IsDir() {
		key[0] = "" // directories merge
	}
	if known := m.entries[key]; known != nil {
		e = known
	} else {
		m.entries[key] = e
		m.byDest[e.dest] = append(m.byDest[e.dest], e)
	}
	if pos == everyTask {
		e.shared = true
	} else if !e.shared && (len(e.tasks) == 0 || e.tasks[len(e.tasks)-1] != int32(pos)) {
		e.tasks = append(e.tasks, int32(pos))
		m.uses++
	}
	switch {
	case len(m.entries) > maxInputs:
		return errors.New("the job has more than 2,000,000 input files; pack them into an archive")
	case m.uses > maxUses:
		return errors.New("the tasks' own input files number more than 10,000,000 in all; split the job, or give every task the same inputs")
	}
	return nil
}

// has gives what the task at pos finds at dest, or nil. A pos of everyTask finds only what all tasks share.
func (m *manifest) has(dest string, pos int) *entry {
	list := m.byDest[path.Clean(dest)]
	// Inputs are added in the order of their tasks, so a task's own is the last one if many have the name.
	for _, e := range slices.Backward(list) {
		if e.shared || slices.Contains(e.tasks, int32(pos)) {
			return e
		}
	}
	return nil
}

// finish checks that each task's inputs fit together, and gives them with every directory before its content.
func (m *manifest) finish(count int) ([]*entry, error) {
	for _, e := range m.outward {
		if m.byDest[e.dest] != nil {
			continue // the author named the link itself, so its target travels in its place
		}
		if path.IsAbs(e.link) || m.byDest[path.Join(path.Dir(e.dest), e.link)] == nil {
			return nil, fmt.Errorf("%s is a link to %s, which does not travel; to send the target in its place, add --input %[1]s=%[3]s", e.source, e.link, e.dest)
		}
	}
	for _, e := range m.outward {
		if list := m.byDest[e.dest]; list == nil || list[0].source == e.source {
			pos := int(e.tasks[0])
			e.tasks = nil
			if err := m.put(e, pos); err != nil {
				return nil, err
			}
		}
	}
	var all []*entry
	for _, dest := range slices.Sorted(maps.Keys(m.byDest)) {
		list := m.byDest[dest]
		for _, e := range list {
			slices.Sort(e.tasks)
			if e.tasks = slices.Compact(e.tasks); e.shared || len(e.tasks) == count {
				e.shared, e.tasks = true, nil
			}
		}
		if a, b := clash(list); a != nil {
			return nil, fmt.Errorf("%s and %s would both be %s in a task; give one another name with --input SRC=DEST", a.source, b.source, dest)
		}
		for dir := path.Dir(dest); dir != "."; dir = path.Dir(dir) {
			if above := m.byDest[dir]; above != nil && !above[0].mode.IsDir() {
				return nil, fmt.Errorf("%s would be inside %s, which is a file or a link in the task; give one another name with --input SRC=DEST", dest, dir)
			}
		}
		all = append(all, list...)
	}
	return all, nil
}

// clash finds two entries that some task would both get.
func clash(list []*entry) (a, b *entry) {
	if len(list) < 2 {
		return nil, nil
	}
	owner := map[int32]*entry{}
	for i, e := range list {
		if e.shared {
			return e, list[(i+1)%len(list)]
		}
		for _, pos := range e.tasks {
			if owner[pos] != nil {
				return owner[pos], e
			}
			owner[pos] = e
		}
	}
	return nil, nil
}
