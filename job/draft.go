package job

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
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
			set[Fold(m[1])] = true
		}
	}
	for _, name := range d.Columns {
		set[Fold(name)] = true
	}
	for name := range d.Values {
		delete(set, Fold(name))
	}
	for _, name := range d.Ports {
		delete(set, Fold(name))
	}
	for _, out := range d.Outputs {
		if out.Name != "" {
			delete(set, Fold(out.Name))
		}
	}
	for _, value := range d.Values {
		for _, m := range braces.FindAllStringSubmatch(value.Text, -1) {
			set[Fold(m[1])] = set[Fold(m[1])] || value.Varies
		}
	}
	return set
}
