package discovery

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// Query is a request, compiled: clauses that must all hold, and a rank. It is safe for concurrent use.
type Query struct {
	needs   *wire.Needs
	clauses []*clause
	rank    *expr.Expr
	buckets []string
}

// A clause is an expression, or one of the needs that flags state, which is cheaper to compile and to test.
type clause struct {
	text string
	*expr.Expr
	pass func(*Candidate) bool
	// atom is the clause as one, if it is. Attribute is the column that it is about, if there is one.
	atom      *expr.Atom
	attribute string
}

func (cl *clause) holds(c *Candidate) bool {
	if cl.Expr != nil {
		return cl.Value(c.Value) == true
	}
	return cl.pass(c)
}

func (cl *clause) uses(attributes []string) bool {
	return slices.Contains(attributes, cl.attribute) || cl.Uses(attributes...)
}

// possible reports whether the clause could hold, if only some atoms can.
func (cl *clause) possible(can func(*expr.Atom) bool) bool {
	if cl.Expr != nil {
		return cl.Possible(can)
	}
	return cl.atom == nil || can(cl.atom)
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
		AllowGuests: spec.AllowGuests, Level: int32(spec.Level()), Ontology: spec.Ontology,
	}
}

// maxClauses bounds a requirement's, and the shares that a request names.
const maxClauses = 64

// maxNeeds has room for all that a request may hold.
const maxNeeds = 2 * ontology.MaxExtension

// Compile prepares a query. Its errors are fit for the user who wrote the expressions.
// Needs with a runtime are a job's; the others only look.
func Compile(needs *wire.Needs) (*Query, error) {
	if needs == nil {
		needs = new(wire.Needs)
	}
	if len(needs.Shares) > maxClauses || len(needs.Program) > expr.MaxText || len(needs.Qos)+len(needs.Runtime)+len(needs.Os)+len(needs.Arch) > expr.MaxText {
		return nil, fmt.Errorf("a request has at most %d shares, and names of %d bytes", maxClauses, expr.MaxText)
	}
	q := &Query{needs: needs}
	q.addNeeds()
	if strings.TrimSpace(needs.Require+needs.Rank) != "" {
		if err := q.addExpressions(); err != nil {
			return nil, err
		}
	}
	if proto.Size(needs) > maxNeeds {
		return nil, fmt.Errorf("a request has at most %s", job.Size(maxNeeds))
	}
	for _, cl := range q.clauses {
		if b := bucket(cl.atom); b != "" && !slices.Contains(q.buckets, b) {
			q.buckets = append(q.buckets, b)
		}
	}
	return q, nil
}

func (q *Query) addNeeds() {
	needs := q.needs
	minimum := func(attribute string, want float64, note string) {
		if want > 0 {
			value := attributes[attribute].value
			q.clauses = append(q.clauses, &clause{
				text: attribute + " >= " + show(attribute, want) + note, attribute: attribute, atom: &expr.Atom{Column: attribute, Op: expr.AtLeast, Bound: want},
				pass: func(c *Candidate) bool { return value(c).(float64) >= want },
			})
		}
	}
	equal := func(attribute, want string) {
		if want != "" {
			q.clauses = append(q.clauses, &clause{
				text: fmt.Sprintf("%s == %q (for the program sent)", attribute, want), attribute: attribute,
				atom: &expr.Atom{Column: attribute, Op: expr.OneOf, Values: []any{want}}, pass: func(c *Candidate) bool { return c.Value(attribute) == want },
			})
		}
	}
	holds := func(text, attribute string, pass func(*wire.Ad) bool) {
		q.clauses = append(q.clauses, &clause{text: text, attribute: attribute, pass: func(c *Candidate) bool { return pass(c.Ad) }})
	}
	r := needs.Resources
	minimum("cpus", float64(r.GetCpus()), "")
	minimum("memory", float64(r.GetMemory()), "")
	minimum("disk", float64(r.GetDisk()), "")
	// A worker holds inputs twice: in its cache, and in the task's directory.
	minimum("disk", 2*float64(needs.InputBytes), " (twice the inputs)")
	minimum("gpus", float64(r.GetGpus()), "")
	minimum("trust", needs.MinTrust, "")
	minimum("level", float64(needs.Level), "")
	equal("os", needs.Os)
	equal("arch", needs.Arch)
	if runtime := needs.Runtime; runtime != "" && runtime != Native {
		holds(fmt.Sprintf("%q in runtimes", runtime), "runtimes", func(ad *wire.Ad) bool { return slices.Contains(ad.Runtimes, runtime) })
	}
	if needs.Network {
		holds("its volunteer allows --network", "", func(ad *wire.Ad) bool { return ad.Network != "" })
	}
	for _, name := range needs.Shares {
		holds(fmt.Sprintf("%q in shares", name), "shares", func(ad *wire.Ad) bool { return slices.Contains(ShareNames(ad), name) })
	}
	if program := needs.Program; program != "" {
		holds(fmt.Sprintf("%q is installed", program), "", func(ad *wire.Ad) bool { return hasProgram(ad, needs.Shares, program) })
	}
}

func (q *Query) addExpressions() error {
	o, err := ontology.Extended(q.needs.Ontology)
	if err != nil {
		return fmt.Errorf("bad ontology: %w", err)
	}
	if strings.TrimSpace(q.needs.Require) != "" {
		if q.clauses, err = addClauses(q.clauses, Language, q.needs.Require, o); err != nil {
			return fmt.Errorf("bad requirement: %w", err)
		}
	}
	if strings.TrimSpace(q.needs.Rank) != "" {
		if q.rank, err = Language.Compile(q.needs.Rank, expr.Number, o); err != nil {
			return fmt.Errorf("bad rank: %w", err)
		}
	}
	if q.needs.Runtime != "" && q.uses(passing) {
		return fmt.Errorf("%s change with every task, and are for 'peergrid find'; a job waits for room by itself", strings.Join(passing, " and "))
	}
	return nil
}

// addClauses adds those of a condition to a list, and refuses one that cannot hold together with another there.
func addClauses(clauses []*clause, l *expr.Language, condition string, o *ontology.Ontology) ([]*clause, error) {
	parts, err := l.Split(condition, o)
	if err != nil {
		return nil, err
	}
	if len(parts) > maxClauses {
		return nil, fmt.Errorf("%d clauses are over the limit of %d", len(parts), maxClauses)
	}
	cost := 0.0
	for _, part := range parts {
		e, err := l.Compile(part.Text, expr.Flag, o)
		if err != nil {
			return nil, err
		}
		if cost += e.Cost; cost > expr.MaxCost {
			return nil, expr.ErrCostly
		}
		cl := &clause{text: part.Text, Expr: e, atom: e.Atom()}
		if part.Rule != "" {
			cl.text += " (for " + part.Rule + ")"
		}
		if len(e.Columns) == 1 {
			cl.attribute = e.Columns[0]
		}
		if cl.excludes(cl) {
			return nil, fmt.Errorf("`%s` contradicts itself, so it can never hold", cl.text)
		}
		if at := slices.IndexFunc(clauses, cl.excludes); at >= 0 {
			return nil, fmt.Errorf("`%s` contradicts `%s`, so they can never both hold", clauses[at].text, cl.text)
		}
		clauses = append(clauses, cl)
	}
	return clauses, nil
}

func (cl *clause) excludes(other *clause) bool {
	return !cl.possible(func(a *expr.Atom) bool { return other.possible(func(b *expr.Atom) bool { return !a.Excludes(b) }) })
}

// Match reports whether every clause holds. It uses no index.
func (q *Query) Match(c Candidate) bool {
	return !slices.ContainsFunc(q.clauses, func(cl *clause) bool { return !cl.holds(&c) })
}

// Unmet names a clause that a worker's own ad fails, or returns "". It skips those that only others can judge.
func (q *Query) Unmet(ad *wire.Ad) string {
	c := &Candidate{Ad: ad}
	for _, cl := range q.clauses {
		if !cl.uses(subjective) && !cl.uses([]string{"id"}) && !cl.holds(c) {
			return cl.text
		}
	}
	return ""
}

func (q *Query) uses(attributes []string) bool {
	return q.rank.Uses(attributes...) || slices.ContainsFunc(q.clauses, func(cl *clause) bool { return cl.uses(attributes) })
}

// UsesTrust reports whether the answer depends on the asker's opinions.
func (q *Query) UsesTrust() bool { return q.uses(subjective) }

// lowestRank is for an ad that lacks what the rank asks about. It is finite, since JSON has no infinity.
const lowestRank = -math.MaxFloat32

func finite(rank float64) float64 {
	switch {
	case !(rank > lowestRank):
		return lowestRank
	case rank > -lowestRank:
		return -lowestRank
	}
	return rank
}

// score evaluates a rank. True counts as 1.
func score(rank *expr.Expr, row expr.Row) float64 {
	if rank == nil {
		return 0
	}
	switch value := rank.Value(row).(type) {
	case float64:
		return finite(value)
	case bool:
		if value {
			return 1
		}
		return 0
	}
	return lowestRank
}

// Rank is greater for a better match.
func (q *Query) Rank(c Candidate) float64 { return score(q.rank, c.Value) }

// Degree says whether a match is exactly of the classes that were asked for, or more specific.
func (q *Query) Degree(c Candidate) (worst ontology.Degree) {
	for _, cl := range q.clauses {
		if cl.asksClass() {
			worst = max(worst, cl.atom.Degree(c.Value))
		}
	}
	return worst
}

func (cl *clause) asksClass() bool { return cl.atom != nil && cl.atom.Op == expr.IsA && !cl.atom.Not }

// Cost bounds the steps that the query takes for one node.
func (q *Query) Cost() (steps float64) {
	for _, cl := range q.clauses {
		if steps++; cl.Expr != nil {
			steps += cl.Cost
		}
	}
	if q.rank != nil {
		steps += q.rank.Cost
	}
	return steps
}

// And joins two conditions, either of which may be empty.
func And(a, b string) string {
	if strings.TrimSpace(a) == "" || strings.TrimSpace(b) == "" {
		return strings.TrimSpace(a + b)
	}
	return "(" + a + "\n) && (" + b + "\n)" // A line may end in a comment.
}

// Minimums is the condition that a node lends at least what the limits ask for.
func Minimums(l job.Limits) string {
	var clauses []string
	for i, want := range []float64{float64(l.CPUs), float64(l.Memory), float64(l.Disk), float64(l.GPUs), l.MinTrust} {
		if attribute := [...]string{"cpus", "memory", "disk", "gpus", "trust"}[i]; want > 0 {
			clauses = append(clauses, attribute+" >= "+literal(attribute, want, true))
		}
	}
	return strings.Join(clauses, " && ")
}
