package flow

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/peergrid/peergrid/job"
)

const withServices = `
params: {k: {default: 3, type: int, choices: [3, 4]}, room: b12}
data: {t: t.csv, ref: {path: ref.fa, type: fasta}}
services:
  file: s.yaml
  two:
    in: {x: fasta}
    out: {y: {type: bam}}
    params: {n: 1}
    recipes:
      fast: {command: [fast, "{x}", "{n}"], gpus: 1, out: {y: y}}
      slow:
        steps: {a: {shell: "a {x} > {o}", out: {o: o}}, b: {service: file, in: {x: a.o}}}
        out: {y: b.y}
defaults: &d {require: 'cpus > {k} && labels.room == "{room}"'}
steps:
  rows: {<<: *d, each_row_of: t, service: two, in: {x: ref}, with: {n: "{alpha}"}}
  each: {each_file_of: rows.y, service: two, keep: true}
  last: {each_task_of: each, after: rows, shell: "cat {each.y} {}"}
`

// checkFlow holds a valid Flow to what a node relies on.
func checkFlow(t *testing.T, f *Flow) {
	t.Helper()
	data, err := f.Encode()
	if err == nil {
		f, err = Decode(data)
	}
	if err != nil {
		t.Fatalf("%s: %v", data, err)
	}
	for i, s := range f.Steps {
		for _, name := range append(s.Barriers(), s.Paired()...) {
			if at := f.Position(name); at < 0 || at >= i {
				t.Fatalf("%s waits for %s, which does not come before it", s.Name, name)
			}
		}
		if root := f.Root(s); root.Fan.Kind == Own {
			spec, err := s.Bind(root.Spec)
			if err != nil {
				t.Fatalf("%s: %v", s.Name, err)
			}
			spec.Task(spec.Count()-1, "J", 1)
		}
	}
	if lanes := f.Lanes(16); lanes != nil && len(lanes) != len(f.Data)+len(f.Steps) || f.Dot() == "" {
		t.Fatalf("the drawing has %d lines", len(lanes))
	}
}

// compileConfined has the text compiled as someone else's service, so that it reads nothing outside the test's directory.
func compileConfined(t *testing.T, text string) (*Compiled, error) {
	t.Helper()
	c := newCompiler("f.yaml", Options{CanRun: func(s *job.Spec) (string, error) { return strings.Repeat("no GPU", s.GPUs), nil }})
	p := &parser{file: c.file}
	def := p.flowFile(text)
	if len(p.problems) > 0 {
		return nil, p.problems
	}
	return c.compile(&origin{file: c.file, base: ".", services: def.services, published: new(Published)}, def)
}

func FuzzFlowFile(f *testing.F) {
	f.Add(everyEdge)
	f.Add(withServices)
	f.Add("steps: {a: {each_row: t.csv, shell: 'echo {alpha} > {o}', out: {o: '{beta}/*'}}, b: {each_task_of: a, in: {i: {from: a, all: true}}, command: [x, {beta}]}}")
	f.Fuzz(func(t *testing.T, text string) {
		inDir(t, "t.csv", "alpha,beta\n1,x\n2,y\n", "ref.fa", "", "reads/a.fq", "", "reads/b.fq", "",
			"s.yaml", "service: s\nin: {x: }\nout: {y: y}\ncommand: [s, '{x}']\n")
		compiled, err := compileConfined(t, text)
		if problems, ok := errors.AsType[Problems](err); err != nil && (!ok || len(problems) == 0 || len(problems) > maxProblems) {
			t.Fatalf("the error is %#v", err)
		} else if err == nil {
			checkFlow(t, compiled.Flow)
		}
		_, _ = DescribeService("s.yaml", text)
		if !strings.ContainsAny(text, "/~\\") && !strings.Contains(text, "..") {
			if _, err := Sketch("f.yaml", text, Options{}); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func FuzzCompiledFlow(f *testing.F) {
	f.Add(`{"data":[{"name":"d","members":["a","b"]}],"steps":[` +
		`{"name":"a","spec":{"shell":"cp {} {o}","ports":["i"],"outputs":[{"glob":"o","name":"o"}]},"fan":{"kind":"files","from":{"data":"d"}},` +
		`"inputs":[{"name":"i","from":{"data":"d"},"take":"item"}],"outputs":[{"name":"o"}]},` +
		`{"name":"b","spec":{"command":["x","{c}"]},"fan":{"kind":"rows","from":{"step":"a","port":"o"}}},` +
		`{"name":"c","spec":{"command":["x"],"array":{"first":1,"last":3}},"after":["b"]},` +
		`{"name":"e/f","spec":{"command":["{}"]},"fan":{"kind":"tasks","from":{"step":"c"}}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if flow, err := Decode([]byte(text)); err == nil {
			checkFlow(t, flow)
		}
	})
}

func FuzzVersions(f *testing.F) {
	f.Add("lab/align@1.10", "1.9-beta")
	f.Fuzz(func(t *testing.T, text, other string) {
		ref, err := ParseRef(text)
		if err != nil || CheckVersion(other) != nil {
			return
		}
		if !strings.Contains(text, ref.Name) || !ref.Allows(cmp.Or(ref.Version, other)) || CompareVersions(ref.Version, other) != -CompareVersions(other, ref.Version) {
			t.Fatalf("%+v beside %s", ref, other)
		}
	})
}

func repeat(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i, i+1)
	}
	return b.String()
}

func TestLimits(t *testing.T) {
	inDir(t)
	nested := func(n int, steps string) string {
		return "steps: {a: {service: s0}}\nservices:\n" + repeat(n, "  s%[1]d: {params: {p: xx}, steps: {"+steps+"}}\n") +
			fmt.Sprintf("  s%d: {params: {p: xx}, command: [x]}\n", n)
	}
	for text, want := range map[string]string{
		nested(30, "a: {service: s%[2]d, with: {p: '"+strings.Repeat("{p}", 50)+"'}}"):                "takes more than 64MiB",
		nested(30, "a: {service: s%[2]d}, b: {service: s%[2]d}"):                                      "expands to more than 100000 steps",
		nested(33, "a: {service: s%[2]d}"):                                                            "at most 32 deep",
		"x0: &x0 {a: b}\n" + repeat(30, "x%[2]d: &x%[2]d {<<: [*x%[1]d, *x%[1]d]}\n") + "steps: *x30": "aliases stand for more",
		"steps: {a: {shell: x, out: {" + repeat(1001, "o%d: %d, ") + "}}}":                            "at most 1000 names",
		"steps: {" + repeat(MaxSteps+1, "s%d: %d, ") + "}":                                            "more than 100000 steps",
		"steps: {a: {shell: x, gang: 2}}":                                                             "cannot be a gang",
	} {
		if _, err := Compile("f.yaml", text, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: %.300v, want %s", text, err, want)
		}
	}
}

func TestPublishedServicesCopyNoVariable(t *testing.T) {
	t.Setenv("TOKEN", "secret")
	for _, env := range []string{"TOKEN", "[A=b, TOKEN]", "{p}", "['{p}']"} {
		inDir(t, "s.yaml", "service: s\nversion: 1\nparams: {p: TOKEN}\ndefaults: {env: "+env+"}\nsteps: {a: {service: inner}}\nservices: {inner: {shell: env}}\n")
		if _, err := CheckService("s.yaml", Options{}); err == nil || !strings.Contains(err.Error(), "cannot copy TOKEN") {
			t.Errorf("env: %s: %v", env, err)
		}
	}
}

func TestPublishedPatternsStayInside(t *testing.T) {
	for _, pattern := range []string{"{..,x}/secret", "{../*,x}", "{..,x}/*", "*/{../..,x}/*"} {
		inDir(t, "secret", "", "s/d/f", "", "s/s.yaml", "service: s\nversion: 1\ndata: {d: '"+pattern+"'}\nsteps: {a: {shell: 'cat {d}'}}\n")
		if s, err := CheckService("s/s.yaml", Options{}); err == nil {
			t.Errorf("%s reads %s", pattern, s.Files)
		}
	}
}
