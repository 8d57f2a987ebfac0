package expr

import (
	"math"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"

	"github.com/peergrid/peergrid/discovery/ontology"
)

// Op is what an Atom tests.
type Op int

// The tests. Each of the first four is the mirror image of its neighbour, and the negation of the one across.
const (
	Less Op = iota
	Greater
	AtMost
	AtLeast
	// OneOf is == or in, and Holds asks a list for an item.
	OneOf
	Holds
	IsA
)

// Atom is a test of one column against constants. Indexes and the search for contradictions work on these.
type Atom struct {
	// Column is, for IsA, the receiver as it was written.
	Column string
	Op     Op
	// Not negates OneOf, Holds and IsA.
	Not bool
	// Bound is for the comparisons, and Values for OneOf and Holds.
	Bound  float64
	Values []any

	class class
	// subject is the column that IsA reads.
	subject string
}

// shape is a condition as far as it is made of atoms. The zero value stands for one that is not understood.
type shape struct {
	atom     *Atom
	all, any []shape
}

var comparisons = map[string]Op{operators.Less: Less, operators.Greater: Greater, operators.LessEquals: AtMost, operators.GreaterEquals: AtLeast}

func (e *Expr) shapeOf(node ast.Expr, negated bool) shape {
	call := node.AsCall()
	switch function := call.FunctionName(); function {
	case operators.LogicalNot:
		return e.shapeOf(call.Args()[0], !negated)
	case operators.LogicalAnd, operators.LogicalOr:
		sides := []shape{e.shapeOf(call.Args()[0], negated), e.shapeOf(call.Args()[1], negated)}
		if (function == operators.LogicalAnd) != negated {
			return shape{all: sides}
		}
		return shape{any: sides}
	}
	a := e.atomOf(node)
	if a != nil && negated {
		if a.Op < OneOf {
			a.Op = AtLeast - a.Op
		} else {
			a.Not = !a.Not
		}
	}
	return shape{atom: a}
}

func (e *Expr) atomOf(node ast.Expr) *Atom {
	call := node.AsCall()
	if name := e.column(node); name != "" && e.language.Kinds[name] == Flag {
		return &Atom{Column: name, Op: OneOf, Values: []any{true}}
	}
	if call.FunctionName() == isA && e.column(call.Target()) != "" {
		name := e.column(call.Target())
		return &Atom{Column: strings.TrimPrefix(name, Subject("")), Op: IsA, class: call.Args()[0].AsLiteral().(class), subject: name}
	}
	if len(call.Args()) != 2 || call.IsMemberFunction() {
		return nil
	}
	for i, side := range call.Args() {
		name, other := e.column(side), call.Args()[1-i]
		if name == "" {
			continue
		}
		a := &Atom{Column: name, Op: OneOf, Not: call.FunctionName() == operators.NotEquals}
		constants := []ast.Expr{other}
		op, compares := comparisons[call.FunctionName()]
		switch in := call.FunctionName() == operators.In; {
		case compares:
			var ok bool
			if a.Bound, ok = e.constant(other).(float64); ok && !math.IsNaN(a.Bound) {
				a.Op = op ^ Op(i)
				return a
			}
			return nil
		case in && i == 0 && other.AsList().Size() > 0:
			constants = other.AsList().Elements()
		case in && i == 1 && e.language.Kinds[name] == List:
			a.Op = Holds
		case call.FunctionName() != operators.Equals && !a.Not:
			return nil
		}
		for _, constant := range constants {
			a.Values = append(a.Values, e.constant(constant))
		}
		if !slices.Contains(a.Values, nil) {
			return a
		}
	}
	return nil
}

// constant is the value of a subtree that reads no column, or nil.
func (e *Expr) constant(node ast.Expr) any {
	if node.Kind() == ast.LiteralKind {
		return plain(node.AsLiteral())
	}
	if kind := e.tree.GetType(node.ID()).Kind(); kind == types.ListKind || len(e.reads(node)) > 0 {
		return nil
	}
	return e.part(node)(func(string) any { return nil })
}

// Atom is the whole expression as one, or nil.
func (e *Expr) Atom() *Atom { return e.shape.atom }

// Possible reports whether the condition could hold, if only those atoms can that possible accepts.
func (e *Expr) Possible(possible func(*Atom) bool) bool { return e.shape.possible(possible) }

func (s shape) possible(possible func(*Atom) bool) bool {
	switch {
	case s.atom != nil:
		return possible(s.atom)
	case s.all != nil:
		return s.all[0].possible(possible) && s.all[1].possible(possible)
	case s.any != nil:
		return s.any[0].possible(possible) || s.any[1].possible(possible)
	}
	return true
}

// Accepts reports whether a single value passes the test. For IsA it is a description.
func (a *Atom) Accepts(value any) bool {
	n, _ := value.(float64)
	switch a.Op {
	case Less:
		return n < a.Bound
	case Greater:
		return n > a.Bound
	case AtMost:
		return n <= a.Bound
	case AtLeast:
		return n >= a.Bound
	case IsA:
		text, _ := value.(string)
		return a.class.degree(text).Meets() != a.Not
	}
	return slices.Contains(a.Values, value) != a.Not
}

// Reads names the column that the atom's answer depends on.
func (a *Atom) Reads() string {
	if a.Op == IsA {
		return a.subject
	}
	return a.Column
}

// Degree is how well a row meets an IsA.
func (a *Atom) Degree(row Row) ontology.Degree {
	description, _ := row.Column(a.subject).(string)
	return a.class.degree(description)
}

// Excludes reports whether no row can pass both tests.
func (a *Atom) Excludes(b *Atom) bool {
	return a.Column == b.Column && (a.excludes(b) || b.excludes(a))
}

func (a *Atom) excludes(b *Atom) bool {
	switch {
	case a.Op == Holds || b.Op == Holds:
		return a.Op == b.Op && a.Not != b.Not && a.Values[0] == b.Values[0]
	case a.Not:
		return false
	case a.Op == OneOf && b.Op == IsA:
		// The subject may say more than this one attribute does.
		return !slices.ContainsFunc(a.Values, func(value any) bool {
			text, _ := value.(string)
			if b.Not {
				return !b.class.degree(text).Meets()
			}
			return !slices.ContainsFunc(b.class.ontology.Classify(text, b.class.Class), b.class.Excludes)
		})
	case a.Op == OneOf:
		return !slices.ContainsFunc(a.Values, b.Accepts)
	case a.Op == IsA && b.Op == IsA && b.Not:
		return a.class.IsA(b.class.Class)
	case a.Op == IsA && b.Op == IsA:
		return a.class.Excludes(b.class.Class)
	case (a.Op == Greater || a.Op == AtLeast) && (b.Op == Less || b.Op == AtMost):
		return !a.Accepts(b.Bound) || !b.Accepts(a.Bound)
	}
	return false
}
