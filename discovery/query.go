package discovery

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// Query is a request, compiled: clauses that must all hold, and a rank.
type Query struct {
	clauses      []clause
	rank         *expression
	kept, native bool
}

type clause struct {
	text string
	pass func(Candidate) bool
	// uses lists the attributes tested, and bucket is one that every passing ad is in, if known.
	uses   []string
	bucket string
}

// The runtimes that an ad may offer.
const Native, WASI, Container = "native", "wasi", "container"

// NeedsOf is what a job asks of a worker.
func NeedsOf(spec *job.Spec) *wire.Needs {
	runtime := Native
	if spec.WASI {
		runtime = WASI
	} else if spec.Image != "" {
		runtime = Container
	}
	return &wire.Needs{
		Resources: &wire.Resources{Cpus: int32(max(1, spec.CPUs)), Memory: int64(spec.Memory), Disk: int64(spec.Disk), Gpus: int32(spec.GPUs)},
		Require:   spec.Require, Rank: spec.Rank, MinTrust: spec.MinTrust, Os: spec.OS, Arch: spec.Arch, Program: spec.Program,
		Runtime: runtime, Network: spec.Network, Shares: spec.Use,
		Qos: strings.TrimPrefix(spec.QoS, job.BestEffort), Priority: int32(spec.Priority), Tasks: int32(spec.Count()),
		AllowGuests: spec.AllowGuests, Level: int32(spec.Level()),
	}
}

// Compile prepares a query. Its errors are fit for the user who wrote the expressions.
func Compile(needs *wire.Needs) (*Query, error) {
	q := &Query{kept: needs.GetKept(), native: needs.GetRuntime() == Native}
	minimum := func(attribute string, want float64, text, bucket string) {
		if want > 0 {
			pass := func(c Candidate) bool { return attributes[attribute].value(c).(float64) >= want }
			q.clauses = append(q.clauses, clause{text, pass, []string{attribute}, bucket})
		}
	}
	equal := func(attribute, want string) {
		if want != "" {
			pass := func(c Candidate) bool { return attributes[attribute].value(c) == want }
			text := fmt.Sprintf("%s == %q (for the program sent)", attribute, want)
			q.clauses = append(q.clauses, clause{text, pass, []string{attribute}, attribute + "=" + want})
		}
	}
	r := needs.GetResources()
	cpus, memory := float64(r.GetCpus()), float64(r.GetMemory())
	minimum("cpus", cpus, fmt.Sprintf("cpus >= %d", r.GetCpus()), last(cpuBuckets(cpus)))
	minimum("memory", memory, "memory >= "+job.Size(r.GetMemory()).String(), last(memoryBuckets(memory)))
	minimum("disk", float64(r.GetDisk()), "disk >= "+job.Size(r.GetDisk()).String(), "")
	// A worker holds inputs twice: in its cache, and in the task's directory.
	minimum("disk", 2*float64(needs.GetInputBytes()), "disk >= "+job.Size(2*needs.GetInputBytes()).String()+" (twice the inputs)", "")
	minimum("gpus", float64(r.GetGpus()), fmt.Sprintf("gpus >= %d", r.GetGpus()), last(gpuBuckets(float64(r.GetGpus()))))
	minimum("trust", needs.GetMinTrust(), fmt.Sprintf("trust >= %g", needs.GetMinTrust()), "")
	equal("os", needs.GetOs())
	equal("arch", needs.GetArch())
	holds := func(text, attribute string, pass func(*wire.Ad) bool) {
		q.clauses = append(q.clauses, clause{text: text, uses: []string{attribute}, pass: func(c Candidate) bool { return pass(c.Ad) }})
	}
	if runtime := needs.GetRuntime(); runtime != "" && runtime != Native {
		holds(fmt.Sprintf("%q in runtimes", runtime), "runtimes", func(ad *wire.Ad) bool { return slices.Contains(ad.Runtimes, runtime) })
	}
	if needs.GetNetwork() {
		holds("its volunteer allows --network", "", func(ad *wire.Ad) bool { return ad.Network != "" })
	}
	for _, name := range needs.GetShares() {
		holds(fmt.Sprintf("%q in shares", name), "shares", func(ad *wire.Ad) bool { return slices.Contains(ShareNames(ad), name) })
	}
	if program := needs.GetProgram(); program != "" {
		holds(fmt.Sprintf("%q is installed", program), "", func(ad *wire.Ad) bool { return hasProgram(ad, needs.Shares, program) })
	}
	if err := q.require(needs.GetRequire()); err != nil {
		return nil, fmt.Errorf("bad requirement: %w", err)
	}
	if strings.TrimSpace(needs.GetRank()) != "" {
		var err error
		if q.rank, err = compile(needs.GetRank(), cel.DoubleType); err != nil {
			return nil, fmt.Errorf("bad rank: %w", err)
		}
	}
	return q, nil
}

func (q *Query) require(text string) error {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	parts, err := conjuncts(text)
	if err != nil {
		return err
	}
	for _, part := range parts {
		e, err := compile(part, cel.BoolType)
		if err != nil {
			return err
		}
		q.clauses = append(q.clauses, clause{part, func(c Candidate) bool { return e.value(c) == types.True }, e.uses, e.bucket()})
	}
	return nil
}

// Match reports whether every clause holds.
func (q *Query) Match(c Candidate) bool {
	return !slices.ContainsFunc(q.clauses, func(cl clause) bool { return !cl.pass(c) })
}

// Unmet names a clause that the ad fails, or returns "". It skips those on trust, which only the owner can judge.
func (q *Query) Unmet(ad *wire.Ad) string {
	for _, cl := range q.clauses {
		if !slices.Contains(cl.uses, "trust") && !cl.pass(Candidate{Ad: ad}) {
			return cl.text
		}
	}
	return ""
}

// UsesTrust reports whether the answer depends on the asker's opinions.
func (q *Query) UsesTrust() bool {
	return q.rank != nil && slices.Contains(q.rank.uses, "trust") ||
		slices.ContainsFunc(q.clauses, func(cl clause) bool { return slices.Contains(cl.uses, "trust") })
}

// lowestRank is for an ad that lacks what the rank asks about. It is finite, since JSON has no infinity.
const lowestRank = -math.MaxFloat32

// Rank is greater for a better match. True counts as 1.
func (q *Query) Rank(c Candidate) float64 {
	if q.rank == nil {
		return 0
	}
	switch value := q.rank.value(c).(type) {
	case types.Double:
		if !math.IsNaN(float64(value)) {
			return min(max(float64(value), lowestRank), -lowestRank)
		}
	case types.Bool:
		if value {
			return 1
		}
		return 0
	}
	return lowestRank
}

// Buckets lists buckets that every match is in.
func (q *Query) Buckets() []string {
	var buckets []string
	for _, cl := range q.clauses {
		if cl.bucket != "" && !slices.Contains(buckets, cl.bucket) {
			buckets = append(buckets, cl.bucket)
		}
	}
	return buckets
}

// MayMatch reports whether a grid with the given buckets can hold a match.
func (q *Query) MayMatch(buckets []string) bool {
	return !slices.ContainsFunc(q.clauses, func(cl clause) bool { return cl.bucket != "" && !slices.Contains(buckets, cl.bucket) })
}

// Queries compiles each distinct request once. The zero value is ready; it is not for concurrent use.
type Queries struct{ known map[string]*Query }

// Compile is Compile with a memory.
func (qs *Queries) Compile(needs *wire.Needs) (*Query, error) {
	key := string(wire.Marshal(needs))
	if q := qs.known[key]; q != nil {
		return q, nil
	}
	if qs.known == nil || len(qs.known) > 4096 {
		qs.known = map[string]*Query{}
	}
	q, err := Compile(needs)
	qs.known[key] = q
	return q, err
}

// Refusal says why a worker will not run the query's tasks for an owner, or returns "".
func (q *Query) Refusal(worker, owner peer.ID, ad *wire.Ad) string {
	switch {
	case ad.Paused:
		return "it is paused"
	case worker == owner && !q.kept:
		return ""
	case ad.Closed != "":
		return ad.Closed
	case len(ad.Serves) > 0 && worker != owner && !slices.Contains(wire.PeerIDs(ad.Serves), owner):
		return "it serves only certain nodes"
	case q.native && ad.Sandbox == "none" && !slices.Contains(ad.Runtimes, Native):
		return "it has no sandbox for native commands"
	}
	return ""
}
