package flow

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/peergrid/peergrid/job"
)

func (c *compiler) dataNode(sc *scope, def *dataDef) port {
	at, kind := place{sc.origin, def.name.line, ""}, def.kind.value
	if !c.spend(perPart + len(sc.prefix)) {
		return port{}
	}
	var matches []job.Match
	if def.published.line > 0 {
		found := c.find(at.on(def.published.line), DataKind, c.fill(sc.params, def.published.value).Text)
		if found == nil {
			return port{}
		}
		if mismatch(kind, found.Type) {
			c.fail(at, "the data node %s is %s, and %s is published as %s", def.name.value, kind, found.Name, found.Type)
		}
		kind = cmp.Or(kind, found.Type)
		entries, err := os.ReadDir(found.Dir)
		c.err = cmp.Or(c.err, err)
		for _, e := range entries {
			matches = append(matches, job.Match{Source: filepath.Join(found.Dir, e.Name()), Dest: e.Name()})
		}
	}
	for _, pattern := range def.paths {
		filled := c.fill(sc.params, pattern.value).Text
		if !c.confined(at.on(pattern.line), filled) {
			return port{}
		}
		more, err := c.matchData(sc.base, filled)
		if err != nil {
			c.fail(at.on(pattern.line), "data %s: %v", def.name.value, err)
			return port{}
		}
		for _, m := range more {
			c.reads(sc.origin, m.Source)
		}
		matches = append(matches, more...)
	}
	slices.SortFunc(matches, func(a, b job.Match) int { return cmp.Or(cmp.Compare(a.Dest, b.Dest), cmp.Compare(a.Source, b.Source)) })
	node := Data{Name: sc.prefix + def.name.value, Type: kind}
	var files []job.Match
	for _, m := range slices.Compact(matches) {
		if last := len(files) - 1; last >= 0 && files[last].Dest == m.Dest {
			c.fail(at, "data %s: %s and %s would both be %s; match them with one pattern that starts above both", def.name.value, files[last].Source, m.Source, m.Dest)
			return port{}
		}
		// A directory brings what is below it.
		if !covered(node.Members, m.Dest) && c.spend(len(m.Dest)) {
			node.Members, files = append(node.Members, m.Dest), append(files, m)
		}
	}
	c.flow.data[node.Name], c.dataLines[node.Name] = len(c.flow.Data), def.name.line
	c.flow.Data, c.files = append(c.flow.Data, node), append(c.files, files)
	return port{Source: Source{Data: node.Name}, kind: kind}
}

func covered(sorted []string, name string) bool {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if _, found := slices.BinarySearch(sorted, dir); found {
			return true
		}
	}
	return false
}

// matchData names each match by what follows the directories that the pattern starts with.
func (c *compiler) matchData(base, pattern string) ([]job.Match, error) {
	abs := absolute(base)
	matches, err := c.listings.Glob(abs, pattern, false)
	if err == nil && (len(matches) == 0 || pattern == "") {
		return nil, fmt.Errorf("no file matches %q in %s", pattern, abs)
	}
	dir, _ := doublestar.SplitPattern(path.Clean(filepath.ToSlash(pattern)))
	root := job.Locate(abs, dir+"/")
	for i, m := range matches {
		matches[i].Dest = filepath.Base(m.Source)
		if rel, err := filepath.Rel(root, m.Source); err == nil && rel != "." && m.Source != job.Locate(abs, pattern) {
			matches[i].Dest = filepath.ToSlash(rel)
		}
	}
	return matches, err
}

// confined reports a published file's path that leads out of its entry.
func (c *compiler) confined(at place, name string) bool {
	clean := path.Clean(name)
	ok := at.published == nil || fs.ValidPath(clean) && filepath.IsLocal(clean) && clean != "-" && !strings.ContainsAny(name, `~\`)
	if !ok {
		c.fail(at, "%q is not one of the service's own files", name)
	}
	return ok
}
