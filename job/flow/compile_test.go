package flow

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/peergrid/peergrid/job"
)

// inDir makes the test's directory the current one, with files given as name, content, name, content.
func inDir(t testing.TB, files ...string) {
	t.Chdir(t.TempDir())
	for pair := range slices.Chunk(files, 2) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(pair[0]), 0o777), os.WriteFile(pair[0], []byte(pair[1]), 0o666)); err != nil {
			t.Fatal(err)
		}
	}
}

// compile also takes the flow through JSON, as a node gets it.
func compile(t *testing.T, text string, opts Options) (*Flow, *Compiled) {
	t.Helper()
	compiled, err := Compile("f.yaml", text, opts)
	if err != nil {
		t.Fatal(err)
	}
	data, err := compiled.Encode()
	if err != nil {
		t.Fatal(err)
	}
	f, err := Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	return f, compiled
}

// sketch gives a line for each step: its fan, what it waits for, its inputs and its results.
func sketch(f *Flow) string {
	var b strings.Builder
	for _, s := range f.Steps {
		b.WriteString(s.Name)
		if s.Fan.Kind != Own {
			fmt.Fprintf(&b, " %s:%s", s.Fan.Kind, s.Fan.From)
		}
		for _, in := range s.Inputs {
			fmt.Fprintf(&b, " %s<%s%s", in.Name, in.From, map[Take]string{Same: "(same)", Item: "(item)"}[in.Take])
		}
		for _, name := range s.After {
			b.WriteString(" after:" + name)
		}
		for _, out := range s.Outputs {
			if out.Final {
				b.WriteString(" >" + out.Name)
			}
		}
		b.WriteString("\n")
	}
	return b.String()
}

func want[T any](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if !reflect.DeepEqual(got, wanted) {
		t.Errorf("%s:\n%v\nwant:\n%v", what, got, wanted)
	}
}

const everyEdge = `
params: {n: 3}
data: {ref: ref.fa, reads: reads/*.fq}
defaults: {retries: 2}
steps:
  report:
    command: [report, "{stats.table}", "{align.bam}"]
    after: tidy
    on_owner: true
    reuse: false
  stats:
    each_task_of: align
    in: {bam: align.bam, all: {from: align.bam, all: true}}
    shell: stats {bam} {all} > {table}
    out: {table: "{/.}.csv"}
  align:
    each_file_of: reads
    command: [align, "{ref}", "{}"]
    out: {bam: out.bam, log: log.txt}
    keep: bam
    cpus: "{n}"
    retries: 0
  tidy:
    each_row_of: stats.table
    shell: echo $(( {depth} + {n} ))
`

func TestEdges(t *testing.T) {
	inDir(t, "ref.fa", "", "reads/a.fq", "", "reads/b.fq", "")
	f, _ := compile(t, everyEdge, Options{Params: map[string]string{"N": "4"}, Settings: [][2]string{{"memory", "2G"}, {"name", "mine"}}})
	want(t, "the graph", sketch(f), `align files:reads ref<ref reads<reads(item) >bam >log
stats tasks:align bam<align.bam(same) all<align.bam
tidy rows:stats.table
report stats.table<stats.table align.bam<align.bam after:tidy
`)
	align, report := f.Step("align"), f.Step("report")
	want(t, "limits", []any{f.Name, align.Spec.CPUs, align.Spec.Retries, report.Spec.Retries, report.Spec.Memory}, []any{"mine", 4, 0, 2, 2 * job.GiB})
	want(t, "marks", []bool{report.OnOwner, report.NoReuse, align.OnOwner, align.NoReuse}, []bool{true, true, false, false})
	want(t, "members", f.DataNode("reads").Members, []string{"a.fq", "b.fq"})
	want(t, "barriers", [][]string{report.Barriers(), f.Step("stats").Barriers()}, [][]string{{"align", "stats", "tidy"}, {"align"}})
	want(t, "the drawing", strings.Join(f.Lanes(8), "\n"), "□\n│ □\n●─┘\n├─●\n│ ├─●\n●─┴─┘")
	if dot := f.Dot(); !strings.Contains(dot, `"align" -> "stats" [label="bam", style=bold]`) || !strings.Contains(dot, `"tidy" -> "report" [label="", style=dashed]`) {
		t.Error(dot)
	}
}

func TestProblems(t *testing.T) {
	inDir(t, "a.csv", "x\n1\n", "bad.yaml", "service: bad\ncomand: [x]\n")
	const up = "steps:\n  up: {command: [x], out: {table: {path: t.csv, type: csv}, log: log}}\n"
	const service = "services:\n  s: {params: {k: {type: int}}, in: {img: image}, command: [x]}\n"
	for _, c := range [][2]string{
		{"name: x\nsteps:\n", "f.yaml:2: the flow has no step"},
		{"params: {a: 1}\n", "f.yaml:1: the flow has no step"},
		{"step:\n  a: {command: [x]}\n stray", "not valid YAML or JSON"},
		{"setps:\n  a: {command: [x]}\n", `f.yaml:1: unknown key "setps"; did you mean steps?`},
		{"steps:\n  a:\n    command: [x]\n    memroy: 2G\n", `f.yaml:4: step a: unknown key "memroy"; did you mean memory?`},
		{"steps:\n  a:\n    command: [x]\n    memory: lots\n", "f.yaml:4: step a: memory: "},
		{"steps:\n  - command: [x]\n", "f.yaml:1: steps needs names with values"},
		{"steps:\n  a: {command: [x]}\n  a: {command: [y]}\n", "f.yaml:3: a is set twice, here and on line 2"},
		{"steps:\n  a: {cpus: 2}\n", "f.yaml:2: step a: it does nothing"},
		{"steps:\n  a: {command: [x], after: c}\n  b: {command: [x], after: a}\n  c: {command: [x], after: b}\n", "f.yaml:3: step b: these steps wait for each other, so none can start: a needs c needs b needs a"},
		{"steps:\n  a: {command: [x, '{a.o}'], out: {o: o}}\n", "a needs a"},
		{up + "  b:\n    in: {t: up.tabel}\n    command: [x]\n", `f.yaml:4: step b: the step up has no output "tabel"; did you mean table?`},
		{up + "  b: {in: {t: up}, command: [x]}\n", "write up.PORT to say which output is meant; the outputs are log, table"},
		{up + "  b: {in: {t: a.csv}, command: [x]}\n", "to read files, name them below data"},
		{up + "  b: {command: [x], after: down}\n", `f.yaml:3: step b: no step is named "down"; the steps are b, up`},
		{"steps:\n  split: {command: [x], out: {o: o}}\n  b:\n    command:\n    - x\n    - '{spilt.o}'\n", "f.yaml:6: step b: \"spilt.o\" is neither a data node nor a step's output; did you mean split?"},
		{"params: {size: 1}\nsteps:\n  a: {command: [x, '{szie}']}\n", "f.yaml:3: step a: {szie} is no placeholder; did you mean {size}?"},
		{up + "  b: {in: {t: {from: up.table, type: image}}, command: [x]}\n", "f.yaml:3: step b: the input t takes image, and up.table is csv"},
		{service + up + "  b: {service: s, with: {k: 1}, in: {img: up.table}}\n", "f.yaml:5: step b: the input img of the service s takes image, and up.table is csv"},
		{service + up + "  b: {service: s, with: {k: 1}}\n", "the service s needs its input img"},
		{service + up + "  b: {service: s, in: {img: up.log}}\n", "the service s needs its parameter k"},
		{service + up + "  b: {service: s, with: {k: 1.5}, in: {img: up.log}}\n", `the parameter k is "1.5", and must be a whole number`},
		{"data:\n  d:\n    from: up.table\n" + up, "f.yaml:3: d is a data node, so nothing can lead into it"},
		{"data: {d: a.csv}\nsteps:\n  a:\n    command: [x]\n    out: {d: d.csv}\n", "f.yaml:5: step a: d is a data node, which no step can write"},
		{"data: {d: a.csv}\nsteps:\n  a: {shell: 'sort x > {d}'}\n", "f.yaml:3: step a: the script writes to {d}, which is an input"},
		{"data: {d: a.csv}\nsteps:\n  a: {command: [x], after: d}\n", "d is a data node, and only a step will do here"},
		{"data:\n  d: none/*.csv\n" + up, `f.yaml:2: data d: no file matches "none/*.csv"`},
		{"params: {k: }\n" + up, "f.yaml:1: the parameter k has no value; give it with --set k=VALUE"},
		{up + "  b: {each_task_of: up, array: 1-3, command: [x]}\n", "it cannot have array too"},
		{up + "  b: {each_row_of: up.table, inputs: ['{name}.txt'], command: [x]}\n", "depends on items that are not known at submission"},
		{"steps:\n  a: {command: [x], out: {o: 'o{attempt}'}}\n", "has {job} or {attempt} in it"},
		{"services: {s: bad.yaml}\nsteps:\n  a: {service: s}\n", `bad.yaml:2: unknown key "comand"; did you mean command?`},
		{"services:\n  s: {steps: {again: {service: s}}}\nsteps:\n  a: {service: s}\n", "again: the service s is made of itself"},
		{"services:\n  s: {steps: {x: {array: 1-2, command: [x]}}}\nsteps:\n  a: {service: s, array: 1-2}\n", "fan out in one of the two places"},
		{"steps:\n  a: {each_row: a.csv, command: [x, '{depth}']}\n", "f.yaml:2: step a: the table has no column for {depth}; the columns are x"},
		{up + "  b: {command: [x], each_row_of: }\n", "f.yaml:3: step b: each_row_of has no value"},
		{"```yaml\n" + up, "f.yaml:1: not valid YAML or JSON: it is a Markdown fence"},
		{"name:\u00a0x\n" + up, "f.yaml:1: not valid YAML or JSON: it has a no-break space"},
		{"steps:\n\ta: {command: [x]}\n", "f.yaml:2: not valid YAML or JSON: it is indented with a tab"},
		{"steps: &s\n  a: {<<: *s}\n", "stands for something that holds it"},
		{"steps:\n  a: &a {<<: *a, command: [x]}\n", "stands for something that holds it"},
	} {
		_, err := Compile("f.yaml", c[0], Options{})
		if problems, ok := errors.AsType[Problems](err); !ok || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%s\ngave: %v\nwant: %s", c[0], err, c[1])
		} else if len(problems) > 1 && !strings.Contains(c[0], "<<") {
			t.Errorf("one fault was reported as several:\n%v", err)
		}
	}
}

func TestEveryProblemIsReported(t *testing.T) {
	_, err := Compile("f.yaml", "steps:\n  a: {command: [x], after: y}\n  b: {command: [x], after: a}\n  c: {command: [x], cpus: many}\n", Options{})
	var got []string
	problems, _ := errors.AsType[Problems](err)
	for _, p := range problems {
		got = append(got, fmt.Sprint(p.File, p.Line, p.Step))
	}
	want(t, "problems", got, []string{"f.yaml2a", "f.yaml4c"})
}

func TestSavedForms(t *testing.T) {
	const plain = "params: {n: 1.10}\nsteps:\n  a:\n    shell: |\n      echo {n} > {o}\n    out: {o: o.txt}\n    cpus: 2\n  b:\n    each_file_of: a.o\n    command: [cat, '{}']\n    cpus: 2\n"
	inDir(t)
	_, clean := compile(t, plain, Options{})
	wanted, _ := clean.Encode()
	for name, content := range map[string]string{
		"Windows":   "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"documents": "# A title\n---\n\n" + plain + "\n...\n",
		"spelling":  strings.NewReplacer("steps", "Steps", "each_file_of", "each-file-of", "'{}'", "{}").Replace(plain),
		"merged":    strings.NewReplacer("o.txt}\n    cpus: 2", "o.txt}\n    <<: &needs {cpus: 2}", "]\n    cpus: 2", "]\n    <<: *needs").Replace(plain),
		"JSON": "{\n\t\"params\": {\"n\": 1.10},\n\t\"steps\": {\"b\": {\"each_file_of\": \"a.o\", \"command\": [\"cat\", \"{}\"], \"cpus\": 2},\n" +
			"\t\"a\": {\"shell\": \"echo {n} \\u003e {o}\\n\", \"out\": {\"o\": \"o.txt\"}, \"cpus\": 2}}}",
	} {
		text, err := job.DecodeText([]byte(content))
		if err != nil {
			t.Fatal(name, err)
		}
		_, saved := compile(t, text, Options{})
		got, _ := saved.Encode()
		want(t, name, string(got), string(wanted))
	}
}

func TestParametersStayText(t *testing.T) {
	const value = `"; {index} $(x) '`
	f, _ := compile(t, `
params: {p: ""}
services:
  s: {params: {q: }, command: [echo, "{q}"]}
steps:
  a: {shell: "echo {p}", require: 'labels.x == {p} && labels.y == "-{p}"'}
  b: {service: s, with: {q: "{p}"}}
`, Options{Params: map[string]string{"p": value}})
	a := f.Step("a").Spec
	if task := a.Task(0, "J", 1); strings.Contains(task.Argv[2], "$(x)") || !slices.Contains(task.Env, "PEERGRID_VALUE_1="+value) {
		t.Errorf("the script is %q, with %q", task.Argv, task.Env)
	}
	want(t, "require", a.Require, `labels.x == "\"; {index} $(x) '" && labels.y == "-\"; {index} $(x) \'"`)
	want(t, "a service's argument", f.Step("b").Spec.Task(0, "J", 1).Argv, []string{"echo", value})
}

func TestRowsReachServices(t *testing.T) {
	inDir(t, "t.csv", "Trial runs;\r\n\r\nk;note\r\n21;a\r\n31;b\r\n")
	f, _ := compile(t, `
data: {table: t.csv}
services:
  s: {params: {k: {default: 1, type: int}}, command: [echo, "{k}"]}
steps:
  fixed: {service: s}
  axis: {service: s, each: {k: [5, 7]}}
  rows: {service: s, each_row_of: table, with: {k: "{k}"}}
  plan: {command: [x], out: {t: t.csv}}
  later: {service: s, each_row_of: plan.t, with: {k: "{k}"}}
  next: {each_task_of: later, command: [echo, "{note}"]}
`, Options{})
	content, _ := os.ReadFile("t.csv")
	table, err := f.ReadRows(f.Step("later"), nil, "t.csv", content)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, name := range []string{"fixed", "axis", "rows", "later", "next"} {
		spec, err := f.Step(name).Bind(&job.Spec{Table: table})
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, spec.Task(spec.Count()-1, "J", 1).Argv[1])
	}
	want(t, "the last tasks' values", got, []string{"1", "7", "31", "31", "b"})
	if _, err := f.Step("later").Bind(&job.Spec{Table: &job.Table{Columns: []string{"j"}, Rows: [][]string{{"1"}}}}); err == nil || !strings.Contains(err.Error(), "no column for {k}") {
		t.Errorf("a table without the column gave %v", err)
	}
	if _, err := f.ReadRows(f.Step("later"), table, "u.csv", []byte("note,k\nc,1\n")); err == nil || !strings.Contains(err.Error(), "u.csv has the columns") {
		t.Errorf("a table with other columns gave %v", err)
	}
}

func TestMembers(t *testing.T) {
	spec := &job.Spec{
		Command: []string{"x"}, Array: &job.Range{First: 8, Last: 12}, Ports: []string{"p"},
		Outputs: []job.Output{{Glob: "out/{index}/*"}, {Glob: "**/*.txt"}},
	}
	paths := []string{"out/9/z.txt", "out/9/d/a", "out/9/d/b", "out/8/other", "in/p/input.txt"}
	members := Members(spec, 0, 1, paths)
	want(t, "members", members, []Member{{"out/9/d", "d", []int{1, 2}}, {"out/9/z.txt", "z.txt", []int{0}}})
	want(t, "a wide pattern", Members(spec, 1, 1, paths), []Member{{"out/9/z.txt", "out/9/z.txt", []int{0}}})
	place := Input{Name: "x"}.Place(spec, 1, "d")
	want(t, "gathered", members[0].Move(paths[1], place), "in/x/09/d/a")
	want(t, "in a chain", Input{Name: "x", Take: Same}.Place(spec, 1, "d"), "in/x/d")
}

// BenchmarkCompile reports the time for each step, which should not grow with their number.
func BenchmarkCompile(b *testing.B) {
	for _, steps := range []int{100, 10_000} {
		var text strings.Builder
		text.WriteString("steps:\n  s0: {command: [x], out: {o: o}}\n")
		for i := 1; i < steps; i++ {
			fmt.Fprintf(&text, "  s%d: {shell: 'cat {s%d.o} {s%d.o} > {o}', out: {o: o}}\n", i, i-1, i/2)
		}
		b.Run(fmt.Sprint(steps), func(b *testing.B) {
			for b.Loop() {
				if _, err := Compile("f.yaml", text.String(), Options{}); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*steps), "µs/step")
		})
	}
}
