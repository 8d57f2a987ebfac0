package dag

import (
	"strings"
	"testing"

	"github.com/peergrid/peergrid/sched/batch"
)

// FuzzWfFormat holds that any workflow which is read can be scheduled, in order and no sooner than its bound.
func FuzzWfFormat(f *testing.F) {
	f.Add([]byte(threeTasks))
	f.Add([]byte(`{"schemaVersion": 1.4, "workflow": {"jobs": [{}]}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		w, err := ParseWfFormat(data)
		if err != nil {
			return
		}
		var seconds [][]float64
		for _, task := range w.Tasks {
			seconds = append(seconds, []float64{task.Seconds, task.Seconds / 2})
		}
		p, err := NewProblem(seconds, w.Edges(10))
		if err != nil {
			t.Fatal(err)
		}
		s := Default(p, batch.Budget{Iterations: 200})
		for _, l := range w.Links {
			if !(s.Slots[l.Child].Start >= s.Slots[l.Parent].End) {
				t.Fatalf("%v starts before its parent ends: %v", l, s)
			}
		}
		if bound := LowerBound(p); !(bound <= s.Makespan*(1+1e-9)+1e-300) {
			t.Fatalf("the makespan is %v, and the bound %v", s.Makespan, bound)
		}
	})
}

func TestTooManyTasksAreRefusedBeforeTheyAreKept(t *testing.T) {
	data := []byte(`{"workflow": {"execution": {"tasks": [` + strings.Repeat("{},", batch.MaxTasks) + `{}]}}}`)
	if _, err := ParseWfFormat(data); err == nil || !strings.Contains(err.Error(), "1000001 tasks with 0 files is over the limit") {
		t.Error(err)
	}
}
