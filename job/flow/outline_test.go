package flow_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/peergrid/peergrid/job/flow"
)

const sketched = `
services:
  draw: {in: {cells: table}, out: {map: {path: m.png, type: image}}, command: [cp, "{cells}", "{map}"]}
data: {rows: outline.go}
steps:
  make: {each_file_of: rows, command: [cp, "{}", "{cells}"], out: {cells: {path: c.csv, type: table}}}
  first: {service: draw, in: {cells: make}}
  show: {command: [cat, "{first.map}"], after: make}
`

func sketch(t *testing.T, text string) *flow.Outline {
	t.Helper()
	o, err := flow.Sketch("flow.yaml", text, flow.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestSketchFindsEveryKindOfLink(t *testing.T) {
	o := sketch(t, sketched)
	want := []flow.Link{
		{From: "rows", To: "make", ToPort: "rows", Key: "each_file_of"},
		{From: "make", FromPort: "cells", To: "first", ToPort: "cells", Key: "in"},
		{From: "first", FromPort: "map", To: "show", ToPort: "first.map"},
		{From: "make", To: "show", Key: "after"},
	}
	if !slices.Equal(o.Links, want) || len(o.Faults) > 0 || len(o.Blocks) != 4 {
		t.Errorf("links %v, faults %v", o.Links, o.Faults)
	}
}

func TestSketchRefusesInCompilesWords(t *testing.T) {
	for _, text := range []string{
		sketched + "  second: {service: draw, in: {cells: first.map}}\n",
		sketched + "  second: {service: draw, in: {cells: nothing}}\n",
		strings.Replace(sketched, "each_file_of: rows,", "each_file_of: rows, after: show,", 1),
	} {
		_, err := flow.Compile("flow.yaml", text, flow.Options{})
		want, _ := errors.AsType[flow.Problems](err)
		if got := sketch(t, text).Faults; len(want) == 0 || !slices.Contains(got, want[0]) {
			t.Errorf("Sketch: %v\nCompile: %v", got, err)
		}
	}
}

func TestSketchGoesOnPastWhatIsUnfinished(t *testing.T) {
	text := strings.NewReplacer("outline.go", "missing", ", in: {cells: make}", "").Replace(sketched) + "  second: {service: draw, in: {cells: first.map}}\n"
	o := sketch(t, text)
	if got := o.Faults.Error(); !strings.Contains(got, "takes table, and first.map is image") || o.Links[0].From != "rows" {
		t.Errorf("links %v, faults %s", o.Links, got)
	}
	// An editor sends the text at every stage of typing it.
	for end := range len(sketched) {
		sketch(t, sketched[:end])
	}
}
