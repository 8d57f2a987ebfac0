package sim

import (
	"flag"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/peergrid/peergrid/testnet/scenario"
)

var firstSeed, seeds = flag.Uint64("first", 1, "the first seed of BenchmarkSETI"), flag.Uint64("seeds", 30, "how many seeds it plays")

// BenchmarkSETI plays each seed under both policies, and reports the geometric mean of the ratios of their makespans.
func BenchmarkSETI(b *testing.B) {
	text, err := os.ReadFile("../scenarios/seti.yaml")
	if err != nil || os.Getenv("PEERGRID_DATA") == "" {
		b.Skip("PEERGRID_DATA does not name a folder with the public traces", err)
	}
	for _, tasks := range []int{1000, 4000, 20000} {
		b.Run(fmt.Sprint(tasks), func(b *testing.B) {
			s := must(scenario.Parse("seti.yaml", []byte(strings.Replace(string(text), "tasks: 1000", fmt.Sprint("tasks: ", tasks), 1))))
			var logs, wasted, worst float64
			for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
				ours := must(Run(b.Context(), must(s.Plan(s.Policies[0], seed))))
				theirs := must(Run(b.Context(), must(s.Plan(s.Policies[1], seed))))
				if ours.Unfinished+theirs.Unfinished+len(ours.Violations)+len(theirs.Violations) > 0 {
					b.Fatalf("seed %d: %v and %v, %v", seed, ours.Metrics(), theirs.Metrics(), ours.Violations)
				}
				b.Logf("seed %d: %.1f h against %.1f h; %.3f and %.3f wasted", seed, ours.Makespan/3600, theirs.Makespan/3600, ours.Wasted, theirs.Wasted)
				logs, wasted, worst = logs+math.Log(ours.Makespan/theirs.Makespan), wasted+ours.Wasted, max(worst, ours.Wasted)
			}
			b.ReportMetric(100*(1-math.Exp(logs/float64(*seeds))), "%-lower")
			b.ReportMetric(100*wasted/float64(*seeds), "%-wasted")
			b.ReportMetric(100*worst, "%-wasted-at-worst")
			b.ReportMetric(0, "ns/op")
		})
	}
}
