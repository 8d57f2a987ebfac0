package batch

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
)

// checkPlan works the makespan out again, and sees that every task that can run is placed once.
func checkPlan(t rapid.TB, p *Problem, plan Plan) {
	t.Helper()
	end, placed, makespan := slices.Clone(p.Ready), make([]int, len(p.Classes)), 0.0
	for _, at := range plan.Placements {
		if at.Count <= 0 || p.Classes[at.Class].Seconds[at.Machine] == never {
			t.Fatalf("%+v cannot be", at)
		}
		placed[at.Class] += at.Count
		end[at.Machine] += float64(at.Count) * p.Classes[at.Class].Seconds[at.Machine]
		makespan = max(makespan, end[at.Machine])
	}
	for c, class := range p.Classes {
		if want := class.Count * min(class.eligible(), 1); placed[c] != want {
			t.Fatalf("class %d has %d tasks placed, want %d", c, placed[c], want)
		}
	}
	if math.Abs(makespan-plan.Makespan) > 1e-12*makespan {
		t.Fatalf("the makespan is %v, and the plan says %v", makespan, plan.Makespan)
	}
}

// optimum tries every plan that might be the best.
func optimum(p *Problem) float64 {
	var tasks [][]float64
	for _, c := range p.placeable() {
		tasks = append(tasks, slices.Repeat([][]float64{p.Classes[c].Seconds}, p.Classes[c].Count)...)
	}
	best, end := never, slices.Clone(p.Ready)
	var place func(task int, makespan float64)
	place = func(task int, makespan float64) {
		if task == len(tasks) {
			best = makespan
			return
		}
		for m, before := range end {
			if end[m] += tasks[task][m]; max(makespan, end[m]) < best {
				place(task+1, max(makespan, end[m]))
			}
			end[m] = before
		}
	}
	place(0, 0)
	return best
}

func TestSmallProblemsAreSolvedAndBounded(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		p := smallProblem(t, 6, 2, 4)
		best := optimum(p)
		if bound := LowerBound(p); !(bound >= 0 && bound <= best) {
			t.Fatalf("the bound is %v, and the optimum %v", bound, best)
		}
		plan := Default(p, Budget{Iterations: 1e5})
		if checkPlan(t, p, plan); plan.Makespan != best {
			t.Fatalf("the makespan is %v, and the optimum %v", plan.Makespan, best)
		}
	})
}

func TestSearchNeverLosesToItsStart(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		p := smallProblem(t, 30, 20, 12)
		b := Budget{Seed: rapid.Uint64().Draw(t, "seed"), Iterations: rapid.Int64Range(0, 300).Draw(t, "fifties") * 50}
		plan, annealed := Default(p, b), Anneal(p, b)
		checkPlan(t, p, plan)
		checkPlan(t, p, annealed)
		if plan.Makespan > min(MinMin(p, b).Makespan, QoSMinMin(p, b).Makespan) || annealed.Makespan > MCT(p, b).Makespan {
			t.Fatalf("the default got %v and annealing %v, which is worse than where they began", plan.Makespan, annealed.Makespan)
		}
		if bound := LowerBound(p); !(bound <= min(plan.Makespan, annealed.Makespan)) {
			t.Fatalf("the bound %v is above a plan", bound)
		}
		if again := Default(p, b); !reflect.DeepEqual(again, plan) {
			t.Fatalf("one budget gave %v and then %v", plan, again)
		}
	})
}

// matrix draws times as Braun et al. did. In a consistent one, a machine that is faster for one task is so for all.
func matrix(tasks, machines int, consistent bool) *Problem {
	rng, p := rand.New(rand.NewPCG(3, 4)), &Problem{Ready: make([]float64, machines)}
	for range tasks {
		size, seconds := 1+3000*rng.Float64(), make([]float64, machines)
		for m := range seconds {
			seconds[m] = size * (1 + 1000*rng.Float64())
		}
		if consistent {
			slices.Sort(seconds)
		}
		p.Classes = append(p.Classes, Class{1, seconds})
	}
	return p
}

func TestDefaultComesCloseToTheBound(t *testing.T) {
	for name, p := range map[string]*Problem{"consistent": matrix(600, 12, true), "inconsistent": matrix(600, 12, false), "classes": crowd(0, 0)} {
		plan, bound := Default(p, Budget{Iterations: 1e6}), LowerBound(p)
		if checkPlan(t, p, plan); plan.Makespan > 1.005*bound || plan.Makespan < bound {
			t.Errorf("%s: the makespan is %v, and the bound %v", name, plan.Makespan, bound)
		}
	}
}

func TestDefaultPacksTwoTasksToAMachine(t *testing.T) {
	rng, p := rand.New(rand.NewPCG(5, 6)), &Problem{Ready: make([]float64, 300)}
	for range 600 {
		size, seconds := 100*rng.Float64(), make([]float64, len(p.Ready))
		for m := range seconds {
			seconds[m] = size * (1 + 9*rng.Float64())
		}
		p.Classes = append(p.Classes, Class{1, seconds})
	}
	plan := Default(p, Budget{Iterations: 3e5})
	if checkPlan(t, p, plan); plan.Makespan >= MaxMin(p, Budget{}).Makespan {
		t.Errorf("the makespan is %v, and Max-Min does as well", plan.Makespan)
	}
}

func TestSearchEndsWithItsClock(t *testing.T) {
	p, reads := matrix(300, 10, true), 0.0
	plan := Default(p, Budget{Spent: func() float64 { reads++; return reads / 2000 }})
	if checkPlan(t, p, plan); reads < 2000 || reads > 2005 || plan.Makespan > 0.95*MinMin(p, Budget{}).Makespan {
		t.Errorf("the clock was read %v times, for a makespan of %v", reads, plan.Makespan)
	}
}
