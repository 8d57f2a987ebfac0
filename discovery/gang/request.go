// Package gang picks nodes for a request that wants several at once: parts with their own needs, constraints between
// the members, and constraints on their sums. It is pure. Holding and starting what it picks is left to the owner.
package gang

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// Request is a gang, compiled. It is safe for concurrent use.
type Request struct {
	// Parts are in the gang's order.
	Parts []Part

	base        *wire.Needs
	ontology    *ontology.Ontology
	constraints []*constraint
}

// Part is a job.Part with the job's needs worked in.
type Part struct {
	job.Part
	// Needs are each member's.
	Needs *wire.Needs
	query *discovery.Query
}

// Compile prepares a gang whose members all have the given needs, but for what their parts say.
// Its errors are fit for the user who wrote it.
func Compile(g *job.Gang, base *wire.Needs) (*Request, error) {
	if err := g.Validate(); err != nil {
		return nil, err
	}
	if _, err := discovery.Compile(base); err != nil {
		return nil, err
	}
	r := &Request{base: base}
	var err error
	if r.ontology, err = ontology.Extended(base.Ontology); err != nil {
		return nil, fmt.Errorf("bad ontology: %w", err)
	}
	for _, p := range g.AllParts() {
		part := Part{Part: p, Needs: proto.CloneOf(base)}
		all := base.GetResources()
		part.Needs.Resources = &wire.Resources{
			Cpus: cmp.Or(int32(p.CPUs), all.GetCpus()), Memory: cmp.Or(int64(p.Memory), all.GetMemory()),
			Disk: cmp.Or(int64(p.Disk), all.GetDisk()), Gpus: cmp.Or(int32(p.GPUs), all.GetGpus()),
		}
		if p.Count > 0 {
			part.Needs.Resources.Cpus = max(1, part.Needs.Resources.Cpus)
		}
		// On its own first, so that a message quotes the user's own text.
		if _, err = discovery.Compile(&wire.Needs{Require: p.Require, Ontology: base.Ontology}); err == nil {
			part.Needs.Require, part.Needs.Rank = discovery.And(base.Require, p.Require), cmp.Or(p.Rank, base.Rank)
			part.query, err = discovery.Compile(part.Needs)
		}
		if err != nil {
			return nil, fmt.Errorf("in the part %s: %w", p.Name, err)
		}
		r.Parts = append(r.Parts, part)
	}
	for _, text := range g.Together {
		if err := r.addConstraints(text); err != nil {
			return nil, fmt.Errorf("bad constraint: %w", err)
		}
	}
	return r, r.checkTotals()
}

// Search asks the network for every node that some part could use.
func (r *Request) Search() *wire.Search {
	needs := proto.CloneOf(r.base)
	needs.Rank, needs.Resources = "", proto.CloneOf(r.Parts[0].Needs.Resources)
	var each []string
	for _, p := range r.Parts {
		least, own := needs.Resources, p.Needs.Resources
		least.Cpus, least.Memory, least.Disk, least.Gpus = min(least.Cpus, own.Cpus), min(least.Memory, own.Memory), min(least.Disk, own.Disk), min(least.Gpus, own.Gpus)
		each = append(each, "("+cmp.Or(strings.TrimSpace(p.Require), "true")+"\n)")
	}
	// Together they may be over the limits for one expression. The solver checks each anyway.
	narrow := proto.CloneOf(needs)
	narrow.Require = discovery.And(needs.Require, strings.Join(each, " || "))
	if _, err := discovery.Compile(narrow); err == nil {
		needs = narrow
	}
	return &wire.Search{Needs: needs, WholeNetwork: true, Trips: slices.ContainsFunc(r.constraints, func(c *constraint) bool { return c.form == latency })}
}

// parts is a set of them, with a bit for each.
type parts uint32

func (s parts) has(part int) bool { return s>>part&1 != 0 }

type form int

const (
	// Each member passes a test: min(x) >= 4.
	each form = iota
	// A sum over the nodes reaches a bound. Sums, counts, means and max(x) >= 4 all come to this.
	total
	// Each member on the left stands so to each other one on the right: same(x), distinct(x), a.x < b.x.
	pair
	latency
)

// constraint is one thing that must hold of a gang.
type constraint struct {
	text string
	form form
	// on are the parts that it is about, and value is what it reads of their nodes. With a pair, these are for the left side.
	on    parts
	value *expr.Expr
	// op compares with bound, or with the right side.
	op      string
	bound   float64
	against parts
	other   *expr.Expr
	// weigh is what a node with some value adds to a total. For each, it is negative if the node fails.
	weigh func(float64) float64
	// function is the one that the text calls.
	function string
}

const forms = "same(site), distinct(name), sum(memory) >= 512*GiB, count() <= 6, latency() <= 5*ms, min(speed) > 1 or, for parts a and b, a.site == b.site"

var mirrored = map[string]string{"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}

func (r *Request) addConstraints(text string) error {
	clauses, err := discovery.Language.Split(text, r.ontology)
	if err != nil {
		return err
	}
	for _, clause := range clauses {
		if err := r.addConstraint(clause.Text); err != nil {
			return err
		}
	}
	if len(r.constraints) > 64 {
		return fmt.Errorf("%d are over the limit of 64", len(r.constraints))
	}
	return nil
}

func (r *Request) addConstraint(text string) error {
	l, c := discovery.Language, &constraint{text: text}
	function, sides, err := l.Call(text, r.ontology)
	if err != nil {
		return err
	}
	if op := map[string]string{"same": "==", "distinct": "!="}[function]; op != "" && len(sides) > 0 {
		c.form, c.op, c.function = pair, op, function
		err := r.readArguments(c, sides, expr.Any)
		c.against, c.other, r.constraints = c.on, c.value, append(r.constraints, c)
		return err
	}
	if c.op = strings.Trim(function, "_"); mirrored[c.op] == "" {
		return fmt.Errorf("`%s` is not one of the forms %s", text, forms)
	}
	for i, side := range sides {
		function, arguments, _ := l.Call(side, r.ontology) // It has been parsed as part of the whole.
		if slices.Contains([]string{"sum", "avg", "min", "max", "count", "latency"}, function) {
			if c.function = function; i == 1 {
				c.op = mirrored[c.op]
			}
			return r.addAggregate(c, arguments, sides[1-i])
		}
	}
	c.form, r.constraints = pair, append(r.constraints, c)
	if c.on, c.value, err = r.readSide(text, sides[0]); err == nil {
		c.against, c.other, err = r.readSide(text, sides[1])
	}
	return err
}

func (r *Request) names() (names []string) {
	for _, p := range r.Parts {
		names = append(names, p.Name)
	}
	return names
}

func (r *Request) readSide(text, side string) (parts, *expr.Expr, error) {
	plain, named, err := discovery.Language.Unqualify(side, r.names(), r.ontology)
	if err != nil || len(named) != 1 {
		return 0, nil, cmp.Or(err, fmt.Errorf("each side of `%s` must be about one of the parts %s; the forms are %s", text, strings.Join(r.names(), ", "), forms))
	}
	value, err := discovery.Language.Compile(plain, expr.Any, r.ontology)
	return 1 << slices.Index(r.names(), named[0]), value, err
}

// readArguments takes a function's value, if it has one, and then the names of the parts that it is about.
func (r *Request) readArguments(c *constraint, arguments []string, want expr.Kind) error {
	var named []string
	if c.function != "count" && c.function != "latency" {
		if len(arguments) == 0 {
			return fmt.Errorf("`%s` lacks an attribute, as in %s(memory)", c.text, c.function)
		}
		plain, prefixes, err := discovery.Language.Unqualify(arguments[0], r.names(), r.ontology)
		if err == nil {
			c.value, err = discovery.Language.Compile(plain, want, r.ontology)
		}
		if named, arguments = prefixes, arguments[1:]; err != nil {
			return err
		}
	}
	for _, name := range append(named, arguments...) {
		at := slices.Index(r.names(), name)
		if at < 0 {
			return fmt.Errorf("`%s` names the part %s, and the parts are %s", c.text, name, strings.Join(r.names(), ", "))
		}
		c.on |= 1 << at
	}
	c.on = cmp.Or(c.on, 1<<len(r.Parts)-1)
	return nil
}

func (r *Request) addAggregate(c *constraint, arguments []string, limit string) error {
	bound, err := discovery.Language.Compile(limit, expr.Number, r.ontology)
	if err != nil {
		return err
	}
	var constant bool
	if c.bound, constant = bound.Value(func(string) any { return nil }).(float64); !constant || c.op == "!=" {
		return fmt.Errorf("`%s` must compare %s with a number, by <, <=, ==, >= or >", c.text, c.function)
	}
	if err := r.readArguments(c, arguments, expr.Number); err != nil {
		return err
	}
	if c.function == "latency" {
		if c.form, c.against, r.constraints = latency, c.on, append(r.constraints, c); c.op[0] != '<' || c.bound > 2 {
			return fmt.Errorf("`%s` must give the longest round trip, as in latency() <= 5*ms", c.text)
		}
		return nil
	}
	ops := []string{c.op}
	if c.op == "==" {
		ops = []string{">=", "<="}
	}
	for _, op := range ops {
		r.constraints = append(r.constraints, c.asLowerBound(op))
	}
	return nil
}

// asLowerBound restates an aggregate as a test of each member, or as a sum of weights that must reach a bound.
func (c constraint) asLowerBound(op string) *constraint {
	limit, sign := c.bound, 1.0
	if op[0] == '<' {
		sign = -1
	}
	passes := func(x float64) float64 {
		if compare(op, x, limit) {
			return 1
		}
		return 0
	}
	c.form, c.op = total, ">"+op[1:]
	switch {
	case c.function == "avg":
		c.weigh, c.bound = func(x float64) float64 { return sign * (x - limit) }, 0
	case c.function == "sum" || c.function == "count":
		c.weigh, c.bound = func(x float64) float64 { return sign * x }, sign*limit
	case (c.function == "min") == (sign > 0):
		c.form, c.weigh = each, func(x float64) float64 { return passes(x) - 1 }
	default:
		c.weigh, c.op, c.bound = passes, ">=", 1
	}
	return &c
}

func compare[T cmp.Ordered](op string, a, b T) bool {
	switch op {
	case "<":
		return a < b
	case "<=":
		return a <= b
	case ">":
		return a > b
	case ">=":
		return a >= b
	}
	return (a == b) == (op == "==")
}

// checkTotals refuses bounds on the number of nodes that exclude each other or the parts.
func (r *Request) checkTotals() error {
	for _, most := range r.constraints {
		if most.function != "count" || most.weigh(1) > 0 {
			continue
		}
		least := 0
		for i, p := range r.Parts {
			if most.on.has(i) {
				least += p.Nodes
			}
		}
		if !compare(most.op, -float64(max(least, 1)), most.bound) {
			return fmt.Errorf("`%s` contradicts the parts, which need at least %d", most.text, max(least, 1))
		}
		for _, c := range r.constraints {
			if c.function == "count" && c.weigh(1) > 0 && c.on&^most.on == 0 && (!compare(most.op, -c.bound, most.bound) || !compare(c.op, -most.bound, c.bound)) {
				return fmt.Errorf("`%s` contradicts `%s`, so they can never both hold", c.text, most.text)
			}
		}
	}
	return nil
}
