package main

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/peergrid/peergrid/client/apiv1"
)

// unruly sets the title, clears the screen in two ways, rings, starts lines and columns, and turns text around.
const unruly = "a\x1b]0;title\a\x1b[2J\u009b2J\r\n\t\u202e\xffz"

func TestOthersTextStaysText(t *testing.T) {
	for name, c := range map[string]struct {
		print func(*app) error
		lines int
	}{
		"table": {func(a *app) error {
			return printList(a, []*apiv1.Node{{Name: unruly}}, []any{"NAME", "SITE"}, func(n *apiv1.Node) []any { return []any{n.Name, n.Name} })
		}, 2},
		"report":  {func(a *app) error { return a.report(nil, "%s is out", unruly) }, 1},
		"message": {func(a *app) error { a.say("%s", unruly); return nil }, 2},
		"event": {func(a *app) error {
			return a.printEvent(&apiv1.Event{Details: map[string]string{"name": unruly, "cause": "a " + unruly}})
		}, 1},
		"progress": {func(a *app) error {
			a.width = 200
			a.progress(1, 2, unruly)
			line := strings.TrimSpace(a.bar.String())
			a.endProgress()
			_, err := a.stdout.Write([]byte(line + "\n"))
			return err
		}, 1},
	} {
		var out strings.Builder
		if err := c.print(&app{console: newConsole(&out, &out)}); err != nil {
			t.Fatal(err)
		}
		text := strings.ReplaceAll(out.String(), "\r\x1b[K", "") // The bar's own.
		if !strings.Contains(text, `\x1b[2J`) || strings.Count(text, "\n") != c.lines ||
			strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Errorf("%s: %q", name, text)
		}
	}
}

func TestGuardHoweverTheOutputIsCut(t *testing.T) {
	const printed = "\x1b[1;31mred\x1b[0m £é\r50%\x1b[K\n\x1b]52;c;aGk=\a\x1b[6n\u009b2J\xc2\xc2\x9b\x1b\x1bc."
	const want = "\x1b[1;31mred\x1b[0m £é\r50%\x1b[K\n" + `\x1b]52;c;aGk=\x07\x1b[6n\u009b2J` + "\xc2" + `\u009b\x1b\x1bc.`
	for size := 1; size <= len(printed); size++ {
		var out strings.Builder
		g := &guard{to: &out}
		for part := range slices.Chunk([]byte(printed), size) {
			if n, err := g.Write(part); n != len(part) || err != nil {
				t.Fatal(n, err)
			}
		}
		if out.String() != want {
			t.Fatalf("in parts of %d: %q", size, out.String())
		}
	}
}

func TestGuardKeepsJSON(t *testing.T) {
	var out strings.Builder
	sent, got := strings.ToValidUTF8(unruly, ""), ""
	if err := newEncoder(&guard{to: &out}).Encode(sent); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte(out.String()), &got); err != nil || got != sent || strings.ContainsFunc(strings.TrimSpace(out.String()), unicode.IsControl) {
		t.Errorf("%q, %v", out.String(), err)
	}
}
