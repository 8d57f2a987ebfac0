package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/peergrid/peergrid/job"
)

// A table lines up cells, each of which stays one piece of visible text.
type table struct {
	out  *bufio.Writer
	tabs *tabwriter.Writer
	rows int
}

func newTable(w io.Writer, header ...any) *table {
	t := &table{out: bufio.NewWriter(w)}
	t.tabs = tabwriter.NewWriter(t.out, 0, 0, 2, ' ', 0)
	if len(header) > 0 {
		t.row(header...)
	}
	return t
}

func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(printable(fmt.Sprint(cell)), "-")
	}
	fmt.Fprintln(t.tabs, strings.Join(texts, "\t"))
	// Columns are aligned a page at a time, so that millions of rows need no memory.
	if t.rows++; t.rows%10000 == 0 {
		t.tabs.Flush()
	}
}

func (t *table) end() error { return cmp.Or(t.tabs.Flush(), t.out.Flush()) }

// printList prints messages as a JSON array, or as a table.
func printList[M proto.Message](a *app, list []M, header []any, row func(M) []any) error {
	if a.json {
		return printJSONList(a, list)
	}
	t := newTable(a.stdout, header...)
	for _, m := range list {
		t.row(row(m)...)
	}
	return t.end()
}

// report prints a message as JSON, or a line for people.
func (a *app) report(m proto.Message, format string, args ...any) error {
	if a.json {
		return a.printJSON(m)
	}
	_, err := fmt.Fprintln(a.stdout, printable(fmt.Sprintf(format, args...)))
	return err
}

// count gives "1 task" or "1,200 tasks".
func count[N int | int32 | int64](n N, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(int(n), noun, "")
}

// some names the first few of a list.
func some(names []string) string {
	if len(names) <= 6 {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %s more", strings.Join(names[:5], ", "), humanize.Comma(int64(len(names)-5)))
}

// size is empty for 0, which means unknown or none.
func size(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return job.Size(bytes).String()
}

// elapsed keeps about three digits.
func elapsed(d time.Duration) string {
	switch {
	case d <= 0:
		return ""
	case d < time.Second:
		return max(d.Round(time.Millisecond), time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return job.Duration(d.Round(time.Second)).String()
}

func seconds(s float64) string { return elapsed(time.Duration(s * float64(time.Second))) }

func when(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format("2006-01-02 15:04")
}
