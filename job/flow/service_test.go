package flow

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/peergrid/peergrid/job"
)

const layered = `
data: {reads: reads/*}
services:
  align:
    in: {reads: fastq}
    out: {bam: {type: bam}}
    recipes:
      gpu: {command: [fast, "{reads}"], gpus: 1, out: {bam: out.bam}}
      parts:
        steps:
          index: {command: [index, "{reads}"], out: {index: i}}
          map: {service: map, in: {reads: reads, index: index.index}}
        out: {bam: map.bam}
      slow: {command: [slow, "{reads}"], out: {bam: slow.bam}, memory: 1G}
  map:
    in: {reads: fastq, index: }
    out: {bam: m.bam}
    recipes:
      licensed: {command: [map], require: licensed}
      big: {command: [map], cpus: 32}
steps:
  first: {service: align, each_file_of: reads, require: mine}
  count: {each_task_of: first, command: [count, "{first.bam}"]}
`

// network can run a Spec unless it needs one of the things that are lacking.
func network(lacking ...string) Options {
	return Options{CanRun: func(s *job.Spec) (string, error) {
		needs := map[string]bool{"gpu": s.GPUs > 0, "licence": strings.Contains(s.Require, "licensed"), "cores": s.CPUs > 1, "memory": s.Memory > 0}
		for _, name := range lacking {
			if needs[name] {
				return "no " + name, nil
			}
		}
		return "", nil
	}}
}

func TestDecomposition(t *testing.T) {
	inDir(t, "reads/a", "")
	f, _ := compile(t, layered, network())
	want(t, "with everything", f.Steps[0].Spec.Command[0], "fast")

	f, _ = compile(t, layered, network("gpu"))
	want(t, "without a GPU", sketch(f), `first/index files:reads reads<reads(item)
first/map tasks:first/index reads<first/index._item_again(same) index<first/index.index(same)
count tasks:first/map first.bam<first/map.bam(same)
`)
	want(t, "needs add up", f.Step("first/map").Spec.Require, "(licensed) && (mine)")

	f, _ = compile(t, layered, network("gpu", "licence"))
	want(t, "the inner service's second recipe", f.Step("first/map").Spec.CPUs, 32)

	f, compiled := compile(t, layered, network("gpu", "licence", "cores"))
	want(t, "after going back", sketch(f), "first files:reads reads<reads(item)\ncount tasks:first first.bam<first.bam(same)\n")
	if len(compiled.Notes) != 1 || !strings.Contains(compiled.Notes[0].Message, "align uses its recipe slow") {
		t.Errorf("the notes are %v", compiled.Notes)
	}

	_, err := Compile("f.yaml", layered, network("gpu", "licence", "cores", "memory"))
	if problems, _ := errors.AsType[Problems](err); err == nil || !problems.Unmet() {
		t.Fatalf("got %v", err)
	}
	want(t, "with nothing", err.Error(), `f.yaml:22: step first: the service align cannot run on this network:
  recipe gpu: no gpu
  recipe parts: map: the service map cannot run on this network:
    recipe licensed: no licence
    recipe big: no cores
  recipe slow: no memory`)
}

// published finds any service in the directory of its name.
func published(only bool) Options {
	return Options{Find: func(kind, ref string) (*Published, error) {
		if ref == "absent" {
			return nil, &NotFoundError{"not published"}
		}
		return &Published{Pin: Pin{kind, ref, "1", "NODE", "digest"}, Dir: ref, File: "s.yaml", OnlyThere: only}, nil
	}}
}

func TestPublished(t *testing.T) {
	inDir(t, "s/s.yaml", "service: s\nrecipes:\n  a: {steps: {x: {service: t}, y: {service: absent}}}\n  b: {command: [b], require: a || b}\n",
		"t/s.yaml", "service: t\ncommand: [t]\n")
	f, _ := compile(t, "steps: {one: {service: s}, two: {service: s}}", published(true))
	want(t, "the steps", sketch(f), "one\ntwo\n")
	want(t, "only what is used is pinned", f.Pins, []Pin{{ServiceKind, "s", "1", "NODE", "digest"}})
	want(t, "where it runs", f.Step("two").Spec.Require, `id == "NODE" && (a || b)`)
}

func TestPublishedServicesKeepToTheirOwnFiles(t *testing.T) {
	t.Setenv("TOKEN", "secret")
	for _, reach := range []string{
		"{command: [x], env: [TOKEN]}", "{command: [x], secrets: [key]}", "{command: [x], stdout: notes.txt}", "{command: [x], outputs: [a=b]}",
		"{steps: {a: {command: [x], each_line: ../key}}}", "{steps: {a: {command: [x], each_file: '~/*'}}}",
		"{data: {d: ../key}, steps: {a: {command: [x, '{d}']}}}", "{steps: {a: {service: outside}}}",
	} {
		inDir(t, "key", "secret", "s/key", "own", "s/s.yaml", "service: s\nservices: {outside: ../key}\nrecipes: {r: "+reach+"}\n")
		_, err := Compile("f.yaml", "steps: {one: {service: s}}", published(false))
		if err == nil || !strings.Contains(err.Error(), "a published service cannot") && !strings.Contains(err.Error(), "not one of the service's own files") {
			t.Errorf("%s gave %v", reach, err)
		}
	}
}

func TestCheckService(t *testing.T) {
	const service = "service: s\nversion: 2\nservices: {part: parts/p.yaml}\nin: {t: csv}\nparams: {k: {type: int}}\nrecipes:\n" +
		"  a: {command: [x, '{k}', '{t}']}\n  b:\n    data: {d: ref.txt}\n    steps: {p: {service: part, each_row_of: t}}\n"
	inDir(t, "s.yaml", service, "parts/p.yaml", "service: p\ncommand: [x]\n", "ref.txt", "", "unused.txt", "",
		"late.yaml", service+"  c: {command: [x], cpus: many}\n")
	s, err := CheckService("s.yaml", Options{})
	if err != nil {
		t.Fatal(err)
	}
	for i := range s.Files {
		s.Files[i] = filepath.Base(s.Files[i])
	}
	want(t, "files", s.Files, []string{"p.yaml", "ref.txt", "s.yaml"})
	want(t, "recipes", s.Recipes, []Recipe{{"a", "x {k} {t}"}, {"b", "the steps p"}})
	if _, err := CheckService("late.yaml", Options{}); err == nil || !strings.HasPrefix(err.Error(), "late.yaml:11: ") {
		t.Errorf("a fault in the last recipe gave %v", err)
	}
}

func TestVersions(t *testing.T) {
	ordered := []string{"1", "1.2", "1.9.5", "1.10-alpha", "1.10-beta", "1.10", "2", "10"}
	reversed := slices.Clone(ordered)
	slices.Reverse(reversed)
	want(t, "order", slices.SortedFunc(slices.Values(reversed), CompareVersions), ordered)
	ref, err := ParseRef("lab/krige@1")
	if err != nil || ref != (Ref{"lab", "krige", "1"}) || !ref.Allows("1.2") || ref.Allows("10") {
		t.Errorf("got %+v, %v", ref, err)
	}
}
