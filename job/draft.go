package job

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Draft is a job as its author writes it. Its paths are relative to a base directory.
type Draft struct {
	Spec
	// EachLine and EachRow name a file of items, or "-" for standard input.
	EachLine, EachRow string
	// EachFile holds patterns. Each file that matches is an item, and travels with its task.
	EachFile []string
	Inputs   []Input
	// Secrets are files that every task gets, and that no node keeps.
	Secrets []Input
	// ItemBase, if not empty, takes the base directory's place for EachLine, EachRow and EachFile.
	ItemBase string
	// Confined is for a draft that someone else wrote. None of its Inputs may then lie outside the base directory.
	Confined bool
	// Columns are more names that EachRow's table may have. Like the job's own placeholders, they tell its header from a title.
	Columns []string
}

// Input is a file, a directory or a pattern of them that a task finds in its directory.
// With a placeholder in it, each task gets its own.
type Input struct {
	Source string
	// Dest is the path in the task. If empty, it is Source, or only its last element where Source
	// is outside the base directory.
	Dest string
}

// ParseInput reads SRC or SRC=DEST. A name may hold = as \=.
func ParseInput(text string) (Input, error) {
	source, dest, err := cutPair(text, "SRC")
	return Input{source, dest}, err
}

// ParseOutput reads GLOB or GLOB=DEST. A name may hold = as \=.
func ParseOutput(text string) (Output, error) {
	glob, dest, err := cutPair(text, "GLOB")
	return Output{Glob: glob, Dest: dest}, err
}

func cutPair(text, what string) (left, right string, err error) {
	left, right, paired := strings.Cut(strings.ReplaceAll(text, `\=`, "\x00"), "=")
	if left == "" || paired && right == "" {
		return "", "", fmt.Errorf("%q is not %s or %[2]s=DEST", text, what)
	}
	return strings.ReplaceAll(left, "\x00", "="), strings.ReplaceAll(right, "\x00", "="), nil
}

// setEnv takes NAME=VALUE, or NAME alone for the value that it has in this process.
func (d *Draft) setEnv(text string) error {
	name, value, ok := strings.Cut(text, "=")
	if !ok {
		if value, ok = os.LookupEnv(name); !ok {
			return fmt.Errorf("%s is not set here; write %[1]s=VALUE", name)
		}
	}
	if d.Env == nil {
		d.Env = map[string]string{}
	}
	d.Env[name] = value
	return nil
}

// Resolve reads the draft's items and gives a valid Spec. sources[i] is where the file spec.Files[i] is on this machine.
func (d *Draft) Resolve(base string) (spec *Spec, sources []string, err error) {
	s := d.Spec
	if base, err = filepath.Abs(cmp.Or(d.ItemBase, base)); err != nil {
		return nil, nil, err
	}
	switch {
	case howMany(s.Array != nil, d.EachLine != "", d.EachRow != "", len(d.EachFile) > 0) > 1:
		err = errTwoKinds
	case d.EachLine != "":
		err = withText(base, d.EachLine, func(text string) (err error) {
			s.Lines, err = parseLines(text)
			return err
		})
	case d.EachRow != "":
		err = withText(base, d.EachRow, func(text string) (err error) {
			s.Table, err = parseTable(text, d.wanted())
			return err
		})
	case len(d.EachFile) > 0:
		s.Files, sources, err = matchFiles(base, d.EachFile)
	}
	if err == nil {
		err = s.Validate()
	}
	if err != nil {
		return nil, nil, err
	}
	return &s, sources, nil
}

// wanted gives the folded names that the job has in braces, which may be columns.
func (d *Draft) wanted() map[string]bool {
	texts := d.texts()
	for _, in := range d.Inputs {
		texts = append(texts, in.Source, in.Dest)
	}
	set := map[string]bool{}
	for _, text := range texts {
		for _, m := range braces.FindAllStringSubmatch(text, -1) {
			set[fold(m[1])] = true
		}
	}
	for _, name := range d.Columns {
		set[fold(name)] = true
	}
	for name := range d.Values {
		delete(set, fold(name))
	}
	for _, name := range d.Ports {
		delete(set, fold(name))
	}
	for _, out := range d.Outputs {
		if out.Name != "" {
			delete(set, fold(out.Name))
		}
	}
	for _, value := range d.Values {
		for _, m := range braces.FindAllStringSubmatch(value.Text, -1) {
			set[fold(m[1])] = set[fold(m[1])] || value.Varies
		}
	}
	return set
}

// Locate gives the absolute path of a name that is relative to base. It expands ~/, which a shell leaves alone in quotes.
func Locate(base, name string) string {
	if rest, ok := strings.CutPrefix(filepath.ToSlash(name), "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(base, name)
}

// Match is a file on this machine and its path in a task.
type Match struct {
	Source, Dest string
}

// Glob finds files as a shell would, with ** for any depth, in order of name. base must be absolute. A match below
// base keeps its relative path in a task. Any other is relative to the directory in which the pattern's wildcards begin.
func Glob(base, pattern string, filesOnly bool) ([]Match, error) {
	var root string
	var names []string
	if info, err := os.Stat(Locate(base, pattern)); err == nil && (!filesOnly || !info.IsDir()) {
		var name string
		root, name = filepath.Split(Locate(base, pattern))
		names = []string{name}
	} else {
		dir, rest := doublestar.SplitPattern(path.Clean(filepath.ToSlash(pattern)))
		root = Locate(base, dir+"/")
		err := doublestar.GlobWalk(os.DirFS(root), rest, func(name string, entry fs.DirEntry) error {
			if filesOnly && !entry.Type().IsRegular() {
				if info, err := os.Stat(filepath.Join(root, name)); err == nil && info.IsDir() {
					return nil
				}
			}
			if names = append(names, name); len(names) > MaxListed {
				return errTooManyListed
			}
			return nil
		}, doublestar.WithNoHidden(), doublestar.WithFailOnIOErrors())
		if errors.Is(err, doublestar.ErrBadPattern) {
			return nil, fmt.Errorf(`%q is not a valid pattern; close its brackets and braces, or put \ before them`, pattern)
		} else if err != nil {
			return nil, fmt.Errorf("matching %q: %w", pattern, err)
		}
	}
	slices.Sort(names)
	var matches []Match
	for _, name := range slices.Compact(names) {
		m := Match{filepath.Join(root, name), name}
		if rel, err := filepath.Rel(base, m.Source); err == nil && filepath.IsLocal(rel) {
			m.Dest = filepath.ToSlash(rel)
		}
		matches = append(matches, m)
	}
	return matches, nil
}

func matchFiles(base string, patterns []string) (items, sources []string, err error) {
	seen := map[string]string{}
	for _, pattern := range patterns {
		matches, err := Glob(base, pattern, true)
		if err != nil {
			return nil, nil, err
		}
		if len(matches) == 0 {
			if info, err := os.Stat(Locate(base, pattern)); err == nil && info.IsDir() {
				return nil, nil, fmt.Errorf("%s is a directory; for a task for each file in it, write '%s'", pattern, path.Join(pattern, "*"))
			}
			return nil, nil, fmt.Errorf("no file matches %q in %s", pattern, base)
		}
		for _, m := range matches {
			if other, ok := seen[m.Dest]; ok {
				if other != m.Source {
					return nil, nil, fmt.Errorf("%s and %s would both be the item %s; match them with one pattern that starts above both", other, m.Source, m.Dest)
				}
				continue
			}
			seen[m.Dest] = m.Source
			if strings.HasPrefix(m.Dest, "-") {
				m.Dest = "./" + m.Dest // or the command would take it for an option
			}
			items, sources = append(items, m.Dest), append(sources, m.Source)
		}
	}
	return items, sources, nil
}
