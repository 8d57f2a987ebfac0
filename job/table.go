package job

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A record is a line of a CSV file that has something in it.
type record struct {
	line  int
	cells []string
}

// filled counts the cells that are not empty.
func (r record) filled() (n int) {
	for _, cell := range r.cells {
		n += howMany(cell != "")
	}
	return n
}

// comment tells whether the record is a remark, which a row of a table with more than one column cannot be taken for.
func (r record) comment(columns int) bool {
	return strings.HasPrefix(r.cells[0], "#") && len(r.cells) < columns
}

// maxRecord bounds a row as it is written, since each of its cells takes memory even if it is empty.
const maxRecord = MiB

// records reads CSV. Space around a value is dropped, unless the value is quoted.
func records(text string, separator rune) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		source := &io.LimitedReader{R: strings.NewReader(text)}
		reader := csv.NewReader(source)
		reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
		rest, restLine := text, 1
		for {
			source.N = int64(maxRecord)
			cells, err := reader.Read()
			if errors.Is(err, io.EOF) && source.N > 0 {
				return
			} else if errors.Is(err, io.EOF) {
				continue // past very many empty lines
			}
			if bad, ok := errors.AsType[*csv.ParseError](err); ok {
				if !yield(record{}, atLine(bad.StartLine, `a quote is out of place; put a value that holds " in quotes, and double the " inside it`)) {
					return
				}
				continue
			}
			r := record{cells: cells}
			if r.line, _ = reader.FieldPos(0); source.N == 0 {
				yield(record{}, atLine(r.line, "this row is longer than %s; pass the data as an input file", maxRecord))
				return
			}
			for i := range cells {
				line, column := reader.FieldPos(i)
				for ; restLine < line; restLine++ {
					_, rest, _ = strings.Cut(rest, "\n")
				}
				if column > len(rest) || rest[column-1] != '"' {
					cells[i] = strings.TrimSpace(cells[i])
				}
			}
			if r.filled() > 0 && !yield(r, nil) {
				return
			}
		}
	}
}

// A layout is one way to read a file as a table.
type layout struct {
	separator rune
	header    record
	// named counts the columns that the job uses, and regular the rows that are as wide as the header.
	named, regular int
}

const layoutSample = 50

var separatorHint = regexp.MustCompile(`^"?sep=([,;|\t])"?[,;\t]*\n`)

// findLayout picks the separator and the header. The names that the job uses are the best evidence for both.
func findLayout(text string, wanted map[string]bool) layout {
	separators := ",;\t|"
	hint := separatorHint.FindStringSubmatch(text)
	if hint != nil {
		separators = hint[1]
	}
	var best layout
	for _, separator := range separators {
		var sample []record
		for r, err := range records(text[:min(len(text), int(4*MaxItemSize))], separator) {
			if err == nil && (hint == nil || r.line > 1) {
				sample = append(sample, r)
			}
			if len(sample) == layoutSample {
				break
			}
		}
		l := layoutOf(sample, wanted)
		l.separator = separator
		if best.header.line == 0 || cmp.Or(cmp.Compare(l.named, best.named), cmp.Compare(l.regular, best.regular)) > 0 {
			best = l
		}
	}
	return best
}

func layoutOf(sample []record, wanted map[string]bool) (l layout) {
	widths := map[int]int{}
	usual := 0
	for _, r := range sample {
		named := 0
		for _, cell := range r.cells {
			name := Fold(strings.TrimSpace(cell))
			named += howMany(name != "" && wanted[name] && commonFields[name] == noField)
		}
		// A title of one word may happen to be a column's name.
		if named > l.named || named > 0 && named == l.named && l.header.filled() == 1 && r.filled() > 1 {
			l.header, l.named = r, named
		}
		n := r.filled()
		if widths[n]++; cmp.Or(cmp.Compare(widths[n], widths[usual]), cmp.Compare(n, usual)) > 0 {
			usual = n
		}
	}
	if l.named == 0 {
		// A title has fewer cells than most rows. So has a header whose first column, the row's number, has no name.
		if i := slices.IndexFunc(sample, func(r record) bool {
			return r.filled()+howMany(r.cells[0] == "" && usual > 2) >= usual
		}); i >= 0 {
			l.header = sample[i]
		}
	}
	for _, r := range sample {
		l.regular += howMany(len(r.cells) > 1 && len(r.cells) == len(l.header.cells))
	}
	return l
}

var (
	anyNumber    = regexp.MustCompile(`^[-+]?[\d.,]*\d([eE][-+]?\d+)?$`)
	decimalComma = regexp.MustCompile(`^[-+]?\d[\d.]*,\d+([eE][-+]?\d+)?$`)
)

// parseTable reads CSV as spreadsheets and people save it. wanted holds the folded names of the job's placeholders.
func parseTable(text string, wanted map[string]bool) (*Table, error) {
	l := findLayout(text, wanted)
	t := new(Table)
	var kept []int // where each column is in a record
	for i, name := range l.header.cells {
		if name = strings.Join(strings.Fields(name), " "); name != "" {
			t.Columns, kept = append(t.Columns, name), append(kept, i)
		}
	}
	if len(kept) == 0 {
		return nil, errNoTable(text, l.separator)
	}
	if len(kept) > maxColumns {
		return nil, atLine(l.header.line, "the table has more than %d columns", maxColumns)
	}
	if l.named == 0 && slices.ContainsFunc(t.Columns, anyNumber.MatchString) {
		return nil, atLine(l.header.line, "this row holds values, not the names of the columns; add a header above it")
	}
	if err := checkNames(t.Columns); err != nil {
		return nil, lineError{l.header.line, err}
	}
	var first, last record
	for r, err := range records(text, l.separator) {
		if at, ok := errors.AsType[lineError](err); ok && at.line >= l.header.line {
			return nil, err
		}
		// One name is too little to go by if a row above could be the header too.
		if r.line < l.header.line && l.named == 1 && len(kept) > 1 && r.filled() >= len(kept) && !strings.HasPrefix(r.cells[0], "#") {
			return nil, atLine(r.line, "either this row or line %d is the header; make the header the first row", l.header.line)
		}
		if r.line <= l.header.line || r.comment(len(kept)) || len(kept) > 1 && slices.Equal(r.cells, l.header.cells) {
			continue
		}
		row, err := l.row(r, kept, wanted)
		if err != nil {
			return nil, lineError{r.line, err}
		}
		if last = (record{r.line, row}); first.line == 0 {
			first = last
		}
		if t.Rows = append(t.Rows, row); len(t.Rows) > MaxListed {
			return nil, errTooManyListed
		}
	}
	if len(t.Rows) == 0 {
		return nil, errNoRows
	}
	if t.startsWithUnits() {
		return nil, atLine(first.line, "this row looks like units and not like a task; remove it, or, if it is a task, move it down")
	}
	if t.endsWithTotals() {
		return nil, atLine(last.line, "this row looks like totals and not like a task; remove it, or, if it is a task, move it up")
	}
	return t, nil
}

var errNoRows = errors.New("the file needs a header that names the columns, and a row below it for each task")

// errNoTable says why a file has no header: its first record cannot be read, or there is none.
func errNoTable(text string, separator rune) error {
	for _, err := range records(text, separator) {
		return cmp.Or(err, errNoRows)
	}
	return errNoRows
}

// startsWithUnits tells whether the first row has text only above columns of numbers, with gaps or brackets to show for it.
func (t *Table) startsWithUnits() bool {
	if len(t.Rows) < 3 || slices.ContainsFunc(t.Rows[0], anyNumber.MatchString) {
		return false
	}
	var numbers, words, unitLike int
	for c, cell := range t.Rows[0] {
		switch {
		case slices.ContainsFunc(t.Rows[1:], func(row []string) bool { return !anyNumber.MatchString(row[c]) }):
			words++
			unitLike += howMany(cell == "" || cell == "-")
		case cell != "":
			numbers++
			unitLike += howMany(strings.ContainsAny(cell[:1], "[("))
		}
	}
	return numbers > 0 && unitLike >= max(words, 1)
}

var totalLabel = regexp.MustCompile(`(?i)^((grand )?totals?|sum):?$`)

// endsWithTotals tells whether the last row is labelled as a total, and has a gap or the sum of a column.
func (t *Table) endsWithTotals() bool {
	n := len(t.Rows)
	if n < 3 || !totalLabel.MatchString(t.Rows[n-1][0]) {
		return false
	}
	for c, cell := range t.Rows[n-1] {
		if cell == "" && t.Rows[n-2][c] != "" || t.sumsUp(c) {
			return true
		}
	}
	return false
}

// sumsUp tells whether a column's last value is the sum of the others.
func (t *Table) sumsUp(column int) bool {
	var sum, value float64
	for _, row := range t.Rows {
		sum += value
		value, _ = strconv.ParseFloat(row[column], 64) // text counts as 0, as in a spreadsheet
	}
	return value != 0 && math.Abs(sum-value) <= 1e-6*math.Abs(value)
}

func (l layout) row(r record, kept []int, wanted map[string]bool) ([]string, error) {
	width := kept[len(kept)-1] + 1
	if len(r.cells) < width && strings.HasPrefix(r.cells[0], "```") {
		return nil, errors.New("this is a Markdown fence; remove it")
	}
	if len(r.cells) < width {
		return nil, fmt.Errorf("this row has %d of the %d values that the header on line %d names; complete it or remove it", len(r.cells), width, l.header.line)
	}
	if (record{cells: r.cells[width:]}).filled() > 0 {
		return nil, fmt.Errorf("this row has more values than the header on line %d has names; put a value that holds %q in quotes", l.header.line, l.separator)
	}
	row := make([]string, len(kept))
	for i, at := range kept {
		row[i] = r.cells[at]
		// Where semicolons part the columns, 0,5 is most likely a half, which few programs would read as one.
		if l.separator != ',' && strings.Contains(row[i], ",") && decimalComma.MatchString(row[i]) &&
			(wanted[""] || wanted[Fold(l.header.cells[at])]) {
			return nil, fmt.Errorf("%s looks like a number with a decimal comma, and would reach the command as it is written; "+
				"use a decimal point, or, to keep the comma, save the file with commas between the columns", row[i])
		}
	}
	return row, checkItem(row...)
}
