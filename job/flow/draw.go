package flow

import (
	"fmt"
	"slices"
	"strings"
)

// sources names the data nodes and steps that lead into a step.
func (s *Step) sources() []Source {
	var list []Source
	for _, name := range slices.Concat(s.Barriers(), s.Paired()) {
		list = append(list, Source{Step: name})
	}
	for _, in := range s.Inputs {
		if in.From.Data != "" {
			list = append(list, in.From)
		}
	}
	return list
}

// Lanes draws the graph as a log of commits is drawn: a line for each data node and then for each step, with the edges running
// down. It gives nil if more than width edges would have to run side by side.
func (f *Flow) Lanes(width int) []string {
	var nodes []Source
	parents, last := map[Source][]Source{}, map[Source]int{}
	for _, d := range f.Data {
		nodes = append(nodes, Source{Data: d.Name})
	}
	for _, s := range f.Steps {
		node := Source{Step: s.Name}
		parents[node] = s.sources()
		for _, parent := range parents[node] {
			last[parent] = len(nodes)
		}
		nodes = append(nodes, node)
	}
	var lanes []Source // each holds the node whose edges run in it
	var lines []string
	for row, node := range nodes {
		joins := func(from Source) bool { return slices.Contains(parents[node], from) }
		own := slices.IndexFunc(lanes, func(from Source) bool { return joins(from) && last[from] == row })
		if own < 0 {
			own = slices.Index(lanes, Source{})
		}
		if own < 0 {
			own, lanes = len(lanes), append(lanes, Source{})
		}
		if len(lanes) > width {
			return nil
		}
		left, right := own, own
		for i, from := range lanes {
			if joins(from) {
				left, right = min(left, i), max(right, i)
			}
		}
		var line strings.Builder
		for i, from := range lanes {
			ends := joins(from) && last[from] == row
			switch {
			case i == own && node.Data != "":
				line.WriteString("□")
			case i == own:
				line.WriteString("●")
			case joins(from):
				line.WriteRune(junction(i == left, i == right, ends))
			case from != Source{}:
				line.WriteString("│")
			default:
				line.WriteString(span(left < i && i < right))
			}
			if line.WriteString(span(left <= i && i < right)); ends {
				lanes[i] = Source{}
			}
		}
		if last[node] > row {
			lanes[own] = node
		}
		lines = append(lines, strings.TrimRight(line.String(), " "))
	}
	return lines
}

func span(drawn bool) string {
	if drawn {
		return "─"
	}
	return " "
}

func junction(leftmost, rightmost, ends bool) rune {
	shapes := []rune("├┤┼")
	if ends {
		shapes = []rune("└┘┴")
	}
	return shapes[slices.Index([]bool{leftmost, rightmost, true}, true)]
}

// Dot gives the graph in Graphviz's language. Edges with no barrier are bold, and those that pass no file are dashed.
func (f *Flow) Dot() string {
	var b strings.Builder
	b.WriteString("digraph flow {\n  node [shape=box, style=rounded]\n")
	for _, d := range f.Data {
		fmt.Fprintf(&b, "  %q [shape=note, style=solid]\n", d.Name)
	}
	for _, s := range f.Steps {
		fmt.Fprintf(&b, "  %q [label=%q]\n", s.Name, s.Name+"\n"+f.DescribeTasks(s))
		drawn := map[string]bool{}
		edge := func(from Source, style string) {
			drawn[from.Step] = true
			fmt.Fprintf(&b, "  %q -> %q [label=%q, style=%s]\n", from.Step+from.Data, s.Name, from.Port, style)
		}
		for _, in := range s.Inputs {
			if in.Take == Same {
				edge(in.From, "bold")
			} else {
				edge(in.From, "solid")
			}
		}
		if s.Fan.Kind == Rows {
			edge(s.Fan.From, "solid")
		}
		for _, from := range s.sources() {
			if from.Step != "" && !drawn[from.Step] {
				edge(from, "dashed")
			}
		}
	}
	return b.String() + "}\n"
}

// DescribeTasks says in a few words which tasks a step has.
func (f *Flow) DescribeTasks(s *Step) string {
	each := map[FanKind]string{Files: "for each file of ", Rows: "for each row of ", Tasks: "for each task of "}[s.Fan.Kind] + s.Fan.From.String()
	switch n, known := f.Count(s); {
	case !known:
		return "one " + each
	case each != "":
		return fmt.Sprintf("%d, one %s", n, each)
	case n == 1:
		return "1 task"
	default:
		return fmt.Sprint(n, " tasks")
	}
}
