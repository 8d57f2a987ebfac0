package job

import (
	"errors"
	"strings"
	"testing"
)

// Each of these is small, and would stand for gigabytes.
func TestMultipliedTextIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"name: &a " + strings.Repeat("x", 1<<20) + "\ninputs: [" + strings.Repeat("*a,", 1<<16) + "]": "aliases stand for more than 64MiB",
		"command: &a [*a]":                       "stands for something that holds it",
		"command: " + strings.Repeat("[", 1<<16): "exceeded max depth",
	} {
		if err := new(Draft).parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20s: %.200v, want %s", text, err, want)
		}
	}
	s := &Spec{Command: []string{"echo", strings.Repeat("{v}", 1<<15)}, Lines: []string{""}, Values: map[string]Value{"v": {strings.Repeat("{}", 1<<15), true}}}
	if err := s.Validate(); !errors.Is(err, errLongCommand) {
		t.Errorf("a value that is used often: %v", err)
	}
}

func TestTableWithoutHeader(t *testing.T) {
	for _, text := range []string{"\" \"\nx\n", strings.Repeat("\n", int(4*MaxItemSize)) + "a\n1\n"} {
		if _, err := ReadTable("t", []byte(text)); err == nil || !strings.Contains(err.Error(), "needs a header") {
			t.Errorf("%.20q: %v", text, err)
		}
	}
}

// Where /bin/sh is bash, it runs a value such as a[$(command)] in any of these places.
func TestScriptsComputeOnlyWithNumbers(t *testing.T) {
	for _, script := range []string{"[[ {} -gt 1 ]]", "echo ${s:{}:1}", "echo ${s:1:{}}", "echo ${a[{}]}", "a[{}]=1"} {
		for value, ok := range map[string]bool{"12": true, "a[$(id)]": false} {
			if err := (&Spec{Shell: script, Lines: []string{value}}).Validate(); (err == nil) != ok {
				t.Errorf("%s with %s: %v", script, value, err)
			}
		}
	}
}

func TestPastedFilesNameTheirCause(t *testing.T) {
	if _, err := ReadTable("t", []byte("```csv\na,b\nx,y\n```\n")); err == nil || !strings.Contains(err.Error(), "t:4: this is a Markdown fence") {
		t.Errorf("a table in a fence: %v", err)
	}
	if _, err := ParseDocument("// a remark\n{\n  \"name\": \"a\"\n}\n"); err == nil || !strings.Contains(err.Error(), "line 1: not valid YAML or JSON: it is a // comment") {
		t.Errorf("JSON with a comment: %v", err)
	}
}

func TestLongRowsAndManyAlternativesAreRefused(t *testing.T) {
	if _, err := ReadTable("t", []byte("a,b\nx,y\nx,y"+strings.Repeat(",", int(2*maxRecord)))); err == nil || !strings.Contains(err.Error(), "t:3: this row is longer than 1MiB") {
		t.Errorf("a row of commas: %v", err)
	}
	if table, err := ReadTable("t", []byte("a,b\nx,y"+strings.Repeat("\n", int(3*maxRecord/2))+"x,z")); err != nil || len(table.Rows) != 2 {
		t.Errorf("rows far apart: %v, %v", table, err)
	}
	pattern := strings.Repeat("{a,b}", 40)
	_, err := Listings{}.Glob(t.TempDir(), pattern, true)
	for _, err := range []error{err, (&Spec{Shell: ":", Outputs: []Output{{Glob: pattern}}}).Validate()} {
		if err == nil || !strings.Contains(err.Error(), "more than 65536 patterns") {
			t.Errorf("a pattern with many braces: %v", err)
		}
	}
}
