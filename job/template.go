package job

import (
	"fmt"
	"iter"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A field is what a placeholder stands for.
type field struct {
	kind fieldKind
	n    int // which column or axis
}

type fieldKind uint8

const (
	noField fieldKind = iota
	itemField
	indexField
	jobField
	attemptField
	columnField
	axisField
	baseField
	stemField
	bareField
	dirField
	valueField  // one of Values, in order of name
	portField   // one of Ports
	outputField // the output of that name
)

var (
	commonFields = map[string]fieldKind{"index": indexField, "job": jobField, "attempt": attemptField}
	// The parts of a file's path are spelt as in GNU parallel.
	fileFields = map[string]fieldKind{"/": baseField, "/.": stemField, ".": bareField, "//": dirField}
)

// Fold makes keys and placeholders equal that differ only in letter case, or in space, - and _.
func Fold(name string) string { return nameFolder.Replace(strings.ToLower(name)) }

var nameFolder = strings.NewReplacer(" ", "_", "-", "_")

// names resolves placeholders for one job.
type names struct {
	exact, folded map[string]field
	// values holds the Values, in order of name.
	values []template
}

func (s *Spec) itemNames() names {
	n := names{exact: map[string]field{}, folded: map[string]field{}}
	for name, kind := range commonFields {
		n.exact[name] = field{kind: kind}
	}
	if s.HasItems() {
		n.exact[""] = field{kind: itemField}
	}
	if len(s.Files) > 0 {
		for name, kind := range fileFields {
			n.exact[name] = field{kind: kind}
		}
	}
	if s.Table != nil {
		for i, name := range s.Table.Columns {
			n.add(name, field{columnField, i})
		}
	}
	for i, axis := range s.Each {
		n.add(axis.Name, field{axisField, i})
	}
	return n
}

func (s *Spec) names() names {
	n := s.itemNames()
	valueNames := slices.Sorted(maps.Keys(s.Values))
	for _, name := range valueNames {
		value := literal(s.Values[name].Text)
		if s.Values[name].Varies {
			value = n.cut(s.Values[name].Text)
		}
		n.values = append(n.values, value)
	}
	for i, name := range valueNames {
		n.add(name, field{valueField, i})
	}
	for i, name := range s.Ports {
		n.add(name, field{portField, i})
	}
	for i, out := range s.Outputs {
		if out.Name != "" {
			n.add(out.Name, field{outputField, i})
		}
	}
	return n
}

func (n names) add(name string, f field) {
	n.exact[name] = f
	if _, ambiguous := n.folded[Fold(name)]; ambiguous && f.kind != valueField {
		f = field{}
	}
	n.folded[Fold(name)] = f
}

func (n names) lookup(name string) field {
	if f, ok := n.exact[name]; ok {
		return f
	}
	return n.folded[Fold(name)]
}

// A template is text cut at its placeholders.
type template []piece

// A piece is literal text, or a placeholder and its spelling.
type piece struct {
	text  string
	field field
}

var braces = regexp.MustCompile(`\{([^{}]*)\}`)

// parse cuts text at the placeholders of this job. Doubled braces around one, as in {{}}, give it as it is.
func (n names) parse(text string) template { return n.fix(n.cut(text)) }

// fix puts the Values in the place of their placeholders.
func (n names) fix(t template) (fixed template) {
	for _, p := range t {
		if p.field.kind == valueField {
			fixed = append(fixed, n.values[p.field.n]...)
		} else {
			fixed = append(fixed, p)
		}
	}
	return fixed
}

func (n names) cut(text string) template {
	var t template
	done := 0
	for _, m := range braces.FindAllStringIndex(text, -1) {
		start, end := m[0], m[1]
		spelling := text[start:end]
		f := n.lookup(spelling[1 : len(spelling)-1])
		if f.kind == noField && spelling != "{}" {
			continue
		}
		if start > done && text[start-1] == '{' && strings.HasPrefix(text[end:], "}") {
			start, end, f = start-1, end+1, field{}
		}
		t = append(t, piece{text: text[done:start]}, piece{spelling, f})
		done = end
	}
	t = append(t, piece{text: text[done:]})
	return slices.DeleteFunc(t, func(p piece) bool { return p.text == "" })
}

func literal(text string) template { return template{{text: text}} }

func (t template) uses(kinds ...fieldKind) bool {
	return slices.ContainsFunc(t, func(p piece) bool { return slices.Contains(kinds, p.field.kind) })
}

func (t template) constant() bool {
	return !slices.ContainsFunc(t, func(p piece) bool { return p.field.kind != noField })
}

// prefix gives the text before the first placeholder.
func (t template) prefix() string {
	var b strings.Builder
	for _, p := range t {
		if p.field.kind != noField {
			break
		}
		b.WriteString(p.text)
	}
	return b.String()
}

// expand fills in the values, through escape if there is one. A value is never searched for placeholders.
func (t template) expand(v values, escape *strings.Replacer) string {
	if len(t) == 1 && t[0].field.kind == noField {
		return t[0].text
	}
	var b strings.Builder
	for _, p := range t {
		switch {
		case p.field.kind == noField:
			b.WriteString(p.text)
		case escape != nil:
			b.WriteString(escape.Replace(v.get(p.field)))
		default:
			b.WriteString(v.get(p.field))
		}
	}
	return b.String()
}

// values are those of one attempt at one task.
type values struct {
	spec    *Spec
	pos     int
	job     string
	attempt int
	ports   [][]string
}

func (v values) get(f field) string {
	s := v.spec
	switch f.kind {
	case indexField:
		return strconv.FormatInt(s.Index(v.pos), 10)
	case jobField:
		return v.job
	case attemptField:
		return strconv.Itoa(v.attempt)
	case columnField:
		return s.Table.Rows[v.pos/s.stride(-1)][f.n]
	case axisField:
		return s.axisValue(f.n, v.pos)
	case baseField:
		return path.Base(s.item(v.pos))
	case stemField:
		return withoutExtension(path.Base(s.item(v.pos)))
	case bareField:
		return withoutExtension(s.item(v.pos))
	case dirField:
		return path.Dir(s.item(v.pos))
	case valueField:
		return s.plan().names.values[f.n].expand(v, nil)
	case portField:
		return strings.Join(v.port(f), " ")
	case outputField:
		return path.Clean(s.plan().outputs[f.n].expand(v, nil))
	}
	return s.item(v.pos)
}

func withoutExtension(file string) string {
	if ext := path.Ext(file); ext != path.Base(file) {
		return strings.TrimSuffix(file, ext)
	}
	return file
}

// A plan is a Spec with its text parsed, so that making a task only joins strings.
type plan struct {
	names              names
	argv, env, outputs []template
	script
}

func (s *Spec) plan() *plan {
	if s.compiled != nil {
		return s.compiled
	}
	p, _ := s.compile() // Validate is what reports a bad script
	return p
}

func (s *Spec) compile() (*plan, error) {
	p := &plan{names: s.names()}
	for _, arg := range s.Command {
		p.argv = append(p.argv, p.names.parse(arg))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		p.env = append(p.env, append(literal(name+"="), p.names.parse(s.Env[name])...))
	}
	for _, out := range s.Outputs {
		glob := p.names.parse(out.Glob)
		if glob.uses(portField, outputField) {
			return p, fmt.Errorf("the output %q has a port's placeholder in it; use the item's, such as {/.} or {index}", out.Glob)
		}
		p.outputs = append(p.outputs, glob)
	}
	var err error
	if s.Shell == "" {
		p.commands = [][]template{p.argv}
	} else {
		p.script, err = compileScript(p.names.cut(s.Shell))
		for _, command := range p.commands {
			for i, word := range command {
				command[i] = p.names.fix(word)
			}
		}
		p.argv = []template{literal("/bin/sh"), literal("-c"), literal(p.text)}
	}
	return p, err
}

// Template is text with a job's placeholders in it, such as a path.
type Template struct {
	spec *Spec
	text template
}

// Template parses text as the job's arguments are parsed.
func (s *Spec) Template(text string) Template { return Template{s, s.plan().names.parse(text)} }

// Commands gives the words that may name files: those of the command, or of each command in a script, with the
// program first. A word that the shell would change is empty, and so is the program before a redirected input.
func (s *Spec) Commands() [][]Template {
	var commands [][]Template
	for _, command := range s.plan().commands {
		words := make([]Template, len(command))
		for i, word := range command {
			words[i] = Template{s, word}
		}
		commands = append(commands, words)
	}
	return commands
}

// Expand gives the text for one attempt at the task at pos.
func (t Template) Expand(pos int, jobID string, attempt int) string {
	return t.text.expand(values{spec: t.spec, pos: pos, job: jobID, attempt: attempt}, nil)
}

// ExpandGlob is Expand for a doublestar pattern, in which the values match only themselves.
func (t Template) ExpandGlob(pos int, jobID string, attempt int) string {
	return t.text.expand(values{spec: t.spec, pos: pos, job: jobID, attempt: attempt}, globEscaper)
}

// Prefix gives the text before the first placeholder.
func (t Template) Prefix() string { return t.text.prefix() }

// Constant tells whether the text has no placeholder.
func (t Template) Constant() bool { return t.text.constant() }

// Numbered tells whether the text differs between tasks only in runs of digits.
func (t Template) Numbered() bool {
	return !slices.ContainsFunc(t.text, func(p piece) bool {
		return p.field.kind != noField && p.field.kind != indexField && (p.field.kind != itemField || t.spec.Array == nil)
	})
}

// Variants gives positions at which the text takes each of its values. In a cross product, those are few.
func (t Template) Variants() iter.Seq[int] {
	s := t.spec
	all := t.text.uses(indexField, outputField) || s.listed() == 0 && t.text.uses(itemField)
	// The listed items count as the axis -1.
	var walk func(axis, pos int, yield func(int) bool) bool
	walk = func(axis, pos int, yield func(int) bool) bool {
		if axis == len(s.Each) {
			return yield(pos)
		}
		n := 1
		if axis < 0 && (all || t.text.uses(itemField, columnField, baseField, stemField, bareField, dirField)) {
			n = max(s.listed(), 1)
		} else if axis >= 0 && (all || slices.ContainsFunc(t.text, func(p piece) bool { return p.field == field{axisField, axis} })) {
			n = len(s.Each[axis].Values)
		}
		for i := range n {
			if !walk(axis+1, pos+i*s.stride(axis), yield) {
				return false
			}
		}
		return true
	}
	return func(yield func(int) bool) { walk(-1, 0, yield) }
}

// Late tells whether the text has a placeholder whose value, or the file that it names, is not there before the job is submitted.
func (t Template) Late() bool { return t.text.uses(jobField, attemptField, portField, outputField) }

// Distinct tells whether the text is sure to differ between any two tasks.
func (t Template) Distinct() bool {
	s := t.spec
	unique := len(s.Each) == 0 && (s.Array != nil || len(s.Files) > 0)
	return s.Count() == 1 || t.text.uses(indexField) || unique && t.text.uses(itemField)
}

// Names gives the names of the job's columns and axes.
func (s *Spec) Names() []string {
	var list []string
	if s.Table != nil {
		list = slices.Clone(s.Table.Columns)
	}
	for _, axis := range s.Each {
		list = append(list, axis.Name)
	}
	return list
}

var nameInBraces = regexp.MustCompile(`[${]?\{([\pL_][\pL\pN_-]*)\}`)

// Unresolved gives the words in braces that look like placeholders, are none, and so reach the command as they are.
func (s *Spec) Unresolved() []string {
	var list []string
	n := s.names()
	search := func(text string, known func(field) bool) {
		for _, m := range nameInBraces.FindAllStringSubmatch(text, -1) {
			if m[0] == "{"+m[1]+"}" && !known(n.lookup(m[1])) {
				list = append(list, m[1])
			}
		}
	}
	for _, text := range s.texts() {
		search(text, func(f field) bool { return f.kind != noField })
	}
	n = s.itemNames()
	for _, value := range s.Values {
		search(value.Text, func(f field) bool { return f.kind != noField || !value.Varies })
	}
	slices.Sort(list)
	return slices.Compact(list)
}

// texts gives everything in which placeholders are replaced.
func (s *Spec) texts() []string {
	list := slices.Concat(s.Command, []string{s.Shell, s.Stdout, s.Stderr}, slices.Collect(maps.Values(s.Env)))
	for _, out := range s.Outputs {
		list = append(list, out.Glob, out.Dest)
	}
	return list
}
