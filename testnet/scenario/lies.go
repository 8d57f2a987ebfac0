package scenario

import (
	"crypto/sha256"

	"github.com/peergrid/peergrid/internal/wire"
)

// Lies is how a node cheats. The zero value is an honest node.
type Lies struct {
	// Results is the share of tasks whose output it makes up, and Failures the share that it claims have failed.
	Results  float64 `yaml:"results"`
	Failures float64 `yaml:"failures"`
	// Opinions makes it report good outcomes as bad, and bad ones as good.
	Opinions bool `yaml:"opinions"`
}

// Forged is the stdout of a task whose result was made up.
const Forged = "forged\n"

// Result falsifies a result, or leaves it. The draw is uniform from 0 to 1.
func (l Lies) Result(r *wire.Result, draw float64) {
	switch {
	case r.Outcome != wire.Outcome_OUTCOME_DONE:
	case draw < l.Results:
		sum := sha256.Sum256([]byte(Forged))
		r.Stdout = &wire.Blob{Hash: sum[:], Size: int64(len(Forged)), Data: []byte(Forged)}
	case draw < l.Results+l.Failures:
		r.Outcome, r.ExitCode, r.Reason = wire.Outcome_OUTCOME_FAILED, new(int32(1)), "exit status 1"
	}
}

// Report falsifies a report of evidence, or leaves it.
func (l Lies) Report(r *wire.Report) {
	if l.Opinions {
		for _, e := range r.Evidence {
			e.Good, e.Bad = e.Bad, e.Good
		}
	}
}
