package knapsack

import (
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"testing"
)

// worth gives a choice's value, and whether it fits.
func worth(p Problem, choice []int) (value float64, fits bool) {
	for g, i := range choice {
		value += p.Groups[g][i].Value
	}
	for r, room := range p.Capacity {
		for g, i := range choice {
			room -= p.Groups[g][i].use(r)
		}
		if room < -1e-9 {
			return value, false
		}
	}
	return value, true
}

// bruteForce gives the best value, or minus infinity.
func bruteForce(p Problem, choice []int) float64 {
	best := math.Inf(-1)
	if len(choice) == len(p.Groups) {
		if value, fits := worth(p, choice); fits {
			return value
		}
		return best
	}
	for i := range p.Groups[len(choice)] {
		best = max(best, bruteForce(p, append(choice, i)))
	}
	return best
}

// small draws a problem that brute force can solve: whole numbers with many ties or fractions, some negative.
func small(random *rand.Rand, resources int) (p Problem) {
	whole := random.IntN(2) == 0
	number := func(low, high float64) float64 {
		x := low + (high-low)*random.Float64()
		if whole {
			return math.Round(x)
		}
		return x
	}
	p.Groups = make([][]Item, random.IntN(7))
	for g := range p.Groups {
		for range 1 + random.IntN(4) {
			it := Item{Value: number(-3, 20)}
			for range resources {
				it.Use = append(it.Use, number(-1, 9))
			}
			p.Groups[g] = append(p.Groups[g], it)
		}
	}
	for range resources {
		p.Capacity = append(p.Capacity, number(2, 6)*float64(len(p.Groups)))
	}
	return p
}

// round draws what a scheduler asks: jobs that may go unserved, at levels that take more and more of some resources.
func round(random *rand.Rand, jobs, resources int) (p Problem) {
	p.Capacity = make([]float64, resources)
	for range jobs {
		group, value, needs := []Item{{}}, math.Exp(random.NormFloat64()), make([]float64, resources)
		for r := range needs {
			if r == 0 || random.IntN(2) == 0 {
				needs[r] = math.Exp(random.NormFloat64()) * math.Pow(10, float64(r))
			}
		}
		for level := 1.0; level < 8; level++ {
			it := Item{Value: value * math.Sqrt(level+random.Float64()), Use: make([]float64, resources)}
			add(it.Use, needs, level)
			group = append(group, it)
		}
		add(p.Capacity, needs, 1.5)
		p.Groups = append(p.Groups, group)
	}
	return p
}

func TestOneConstraintEqualsBruteForce(t *testing.T) {
	random, infeasible := rand.New(rand.NewPCG(1, 1)), 0
	for range 5000 {
		p := small(random, 1)
		want := bruteForce(p, nil)
		got, err := Solve(p, Budget{})
		if math.IsInf(want, -1) && errors.Is(err, ErrInfeasible) {
			infeasible++
			continue
		}
		if value, fits := worth(p, got.Choice); err != nil || !fits || value != got.Value || math.Abs(value-want) > 1e-9 || got.Bound != value {
			t.Fatalf("%v: got %v, %v, want %v", p, got, err, want)
		}
	}
	if infeasible < 100 || infeasible > 2500 {
		t.Errorf("%d of the problems had no answer", infeasible)
	}
}

func TestSeveralConstraintsFitAndAreBounded(t *testing.T) {
	random, solvable, missed := rand.New(rand.NewPCG(2, 2)), 0, 0
	for seed := range uint64(1000) {
		p := small(random, 2+random.IntN(3))
		want := bruteForce(p, nil)
		got, err := Solve(p, Budget{Seed: seed, Iterations: Quick})
		if !math.IsInf(want, -1) {
			solvable++
			if err != nil || got.Value < want-1e-9 {
				missed++
			}
		}
		if value, fits := worth(p, got.Choice); !errors.Is(err, ErrInfeasible) && (err != nil || !fits || value != got.Value || got.Bound < want-1e-9) {
			t.Fatalf("%v: got %v, %v, and the best is %v", p, got, err, want)
		}
	}
	if t.Logf("missed the best in %d of %d", missed, solvable); missed > solvable/50 {
		t.Fail()
	}
}

func TestARoundIsNearItsBoundAndRepeats(t *testing.T) {
	random, sum := rand.New(rand.NewPCG(3, 3)), 0.0
	const rounds = 200
	for seed := range uint64(rounds) {
		p, budget := round(random, 40, 1+int(seed%8)), Budget{Seed: seed, Iterations: Quick}
		got, err := Solve(p, budget)
		if _, fits := worth(p, got.Choice); err != nil || !fits || got.Value > got.Bound {
			t.Fatal(seed, got, err)
		}
		if again, _ := Solve(p, budget); !reflect.DeepEqual(got, again) {
			t.Fatal(seed, got, again)
		}
		if greedy, err := Solve(p, Budget{}); err != nil {
			t.Fatal(seed, greedy, err)
		}
		sum += got.Value / got.Bound
	}
	if t.Logf("%.4f of the bound", sum/rounds); sum/rounds < 0.98 {
		t.Fail()
	}
}

func TestEdges(t *testing.T) {
	tenth := []Item{{}, {Value: 1, Use: []float64{0.1}}}
	for name, c := range map[string]struct {
		Problem
		value   float64
		refused bool
	}{
		"nothing":        {},
		"no limit":       {Problem{[][]Item{tenth, tenth}, []float64{math.Inf(1)}}, 2, false},
		"no room":        {Problem{[][]Item{tenth, tenth}, []float64{0, 0}}, 0, false},
		"rounding":       {Problem{[][]Item{tenth, tenth, tenth, tenth}, []float64{0.3}}, 3, false},
		"an empty group": {Problem{[][]Item{tenth, {}}, []float64{1}}, 0, true},
		"too many uses":  {Problem{[][]Item{tenth}, nil}, 0, true},
		"not a number":   {Problem{[][]Item{{{Value: math.NaN()}}}, nil}, 0, true},
	} {
		if got, err := Solve(c.Problem, Budget{Iterations: Quick}); (err != nil) != c.refused || got.Value != c.value {
			t.Errorf("%s: %v, %v", name, got, err)
		}
	}
}

// Where value equals use no state beats another, and their number doubles with each group.
func TestAProgrammeThatExplodesEndsWithTheBudget(t *testing.T) {
	random, p := rand.New(rand.NewPCG(4, 4)), Problem{Capacity: []float64{20}}
	for range 100 {
		x := random.Float64()
		p.Groups = append(p.Groups, []Item{{}, {Value: x, Use: []float64{x}}})
	}
	got, err := Solve(p, Budget{Iterations: 50_000})
	if _, fits := worth(p, got.Choice); err != nil || !fits || got.Value < 19.99 || got.Bound < 20-1e-9 {
		t.Error(got, err)
	}
}
