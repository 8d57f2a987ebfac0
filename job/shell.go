package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A script is the same text for every task. Its placeholders have become references to environment
// variables, so the shell never parses a value.
type script struct {
	text string
	// passed[i] is the value of valueVariable(i).
	passed []field
	// ports are where the paths of ports go in text.
	ports []portHole
	// numeric are the placeholders inside arithmetic, where some shells would run a value as code.
	numeric []piece
	// commands holds the words of each command. One that the shell would change is nil.
	commands [][]template
}

func valueVariable(i int) string { return "PEERGRID_VALUE_" + strconv.Itoa(i+1) }

// oneWord gives a variable's value as exactly one word, both inside and outside double quotes.
func oneWord(name string) string { return "${" + name + `+"$` + name + `"}` }

// quoting is what surrounds a placeholder in a script.
type quoting uint8

const (
	expanding    quoting = iota // no quotes, double quotes, or an ordinary here-document
	singleQuoted                // '...'
	dollarQuoted                // $'...'
	arithmetic                  // $((...))
	verbatim                    // a here-document whose delimiter is quoted
)

// A draftScript is a script with each placeholder masked by letters, so that a shell parser can read it.
type draftScript struct {
	masked  string
	holes   []hole // in order
	quoting []quoting
}

type hole struct {
	piece
	start int
}

var comparisons = []syntax.BinTestOperator{syntax.TsEql, syntax.TsNeq, syntax.TsLeq, syntax.TsGeq, syntax.TsLss, syntax.TsGtr}

func compileScript(t template) (script, error) {
	var d draftScript
	var b strings.Builder
	for _, p := range t {
		if p.field.kind == noField {
			b.WriteString(p.text)
			continue
		}
		d.holes = append(d.holes, hole{p, b.Len()})
		b.WriteString(strings.Repeat("x", len(p.text)))
	}
	d.masked, d.quoting = b.String(), make([]quoting, len(d.holes))
	if strings.Contains(d.masked, "\r\n") {
		return script{}, errors.New("the shell script has Windows line endings (CRLF), which sh cannot read; save it with LF")
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(d.masked), "")
	if err != nil {
		return script{}, fmt.Errorf("the shell script is not valid: line %w", err)
	}
	var sc script
	addCommand := func(words ...*syntax.Word) {
		command := make([]template, len(words))
		for i, word := range words {
			command[i], _ = d.plain(word.Parts)
		}
		sc.commands = append(sc.commands, command)
	}
	// The walk reaches outer nodes first, so the innermost quoting is the one that stays.
	syntax.Walk(file, func(node syntax.Node) bool {
		switch n := node.(type) {
		case *syntax.CallExpr:
			addCommand(n.Args...)
		case *syntax.Redirect:
			if n.Op == syntax.RdrIn {
				addCommand(new(syntax.Word), n.Word)
			}
			if delimiter := n.Word.Lit(); n.Hdoc != nil && (delimiter == "" || strings.Contains(delimiter, `\`)) {
				d.mark(n.Hdoc, verbatim)
			}
		case *syntax.SglQuoted:
			d.mark(n, singleQuoted)
			if n.Dollar {
				d.mark(n, dollarQuoted)
			}
		case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.LetClause, *syntax.CStyleLoop:
			d.mark(n, arithmetic)
		// Where /bin/sh is bash, these compute too.
		case *syntax.BinaryTest:
			if slices.Contains(comparisons, n.Op) {
				d.mark(n, arithmetic)
			}
		case *syntax.ParamExp:
			if n.Slice != nil {
				d.markSums(n.Slice.Offset, n.Slice.Length)
			}
			d.markSums(n.Index)
		case *syntax.Assign:
			d.markSums(n.Index)
		case *syntax.CmdSubst:
			d.mark(n, expanding)
		}
		return true
	})
	if err := d.rewrite(&sc); err != nil || len(d.holes) == 0 {
		return sc, err
	}
	return sc, sc.checkRewritten()
}

// checkRewritten refuses a placeholder where the shell takes a name and no value, as after << or for.
func (sc *script) checkRewritten() error {
	var v values
	for _, h := range sc.ports {
		for len(v.ports) <= h.field.n {
			v.ports = append(v.ports, []string{"any path"})
		}
	}
	_, err := syntax.NewParser().Parse(strings.NewReader(sc.withPorts(v, new([]string))), "")
	if bad, ok := errors.AsType[syntax.ParseError](err); ok {
		return fmt.Errorf("the shell script has a placeholder on line %d where no value can stand: %s", bad.Pos.Line(), bad.Text)
	}
	return err
}

// within gives the holes that start inside a node, as a range of d.holes.
func (d *draftScript) within(node syntax.Node) (first, end int) {
	find := func(pos syntax.Pos) int {
		i, _ := slices.BinarySearchFunc(d.holes, int(pos.Offset()), func(h hole, at int) int { return cmp.Compare(h.start, at) })
		return i
	}
	return find(node.Pos()), find(node.End())
}

func (d *draftScript) mark(node syntax.Node, q quoting) {
	for i, end := d.within(node); i < end; i++ {
		d.quoting[i] = q
	}
}

func (d *draftScript) markSums(sums ...syntax.ArithmExpr) {
	for _, sum := range sums {
		if sum != nil {
			d.mark(sum, arithmetic)
		}
	}
}

// plain gives a word without its quotes, unless the shell would expand something in it.
func (d *draftScript) plain(parts []syntax.WordPart) (t template, ok bool) {
	for _, part := range parts {
		from, to := int(part.Pos().Offset()), int(part.End().Offset())
		switch p := part.(type) {
		case *syntax.DblQuoted:
			inner, ok := d.plain(p.Parts)
			if !ok {
				return nil, false
			}
			t = append(t, inner...)
			continue
		case *syntax.SglQuoted:
			from, to = from+1, to-1
		case *syntax.Lit:
		default:
			return nil, false
		}
		first, end := d.within(part)
		for _, h := range d.holes[first:end] {
			t = append(t, piece{text: d.masked[min(from, h.start):h.start]}, h.piece)
			from = h.start + len(h.text)
		}
		t = append(t, piece{text: d.masked[min(from, to):to]})
	}
	return t, true
}

func (d *draftScript) rewrite(sc *script) error {
	var b strings.Builder
	done := 0
	for i, h := range d.holes {
		before := d.masked[done:h.start]
		b.WriteString(before)
		done = h.start + len(h.text)
		q := d.quoting[i]
		backslashed := (len(before)-len(strings.TrimRight(before, `\`)))%2 == 1
		if q != singleQuoted && (backslashed || strings.HasSuffix(before, "$")) {
			b.WriteString(h.text) // ${name} and \{} are the shell's own
			continue
		}
		if h.field.kind == portField && q != verbatim {
			if q == arithmetic {
				return fmt.Errorf("the shell script computes with %s, which is a file's name; write $(cat %[1]s)", h.text)
			}
			sc.ports = append(sc.ports, portHole{h.field, b.Len(), q})
			continue
		}
		if !slices.Contains(sc.passed, h.field) {
			sc.passed = append(sc.passed, h.field)
		}
		name := valueVariable(slices.Index(sc.passed, h.field))
		word := oneWord(name)
		switch q {
		case expanding:
			b.WriteString(word)
		case singleQuoted:
			b.WriteString("'" + word + "'")
		case dollarQuoted:
			b.WriteString("'" + word + "$'")
		case arithmetic:
			b.WriteString("${" + name + "}")
			if !slices.ContainsFunc(sc.numeric, func(p piece) bool { return p.field == h.field }) {
				sc.numeric = append(sc.numeric, h.piece)
			}
		case verbatim:
			return fmt.Errorf("the shell script has %s in a here-document whose delimiter is quoted, where no value can be filled in; "+
				"remove the quotes, or write {%[1]s} to keep the braces", h.text)
		}
	}
	sc.text = b.String() + d.masked[done:]
	return nil
}
