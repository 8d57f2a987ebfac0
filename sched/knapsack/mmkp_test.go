package knapsack

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

type instance struct {
	Problem
	name string
	best float64
}

// instances reads the benchmarks of Khan et al., with their best known values.
func instances(t testing.TB) (all []instance) {
	if os.Getenv("PEERGRID_DATA") == "" {
		t.Skip("PEERGRID_DATA does not name a folder with the public instances")
	}
	open := func(name string) *bytes.Reader {
		data, err := os.ReadFile(filepath.Join(os.Getenv("PEERGRID_DATA"), "mmkp", name))
		if err != nil {
			t.Fatal(err)
		}
		return bytes.NewReader(data)
	}
	rows, err := csv.NewReader(open("values.csv")).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows[1:] {
		in, file := instance{name: row[0]}, open(row[0])
		if in.best, err = strconv.ParseFloat(row[1], 64); err != nil {
			t.Fatal(err)
		}
		read := func(count int) []float64 {
			numbers := make([]float64, count)
			for i := range numbers {
				if _, err := fmt.Fscan(file, &numbers[i]); err != nil {
					t.Fatal(in.name, err)
				}
			}
			return numbers
		}
		size := read(3)
		in.Capacity, in.Groups = read(int(size[2])), make([][]Item, int(size[0]))
		for g := range in.Groups {
			read(1)
			for range int(size[1]) {
				in.Groups[g] = append(in.Groups[g], Item{Value: read(1)[0], Use: read(len(in.Capacity))})
			}
		}
		all = append(all, in)
	}
	return all
}

// measure gives the worst and the mean share of the best known values.
func measure(t testing.TB, seeds uint64, solve func(Problem, uint64) (Solution, error)) (worst, mean float64) {
	all := instances(t)
	worst = 1
	for _, in := range all {
		var sum, bound float64
		for seed := range seeds {
			got, err := solve(in.Problem, seed)
			value, fits := worth(in.Problem, got.Choice)
			if err != nil || !fits || got.Bound < in.best-1e-6 {
				t.Fatal(in.name, got, err)
			}
			worst, sum, bound = min(worst, value/in.best), sum+value/in.best/float64(seeds), got.Bound
		}
		t.Logf("%s: %.3f%% of %v, bound %.2f", in.name, 100*sum, in.best, bound)
		mean += sum / float64(len(all))
	}
	return worst, mean
}

func TestPublicInstances(t *testing.T) {
	worst, mean := measure(t, 1, func(p Problem, seed uint64) (Solution, error) {
		return Solve(p, Budget{Seed: seed, Iterations: 500_000})
	})
	if worst < 0.99 || mean < 0.998 {
		t.Errorf("%.4f at worst and %.4f on average", worst, mean)
	}
}

// go test ./sched/knapsack -run '^$' -bench PublicInstances
func BenchmarkPublicInstances(b *testing.B) {
	var longest time.Duration
	worst, mean := measure(b, 10, func(p Problem, seed uint64) (Solution, error) {
		start := time.Now()
		defer func() { longest = max(longest, time.Since(start)) }()
		return Solve(p, Budget{Seed: seed, Spent: func() float64 { return time.Since(start).Seconds() / 0.095 }})
	})
	fmt.Printf("worst %.3f%% (target 99%%), mean %.3f%% (target 99.9%%), longest %v (target 100 ms)\n", 100*worst, 100*mean, longest)
}

func BenchmarkRound(b *testing.B) {
	for _, resources := range []int{1, 3, 8} {
		b.Run(fmt.Sprint(resources, " constraints"), func(b *testing.B) {
			p := round(rand.New(rand.NewPCG(1, 1)), 40, resources)
			for b.Loop() {
				if _, err := Solve(p, Budget{Iterations: Quick}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
