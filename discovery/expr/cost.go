package expr

import (
	"errors"
	"fmt"
	"regexp/syntax"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

// The cost of an expression is bounded before it runs, since CEL's own metering makes every evaluation three times slower.
const (
	// MaxCost bounds the steps for one row.
	MaxCost = 20_000
	// The bound holds for rows with at most MaxItems in a list or map, and MaxText bytes in a text.
	MaxItems, MaxText = 64, 256

	bytesPerStep = 128
)

// ErrCostly refuses an expression that could take too long.
var ErrCostly = fmt.Errorf("it could take over the limit of %d steps for one node; use fewer nested loops, or shorter lists and patterns", MaxCost)

// bulk bounds a value: the items in it, and the bytes of its text or of each item's.
type bulk struct{ items, bytes float64 }

// scales weigh an expression.
type scales struct {
	*Expr
	variables map[string]bulk
	err       error
}

func (e *Expr) weigh() error {
	s := scales{Expr: e, variables: map[string]bulk{}}
	if e.Cost, _ = s.weigh(e.tree.Expr()); s.err == nil && !(e.Cost <= MaxCost) {
		return ErrCostly
	}
	return s.err
}

func (s *scales) weigh(node ast.Expr) (steps float64, size bulk) {
	switch node.Kind() {
	case ast.LiteralKind:
		switch value := node.AsLiteral().(type) {
		case types.String:
			size.bytes = float64(len(value))
		case types.Bytes:
			size.bytes = float64(len(value))
		}
	case ast.IdentKind:
		size = s.variables[node.AsIdent()]
		if s.column(node) != "" {
			size = bulk{MaxItems, MaxText}
		}
	case ast.SelectKind:
		steps, size = s.weigh(node.AsSelect().Operand())
	case ast.CallKind:
		steps, size = s.call(node.AsCall())
	case ast.ComprehensionKind:
		steps, size = s.loop(node.AsComprehension())
	default:
		for _, child := range ast.NavigateExpr(s.tree, node).Children() {
			more, item := s.weigh(child)
			if item.items > 0 {
				// Lists that share their parts can double in depth at no cost, and then take ages to compare.
				s.err = errors.New("a list cannot hold lists")
			}
			steps, size = steps+more, bulk{size.items + 1, max(size.bytes, item.bytes)}
		}
	}
	switch s.tree.GetType(node.ID()).Kind() {
	case types.BoolKind, types.DoubleKind, types.IntKind, types.TimestampKind:
		size = bulk{}
	case types.StringKind:
		size.items = 0
	}
	return steps + 1, size
}

func (s *scales) call(call ast.CallExpr) (steps float64, size bulk) {
	arguments := call.Args()
	if call.IsMemberFunction() {
		arguments = append([]ast.Expr{call.Target()}, arguments...)
	}
	var sizes []bulk
	for _, argument := range arguments {
		more, each := s.weigh(argument)
		steps, size, sizes = steps+more, bulk{size.items + each.items, size.bytes + each.bytes}, append(sizes, each)
	}
	switch call.FunctionName() {
	case overloads.Matches:
		return steps + s.pattern(arguments[1])*(1+sizes[0].bytes/(bytesPerStep/2)), size
	case overloads.TypeConvertString:
		size.bytes += 32
	case overloads.TypeConvertTimestamp:
		s.err = errors.New("there are no timestamps") // Their time zones are read from the disk.
	case isA:
		steps += 20 + size.bytes/8
	case operators.Index:
		size.items = 0
	case operators.In:
		return steps + (1+size.items)*(1+sizes[0].bytes/bytesPerStep), size
	}
	return steps + (1+size.items)*size.bytes/bytesPerStep + size.items, size
}

// pattern counts the instructions of a regular expression.
func (s *scales) pattern(node ast.Expr) float64 {
	text, ok := node.AsLiteral().(types.String)
	if !ok {
		s.err = errors.New(`matches takes a pattern in quotes, as in name.matches("^lab")`)
		return 0
	}
	parsed, err := syntax.Parse(string(text), syntax.Perl)
	if err != nil {
		s.err = err
		return 0
	}
	var count func(*syntax.Regexp) float64
	count = func(re *syntax.Regexp) float64 {
		n := 1.0
		if re.Op == syntax.OpLiteral {
			n = float64(len(re.Rune))
		}
		for _, sub := range re.Sub {
			n += count(sub)
		}
		return n * float64(max(1, re.Min, re.Max))
	}
	return count(parsed)
}

func (s *scales) loop(loop ast.ComprehensionExpr) (steps float64, size bulk) {
	name := loop.IterVar()
	_, nested := s.variables[name]
	if _, unit := units[name]; unit || nested || s.column(ast.NewExprFactory().NewIdent(0, name)) != "" {
		s.err = fmt.Errorf("the name %s is taken; give the loop's variable another", name)
	}
	steps, over := s.weigh(loop.IterRange())
	s.variables[name] = bulk{bytes: over.bytes}
	condition, _ := s.weigh(loop.LoopCondition())
	step, added := s.weigh(loop.LoopStep())
	delete(s.variables, name)
	return steps + over.items*(condition+step), bulk{over.items, added.bytes}
}
