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

var pythonImport = regexp.MustCompile(`(?m)^[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import\b|import[ \t]+([\w., \t]+))`)

// addImports adds the modules and packages beside a Python script that it imports, and those that they do.
// Only a script that the command names is searched: one that is an item is data.
func (p *preparer) addImports() error {
	for _, command := range p.spec.Commands() {
		for _, word := range command {
			script := word.Expand(0, "", 0)
			if e := p.has(script, 0); word.Constant() && path.Ext(script) == ".py" && e != nil && sameFile(e.source, filepath.Join(p.base, e.dest)) {
				if err := p.followImports(path.Dir(e.dest), e.dest); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (p *preparer) followImports(dir, file string) error {
	source := filepath.Join(p.base, file)
	if info, err := os.Stat(source); err != nil || info.Size() > maxScript {
		return err
	}
	text, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	for _, match := range pythonImport.FindAllSubmatch(text, -1) {
		for imported := range strings.SplitSeq(string(match[1])+string(match[2]), ",") {
			words := strings.FieldsFunc(imported, func(r rune) bool { return r == '.' || r == ' ' || r == '\t' })
			if len(words) == 0 {
				continue
			}
			for _, module := range p.modules(path.Join(dir, words[0])) {
				if p.byDest[module] != nil || p.underLink(module) {
					continue
				}
				p.named = append(p.named, module)
				if err := p.add(filepath.Join(p.base, module), module, everyTask); err != nil {
					return err
				}
				if err := p.followImports(dir, module); err != nil {
					return err
				}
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
