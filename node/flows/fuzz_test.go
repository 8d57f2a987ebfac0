package flows

import (
	"bytes"
	"testing"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/job/flow"
)

// FuzzPlan holds that any flow which a node accepts can be run to its end, and means the same after a restart.
func FuzzPlan(f *testing.F) {
	for _, seed := range []string{
		`{"steps":[{"name":"a","spec":{"command":["true"],"estimate":"1h"}},{"name":"b","spec":{"shell":"echo {}","lines":["x","x"]},"after":["a"]}]}`,
		`{"data":[{"name":"d","members":["x","y/z"]}],"steps":[` +
			`{"name":"a","spec":{"command":["cp","{}","o"],"ports":["i"],"outputs":[{"name":"o","glob":"o"}]},"fan":{"kind":"files","from":{"data":"d"}},` +
			`"inputs":[{"name":"i","from":{"data":"d"},"take":"item"}],"outputs":[{"name":"o"}]},` +
			`{"name":"b","spec":{"shell":"cat {i} {j}","ports":["i","j"]},"fan":{"kind":"tasks","from":{"step":"a"}},` +
			`"inputs":[{"name":"i","from":{"step":"a","port":"o"},"take":"same"},{"name":"j","from":{"data":"d"}}]},` +
			`{"name":"c","spec":{"command":["echo","{n}"]},"fan":{"kind":"rows","from":{"step":"a","port":"o"}}}]}`,
	} {
		if _, err := flow.Decode([]byte(seed)); err != nil {
			f.Fatal(err)
		}
		f.Add([]byte(seed), int32(0), "x")
	}
	f.Fuzz(func(t *testing.T, description []byte, group int32, name string) {
		compiled, err := flow.Decode(description)
		if err != nil {
			return
		}
		var inputs []*wire.Input
		for i, d := range compiled.Data {
			for _, member := range d.Members {
				inputs = append(inputs, &wire.Input{Group: int32(i), File: &wire.File{Path: []byte(member)}})
			}
		}
		if extra := (&wire.File{Path: []byte(name)}); extra.Check() == nil {
			inputs = append(inputs, &wire.Input{Group: group, File: extra})
		}
		record := &wire.JobRecord{Id: "0123456789", Flow: new(wire.FlowPart)}
		p, err := newPlan(record, compiled, inputs, nil)
		if err != nil {
			return
		}
		encoded, err := compiled.Encode()
		if err != nil {
			t.Fatal(err)
		}
		again, err := flow.Decode(encoded)
		if err != nil {
			t.Fatal(err)
		}
		r := &run{plan: p, record: record, core: NewCore(p.shapes)}
		for _, st := range p.steps {
			if !bytes.Equal(st.identity(nil), (&step{Step: again.Steps[st.number]}).identity(nil)) {
				t.Fatalf("step %s is another once it has been stored", st.Name)
			}
			if st.planned > 1000 || !playStep(t, r, st) {
				return
			}
		}
		if r.core.Due(); !r.core.Over() || r.core.total[Waiting] > 0 {
			t.Fatalf("the flow ends with %v", r.core.total)
		}
	})
}

// playStep has all of a step's tasks succeed. It reports false if the step cannot take the items that it is given.
func playStep(t *testing.T, r *run, st *step) bool {
	if !r.core.Openable(st.number) {
		t.Fatalf("step %s cannot open, though all before it are done", st.Name)
	}
	switch from := st.Fan.From; {
	case st.Fan.Kind == flow.Rows:
		st.spec, _ = st.Bind(&job.Spec{Table: &job.Table{Columns: []string{"n"}, Rows: [][]string{{"1"}}}})
	case st.Fan.Kind == flow.Files && from.Step != "":
		st.spec, _ = st.Bind(&job.Spec{Files: []string{"in/i/a", "in/i/b"}})
	default:
		_ = r.bind(st)
	}
	if st.spec == nil {
		return false
	}
	if st.planned != 0 && st.planned != st.spec.Count() {
		t.Fatalf("step %s has %d tasks, and %d were planned", st.Name, st.spec.Count(), st.planned)
	}
	r.core.Open(st.number, st.spec.Count())
	st.common = new(common)
	for ref, ok := r.core.Next(st.number); ok; ref, ok = r.core.Next(st.number) {
		_, _, _ = r.keyOf(st, ref.Task, taken{ports: make([][]string, len(st.Inputs))})
		r.core.Finish(ref, Done, false)
	}
	return true
}
