package flow

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/peergrid/peergrid/job"
)

// Problem is one fault in a flow, or one remark on it.
type Problem struct {
	File string `json:"file"`
	// Line counts from 1. It is 0 for what concerns the whole file.
	Line int `json:"line"`
	// Step is the step that it is in, if any.
	Step    string `json:"step"`
	Message string `json:"message"`
	// Unmet says that the file is sound, and the network lacks something that it needs.
	Unmet bool `json:"unmet"`
}

func (p Problem) String() string {
	text := p.File
	if p.Line > 0 {
		text += fmt.Sprint(":", p.Line)
	}
	if p.Step != "" {
		text += ": step " + p.Step
	}
	return text + ": " + p.Message
}

// Problems is the error of a flow that cannot run.
type Problems []Problem

// maxProblems bounds those that are reported.
const maxProblems = 50

func (list Problems) Error() string {
	lines := make([]string, len(list))
	for i, p := range list {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Unmet tells whether nothing is wrong but what the network lacks.
func (list Problems) Unmet() bool {
	return !slices.ContainsFunc(list, func(p Problem) bool { return !p.Unmet })
}

func (list Problems) full() bool { return len(list) >= maxProblems }

func (list *Problems) add(p Problem) {
	if !list.full() && !slices.Contains(*list, p) {
		*list = append(*list, p)
	}
}

func (list Problems) sorted() Problems {
	slices.SortStableFunc(list, func(a, b Problem) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
	return list
}

// A suggestion says which of the known names was probably meant, or else lists them. It is worked out only if it is printed.
type suggestion struct {
	name, what string
	known      []iter.Seq[string]
}

func suggest(name, what string, known ...iter.Seq[string]) suggestion {
	return suggestion{name, what, known}
}

func (s suggestion) String() string {
	if near := nearest(s.name, s.known...); near != "" {
		return fmt.Sprintf("did you mean %s?", near)
	}
	var known []string
	for _, names := range s.known {
		known = slices.AppendSeq(known, names)
	}
	slices.Sort(known)
	if known = slices.Compact(known); len(known) == 0 {
		return "there are no " + s.what
	}
	if len(known) > 60 {
		known = append(known[:60], "…")
	}
	return fmt.Sprintf("the %s are %s", s.what, strings.Join(known, ", "))
}

// nearest gives the known name that is a slip of the hand away, or "".
func nearest(name string, known ...iter.Seq[string]) (best string) {
	a := []rune(job.Fold(name))
	limit := min(len(a)/3, 2)
	for _, names := range known {
		for candidate := range names {
			b := []rune(job.Fold(candidate))
			if len(a) > maxName || max(len(a)-len(b), len(b)-len(a)) > limit {
				continue
			}
			if d := distance(a, b); d < limit || d == limit && (best == "" || candidate < best) {
				best, limit = candidate, d
			}
		}
	}
	return best
}

// distance counts the letters to add, drop, change or swap with a neighbour.
func distance(a, b []rune) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			if i == 0 || j == 0 {
				d[i][j] = i + j
				continue
			}
			d[i][j] = min(d[i-1][j], d[i][j-1], d[i-1][j-1]) + 1
			if a[i-1] == b[j-1] {
				d[i][j] = min(d[i][j], d[i-1][j-1])
			} else if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				d[i][j] = min(d[i][j], d[i-2][j-2]+1)
			}
		}
	}
	return d[len(a)][len(b)]
}
