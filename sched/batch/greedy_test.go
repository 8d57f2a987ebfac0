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

// smallProblem is full of ties, zeros, barred machines and empty classes. Its times add up exactly.
func smallProblem(t *rapid.T, classes, count, machines int) *Problem {
	time := rapid.OneOf(rapid.SampledFrom([]float64{0, 1, 2, 3, never}), rapid.Map(rapid.IntRange(1, 4000), func(n int) float64 { return float64(n) / 8 }))
	ready := rapid.SampledFrom([]float64{0, 0, 0, 1, 7.5, 300, 1e5})
	p := &Problem{Ready: rapid.SliceOfN(ready, 0, machines).Draw(t, "ready")}
	for range rapid.IntRange(0, classes).Draw(t, "classes") {
		p.Classes = append(p.Classes, Class{rapid.IntRange(0, count).Draw(t, "count"), rapid.SliceOfN(time, len(p.Ready), len(p.Ready)).Draw(t, "seconds")})
	}
	return p
}

// textbook weighs every class on every machine at every step, and places the one with the least score.
func textbook(d *draft, classes []int, score func(best, second float64) float64) {
	for {
		class, machine, least := -1, 0, never
		for _, c := range classes {
			if d.left[c] == 0 {
				continue
			}
			at, best, second := 0, never, never
			for m, s := range d.Classes[c].Seconds {
				if end := d.end[m] + s; end < best {
					at, best, second = m, end, best
				} else if end < second {
					second = end
				}
			}
			if s := score(best, second); s < least {
				class, machine, least = c, at, s
			}
		}
		if class < 0 {
			return
		}
		d.place(class, machine)
	}
}

func TestGreedyPoliciesMatchTheTextbook(t *testing.T) {
	scores := map[string]func(best, second float64) float64{
		"minmin":     func(best, _ float64) float64 { return best },
		"qos-minmin": func(best, _ float64) float64 { return best },
		"maxmin":     func(best, _ float64) float64 { return -best },
		"sufferage":  func(best, second float64) float64 { return best - second },
		"mct":        func(_, _ float64) float64 { return 0 },
	}
	for name, score := range scores {
		t.Run(name, func(t *testing.T) {
			seeded.Check(t, func(t *rapid.T) {
				p := smallProblem(t, 40, 6, 12)
				if rapid.Bool().Draw(t, "many machines") {
					p.Ready = slices.Repeat(p.Ready, 12)
					for c := range p.Classes {
						p.Classes[c].Seconds = slices.Repeat(p.Classes[c].Seconds, 12)
					}
				}
				tiers := make([][]int, len(p.Ready)+1)
				for c, class := range p.Classes {
					if n := class.eligible(); name == "qos-minmin" {
						tiers[n] = append(tiers[n], c)
					} else {
						tiers[min(n, 1)] = append(tiers[min(n, 1)], c)
					}
				}
				d := newDraft(p)
				for _, tier := range tiers[1:] {
					textbook(d, tier, score)
				}
				if got, want := Policies()[name](p, Budget{}), d.plan(); !reflect.DeepEqual(got, want) {
					t.Fatalf("got %v, want %v", got, want)
				}
			})
		})
	}
}

// crowd is 100 classes of 1,000 tasks on 1,000 machines that differ in speed, and by the given spread in all else.
func crowd(spread, barred float64) *Problem {
	rng := rand.New(rand.NewPCG(1, 2))
	p, speeds := &Problem{}, make([]float64, 1000)
	for m := range speeds {
		speeds[m], p.Ready = 1+3*rng.Float64(), append(p.Ready, 30*rng.Float64())
	}
	for range 100 {
		work, seconds := math.Exp(5*rng.Float64()), make([]float64, len(speeds))
		for m, speed := range speeds {
			if seconds[m] = work / speed * (1 + spread*rng.Float64()); rng.Float64() < barred {
				seconds[m] = never
			}
		}
		p.Classes = append(p.Classes, Class{1000, seconds})
	}
	return p
}

func BenchmarkCrowd(b *testing.B) {
	for kind, p := range map[string]*Problem{"uniform": crowd(0, 0), "mixed": crowd(0.5, 0.3)} {
		for name, policy := range Policies() {
			b.Run(kind+"/"+name, func(b *testing.B) {
				var plan Plan
				for b.Loop() {
					plan = policy(p, Budget{})
				}
				b.ReportMetric(plan.Makespan, "makespan")
			})
		}
	}
}
