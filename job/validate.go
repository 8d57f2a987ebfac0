package job

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
)

// The limits of one job.
const (
	MaxTasks = 10_000_000
	// MaxListed bounds the lines, files or rows, which are held in memory. Arrays and cross products are not.
	MaxListed = 1_000_000
	// MaxSpecSize bounds a Spec in JSON, and a file of items.
	MaxSpecSize = 64 * MiB
	// MaxItemSize bounds one line, row or value.
	MaxItemSize = 64 * KiB
	// MaxCommandSize bounds a task's arguments, environment and output patterns together.
	MaxCommandSize = 1 * MiB

	maxArgument   = 128*KiB - 1 // what Linux passes to a program
	maxColumns    = 1000
	maxNames      = 4096
	maxAxes       = 32
	maxOutputs    = 1000
	maxName       = 200
	maxExpression = 4096
	maxCPUs       = 4096
	maxGPUs       = 64
	maxProcesses  = 1 << 20
	maxRetries    = 1000
	// maxValuePieces keeps a long value that is used often from filling the memory before the command's size is known.
	maxValuePieces = 1 << 18
)

var errTooManyTasks = errors.New("the job has more than 10,000,000 tasks; split it, or give each task more of the work")

// Validate checks the limits' ranges. It is all that needs checking after a retry has changed them.
func (l Limits) Validate() error {
	switch {
	case l.CPUs < 0 || l.CPUs > maxCPUs:
		return fmt.Errorf("cpus is %d; it must be from 1 to %d", l.CPUs, maxCPUs)
	case l.Memory < 0 || l.Disk < 0 || l.Memory > 8*PiB || l.Disk > 8*PiB:
		return errors.New("memory and disk must be from 0 to 8PiB")
	case l.GPUs < 0 || l.GPUs > maxGPUs:
		return fmt.Errorf("gpus is %d; it must be from 0 to %d", l.GPUs, maxGPUs)
	case l.Processes < 0 || l.Processes > maxProcesses || l.MaxOutput < 0:
		return fmt.Errorf("processes must be from 1 to %d, and max-output cannot be negative", maxProcesses)
	case l.Timeout < 0 || l.Estimate < 0:
		return errors.New("timeout and estimate cannot be negative")
	case l.Retries < 0 || l.Retries > maxRetries:
		return fmt.Errorf("retries is %d; it must be from 0 to %d", l.Retries, maxRetries)
	case !(l.MinTrust >= 0 && l.MinTrust <= 1):
		return fmt.Errorf("min-trust is %v; it must be from 0 to 1", l.MinTrust)
	case max(len(l.Require), len(l.Rank), len(l.Optimize), len(l.Reservation)) > maxExpression:
		return fmt.Errorf("an expression may have at most %d bytes", maxExpression)
	}
	return cmp.Or(l.Service.validate(), l.Safety.validate())
}

// Validate checks the job and prepares it for Task. It must not run at the same time as any other method.
func (s *Spec) Validate() error {
	s.compiled = nil
	if err := cmp.Or(s.Limits.Validate(), s.validateText(), s.validateRuntime(), s.validateGang(), s.validateItems()); err != nil {
		return err
	}
	if s.valuePieces() > maxValuePieces {
		return errLongCommand
	}
	p, err := s.compile()
	if err != nil {
		return err
	}
	s.compiled = p
	if err = cmp.Or(s.validateOutputs(p), s.validateSizes(p), s.validateNumbers(p)); err != nil {
		s.compiled = nil
	}
	return err
}

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	wholeNumber  = regexp.MustCompile(`^[-+]?\d+$`)
)

func (s *Spec) validateText() error {
	switch {
	case len(s.Command) > 0 && s.Shell != "":
		return errors.New("the job has both a command and a shell script; give one of them")
	case strings.TrimSpace(s.Shell) == "" && (len(s.Command) == 0 || s.Command[0] == ""):
		return errors.New("the job has no command")
	case s.Name == "last":
		return errors.New(`a job cannot be named "last", which always means the newest job`)
	case Size(len(s.Shell)) > maxArgument:
		return errLongArgument
	}
	for _, name := range []string{s.Name, s.OS, s.Arch, s.Program} {
		if len(name) > maxName || strings.ContainsFunc(name, unicode.IsControl) {
			return fmt.Errorf("the name %q must be one line of at most %d bytes", shorten(name, 40), maxName)
		}
	}
	for name := range s.Env {
		if !variableName.MatchString(name) {
			return fmt.Errorf("%q cannot name an environment variable; use letters, digits and _", shorten(name, 40))
		}
		if strings.HasPrefix(name, "PEERGRID_") {
			return fmt.Errorf("%s cannot be set: names that start with PEERGRID_ are set by the worker", shorten(name, 40))
		}
	}
	texts := append(s.texts(), s.Name, s.OutDir, s.Require, s.Rank)
	for _, value := range s.Values {
		texts = append(texts, value.Text)
	}
	var total Size
	for _, text := range texts {
		if total += Size(len(text) + 1); total > MaxCommandSize {
			return errLongCommand
		}
		if err := checkText(text); err != nil {
			return err
		}
	}
	return nil
}

// valuePieces counts the parts that Values are cut into, once for each use of them.
func (s *Spec) valuePieces() (count int) {
	if len(s.Values) == 0 {
		return 0
	}
	n := s.names()
	for _, text := range append(s.texts(), s.OutDir) {
		for _, p := range n.cut(text) {
			if p.field.kind == valueField {
				count += len(n.values[p.field.n])
			}
		}
	}
	return count
}

func checkText(text string) error {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return fmt.Errorf("%q is not UTF-8 text, which names, arguments and items must be", shorten(text, 60))
	}
	return nil
}

// checkItem checks the values that make up one item.
func checkItem(values ...string) error {
	var total Size
	for _, value := range values {
		if total += Size(len(value)); total > MaxItemSize {
			return fmt.Errorf("the item %q is longer than %s; pass the data as an input file", shorten(values[0], 20), MaxItemSize)
		}
		if err := checkText(value); err != nil {
			return err
		}
	}
	return nil
}

var (
	errTooManyListed = errors.New("a job may list at most 1,000,000 lines, rows or files; split it")
	errTwoKinds      = errors.New("a job takes only one of array, each-line, each-file and each-row; each NAME=a,b can be added to any of them")
	errLongArgument  = errors.New("an argument, variable or script is longer than 128KiB, which Linux cannot pass to a program; use an input file")
	errLongCommand   = fmt.Errorf("the command and its environment are longer than %s; use an input file", MaxCommandSize)
)

func howMany(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}

func (s *Spec) validateItems() error {
	switch {
	case howMany(s.Array != nil, len(s.Lines) > 0, len(s.Files) > 0, s.Table != nil) > 1:
		return errTwoKinds
	case len(s.Each) > maxAxes:
		return fmt.Errorf("a cross product may have at most %d names", maxAxes)
	case s.Array != nil:
		if err := s.Array.validate(); err != nil {
			return err
		}
	case s.listed() > MaxListed:
		return errTooManyListed
	case s.Table != nil:
		if err := s.Table.validate(); err != nil {
			return err
		}
	}
	lists := [][]string{s.Lines, s.Files}
	count := int64(max(s.listed(), 1))
	for _, axis := range s.Each {
		if len(axis.Values) == 0 {
			return fmt.Errorf("%q has no values", shorten(axis.Name, 40))
		}
		if count *= int64(len(axis.Values)); count > MaxTasks {
			return errTooManyTasks
		}
		lists = append(lists, axis.Values)
	}
	for _, list := range lists {
		for _, value := range list {
			if err := checkItem(value); err != nil {
				return err
			}
		}
	}
	names, columns := slices.Concat(s.Names(), s.Ports), map[string]bool{}
	for _, name := range s.Names() {
		columns[Fold(name)] = true
	}
	for name, value := range s.Values {
		if err := checkItem(value.Text); err != nil {
			return err
		}
		if !columns[Fold(name)] {
			names = append(names, name)
		} else if !value.Varies {
			return fmt.Errorf(`%q is both a column and a parameter; rename one or, for a service, write with: {%[1]s: "{%[1]s}"}`, name)
		}
	}
	for _, out := range s.Outputs {
		if out.Name != "" {
			names = append(names, out.Name)
		}
	}
	if len(names) > maxNames {
		return fmt.Errorf("a job may have at most %d placeholders", maxNames)
	}
	return checkNames(names)
}

func (t *Table) validate() error {
	if len(t.Rows) == 0 || len(t.Columns) == 0 || len(t.Columns) > maxColumns {
		return fmt.Errorf("a table needs a row, and from 1 to %d columns", maxColumns)
	}
	for i, row := range t.Rows {
		if len(row) != len(t.Columns) {
			return fmt.Errorf("row %d has %d values for %d columns", i+1, len(row), len(t.Columns))
		}
		if err := checkItem(row...); err != nil {
			return err
		}
	}
	return nil
}

func checkNames(list []string) error {
	for i, name := range list {
		if name == "" || len(name) > maxName || strings.ContainsAny(name, "{}") || checkText(name) != nil {
			return fmt.Errorf("%q cannot name a value; use from 1 to %d bytes of text without braces", shorten(name, 40), maxName)
		}
		if slices.Contains(list[:i], name) {
			return fmt.Errorf("the name %q is used twice; rename one", name)
		}
	}
	return nil
}

func (s *Spec) validateOutputs(p *plan) error {
	if len(s.Outputs) > maxOutputs {
		return fmt.Errorf("a job may have at most %d outputs; name their directory, or use a pattern", maxOutputs)
	}
	for i, out := range s.Outputs {
		var masked strings.Builder
		for _, piece := range p.outputs[i] {
			if piece.field.kind != noField {
				piece.text = "x"
			}
			masked.WriteString(piece.text)
		}
		glob := masked.String()
		switch {
		case glob == "" || !fs.ValidPath(path.Clean(glob)):
			return fmt.Errorf("the output %q is not inside the task's directory; give a relative path that does not climb out of it", out.Glob)
		case path.Clean(glob) == ".":
			return fmt.Errorf("the output %q is the task's directory itself; write '*', or name no output to get every new or changed file", out.Glob)
		case !doublestar.ValidatePattern(glob):
			return fmt.Errorf(`the output %q is not a valid pattern; close its brackets and braces, or put \ before them`, out.Glob)
		}
		if err := checkAlternatives(glob); err != nil {
			return err
		}
		oneName := p.outputs[i].constant() && !strings.ContainsAny(glob, "*?[{")
		oneDest := !p.names.parse(out.Dest).uses(itemField, indexField, columnField, axisField, baseField, stemField, bareField, dirField)
		if out.Dest != "" && oneName && oneDest && s.Count() > 1 {
			return fmt.Errorf("every task's %s would go to the same place, %s; put {index} or another placeholder in the destination", out.Glob, out.Dest)
		}
	}
	return nil
}

// validateSizes makes sure that the longest values still leave a command that can be started.
func (s *Spec) validateSizes(p *plan) error {
	known := map[field]Size{}
	longest := func(f field) Size { return s.longest(f, known) }
	total := longest(field{kind: itemField})
	if total > maxArgument-64 {
		return errLongArgument
	}
	for _, f := range p.passed {
		if total += longest(f); longest(f) > maxArgument-64 {
			return errLongArgument
		}
	}
	for _, t := range slices.Concat(p.argv, p.env, p.outputs) {
		size := s.longestOf(t, known)
		if size > maxArgument {
			return errLongArgument
		}
		total += size
	}
	if total > MaxCommandSize {
		return errLongCommand
	}
	return nil
}

// longestOf gives an upper bound on the length of a template's text. known has the fields that were measured before.
func (s *Spec) longestOf(t template, known map[field]Size) (size Size) {
	for _, piece := range t {
		if piece.field.kind == noField {
			size += Size(len(piece.text))
		} else {
			size += s.longest(piece.field, known)
		}
	}
	return size
}

func (s *Spec) longest(f field, known map[field]Size) Size {
	size, ok := known[f]
	switch {
	case ok:
	case f.kind == indexField || f.kind == jobField || f.kind == attemptField || f.kind == itemField && s.Array != nil:
		size = 64
	case f.kind == valueField:
		size = s.longestOf(s.plan().names.values[f.n], known)
	case f.kind == outputField:
		size = s.longestOf(s.plan().outputs[f.n], known)
	case f.kind == itemField && s.listed() == 0:
		for i, axis := range s.Each {
			size += Size(len(axis.Name)+2) + s.longest(field{axisField, i}, known)
		}
	default:
		for _, pos := range s.samples(f) {
			size = max(size, Size(len(values{spec: s, pos: pos}.get(f))))
		}
	}
	known[f] = size
	return size
}

// samples gives positions at which a field takes each of its values. One stands for all of an array's.
func (s *Spec) samples(f field) []int {
	n, stride := s.listed(), s.stride(-1)
	switch {
	case f.kind == axisField:
		n, stride = len(s.Each[f.n].Values), s.stride(f.n)
	case f.kind == itemField && n == 0:
		n, stride = len(s.Each[0].Values), s.stride(0)
	case f.kind == valueField:
		positions, seen := []int{0}, map[field]bool{{}: true}
		for _, p := range s.plan().names.values[f.n] {
			if !seen[p.field] {
				seen[p.field] = true
				positions = append(positions, s.samples(p.field)...)
			}
		}
		return positions
	case s.Array != nil || n == 0 || f.kind == portField:
		n = 1
	}
	positions := make([]int, n)
	for i := range positions {
		positions[i] = i * stride
	}
	return positions
}

func (s *Spec) validateNumbers(p *plan) error {
	for _, piece := range p.numeric {
		if piece.field.kind == indexField || piece.field.kind == attemptField {
			continue
		}
		if piece.field.kind == jobField {
			return errors.New("the shell script computes with {job}, which is not a number")
		}
		for _, pos := range s.samples(piece.field) {
			if value := (values{spec: s, pos: pos}).get(piece.field); !wholeNumber.MatchString(value) {
				return fmt.Errorf("the shell script computes with %s, but its value %q is not a whole number", piece.text, shorten(value, 40))
			}
		}
	}
	return nil
}
