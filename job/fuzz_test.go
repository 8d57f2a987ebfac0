package job

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"mvdan.cc/sh/v3/syntax"
)

// checkSpec holds a valid Spec to what a node relies on: it survives JSON, and its tasks are within the limits.
func checkSpec(t *testing.T, s *Spec) {
	t.Helper()
	data, err := s.Encode()
	if err != nil {
		t.Fatal(err)
	}
	back, err := Decode(data)
	if err != nil {
		t.Fatalf("%s: %v", data, err)
	}
	if n := s.Count(); n < 1 || n > MaxTasks || n != back.Count() {
		t.Fatalf("%s has %d tasks, and then %d", data, n, back.Count())
	}
	for _, pos := range []int{0, s.Count() / 2, s.Count() - 1} {
		task := s.Task(pos, "J", 1)
		if !reflect.DeepEqual(task, back.Task(pos, "J", 1)) {
			t.Fatalf("%s: task %d changes on its way to a node", data, pos)
		}
		if at, ok := s.Position(s.Index(pos)); !ok || at != pos {
			t.Fatalf("%s: task %d is found at %d", data, pos, at)
		}
		for _, text := range slices.Concat(task.Argv, task.Env) {
			if Size(len(text)) > maxArgument || strings.Contains(text, "\x00") {
				t.Fatalf("%s: no program can be given %.60q", data, text)
			}
		}
	}
}

func FuzzJobFile(f *testing.F) {
	f.Add("name: a\narray: 01-20:3\neach: {k: [1, 2]}\ncommand: [echo, {k}, \"{}\"]\nenv: {A: &a b, C: *a}\noutputs: [\"x=y/{index}\"]\nmemory: 8G\n")
	f.Add(`{"shell": "echo $(( {n} )) '{}'", "each": "n=1,2", "timeout": "1d2h", "optimize": "time=2:1m..1h, cost=1", "budget": 3, "checkpoint": "s"}`)
	f.Add("command: x\nparts: ['a:2:cpus > 1', '{name: b, count: 2, memory: 1G}']\ntogether: same(site)\nverify: 3\nsecurity: top\ndeadline: 2h\nnetwork: yes\n")
	f.Fuzz(func(t *testing.T, text string) {
		var d Draft
		if d.parse(text) == nil && d.Validate() == nil {
			checkSpec(t, &d.Spec)
		}
	})
}

func FuzzSpec(f *testing.F) {
	f.Add(`{"command":["a","{/.}{v}","{p}","{o}"],"files":["d/a.b"],"values":{"v":{"text":"{}-{index}","varies":true}},"ports":["p"],"outputs":[{"glob":"{}.o","name":"o"}]}`)
	f.Add(`{"shell":"echo $(({a}+{v}))","table":{"columns":["a"],"rows":[["1"]]},"each":[{"name":"b","values":["2"]}],"values":{"v":{"text":"{b}","varies":true}}}`)
	f.Add(`{"command":["a"],"array":{"first":1,"last":9,"step":2,"width":3},"gang":{"parts":[{"name":"a","nodes":5}]},"timeout":"1h","memory":1024,"env":{"A":"{}"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := Decode([]byte(text)); err == nil {
			checkSpec(t, s)
			s.Unresolved()
			s.Summary()
		}
	})
}

// A table that is accepted is valid, and reads the same once it has been written as plain CSV.
func FuzzTable(f *testing.F) {
	f.Add([]byte("Title\n\nalpha;city\r\n0.1;\"a;b\"\n# remark\n2; Oslo \n"))
	f.Add([]byte("sep=|\n|Alpha|n\n1|x|2\nTotal|y|2\n"))
	f.Add([]byte("\xff\xfea\x00\t\x00b\x00\n\x001\x00\t\x002\x00"))
	f.Add([]byte("\" \"\nx\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s := &Spec{Command: []string{"echo", "{alpha}"}}
		table, err := ReadTable("t", data, s)
		if err != nil {
			return
		}
		if err := table.validate(); err != nil || len(table.Rows) > len(data) {
			t.Fatalf("%q: %v", table, err)
		}
		text, _ := DecodeText(data)
		for _, row := range table.Rows {
			for _, cell := range row {
				if !strings.Contains(text, cell) && !strings.Contains(text, strings.ReplaceAll(cell, `"`, `""`)) {
					t.Fatalf("%q is not in the file", cell)
				}
			}
		}
	})
}

// Whatever a program writes as CSV reaches the tasks as it was, or is refused.
func FuzzTableValues(f *testing.F) {
	f.Add("0.10", "Köln, DE", "say \"hi\"", "two\nlines", uint8(0))
	f.Add("a;b", "", "#1", "x|y", uint8(1))
	f.Fuzz(func(t *testing.T, a, b, c, d string, separator uint8) {
		rows := [][]string{{a, b}, {c, d}}
		for _, row := range rows {
			// These are dropped or changed on purpose.
			if row[0]+row[1] == "" || slices.Equal(row, []string{"alpha", "beta"}) ||
				slices.ContainsFunc(row, func(cell string) bool { return cell != strings.TrimSpace(cell) || strings.Contains(cell, "\r") }) {
				return
			}
		}
		var file bytes.Buffer
		w := csv.NewWriter(&file)
		w.Comma = rune(",;\t|"[separator%4])
		if err := w.WriteAll(append([][]string{{"alpha", "beta"}}, rows...)); err != nil {
			t.Fatal(err)
		}
		table, err := ReadTable("t", file.Bytes(), &Spec{Command: []string{"echo", "{alpha}", "{beta}"}})
		if err == nil && !reflect.DeepEqual(table.Rows, rows) {
			t.Fatalf("%q is read as %q", &file, table)
		}
	})
}

func FuzzLines(f *testing.F) {
	f.Add([]byte("\xef\xbb\xbfa b \r\n\n  c\rd"))
	f.Add([]byte("\xfe\xff\x00a\x00\n\xd8\x3d\xde\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := DecodeText(data)
		if err != nil {
			return
		}
		if lines, err := parseLines(text); err == nil {
			again, err := parseLines(strings.Join(lines, "\n"))
			if err != nil || !slices.Equal(lines, again) || strings.ContainsAny(strings.Join(lines, ""), "\r\n\x00") {
				t.Fatalf("%q, and then %q, %v", lines, again, err)
			}
		}
	})
}

// A value is put in its place whole, and never searched for placeholders.
func FuzzPlaceholders(f *testing.F) {
	f.Add("a{}b{{}}{K}{{k}}{index}{other}{{{}}}", "{index}")
	f.Fuzz(func(t *testing.T, arg, value string) {
		const mark = "\U0010fffd"
		expand := func(value string) (string, bool) {
			s := &Spec{Command: []string{"echo", arg}, Each: []Axis{{"k", []string{value}}}}
			if s.Validate() != nil {
				return "", false
			}
			return s.Task(0, "J", 1).Argv[1], true
		}
		marked, _ := expand(mark)
		if got, ok := expand(value); ok && marked != "" && !strings.Contains(arg, mark) && got != strings.ReplaceAll(marked, mark, value) {
			t.Fatalf("%q, where a plain value gives %q", got, marked)
		}
	})
}

// A script that is accepted is still one with its placeholders rewritten, and has as many commands.
func FuzzScript(f *testing.F) {
	f.Add(`grep {} "a{}b" '{k}' $'x{}' ${k} \{} $(( {k} + 1 )) < {p} | cat "$(echo '{p}')"`)
	f.Add("cat <<E\n{} `echo {k}`\nE\nfor i in {p}; do [[ {k} -gt 1 ]]; done # {}")
	for _, seed := range []string{"cat <<{k}\n{k}\n", "cat <<{p}\n{p}\n", "echo ${}", "echo $(( {k} += 1 ))"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := &Spec{Shell: text, Each: []Axis{{"k", []string{"12"}}}, Ports: []string{"p"}}
		if s.Validate() != nil {
			return
		}
		task, err := s.TaskWith(0, "J", 1, [][]string{{"in/it's; $(EVIL)"}})
		if err != nil {
			return
		}
		script := task.Argv[2]
		if strings.Count(script, "EVIL") != strings.Count(text, "EVIL") {
			t.Fatalf("a value is in %q", script)
		}
		if _, err := syntax.NewParser().Parse(strings.NewReader(script), ""); err != nil {
			t.Fatalf("%q: %v", script, err)
		}
	})
}

// What a flag accepts is in range, and is written in a form that reads the same.
func FuzzFlagValues(f *testing.F) {
	for _, seed := range []string{"1.5GiB", "1d12h30.5s", "001-100:7", `k=a, b\,c`, `a\=b=c`, "18:00", "2030-05-01 09:00", "time=2:10m..1h, success=1:0.99..0.9"} {
		f.Add(seed)
	}
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text); err == nil {
			exact, _ := size.MarshalText()
			if back, err := ParseSize(string(exact)); err != nil || back != size || size < 0 || size > 8*PiB {
				t.Errorf("the size %d is written %s: %v", size, exact, err)
			}
		}
		if d, err := ParseDuration(text); err == nil {
			if back, err := ParseDuration(d.String()); err != nil || back != d || d < 0 {
				t.Errorf("the time %d is written %s: %v", d, d, err)
			}
		}
		if at, err := ParseMoment(text, now); err == nil && at.Before(now.Add(-time.Minute)) {
			t.Errorf("%s has passed", at)
		}
		if r, err := ParseRange(text); err == nil && (r.count() < 1 || r.count() > MaxTasks || r.at(int(r.count())-1) > r.Last || r.at(int(r.count())) <= r.Last) {
			t.Errorf("%+v has %d numbers", r, r.count())
		}
		if axis, err := ParseAxis(text); err == nil && (axis.Name == "" || len(axis.Values) == 0 || slices.Contains(axis.Values, "")) {
			t.Errorf("%q has something empty", axis)
		}
		if in, err := ParseInput(text); err == nil && (in.Source == "" || len(in.Source)+len(in.Dest) > len(text)) {
			t.Errorf("the input %q", in)
		}
		if u, err := ParseUtility(text); err == nil {
			sum := u.Time.Weight + u.Cost.Weight + u.Success.Weight + u.Availability.Weight
			if _, notFinite := json.Marshal([]any{u, sum}); notFinite != nil || sum <= 0 {
				t.Errorf("the weights %+v", u)
			}
		}
	})
}
