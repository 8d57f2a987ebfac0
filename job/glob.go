package job

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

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

// Listings remembers directories, so that a pattern for each task does not read one again for each.
type Listings map[string][]fs.DirEntry

func (l Listings) read(dir string) (entries []fs.DirEntry, err error) {
	entries, known := l[dir]
	if !known {
		if entries, err = os.ReadDir(dir); err == nil {
			l[dir] = entries
		}
	}
	return entries, err
}

// Starting gives the entries of a directory whose names start with prefix, in order. One that cannot be read has none.
func (l Listings) Starting(dir, prefix string) []fs.DirEntry {
	entries, _ := l.read(dir)
	return starting(entries, prefix)
}

func starting(entries []fs.DirEntry, prefix string) []fs.DirEntry {
	first, _ := slices.BinarySearchFunc(entries, prefix, func(e fs.DirEntry, prefix string) int { return strings.Compare(e.Name(), prefix) })
	entries = entries[first:]
	return entries[:sort.Search(len(entries), func(i int) bool { return !strings.HasPrefix(entries[i].Name(), prefix) })]
}

// A narrowFS shows at its top only the names that start as a pattern does.
type narrowFS struct {
	fs.StatFS
	listings     Listings
	root, prefix string
}

func (n narrowFS) ReadDir(name string) ([]fs.DirEntry, error) {
	if !fs.ValidPath(name) {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrInvalid}
	}
	entries, err := n.listings.read(filepath.Join(n.root, name))
	if name == "." {
		entries = starting(entries, n.prefix)
	}
	return entries, err
}

// maxAlternatives bounds the patterns that one with braces stands for, each of which is tried in turn.
const maxAlternatives = 1 << 16

var escaped = regexp.MustCompile(`\\.`)

func checkAlternatives(pattern string) error {
	n := 1
	for _, group := range strings.Split(escaped.ReplaceAllString(pattern, ""), "{")[1:] {
		if n *= 1 + strings.Count(group, ","); n > maxAlternatives {
			return fmt.Errorf("the braces in %q stand for more than %d patterns; use wildcards", shorten(pattern, 60), maxAlternatives)
		}
	}
	return nil
}

// Glob finds files as a shell would, with ** for any depth, in order of name. base must be absolute. A match below
// base keeps its relative path in a task. Any other is relative to the directory in which the pattern's wildcards begin.
func (l Listings) Glob(base, pattern string, filesOnly bool) ([]Match, error) {
	var root string
	var names []string
	if info, err := os.Stat(Locate(base, pattern)); err == nil && (!filesOnly || !info.IsDir()) {
		var name string
		root, name = filepath.Split(Locate(base, pattern))
		names = []string{name}
	} else if err := checkAlternatives(pattern); err != nil {
		return nil, err
	} else {
		dir, rest := doublestar.SplitPattern(path.Clean(filepath.ToSlash(pattern)))
		root = Locate(base, dir+"/")
		prefix := rest[:strings.IndexAny(rest+"/", `*?[{\/`)]
		err := doublestar.GlobWalk(narrowFS{os.DirFS(root).(fs.StatFS), l, root, prefix}, rest, func(name string, entry fs.DirEntry) error {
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
	seen, listings := map[string]string{}, Listings{}
	for _, pattern := range patterns {
		matches, err := listings.Glob(base, pattern, true)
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
