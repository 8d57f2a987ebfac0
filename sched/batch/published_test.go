package batch

import (
	"encoding/csv"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"
)

// published is a benchmark matrix, with its known makespans and bounds by name.
type published struct {
	name string
	*Problem
	known map[string]float64
}

// readPublished reads the matrices of Braun et al. and of Nesmachnow whose names start with prefix.
func readPublished(tb testing.TB, prefix string) (all []published) {
	data := os.Getenv("PEERGRID_DATA")
	if data == "" {
		tb.Skip("PEERGRID_DATA does not name the folder with the published matrices")
	}
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(data, "etc", name))
		if err != nil {
			tb.Fatal(err)
		}
		return string(text)
	}
	rows, err := csv.NewReader(strings.NewReader(read("reference.csv"))).ReadAll()
	if err != nil {
		tb.Fatal(err)
	}
	for _, row := range rows[1:] {
		if !strings.HasPrefix(row[0], prefix) {
			continue
		}
		p := published{name: row[0], known: map[string]float64{}}
		if p.Problem, err = ParseMatrix(read(row[0])); err != nil {
			tb.Fatal(p.name, err)
		}
		for i := 1; i < len(row); i++ {
			if p.known[rows[0][i]], err = strconv.ParseFloat(row[i], 64); err != nil {
				tb.Fatal(err)
			}
		}
		all = append(all, p)
	}
	if len(all) == 0 {
		tb.Fatal("no matrix is called", prefix)
	}
	return all
}

func TestPublishedMakespansAndBounds(t *testing.T) {
	for _, p := range readPublished(t, "") {
		for _, policy := range []string{"minmin", "maxmin", "sufferage", "mct"} {
			// The known figures have three decimals.
			if got := Policies()[policy](p.Problem, Budget{}).Makespan; math.Abs(got-p.known[policy]) > 0.00051 {
				t.Errorf("%s: %s gives %.3f, want %.3f", p.name, policy, got, p.known[policy])
			}
		}
		if got, lp := LowerBound(p.Problem), p.known["lp_bound"]; got > lp+0.00051 || got < lp*(1-1e-4) {
			t.Errorf("%s: the bound is %.3f, and the linear relaxation's %.3f", p.name, got, lp)
		}
	}
}

// BenchmarkGap gives the default's mean gap to the linear relaxation, in a fixed time for each matrix.
func BenchmarkGap(b *testing.B) {
	for _, goal := range []struct {
		size    string
		time    time.Duration
		percent float64
	}{{"512x16", 100 * time.Millisecond, 0.7}, {"512x16", time.Second, 0.4}, {"1024x32", time.Second, 1}} {
		b.Run(goal.size+"/"+goal.time.String(), func(b *testing.B) {
			all, sum, runs := readPublished(b, goal.size), 0.0, 0.0
			for b.Loop() {
				for _, p := range all {
					began := time.Now()
					plan := Default(p.Problem, Budget{Seed: 1, Spent: func() float64 { return time.Since(began).Seconds() / goal.time.Seconds() }})
					checkPlan(b, p.Problem, plan)
					sum, runs = sum+100*(plan.Makespan/p.known["lp_bound"]-1), runs+1
				}
			}
			b.ReportMetric(sum/runs, "%gap")
			b.ReportMetric(goal.percent, "%gap-at-most")
		})
	}
}

// BenchmarkMinMinSpeedup compares Min-Min on 2048 tasks and 64 machines with the textbook loop, by the best time of each.
func BenchmarkMinMinSpeedup(b *testing.B) {
	for _, kind := range []string{"consistent", "inconsistent"} {
		b.Run(kind, func(b *testing.B) {
			p, slow, fast := matrix(2048, 64, kind == "consistent"), never, never
			for b.Loop() {
				began, d := time.Now(), newDraft(p)
				for range p.Classes {
					class, machine, soonest := 0, 0, never
					for c, left := range d.left {
						if left == 0 {
							continue
						}
						for m, s := range p.Classes[c].Seconds {
							if end := d.end[m] + s; end < soonest {
								class, machine, soonest = c, m, end
							}
						}
					}
					d.place(class, machine)
				}
				want, middle := d.plan(), time.Now()
				got := MinMin(p, Budget{})
				slow, fast = min(slow, middle.Sub(began).Seconds()), min(fast, time.Since(middle).Seconds())
				if !reflect.DeepEqual(got, want) {
					b.Fatal("the plans differ")
				}
			}
			b.ReportMetric(1000*fast, "ms")
			b.ReportMetric(slow/fast, "times-faster")
			b.ReportMetric(10, "times-at-least")
		})
	}
}
