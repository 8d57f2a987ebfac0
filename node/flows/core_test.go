package flows

import (
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// world drives a Core as a run does, with numbers for files.
type world struct {
	*testing.T
	*Core
	random *rand.Rand
	shapes []Shape
	sizes  []int
	// made has each result, from what it was made, and lost says that its file is gone.
	made map[Ref]product
	lost map[Ref]bool
	// out has what each task that is out was given.
	out map[Ref]uint64
	// fickle tasks come out differently each time, and doomed ones fail.
	fickle, doomed map[Ref]bool
	retracts       bool
	runs           int
}

type product struct{ from, value uint64 }

func newWorld(t *testing.T, seed uint64, fickle, doomed float64) *world {
	w := &world{
		T: t, random: rand.New(rand.NewPCG(seed, 0)),
		made: map[Ref]product{}, lost: map[Ref]bool{}, out: map[Ref]uint64{}, fickle: map[Ref]bool{}, doomed: map[Ref]bool{},
	}
	for step := range int32(2 + w.random.IntN(7)) {
		var shape Shape
		size := 1 + w.random.IntN(3)
		for from := range step {
			switch roll := w.random.IntN(4); {
			case roll == 0:
				shape.All = append(shape.All, from)
			case roll < 3 && w.sizes[from] == size:
				shape.Each = append(shape.Each, from)
			}
		}
		w.shapes, w.sizes = append(w.shapes, shape), append(w.sizes, size)
		for task := range int32(size) {
			w.fickle[Ref{step, task}], w.doomed[Ref{step, task}] = w.random.Float64() < fickle, w.random.Float64() < doomed
		}
	}
	w.Core = NewCore(w.shapes)
	return w
}

func (w *world) parents(r Ref) (parents []Ref) {
	for _, from := range w.shapes[r.Step].Each {
		parents = append(parents, Ref{from, r.Task})
	}
	for _, from := range w.shapes[r.Step].All {
		for task := range int32(w.sizes[from]) {
			parents = append(parents, Ref{from, task})
		}
	}
	return parents
}

func (w *world) inputs(r Ref) uint64 {
	h := fnv.New64()
	fmt.Fprint(h, r)
	for _, parent := range w.parents(r) {
		if !w.State(parent).done() {
			w.Fatalf("%v needs %v, which is not done", r, parent)
		}
		fmt.Fprint(h, w.made[parent].value)
	}
	return h.Sum64()
}

func (w *world) start() {
	for due := w.Due(); len(due) > 0; due = w.Due() {
		for _, step := range due {
			if w.Openable(step) {
				w.Open(step, w.sizes[step])
			}
			for r, ok := w.Next(step); ok; r, ok = w.Next(step) {
				if _, twice := w.out[r]; twice {
					w.Fatalf("%v is out twice", r)
				}
				if makers := slices.DeleteFunc(w.parents(r), func(p Ref) bool { return !w.lost[p] }); len(makers) > 0 {
					w.Await(r, makers)
				} else {
					w.out[r] = w.inputs(r)
				}
			}
		}
	}
}

func (w *world) pick(among []Ref) Ref {
	slices.SortFunc(among, func(a, b Ref) int { return int(a.Step-b.Step)*8 + int(a.Task-b.Task) })
	return among[w.random.IntN(len(among))]
}

func (w *world) withdraw() {
	for _, withdrawn := range w.Effects().Withdraw {
		delete(w.out, withdrawn)
	}
}

// play runs the flow to its end, and loses so many files on the way.
func (w *world) play(losses int) {
	for w.start(); len(w.out) > 0; w.start() {
		r := w.pick(slices.Collect(maps.Keys(w.out)))
		from := w.out[r]
		delete(w.out, r)
		if parents := w.parents(r); losses > 0 && len(parents) > 0 && w.random.IntN(3) == 0 {
			losses, w.lost[w.pick(parents)] = losses-1, true
			w.Return(r)
			continue
		}
		if w.retracts && w.random.IntN(8) == 0 && len(w.parents(r)) > 0 && losses > 0 {
			w.out[r], losses = from, losses-1
			w.Retract(w.pick(w.parents(r)), Waiting)
			w.withdraw()
			continue
		}
		next, state := product{from, from}, Done
		if w.runs++; w.fickle[r] {
			next.value = w.random.Uint64()
		}
		if w.doomed[r] {
			state = Failed
		}
		same := w.made[r] == next
		w.made[r], w.lost[r] = next, false
		w.Finish(r, state, same)
		w.withdraw()
	}
	if !w.Over() {
		w.Fatal("nothing is out, and the flow is not over")
	}
}

// check wants every task that is not behind a failure to have a result, made from the present results of its parents.
func (w *world) check() {
	var want Counts
	for step, size := range w.sizes {
		for task := range int32(size) {
			r := Ref{int32(step), task}
			state := Done
			if slices.ContainsFunc(w.parents(r), func(p Ref) bool { return !w.State(p).done() }) || !w.steps[step].open {
				state = Waiting
			} else if w.doomed[r] {
				state = Failed
			}
			if want[state]++; w.State(r) != state {
				w.Fatalf("%v is in state %d, and should be in %d", r, w.State(r), state)
			}
			if state == Done && w.made[r].from != w.inputs(r) {
				w.Fatalf("%v was made from files that have since been replaced", r)
			}
		}
		if w.Openable(int32(step)) || w.Expects(int32(step)) {
			w.Fatalf("step %d has more to do", step)
		}
	}
	if w.total[Done] != want[Done] || w.total[Failed] != want[Failed] {
		w.Fatalf("the counts are %v, and should be %v", w.total, want)
	}
}

func TestResultsBelongTogether(t *testing.T) {
	for seed := range uint64(3000) {
		w := newWorld(t, seed, 0.3, 0.05*float64(seed%2))
		w.retracts = true
		w.play(int(seed % 9))
		w.check()
	}
}

func TestOnlyWhatIsLostRunsAgain(t *testing.T) {
	again := 0
	for seed := range uint64(1000) {
		w, losses := newWorld(t, seed, 0, 0), int(seed%4)
		w.play(losses)
		w.check()
		extra := w.runs - len(w.made)
		if again += extra; extra > losses || len(w.made) != len(w.doomed) {
			t.Fatalf("seed %d: with %d files lost, %d of %d tasks ran %d times", seed, losses, len(w.made), len(w.doomed), w.runs)
		}
	}
	if again == 0 {
		t.Error("nothing was ever made again")
	}
}

func TestMentionAcrossWrites(t *testing.T) {
	const text = "seed = os.environ['PEERGRID_INDEX'] # and so on"
	for size := 1; size <= len(text); size++ {
		var with, without mention
		for part := range slices.Chunk([]byte(text), size) {
			_, _ = with.Write(part)
			_, _ = without.Write(slices.DeleteFunc(slices.Clone(part), func(b byte) bool { return b == 'X' }))
		}
		if !with.found || without.found {
			t.Errorf("in writes of %d bytes: found %t, and without the name %t", size, with.found, without.found)
		}
	}
}

func TestAnObstacleIsWorkedOutAgainAfterAChange(t *testing.T) {
	c := NewCore([]Shape{{}, {All: []int32{0}}, {All: []int32{1}}})
	c.Open(0, 1)
	waiting := c.Obstacle(2)
	first, _ := c.Next(0)
	c.Finish(first, Failed, false)
	if failed := c.Obstacle(2); waiting != (Obstacle{Step: 1, Found: true}) || failed != (Obstacle{Step: 0, Found: true, Failed: true}) {
		t.Errorf("the last step waits for %+v, and then for %+v", waiting, failed)
	}
}
