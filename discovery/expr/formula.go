package expr

import (
	"math"
	"math/bits"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

func (p plan) formula(node ast.Expr) formula {
	call, out := node.AsCall(), new(block)
	function, arguments := call.FunctionName(), call.Args()
	switch {
	case p.is(types.BoolKind, node):
		return choose(p.test(node), fixed(1), fixed(0))
	case p.column(node) != "":
		c := p.table.numberColumn(p.column(node))
		return func(at int, wanted uint64) (*block, uint64) { return &c.blocks[at], wanted & c.present[at] }
	case p.constant(node) != nil:
		if n, ok := p.constant(node).(float64); ok {
			return fixed(n)
		}
	case function == operators.Conditional && p.is(types.DoubleKind, arguments[1:]...):
		return choose(p.test(arguments[0]), p.formula(arguments[1]), p.formula(arguments[2]))
	case function == operators.Negate && p.is(types.DoubleKind, arguments...):
		return arithmetic(operators.Multiply, fixed(-1), p.formula(arguments[0]))
	case (function == operators.Add || function == operators.Subtract || function == operators.Multiply || function == operators.Divide) && p.is(types.DoubleKind, arguments...):
		return arithmetic(function, p.formula(arguments[0]), p.formula(arguments[1]))
	case function == overloads.TypeConvertDouble:
		if whole := p.integer(arguments[0]); whole != nil {
			return whole
		}
	}
	evaluate := p.interpret(node)
	codes, count := p.groups(node)
	known, values := make([]uint8, count), make([]float64, count)
	return func(at int, wanted uint64) (_ *block, ok uint64) {
		for ; wanted != 0; wanted &= wanted - 1 {
			i := bits.TrailingZeros64(wanted)
			row := at*blockSize + i
			if codes != nil && known[codes[row]] != 0 {
				out[i], ok = values[codes[row]], ok|uint64(known[codes[row]]&isTrue)<<i
				continue
			}
			n, has := evaluate(row).(float64)
			if out[i], ok = n, ok|bit(has)<<i; codes != nil {
				values[codes[row]], known[codes[row]] = n, uint8(tried|isTrue*bit(has))
			}
		}
		return out, ok
	}
}

func fixed(n float64) formula {
	out := new(block)
	for i := range out {
		out[i] = n
	}
	return func(_ int, wanted uint64) (*block, uint64) { return out, wanted }
}

func choose(condition test, then, otherwise formula) formula {
	out := new(block)
	return func(at int, wanted uint64) (*block, uint64) {
		yes, no := condition(at, wanted)
		first, ok := then(at, yes)
		second, alsoOK := otherwise(at, no)
		for *out = *second; yes != 0; yes &= yes - 1 {
			i := bits.TrailingZeros64(yes)
			out[i] = first[i]
		}
		return out, ok | alsoOK
	}
}

func arithmetic(function string, left, right formula) formula {
	out := new(block)
	return func(at int, wanted uint64) (*block, uint64) {
		a, ok := left(at, wanted)
		b, ok := right(at, ok)
		switch function {
		case operators.Add:
			for i := range out {
				out[i] = a[i] + b[i]
			}
		case operators.Subtract:
			for i := range out {
				out[i] = a[i] - b[i]
			}
		case operators.Multiply:
			for i := range out {
				out[i] = a[i] * b[i]
			}
		default:
			for i := range out {
				out[i] = a[i] / b[i]
			}
		}
		return out, ok
	}
}

// integer is the formula for a number cut to an integer, or for a remainder of two such. It is nil for any other integer.
func (p plan) integer(node ast.Expr) formula {
	call, out := node.AsCall(), new(block)
	switch arguments := call.Args(); {
	case call.FunctionName() == overloads.TypeConvertInt && p.is(types.DoubleKind, arguments...):
		inner := p.formula(arguments[0])
		return func(at int, wanted uint64) (*block, uint64) {
			values, ok := inner(at, wanted)
			for i, n := range values {
				out[i] = float64(int64(n))
				ok &^= bit(!(math.Abs(n) < 1<<63)) << i
			}
			return out, ok
		}
	case call.FunctionName() == operators.Modulo:
		left, right := p.integer(arguments[0]), p.integer(arguments[1])
		if left == nil || right == nil {
			return nil
		}
		return func(at int, wanted uint64) (*block, uint64) {
			a, ok := left(at, wanted)
			b, ok := right(at, ok)
			for rest := ok; rest != 0; rest &= rest - 1 {
				if i := bits.TrailingZeros64(rest); b[i] == 0 {
					ok &^= 1 << i
				} else {
					out[i] = float64(int64(a[i]) % int64(b[i]))
				}
			}
			return out, ok
		}
	}
	return nil
}
