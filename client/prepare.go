package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/peergrid/peergrid/job"
)

// Submission is a job with its items read and its input files listed.
type Submission struct {
	Spec *job.Spec
	// Named are the files that travel only because an argument names them.
	Named []string
	// Notes tell of what is allowed but may be a mistake.
	Notes []string
	// Size is that of all input files, in bytes.
	Size int64

	entries []*entry
	// sources are the files and directories that were named, before any link is followed.
	sources []string
}

// Prepare resolves a draft whose paths are relative to base. It needs no node, and any error is a fault in the
// draft or in its files.
func (c *Client) Prepare(d *job.Draft, base string) (*Submission, error) {
	return c.prepare(d, base, job.Listings{})
}

func (c *Client) prepare(d *job.Draft, base string, listings job.Listings) (*Submission, error) {
	base, err := filepath.Abs(base)
	if err != nil {
		return nil, err
	}
	spec, sources, err := d.Resolve(base)
	if err != nil {
		return nil, err
	}
	p := &preparer{manifest: newManifest(c.dir, DefaultDir()), spec: spec, base: base, confined: d.Confined, listings: listings}
	for _, step := range []func() error{
		func() error { return p.addInputs(d.Inputs) },
		func() error { return p.addItems(sources) },
		p.makeRelative,
		p.addNamed,
		p.addImports,
		func() error { return p.addSecrets(d.Secrets) },
		p.checkPrograms,
		func() error { return c.addOntology(spec) },
		spec.Validate,
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	if names := spec.Names(); len(names) > 0 {
		for _, name := range spec.Unresolved() {
			p.note("{%s} stays as it is; this job's placeholders are {%s}", name, strings.Join(names, "}, {"))
		}
	}
	sub := &Submission{Spec: spec, Named: p.named, Notes: p.notes, sources: p.sources}
	if sub.entries, err = p.finish(spec.Count()); err != nil {
		return nil, err
	}
	for _, e := range sub.entries {
		sub.Size += e.size
	}
	return sub, nil
}

type preparer struct {
	*manifest
	spec  *job.Spec
	base  string
	named []string
	// confined keeps inputs below base.
	confined bool
	// listings spare a system call for each word of each task.
	listings job.Listings
}

func (p *preparer) addItems(sources []string) error {
	for i, source := range sources {
		for pos, end := p.spec.FileTasks(i); pos < end; pos++ {
			if err := p.add(source, p.spec.Files[i], pos); err != nil {
				return err
			}
		}
	}
	return nil
}

// addSecrets comes after all other inputs, so that a secret is one even where it travels for another reason too.
func (p *preparer) addSecrets(secrets []job.Input) error {
	for _, in := range secrets {
		source, dest := job.Locate(p.base, in.Source), in.Dest
		info, err := os.Stat(source)
		if err != nil || !info.Mode().IsRegular() {
			return fmt.Errorf("secret %q: no such file in %s", in.Source, p.base)
		}
		if dest == "" && filepath.IsLocal(in.Source) {
			dest = filepath.ToSlash(in.Source)
		} else if dest == "" || strings.HasSuffix(dest, "/") {
			dest = path.Join(dest, filepath.Base(source))
		}
		if err := p.add(source, dest, everyTask); err != nil {
			return err
		}
		for _, e := range p.entries {
			if e.mode.IsRegular() && e.size == info.Size() && sameFile(e.source, source) {
				e.secret, e.shared = true, true
				p.named = slices.DeleteFunc(p.named, func(name string) bool { return name == e.dest })
			}
		}
	}
	return nil
}

func (p *preparer) addInputs(inputs []job.Input) error {
	for _, in := range inputs {
		source, dest := p.spec.Template(in.Source), p.spec.Template(in.Dest)
		if source.Late() || dest.Late() {
			return fmt.Errorf("input %s: {job} and {attempt} have no value yet when inputs are read", in.Source)
		}
		first, end := 0, p.spec.Count()
		if source.Constant() && dest.Constant() {
			first, end = everyTask, 0
		}
		for pos := first; pos < end; pos++ {
			if err := p.addInput(source, dest.Expand(pos, "", 0), pos); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *preparer) addInput(source job.Template, dest string, pos int) error {
	name := source.Expand(pos, "", 0)
	pattern := name
	_, err := os.Stat(job.Locate(p.base, name))
	if err != nil {
		pattern = source.ExpandGlob(pos, "", 0)
	}
	matches, globErr := p.listings.Glob(p.base, pattern, false)
	switch {
	case globErr != nil:
		return globErr
	case len(matches) == 0 || name == "":
		return fmt.Errorf("input %q: no such file or directory in %s", name, p.base)
	}
	for _, m := range matches {
		if p.confined && !below(p.base, m.Source) {
			return fmt.Errorf("input %q is not one of the service's own files", name)
		}
		if dest != "" {
			m.Dest = dest
			if err != nil || strings.HasSuffix(dest, "/") || dest == "." && !isDir(m.Source) {
				m.Dest = path.Join(dest, filepath.Base(m.Source))
			}
		}
		if err := p.add(m.Source, m.Dest, pos); err != nil {
			return err
		}
	}
	return nil
}

func isDir(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

func isFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular()
}

// systemDirs are what a task sees of its worker.
var systemDirs = []string{"/bin", "/sbin", "/usr", "/lib", "/lib64", "/etc", "/dev", "/proc", "/sys"}

func isSystem(name string) bool {
	return slices.ContainsFunc(systemDirs, func(dir string) bool { return below(dir, name) })
}

// makeRelative rewrites arguments that name files below the base directory by their absolute paths,
// which mean nothing on a worker.
func (p *preparer) makeRelative() error {
	if filepath.Dir(p.base) == p.base {
		return nil
	}
	prefix := p.base + string(filepath.Separator)
	p.spec.Command = slices.Clone(p.spec.Command)
	for i, arg := range p.spec.Command {
		before, rest, found := strings.Cut(arg, prefix)
		if found && (before == "" || strings.HasSuffix(before, "=")) && isFile(p.spec.Template(prefix+rest).Expand(0, "", 0)) {
			p.spec.Command[i] = before + "./" + filepath.ToSlash(rest)
		}
	}
	// A bare name means the file here if no program of that name is installed.
	if len(p.spec.Command) > 0 && !strings.ContainsAny(p.spec.Command[0], "/{") && !installed(p.spec.Command[0]) {
		if name := p.spec.Command[0]; p.has(name, everyTask) != nil || isFile(filepath.Join(p.base, name)) {
			p.spec.Command[0] = "./" + name
		}
	}
	return p.spec.Validate()
}

// addNamed adds the files that the command's words name, alone or after an = as in --config=run.toml.
func (p *preparer) addNamed() error {
	for _, command := range p.spec.Commands() {
		for i, word := range command {
			if word.Late() {
				continue
			}
			first, end := 0, p.spec.Count()
			if word.Constant() {
				first, end = everyTask, 0
			} else if !p.mayName(word) {
				end = 1 // for its notes
			}
			for pos := first; pos < end; pos++ {
				text := word.Expand(pos, "", 0)
				if i == 0 && !strings.Contains(text, "/") {
					continue // a program that is looked up in PATH
				}
				_, value, _ := strings.Cut(text, "=")
				for _, name := range [...]string{text, value} {
					if err := p.addIfFile(name, pos); err != nil {
						return err
					}
				}
			}
		}
	}
	return nil
}

var digits = regexp.MustCompile(`[0-9]+`)

// mayName tells, without a look at each task of an array or a cross product, whether a word could name a file in any.
func (p *preparer) mayName(word job.Template) bool {
	numbered, exists := word.Numbered(), p.listed
	if numbered {
		exists = p.listedWithAnyNumbers
	}
	for pos := range word.Variants() {
		text := word.Expand(pos, "", 0)
		_, value, _ := strings.Cut(text, "=")
		for _, name := range [...]string{text, value} {
			if filepath.IsLocal(name) && exists(path.Clean(filepath.ToSlash(name))) {
				return true
			}
		}
		if numbered {
			break
		}
	}
	return false
}

// listedWithAnyNumbers is listed for the path up to the end of its first element that has a number, which may be another.
func (p *preparer) listedWithAnyNumbers(name string) bool {
	dir, rest := path.Split(name[:strings.IndexAny(name+"0", "0123456789")])
	first, _, _ := strings.Cut(name[len(dir):], "/")
	shape := digits.ReplaceAllString(first, "0")
	return slices.ContainsFunc(p.listings.Starting(filepath.Join(p.base, dir), rest), func(e fs.DirEntry) bool {
		return digits.ReplaceAllString(e.Name(), "0") == shape
	})
}

func (p *preparer) addIfFile(name string, pos int) error {
	if !filepath.IsLocal(name) {
		if pos <= 0 && name != "" {
			p.noteOutside(name)
		}
		return nil
	}
	dest := path.Clean(filepath.ToSlash(name))
	if dest == "." || pos != everyTask && !p.listed(dest) {
		return nil
	}
	// What the author put at this path comes first, even if it is another file.
	if list := p.byDest[dest]; list != nil {
		_, sent := slices.BinarySearch(list[0].tasks, int32(pos)) // It may miss, which costs only time.
		if sent || list[0].shared || len(list) > 1 || list[0].mode.Type() != 0 || !sameFile(list[0].source, filepath.Join(p.base, dest)) {
			return nil
		}
	}
	source := filepath.Join(p.base, dest)
	info, err := os.Stat(source)
	switch {
	case err != nil:
	case info.IsDir():
		if pos <= 0 && !p.holds(dest) {
			p.note("%s is a directory, and stays here; to send it, add --input %[1]s", dest)
		}
	case info.Mode().IsRegular() && !p.underLink(dest):
		if p.byDest[dest] == nil {
			p.named = append(p.named, dest)
		}
		return p.add(source, dest, pos)
	}
	return nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// holds tells whether any input is inside dir.
func (p *preparer) holds(dir string) bool {
	for dest := range p.byDest {
		if strings.HasPrefix(dest, dir+"/") {
			return true
		}
	}
	return false
}

// underLink tells whether a task reaches dest through a link that travels.
func (p *preparer) underLink(dest string) bool {
	for dir := path.Dir(dest); dir != "."; dir = path.Dir(dir) {
		if list := p.byDest[dir]; list != nil && list[0].mode&fs.ModeSymlink != 0 {
			return true
		}
	}
	return false
}

func (p *preparer) noteOutside(name string) {
	if source := job.Locate(p.base, name); !isSystem(source) && isFile(source) {
		p.note("%s is not a relative path below %s, so it stays here; to send it, add --input %[1]s and use its name in the task", name, p.base)
	}
}

// listed tells whether a clean relative path exists below the base directory.
func (p *preparer) listed(name string) bool {
	dir := p.base
	for part := range strings.SplitSeq(name, "/") {
		entries := p.listings.Starting(dir, part)
		if len(entries) == 0 || entries[0].Name() != part {
			return false
		}
		dir += string(filepath.Separator) + part
	}
	return true
}

// addOntology gives a job with expressions the file that says what their words mean, so that every node reads them alike.
func (c *Client) addOntology(spec *job.Spec) error {
	if spec.Require == "" && spec.Rank == "" && spec.Gang == nil {
		return nil
	}
	data, err := os.ReadFile(filepath.Join(c.dir, job.OntologyFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		spec.Ontology, err = job.DecodeText(data)
	}
	return err
}
