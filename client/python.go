package client

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// maxScript bounds a Python file that is searched for imports.
const maxScript = 4 << 20

// A statement starts a line, or follows a semicolon or a colon, as in "try: import fast".
var pythonImport = regexp.MustCompile(`(?m)(?:^\x{feff}?|[;:])[ \t]*(?:from[ \t]+([\pL\pN_]+)[\pL\pN_.]*[ \t]+import\b|import[ \t]+([\pL\pN_., \t]+))`)

var continuation = strings.NewReplacer("\\\r\n", " ", "\\\n", " ")

// importsOf gives the top-level modules that Python source names. It also finds those in strings.
func importsOf(source string) (names []string) {
	for _, match := range pythonImport.FindAllStringSubmatch(continuation.Replace(source), -1) {
		for imported := range strings.SplitSeq(match[1]+match[2], ",") {
			if words := strings.FieldsFunc(imported, func(r rune) bool { return r == '.' || r == ' ' || r == '\t' }); len(words) > 0 {
				names = append(names, words[0])
			}
		}
	}
	return names
}

// addImports adds the modules and packages beside a Python script that it imports, and those that they do.
// Only a script that the command names is searched: one that is an item is data.
func (p *preparer) addImports() error {
	seen := map[string]bool{}
	for _, command := range p.spec.Commands() {
		for _, word := range command {
			script := word.Expand(0, "", 0)
			if e := p.has(script, 0); word.Constant() && path.Ext(script) == ".py" && e != nil && sameFile(e.source, filepath.Join(p.base, e.dest)) {
				if err := p.followImports(path.Dir(e.dest), e.dest, seen); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (p *preparer) followImports(dir, file string, seen map[string]bool) error {
	source := filepath.Join(p.base, file)
	if info, err := os.Stat(source); err != nil || info.Size() > maxScript {
		return err
	}
	text, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	for _, name := range importsOf(string(text)) {
		if name = path.Join(dir, name); seen[name] {
			continue
		}
		seen[name] = true
		for _, module := range p.modules(name) {
			source, there := filepath.Join(p.base, module), p.byDest[module]
			// What the author put at this path comes first, if it is another file.
			if p.underLink(module) || len(there) > 1 || there != nil && !sameFile(there[0].source, source) {
				continue
			}
			if there == nil {
				p.named = append(p.named, module)
			}
			if there == nil || there[0].mode.IsRegular() {
				if err := p.add(source, module, everyTask); err != nil {
					return err
				}
			}
			if err := p.followImports(dir, module, seen); err != nil {
				return err
			}
		}
	}
	return nil
}

// modules lists the source files of the module or package at a path.
func (p *preparer) modules(name string) (files []string) {
	if isFile(filepath.Join(p.base, name+".py")) {
		return []string{name + ".py"}
	}
	_ = fs.WalkDir(os.DirFS(p.base), name, func(file string, d fs.DirEntry, err error) error { // Most imports are not here.
		if err == nil && d.Type().IsRegular() && path.Ext(file) == ".py" {
			files = append(files, file)
		}
		return nil
	})
	return files
}
