package scenario

import (
	"bytes"
	"crypto/sha256"
	"math/rand/v2"

	"github.com/peergrid/peergrid/internal/wire"
)

// Lies is how a node cheats. The zero value is an honest node.
type Lies struct {
	// Results is the share of tasks whose output it makes up, and Failures the share that it claims have failed.
	Results  float64 `yaml:"results"`
	Failures float64 `yaml:"failures"`
	// Collude has it lie on the same tasks as the others that do, and with the same output.
	Collude bool `yaml:"collude"`
	// After is how many tasks it runs honestly first.
	After int `yaml:"after"`
	// Opinions makes it report good outcomes as bad, and bad ones as good.
	Opinions bool `yaml:"opinions"`

	// Praise makes it report every guest as honest, and Slander all but that share of the honest ones, whom it accuses.
	Praise  bool    `yaml:"praise"`
	Slander float64 `yaml:"slander"`
	// Fresh has it come back under a new identity whenever it is caught.
	Fresh bool `yaml:"fresh"`
	// Steers has it, as a super-peer, give cheats all the work that it can, whatever the demand says.
	Steers bool `yaml:"steers"`
}

// Invents reports whether the node reports on others without having dealt with them.
func (l Lies) Invents() bool { return l.Praise || l.Slander > 0 }

// SimulatedOnly reports whether the lies need more than a real node can know or do.
func (l Lies) SimulatedOnly() bool { return l.Invents() || l.Fresh || l.Steers }

// Forged starts the stdout of a task whose result was made up.
const Forged = "forged\n"

// IsForged reports whether a task's stdout was made up.
func IsForged(stdout []byte) bool { return bytes.HasPrefix(stdout, []byte(Forged)) }

// Run is one run of a task, as a cheat sees it.
type Run struct {
	Node string
	// Task is the same on every node, and Before counts the runs that this one has had.
	Task   uint64
	Before int
	// Draw is uniform from 0 to 1.
	Draw float64
}

// Apply falsifies a result, or leaves it.
func (l Lies) Apply(r *wire.Result, run Run) {
	if r.Outcome != wire.Outcome_OUTCOME_DONE || run.Before < l.After || l.Results+l.Failures == 0 {
		return
	}
	if l.Collude {
		run.Node, run.Draw = "", rand.New(rand.NewPCG(run.Task, run.Task)).Float64()
	}
	if run.Draw < l.Results {
		stdout := []byte(Forged + run.Node)
		sum := sha256.Sum256(stdout)
		r.Stdout = &wire.Blob{Hash: sum[:], Size: int64(len(stdout)), Data: stdout}
	} else if run.Draw < l.Results+l.Failures {
		r.Outcome, r.ExitCode, r.Reason = wire.Outcome_OUTCOME_FAILED, new(int32(1)), "exit status 1"
	}
}

// Report falsifies a report of evidence, or leaves it.
func (l Lies) Report(r *wire.Report) {
	if l.Opinions {
		for _, e := range r.Evidence {
			e.Good, e.Bad, e.Honest, e.Forged = e.Bad, e.Good, e.Forged, e.Honest
		}
	}
}
