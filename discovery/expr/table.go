package expr

import (
	"cmp"
	"iter"
	"maps"
	"math/bits"
	"slices"
	"strings"
)

// Rows are evaluated a block at a time, with a bit for each.
const blockSize = 64

type block = [blockSize]float64

// Set is a set of a table's rows.
type Set []uint64

// All is the set of n rows.
func All(n int) Set {
	s := slices.Repeat(Set{1<<blockSize - 1}, (n+blockSize-1)/blockSize)
	if n%blockSize != 0 {
		s[len(s)-1] = 1<<(n%blockSize) - 1
	}
	return s
}

// Has reports whether the row is in the set.
func (s Set) Has(row int) bool { return s[row/blockSize]>>(row%blockSize)&1 != 0 }

// Remove takes a row out.
func (s Set) Remove(row int) { s[row/blockSize] &^= 1 << (row % blockSize) }

// Len counts the rows.
func (s Set) Len() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// Rows goes through the rows in order. The current one may be removed meanwhile.
func (s Set) Rows() iter.Seq[int] {
	return func(yield func(int) bool) {
		for at, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(at*blockSize + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// Table holds rows by column. A column is built when it is first read. A table is not for concurrent use.
type Table struct {
	rows  int
	value func(row int, attribute string) any

	numbers map[string]*numbers
	coded   map[string]*coded
}

// numbers is a column of them, and says which rows have one.
type numbers struct {
	blocks  []block
	present Set
}

// coded is a column as a dictionary: rows with one code have the same value. Code 0 is for those that lack it.
type coded struct {
	codes  []int32
	values []any
}

// NewTable makes a table of rows whose values do not change, except for the columns that it is told to Forget.
func NewTable(rows int, value func(row int, attribute string) any) *Table {
	return &Table{rows, value, map[string]*numbers{}, map[string]*coded{}}
}

// Forget drops columns whose values have changed.
func (t *Table) Forget(columns ...string) {
	for _, name := range columns {
		delete(t.numbers, name)
		delete(t.coded, name)
	}
}

// commonEntries is how many of a map's keys Build makes columns for.
const commonEntries = 32

// Build makes the language's columns ahead of any query, with those for the commonest keys of its maps.
func (t *Table) Build(l *Language) {
	for _, name := range l.Subjects {
		t.codedColumn(Subject(name))
	}
	for name, kind := range l.Kinds {
		switch kind {
		case Number:
			t.numberColumn(name)
		case Map:
			counts := map[string]int{}
			for row := range t.rows {
				for key := range t.value(row, name).(map[string]string) {
					counts[key]++
				}
			}
			keys := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Compare(counts[b], counts[a]) })
			for _, key := range keys[:min(len(keys), commonEntries)] {
				t.codedColumn(name + "." + key)
			}
		default:
			t.codedColumn(name)
		}
	}
}

func (t *Table) numberColumn(name string) *numbers {
	if c := t.numbers[name]; c != nil {
		return c
	}
	c := &numbers{present: All(t.rows)}
	c.blocks, t.numbers[name] = make([]block, len(c.present)), c
	for row := range t.rows {
		var ok bool
		if c.blocks[row/blockSize][row%blockSize], ok = t.value(row, name).(float64); !ok {
			c.present.Remove(row)
		}
	}
	return c
}

// maxColumns bounds those that are kept, since a map has one for every key that is asked about.
const maxColumns = 256

// codedColumn is for text, flags and lists.
func (t *Table) codedColumn(name string) *coded {
	if c := t.coded[name]; c != nil {
		return c
	}
	if len(t.coded) >= maxColumns {
		clear(t.coded)
	}
	c := &coded{codes: make([]int32, t.rows), values: []any{nil}}
	t.coded[name] = c
	known, row := map[any]int32{nil: 0}, 0
	read := Row(func(attribute string) any { return t.value(row, attribute) })
	for ; row < t.rows; row++ {
		value := read.Column(name)
		key := value
		if list, ok := value.([]string); ok {
			key = listKey(list)
		}
		code, ok := known[key]
		if !ok {
			code, c.values = int32(len(c.values)), append(c.values, value)
			known[key] = code
		}
		c.codes[row] = code
	}
	return c
}

// listKey ends each item with a byte that is never in UTF-8.
func listKey(list []string) string {
	var key strings.Builder
	for _, item := range list {
		key.WriteString(item)
		key.WriteByte(0xff)
	}
	return key.String()
}
