package sim

import (
	"os"
	"testing"

	"github.com/peergrid/peergrid/testnet/scenario"
)

func benchmark(b *testing.B, file string) {
	s, err := scenario.Load("../scenarios/" + file)
	if err != nil {
		b.Fatal(err)
	}
	for _, policy := range s.Policies {
		b.Run(policy.Name, func(b *testing.B) {
			plan, err := s.Plan(policy, 1)
			if err != nil {
				b.Fatal(err)
			}
			for b.Loop() {
				r, err := Run(b.Context(), plan)
				if err != nil || len(r.Violations) > 0 {
					b.Fatal(err, r.Violations)
				}
				b.ReportMetric(r.Wait.Mean, "s-wait")
				b.Log(r.Metrics(), r.Messages)
			}
		})
	}
}

func BenchmarkVolunteers(b *testing.B) { benchmark(b, "volunteers.yaml") }

func BenchmarkLCG(b *testing.B) {
	if os.Getenv("PEERGRID_DATA") == "" {
		b.Skip("PEERGRID_DATA does not name a folder with the public traces")
	}
	benchmark(b, "lcg.yaml")
}

func BenchmarkDeadlines(b *testing.B) {
	if os.Getenv("PEERGRID_DATA") == "" {
		b.Skip("PEERGRID_DATA does not name a folder with the public traces")
	}
	benchmark(b, "deadlines.yaml")
}
