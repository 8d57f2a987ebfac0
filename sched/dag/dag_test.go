package dag

import (
	"cmp"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
	"github.com/peergrid/peergrid/sched/batch"
)

func TestUpwardRanks(t *testing.T) {
	ranks, err := UpwardRanks([]float64{1, 2, 3, 4}, []Edge{{3, 1, 10}, {3, 2, 0}, {1, 0, 0}, {2, 0, 5}})
	if want := []float64{1, 3, 9, 17}; err != nil || !slices.Equal(ranks, want) {
		t.Errorf("got %v, %v; want %v", ranks, err, want)
	}
	_, err = UpwardRanks(make([]float64, 5), []Edge{{4, 1, 0}, {1, 2, 0}, {2, 3, 0}, {3, 1, 0}, {3, 0, 0}})
	if cycle, ok := errors.AsType[*CycleError](err); !ok || !slices.Equal(cycle.Tasks, []int{3, 1, 2}) {
		t.Errorf("got %v", err)
	}
}

// smallGraph has ties, tasks of no time and barred machines. Its edges go from earlier tasks to later ones.
func smallGraph(t *rapid.T) *Problem {
	time, machines := rapid.Map(rapid.IntRange(0, 40), func(n int) float64 { return float64(n) }), rapid.IntRange(1, 4).Draw(t, "machines")
	var seconds [][]float64
	var edges []Edge
	for task := range rapid.IntRange(1, 25).Draw(t, "tasks") {
		times := rapid.SliceOfN(time, machines, machines).Draw(t, "seconds")
		if barred := rapid.IntRange(0, 12).Draw(t, "barred"); machines > 1 && barred < machines {
			times[barred] = never
		}
		seconds = append(seconds, times)
		for range rapid.IntRange(0, min(task, 3)).Draw(t, "parents") {
			edges = append(edges, Edge{rapid.IntRange(0, task-1).Draw(t, "parent"), task, time.Draw(t, "transfer")})
		}
	}
	p, err := NewProblem(seconds, edges)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func arrival(p *Problem, slots []Slot, task, machine int) (at float64) {
	for _, e := range p.in[task] {
		if at = max(at, slots[e.From].End); slots[e.From].Machine != machine {
			at = max(at, slots[e.From].End+e.Seconds)
		}
	}
	return at
}

func overlap(a, b Slot) bool { return a.Machine == b.Machine && a.Start < b.End && b.Start < a.End }

func checkSchedule(t rapid.TB, p *Problem, s Schedule) {
	t.Helper()
	makespan := 0.0
	for task, slot := range s.Slots {
		if slot.End != slot.Start+p.seconds[task][slot.Machine] || slot.Start < arrival(p, s.Slots, task, slot.Machine) ||
			slices.ContainsFunc(s.Slots[:task], func(other Slot) bool { return overlap(slot, other) }) {
			t.Fatalf("task %d cannot run as %+v", task, slot)
		}
		makespan = max(makespan, slot.End)
	}
	if bound := LowerBound(p); len(s.Slots) != len(p.seconds) || makespan != s.Makespan || makespan == never || !(bound <= makespan*(1+1e-12)) {
		t.Fatalf("%d tasks end at %v, the schedule says %v, and the bound is %v", len(s.Slots), makespan, s.Makespan, bound)
	}
}

// textbook tries a task at its data's arrival and at the end of every other task.
func textbook(p *Problem) (slots []Slot) {
	keys, order := p.heftKeys(), slices.Sorted(slices.Values(p.order))
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(keys[a], keys[b]) })
	slots = slices.Repeat([]Slot{{Machine: -1}}, len(order))
	for _, task := range order {
		best := Slot{End: never}
		for m, seconds := range p.seconds[task] {
			for _, after := range slots {
				start := max(arrival(p, slots, task, m), after.End)
				slot := Slot{m, start, start + seconds}
				if slot.End < best.End && !slices.ContainsFunc(slots, func(other Slot) bool { return overlap(slot, other) }) {
					best = slot
				}
			}
		}
		slots[task] = best
	}
	return slots
}

func TestHEFTMatchesTheTextbook(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		p := smallGraph(t)
		if got, want := HEFT(p).Slots, textbook(p); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestDefaultIsNeverLongerThanHEFT(t *testing.T) {
	shorter := 0
	seeded.Check(t, func(t *rapid.T) {
		p, b := smallGraph(t), batch.Budget{Seed: rapid.Uint64().Draw(t, "seed"), Iterations: 100 * rapid.Int64Range(0, 200).Draw(t, "hundreds")}
		heft, s := HEFT(p), Default(p, b)
		checkSchedule(t, p, heft)
		checkSchedule(t, p, s)
		if s.Makespan > heft.Makespan || !reflect.DeepEqual(s, Default(p, b)) {
			t.Fatalf("the default takes %v and HEFT %v, or the default does not repeat", s.Makespan, heft.Makespan)
		} else if s.Makespan < heft.Makespan {
			shorter++
		}
	})
	if shorter < 10 {
		t.Errorf("the default beat HEFT only %d times", shorter)
	}
}

func TestTheBoundCountsAForkAndAJoin(t *testing.T) {
	seconds, edges := [][]float64{{4, 2}, {6, 3}}, []Edge(nil)
	for task := 2; task < 8; task++ {
		seconds, edges = append(seconds, []float64{10, 5}), append(edges, Edge{0, task, 0}, Edge{task, 1, 0})
	}
	if p, err := NewProblem(seconds, edges); err != nil || math.Abs(LowerBound(p)-25) > 1e-6 {
		t.Errorf("the bound is not 2 + 60/3 + 3: %v", err)
	}
}

const threeTasks = `{"name": "n", "workflow": {
"specification": {"tasks": [
  {"id": "c", "name": "join", "parents": ["b"], "inputFiles": ["x", "y", "y", "z"]},
  {"id": "a", "children": ["b", "c"], "outputFiles": ["x", "y", "log"]},
  {"id": "b", "parents": ["a"], "inputFiles": ["x"], "outputFiles": ["z"]}],
  "files": [{"id": "x", "sizeInBytes": 100}, {"id": "y", "sizeInBytes": 20}]},
"execution": {"tasks": [
  {"id": "a", "runtimeInSeconds": 1, "command": {"program": "split"}}, {"id": "b", "runtimeInSeconds": 0}, {"id": "c", "runtimeInSeconds": 2.5}]}}}`

func TestWfFormat(t *testing.T) {
	want := &Workflow{"n", []Task{{"c", "join", 2.5}, {"a", "split", 1}, {"b", "b", 0}}, []Link{{1, 0, 120}, {2, 0, 0}, {1, 2, 100}}, "z"}
	if got, err := ParseWfFormat([]byte(threeTasks)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, c := range [][3]string{
		{`"parents": ["b"]`, `"parents": ["d"]`, `"c" has the parent "d"`},
		{`["b", "c"]`, `["e"]`, `"a" has the child "e"`},
		{`"parents": ["a"]`, `"parents": ["c"]`, "cycle: c -> b -> c"},
		{`"id": "b", "parents"`, `"id": "a", "parents"`, `two tasks have the id "a"`},
		{`"id": "b", "parents"`, `"parents"`, "task 3 of workflow.specification.tasks has no id"},
		{`, "runtimeInSeconds": 0`, "", `"b" has no runtimeInSeconds`},
		{`"id": "b", "runtime`, `"id": "a", "runtime`, `"a" has two run times`},
		{`"id": "b", "runtime`, `"id": "f", "runtime`, `has the task "f", and the specification does not`},
		{"2.5", "-2", `"c" has a runtimeInSeconds of -2`},
		{"2.5", `"2.5"`, "line 8: in WfFormat, runtimeInSeconds cannot be this string"},
		{"100", "-1", `"x" has a sizeInBytes of -1`},
		{`"log"]`, `"log",]`, "line 4: this is not JSON"},
		{`"specification": {`, `"tasks": [{}], "other": {`, "WfFormat 1.4 or older"},
		{`"workflow"`, `"steps"`, "there are no tasks"},
	} {
		if _, err := ParseWfFormat([]byte(strings.Replace(threeTasks, c[0], c[1], 1))); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("got %v, want %s", err, c[2])
		}
	}
}

func TestWfCommons(t *testing.T) {
	if os.Getenv("PEERGRID_DATA") == "" {
		t.Skip("PEERGRID_DATA does not name the folder with the WfCommons workflows")
	}
	files, err := filepath.Glob(filepath.Join(os.Getenv("PEERGRID_DATA"), "workflows", "*.json"))
	if len(files) == 0 {
		t.Fatal("there are no workflows", err)
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		w, err := ParseWfFormat(data)
		if err != nil {
			t.Fatal(file, err)
		}
		var seconds [][]float64
		for _, task := range w.Tasks {
			seconds = append(seconds, []float64{task.Seconds, task.Seconds, task.Seconds / 2, task.Seconds / 4})
		}
		for _, bandwidth := range []float64{0, 1e6} {
			p, err := NewProblem(seconds, w.Edges(bandwidth))
			if err != nil {
				t.Fatal(err)
			}
			heft, s := HEFT(p), Default(p, batch.Budget{Iterations: 2e5})
			checkSchedule(t, p, heft)
			if checkSchedule(t, p, s); s.Makespan > heft.Makespan {
				t.Errorf("%s: the default takes %v, and HEFT %v", file, s.Makespan, heft.Makespan)
			}
		}
	}
}
