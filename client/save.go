package client

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

// A destination is a path that the author gave. Its fixed directory is trusted. What a placeholder or a worker
// adds to it is confined to that directory.
type destination struct {
	root string
	path job.Template
	// skip is the length of the part of path that root stands for.
	skip int
}

func newDestination(spec *job.Spec, base, text string) *destination {
	d := &destination{path: spec.Template(text)}
	prefix := filepath.ToSlash(d.path.Prefix())
	d.skip = strings.LastIndex(prefix, "/") + 1
	d.root = job.Locate(base, prefix[:d.skip])
	return d
}

// A route sends the files that match a pattern to a destination of their own.
type route struct {
	glob      job.Template
	file, dir *destination // file is nil if the author named a directory
}

// A saver writes the files of one task after another. Each is staged beside its place, and moved there
// when its task is complete.
type saver struct {
	spec     *job.Spec
	job      string
	flat     bool
	result   *Fetched
	existing Existing
	outDir   string
	perTask  *destination
	routes   []route
	roots    map[string]*os.Root

	logTo    [2]*destination
	dropped  [2]bool
	logs     map[*destination]*staged // of the current task
	gathered map[string]*staged       // logs that later tasks may add to, by their path

	files   []*result // of the current task
	current *result   // is receiving content
	// routed are the places filled so far at which two tasks could meet.
	routed map[string]bool
}

// A result is one file of a task.
type result struct {
	*apiv1.File
	to *destination
	// name is its path below the destination, or empty if the destination is the file itself.
	name   string
	routed bool
	staged *staged
	hash   hash.Hash
	err    error
}

func newSaver(spec *job.Spec, opts FetchOptions, fetched *Fetched) *saver {
	opts.Base = cmp.Or(opts.Base, ".")
	outDir := cmp.Or(opts.OutDir, spec.OutDir, DefaultOutDir)
	// The files of a flow's step go to a directory of its name, and right into that if it has no items.
	id, step, _ := strings.Cut(fetched.Job, "/")
	if step != "" {
		outDir = strings.TrimSuffix(outDir, "/") + "/" + step
	}
	s := &saver{
		job: id, flat: step != "" && !spec.HasItems(),
		spec: spec, result: fetched, existing: opts.Existing, outDir: outDir,
		perTask: newDestination(spec, opts.Base, outDir+"/"),
		roots:   map[string]*os.Root{}, logs: map[*destination]*staged{}, gathered: map[string]*staged{}, routed: map[string]bool{},
	}
	for _, out := range spec.Outputs {
		if out.Dest == "" {
			continue
		}
		// Which attempt wrote a file is not known yet when the file arrives.
		r := route{glob: spec.Template(strings.ReplaceAll(out.Glob, "{attempt}", "[0-9]*")), dir: newDestination(spec, opts.Base, out.Dest+"/")}
		if !strings.HasSuffix(out.Dest, "/") && !isDir(job.Locate(opts.Base, out.Dest)) {
			r.file = newDestination(spec, opts.Base, out.Dest)
		}
		s.routes = append(s.routes, r)
	}
	names := [2]string{cmp.Or(opts.StdoutFile, spec.Stdout), cmp.Or(opts.StderrFile, spec.Stderr)}
	for i, name := range names {
		if s.dropped[i] = name == os.DevNull; name != "" && !s.dropped[i] {
			s.logTo[i] = newDestination(spec, opts.Base, name)
		}
	}
	if names[stderr] == names[stdout] {
		s.logTo[stderr] = s.logTo[stdout]
	}
	return s
}

func (s *saver) saves(which stream) bool { return s.logTo[which] != nil || s.dropped[which] }

func (s *saver) stage(to *destination, perm fs.FileMode) *staged {
	root, err := s.open(to.root)
	return &staged{root: root, perm: perm, err: err}
}

func (s *saver) open(dir string) (*os.Root, error) {
	if s.roots[dir] == nil {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return nil, err
		}
		root, err := os.OpenRoot(dir)
		if err != nil {
			return nil, err
		}
		s.roots[dir] = root
	}
	return s.roots[dir], nil
}

func (s *saver) log(which stream, data []byte) {
	if to := s.logTo[which]; to != nil {
		if s.logs[to] == nil {
			s.logs[to] = s.stage(to, 0o666)
		}
		s.logs[to].write(data)
	}
}

func (s *saver) start(pos int, file *apiv1.File) {
	s.endFile()
	r := &result{File: file, to: s.perTask, name: string(file.Path)}
	s.files = append(s.files, r)
	if !filepath.IsLocal(r.name) || path.Clean(r.name) != r.name || r.name == "." {
		r.err = errors.New("the worker gave a path that leaves the task's directory")
		return
	}
	for _, route := range s.routes {
		if route.take(r, route.glob.ExpandGlob(pos, s.job, 0)) {
			break
		}
	}
	if !file.Dir && len(file.Link) == 0 {
		r.staged, r.hash = s.stage(r.to, fs.FileMode(file.Mode).Perm()|0o600), sha256.New()
		s.current = r
	}
}

// take redirects a result that the pattern, or a directory that the pattern matches, covers.
func (route route) take(r *result, pattern string) bool {
	pattern = path.Clean(pattern)
	matched := r.name
	for matched != "." && !doublestar.MatchUnvalidated(pattern, matched) {
		matched = path.Dir(matched)
	}
	if matched == "." {
		return false
	}
	r.to, r.routed = route.dir, true
	// The files keep what follows the pattern's fixed part. A pattern that is all fixed is renamed to the destination.
	fixed := strings.Count(pattern, "/")
	if wild := firstWildcard(pattern); wild >= 0 {
		fixed = strings.Count(pattern[:wild], "/")
	} else if matched != r.name || r.Dir {
		fixed++
	} else if route.file != nil {
		r.to = route.file
		fixed++
	}
	elements := strings.Split(r.name, "/")
	r.name = path.Join(elements[min(fixed, len(elements)):]...)
	return true
}

func firstWildcard(pattern string) int {
	for i := 0; i < len(pattern); i++ {
		switch pattern[i] {
		case '\\':
			i++
		case '*', '?', '[', '{':
			return i
		}
	}
	return -1
}

func (s *saver) write(data []byte) {
	if r := s.current; r != nil {
		r.hash.Write(data)
		r.staged.write(data)
	}
}

func (s *saver) endFile() {
	r := s.current
	if r == nil {
		return
	}
	r.staged.close()
	if !bytes.Equal(r.hash.Sum(nil), r.Hash) {
		r.err = errors.New("its content does not match its hash")
	}
	s.current, r.hash = nil, nil
}

// commit puts the current task's files in their places, and gives those.
func (s *saver) commit(pos int, task *apiv1.Task) (paths []string) {
	s.endFile()
	defer s.discard()
	below := func(to *destination) string {
		return path.Join(".", filepath.ToSlash(to.path.Expand(pos, s.job, int(task.Attempts)))[to.skip:])
	}
	for _, r := range s.files {
		dir := below(r.to)
		if !r.routed && !s.flat {
			dir = path.Join(dir, strconv.FormatInt(task.Index, 10))
		}
		name, err := s.place(r, dir)
		if s.count(r.to.root, name, err); err == nil && !r.Dir {
			s.result.Files++
			paths = append(paths, filepath.Join(r.to.root, name))
			if !r.routed {
				s.result.OutDir = s.outDir
			}
		}
	}
	for which, to := range s.logTo {
		if to == nil || task.Attempts == 0 && s.logs[to] == nil || which == int(stderr) && to == s.logTo[stdout] {
			continue
		}
		s.log(stream(which), nil) // a task that printed nothing still has its file
		log := s.logs[to]
		delete(s.logs, to)
		log.name = below(to)
		full := filepath.Join(to.root, log.name)
		paths = append(paths, full)
		switch first := s.gathered[full]; {
		case to.path.Distinct():
			log.close()
			s.placeLog(full, log)
		case first == nil:
			log.close()
			s.gathered[full] = log
		default:
			first.add(log)
		}
	}
	return paths
}

func (s *saver) placeLog(full string, log *staged) {
	err := s.settle(log.name, log.moveTo)
	log.remove()
	if s.count("", full, err); err == nil {
		s.result.Files++
	}
}

// place moves a result to below dir, which is relative to the destination's root, and gives its path there.
func (s *saver) place(r *result, dir string) (string, error) {
	if r.err != nil {
		return dir, fmt.Errorf("%q: %w", r.Path, r.err)
	}
	name := path.Join(dir, r.name)
	root, err := s.open(r.to.root)
	if err != nil {
		return name, err
	}
	if r.Dir {
		return name, root.MkdirAll(name, 0o777)
	}
	move := func(name string, replace bool) error { return makeLink(root, dir, name, string(r.Link), replace) }
	if r.staged != nil {
		if r.ModifiedUnixNano != 0 {
			r.staged.modified = time.Unix(0, r.ModifiedUnixNano)
		}
		move = r.staged.moveTo
	}
	if r.routed {
		full := filepath.Join(r.to.root, name)
		if s.routed[full] {
			if err := move(name, false); !errors.Is(err, errTaken) {
				return name, err
			}
			if s.existing != KeepBoth {
				return name, errors.New("another task's file is there; put {index} in the destination")
			}
			return name, s.beside(name, move)
		}
		s.routed[full] = true
	}
	return name, s.settle(name, move)
}

// settle applies the policy for places that are taken.
func (s *saver) settle(name string, move func(name string, replace bool) error) error {
	err := move(name, s.existing == Replace)
	if errors.Is(err, errTaken) && s.existing == KeepBoth {
		return s.beside(name, move)
	}
	return err
}

func (s *saver) beside(name string, move func(name string, replace bool) error) error {
	other := name + "." + s.job
	err := move(other, false)
	if errors.Is(err, errTaken) {
		other += "." + strconv.Itoa(s.result.Unsaved)
		err = move(other, false)
	}
	if err != nil {
		return err
	}
	return fmt.Errorf("%w, so the new one is beside it as %s", errTaken, path.Base(other))
}

func (s *saver) count(root, name string, err error) {
	if err == nil {
		return
	}
	s.result.Unsaved++
	if errors.Is(err, errTaken) {
		s.result.Taken++
	}
	if len(s.result.Problems) < maxProblems {
		s.result.Problems = append(s.result.Problems, fmt.Errorf("%s: %w", filepath.Join(root, name), cause(err)))
	}
}

// discard drops what is staged for the current task.
func (s *saver) discard() {
	s.discardFiles()
	for _, log := range s.logs {
		log.remove()
	}
	clear(s.logs)
}

func (s *saver) discardFiles() {
	for _, r := range s.files {
		if r.staged != nil {
			r.staged.remove()
		}
	}
	s.files, s.current = nil, nil
}

// close places the logs that tasks share, if they are complete.
func (s *saver) close(complete bool) {
	for _, full := range slices.Sorted(maps.Keys(s.gathered)) {
		if complete {
			s.placeLog(full, s.gathered[full])
		}
		s.gathered[full].remove()
	}
	for _, root := range s.roots {
		root.Close()
	}
}
