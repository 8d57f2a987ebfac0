package job

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Range is the numbers from First to Last. It is never written out.
type Range struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
	// Step is 1 if unset.
	Step int64 `json:"step,omitempty"`
	// Width pads the items with zeros.
	Width int `json:"width,omitempty"`
}

// maxArrayValue keeps an index exact in every JSON reader.
const maxArrayValue = 999_999_999_999_999

var rangeSyntax = regexp.MustCompile(`^(\d{1,15})-(\d{1,15})(?::(\d{1,15}))?$`)

// ParseRange reads A-B or A-B:STEP. Leading zeros in A give every item its width.
func ParseRange(text string) (*Range, error) {
	m := rangeSyntax.FindStringSubmatch(strings.ReplaceAll(text, " ", ""))
	if m == nil {
		return nil, fmt.Errorf("%q is not a range; write FIRST-LAST, such as 1-1000, or 0-90:10 for steps of 10", text)
	}
	r := new(Range)
	for i, n := range []*int64{&r.First, &r.Last, &r.Step} {
		*n, _ = strconv.ParseInt(m[i+1], 10, 64) // fifteen digits fit, and a missing step stays 0
	}
	if m[3] != "" && r.Step == 0 {
		return nil, fmt.Errorf("the range %s has a step of 0; make it 1 or more", text)
	}
	if len(m[1]) > 1 && m[1][0] == '0' {
		r.Width = len(m[1])
	}
	return r, r.validate()
}

func (r *Range) validate() error {
	switch {
	case r.First < 0 || r.Last > maxArrayValue || r.Step < 0 || r.Step > maxArrayValue || r.Width < 0 || r.Width > 15:
		return fmt.Errorf("an array's numbers must be from 0 to %d", int64(maxArrayValue))
	case r.First > r.Last:
		return fmt.Errorf("the range %d-%d runs backwards; write %[2]d-%[1]d", r.First, r.Last)
	case r.count() > MaxTasks:
		return errTooManyTasks
	}
	return nil
}

func (r *Range) step() int64    { return max(r.Step, 1) }
func (r *Range) count() int64   { return (r.Last-r.First)/r.step() + 1 }
func (r *Range) at(i int) int64 { return r.First + int64(i)*r.step() }

func (r *Range) item(i int) string {
	text := strconv.FormatInt(r.at(i), 10)
	return strings.Repeat("0", max(r.Width-len(text), 0)) + text
}

// Table holds one row for each item, with a value for each column.
type Table struct {
	Columns []string   `json:"columns"`
	Rows    [][]string `json:"rows"`
}

// Axis is one dimension of a cross product.
type Axis struct {
	Name   string   `json:"name"`
	Values []string `json:"values"`
}

// ParseAxis reads NAME=a,b,c. A value may hold a comma as \,.
func ParseAxis(text string) (Axis, error) {
	name, list, _ := strings.Cut(text, "=")
	axis := Axis{Name: strings.TrimSpace(name)}
	if axis.Name == "" || list == "" {
		return Axis{}, fmt.Errorf("%q names no values; write NAME=a,b,c", text)
	}
	for value := range strings.SplitSeq(strings.ReplaceAll(list, `\,`, "\x00"), ",") {
		if value = strings.TrimSpace(value); value == "" {
			return Axis{}, fmt.Errorf("%q has an empty value; remove the extra comma", text)
		}
		axis.Values = append(axis.Values, strings.ReplaceAll(value, "\x00", ","))
	}
	return axis, nil
}

// Count gives the number of tasks.
func (s *Spec) Count() int { return max(s.listed(), 1) * s.stride(-1) }

// HasItems tells whether the job has items, even a single one.
func (s *Spec) HasItems() bool { return s.listed() > 0 || len(s.Each) > 0 }

// SetItems gives the job the items of another, which they then share. It needs validating again.
func (s *Spec) SetItems(from *Spec) {
	s.Array, s.Lines, s.Files, s.Table, s.Each, s.compiled = from.Array, from.Lines, from.Files, from.Table, from.Each, nil
}

// listed gives the length of the array, list or table; 0 if the job has none.
func (s *Spec) listed() int {
	switch {
	case s.Array != nil:
		return int(s.Array.count())
	case s.Table != nil:
		return len(s.Table.Rows)
	}
	return len(s.Lines) + len(s.Files)
}

// stride gives the number of consecutive tasks that share a value of an axis, or, for -1, a listed item.
func (s *Spec) stride(axis int) int {
	n := 1
	for _, a := range s.Each[axis+1:] {
		n *= len(a.Values)
	}
	return n
}

// numbered tells whether the tasks are known by their array values.
func (s *Spec) numbered() bool { return s.Array != nil && len(s.Each) == 0 }

// Index gives the number by which users know the task at a position: its array value, or else its position from 1.
func (s *Spec) Index(pos int) int64 {
	if s.numbered() {
		return s.Array.at(pos)
	}
	return int64(pos) + 1
}

// Position is the inverse of Index.
func (s *Spec) Position(index int64) (pos int, ok bool) {
	r := Range{First: 1, Last: int64(s.Count())}
	if s.numbered() {
		r = *s.Array
	}
	if index < r.First || index > r.Last || (index-r.First)%r.step() != 0 {
		return 0, false
	}
	return int((index - r.First) / r.step()), true
}

// Item gives a task's index and the text that tells it from the others in a listing.
func (s *Spec) Item(pos int) (index int64, item string) {
	item = s.item(pos)
	if s.listed() > 0 && len(s.Each) > 0 {
		item += " " + s.axisPairs(pos)
	}
	return s.Index(pos), item
}

// item gives the value of {}.
func (s *Spec) item(pos int) string {
	i := pos / s.stride(-1)
	switch {
	case s.Array != nil:
		return s.Array.item(i)
	case len(s.Lines) > 0:
		return s.Lines[i]
	case len(s.Files) > 0:
		return s.Files[i]
	case s.Table != nil && len(s.Table.Columns) == 1:
		return s.Table.Rows[i][0]
	case s.Table != nil:
		pairs := make([]string, len(s.Table.Columns))
		for c, name := range s.Table.Columns {
			pairs[c] = name + "=" + s.Table.Rows[i][c]
		}
		return strings.Join(pairs, " ")
	case len(s.Each) == 1:
		return s.axisValue(0, pos)
	}
	return s.axisPairs(pos)
}

func (s *Spec) axisValue(axis, pos int) string {
	list := s.Each[axis].Values
	return list[pos/s.stride(axis)%len(list)]
}

func (s *Spec) axisPairs(pos int) string {
	pairs := make([]string, len(s.Each))
	for i, a := range s.Each {
		pairs[i] = a.Name + "=" + s.axisValue(i, pos)
	}
	return strings.Join(pairs, " ")
}

// FileTasks gives the positions of the tasks whose item is Files[i]: from first up to, and without, end.
func (s *Spec) FileTasks(i int) (first, end int) {
	return i * s.stride(-1), (i + 1) * s.stride(-1)
}
