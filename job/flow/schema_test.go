package flow

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/peergrid/peergrid/job"
)

func TestSchemaIsPublished(t *testing.T) {
	if data, err := os.ReadFile("../../docs/flow.schema.json"); err != nil || !bytes.Equal(data, Schema()) {
		t.Errorf("the published schema is out of date (%v); run: go run ./cmd/peergrid schema > docs/flow.schema.json", err)
	}
}

func TestSchemaAgreesWithParser(t *testing.T) {
	doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(Schema()))
	compiler := jsonschema.NewCompiler()
	if err == nil {
		err = compiler.AddResource("flow.json", doc)
	}
	if err != nil {
		t.Fatal(err)
	}
	schema := compiler.MustCompile("flow.json")
	agree := func(text string, valid bool) {
		var value map[string]any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(text, err)
		}
		p := new(parser)
		if value["service"] != nil {
			p.serviceFile(text)
		} else {
			for _, step := range p.flowFile(text).steps {
				for _, e := range step.settings {
					if err := new(job.Draft).SetNode(e.key, e.node); err != nil && strings.Contains(err.Error(), "expected one value") {
						p.fail(e.line, "%v", err)
					}
				}
			}
		}
		if err := schema.Validate(value); (err == nil) != valid || (len(p.problems) == 0) != valid {
			t.Errorf("%s\nshould be valid: %v\nthe schema says: %v\nthe parser says: %v", text, valid, err, p.problems)
		}
	}
	agree(everyEdge, true)
	agree(layered, true)
	examples, _ := filepath.Glob("../../examples/*/*.yaml")
	if len(examples) == 0 {
		t.Error("no example was found")
	}
	for _, name := range examples {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		if bytes.Contains(data, []byte("\nsteps:")) || bytes.Contains(data, []byte("service: ")) {
			agree(string(data), true)
		}
	}
	for _, key := range stepKeys {
		agree("steps: {a: {<<: {command: x}, "+key+": x}}", true)
		agree("steps: {a: {service: s, "+key+": x}}", !slices.Contains(workKeys, key))
	}
	const steps = "\nsteps: {a: {command: [x]}}"
	agree("steps: {a: {command: x, env: {A: b}, each: {k: [1]}, use: [s, t], after: [b]}}", true)
	for _, text := range []string{
		"name: x", "steps: {}", "steps: [a]", "steps: {a: {cpus: 1}}", "steps: {9 lives: {command: x}}", "stpes: 1" + steps,
		"steps: {a: {command: x, memroy: 1}}", "steps: {a: {command: x, cpus: [1, 2]}}", "steps: {a: {command: x, name: b}}",
		"steps: {a: {command: x, in: [b]}}", "steps: {a: {command: x, in: {b: {type: csv}}}}", "steps: {a: {command: x, out: {b: {all: true}}}}",
		"defaults: {command: x}" + steps, "data: {d: {type: csv}}" + steps, "data: {d: {from: a.b}}" + steps, "params: {p: {type: float}}" + steps,
		"service: s\ncommand: x\nin: {a: {from: b}}", "service: s\nrecipes: [a]", "service: s\ncommand: x\narray: 1-3",
	} {
		agree(text, false)
	}
}
