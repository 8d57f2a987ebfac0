package expr

import (
	"math"
	"math/bits"
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

// A plan evaluates an expression on a table. Logic, arithmetic and comparisons run on whole blocks. Any other subtree
// goes to CEL, once for each distinct value of what it reads.
type plan struct {
	*Expr
	table *Table
}

// A test says for which of a block's wanted rows a condition is true, and for which false. For the rest it is an error.
type test func(at int, wanted uint64) (yes, no uint64)

// A formula gives a block's numbers, and says which of the wanted rows have one. They last until its next call.
type formula func(at int, wanted uint64) (values *block, ok uint64)

// Filter removes from the set the rows for which the condition is not true.
func (e *Expr) Filter(t *Table, rows Set) {
	holds := plan{e, t}.test(e.tree.Expr())
	for at, wanted := range rows {
		if wanted != 0 {
			rows[at], _ = holds(at, wanted)
		}
	}
}

// Each gives the number for each row of the set, in order. True counts as 1, and an error as NaN.
func (e *Expr) Each(t *Table, rows Set, yield func(row int, value float64)) {
	compute := plan{e, t}.formula(e.tree.Expr())
	for at, wanted := range rows {
		if wanted == 0 {
			continue
		}
		values, ok := compute(at, wanted)
		for ; wanted != 0; wanted &= wanted - 1 {
			if i := bits.TrailingZeros64(wanted); ok>>i&1 != 0 {
				yield(at*blockSize+i, values[i])
			} else {
				yield(at*blockSize+i, math.NaN())
			}
		}
	}
}

func (p plan) is(kind types.Kind, nodes ...ast.Expr) bool {
	return !slices.ContainsFunc(nodes, func(node ast.Expr) bool { return p.tree.GetType(node.ID()).Kind() != kind })
}

func (p plan) test(node ast.Expr) test {
	call := node.AsCall()
	function, arguments := call.FunctionName(), call.Args()
	_, compares := comparisons[function]
	switch {
	case function == operators.LogicalNot:
		return not(p.test(arguments[0]))
	case function == operators.LogicalAnd:
		return both(p.test(arguments[0]), p.test(arguments[1]))
	case function == operators.LogicalOr:
		return not(both(not(p.test(arguments[0])), not(p.test(arguments[1]))))
	case function == operators.Conditional:
		condition, then, otherwise := p.test(arguments[0]), p.test(arguments[1]), p.test(arguments[2])
		return func(at int, wanted uint64) (uint64, uint64) {
			first, second := condition(at, wanted)
			yes, no := then(at, first)
			moreYes, moreNo := otherwise(at, second)
			return yes | moreYes, no | moreNo
		}
	case (compares || function == operators.Equals || function == operators.NotEquals) && p.is(types.DoubleKind, arguments...):
		return compare(function, p.formula(arguments[0]), p.formula(arguments[1]))
	case function == operators.In && p.is(types.DoubleKind, arguments[0]) && p.numberList(arguments[1]) != nil:
		return among(p.formula(arguments[0]), p.numberList(arguments[1]))
	}
	evaluate := p.textTest(node)
	if evaluate == nil {
		evaluate = p.interpret(node)
	}
	return p.lookUp(node, evaluate)
}

func not(inner test) test {
	return func(at int, wanted uint64) (uint64, uint64) {
		yes, no := inner(at, wanted)
		return no, yes
	}
}

// both is false if either side is, even if the other is an error.
func both(left, right test) test {
	return func(at int, wanted uint64) (uint64, uint64) {
		yes, no := left(at, wanted)
		if no == wanted {
			return 0, no
		}
		alsoYes, alsoNo := right(at, wanted&^no)
		return yes & alsoYes, no | alsoNo
	}
}

func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func compare(function string, left, right formula) test {
	switch function {
	case operators.Greater:
		return compare(operators.Less, right, left)
	case operators.GreaterEquals:
		return compare(operators.LessEquals, right, left)
	case operators.NotEquals:
		return not(compare(operators.Equals, left, right))
	}
	return func(at int, wanted uint64) (yes, no uint64) {
		a, ok := left(at, wanted)
		b, ok := right(at, ok)
		switch function {
		case operators.Less:
			for i := blockSize - 1; i >= 0; i-- {
				yes = yes<<1 | bit(a[i] < b[i])
			}
		case operators.LessEquals:
			for i := blockSize - 1; i >= 0; i-- {
				yes = yes<<1 | bit(a[i] <= b[i])
			}
		default:
			for i := blockSize - 1; i >= 0; i-- {
				yes = yes<<1 | bit(a[i] == b[i])
			}
		}
		return yes & ok, ok &^ yes
	}
}

// numberList is a list of constant numbers, or nil.
func (p plan) numberList(node ast.Expr) (list []float64) {
	for _, element := range node.AsList().Elements() {
		n, ok := p.constant(element).(float64)
		if !ok {
			return nil
		}
		list = append(list, n)
	}
	return list
}

func among(item formula, list []float64) test {
	return func(at int, wanted uint64) (yes, no uint64) {
		values, ok := item(at, wanted)
		for _, n := range list {
			var equal uint64
			for i := blockSize - 1; i >= 0; i-- {
				equal = equal<<1 | bit(values[i] == n)
			}
			yes |= equal
		}
		return yes & ok, ok &^ yes
	}
}

// textTest is a faster way than CEL to test a column of text or lists against a constant, or nil.
// It matters where few rows have the same value, as with names.
func (p plan) textTest(node ast.Expr) func(row int) any {
	call := node.AsCall()
	var name string
	var holds func(string) bool
	if a := p.atomOf(node); a != nil && a.Op >= OneOf && p.language.Kinds[a.Column] != Flag && !slices.ContainsFunc(a.Values, func(v any) bool { _, ok := v.(string); return !ok }) {
		if kind, ok := p.language.Kinds[a.Reads()]; ok && kind != Text && a.Op != Holds {
			return nil
		}
		c := p.table.codedColumn(a.Reads())
		return func(row int) any {
			switch value := c.values[c.codes[row]].(type) {
			case nil:
				return nil
			case []string:
				return slices.Contains(value, a.Values[0].(string))
			default:
				return a.Accepts(value)
			}
		}
	}
	if call.IsMemberFunction() && len(call.Args()) == 1 {
		text, ok := call.Args()[0].AsLiteral().(types.String)
		search := textSearches[call.FunctionName()]
		if name = p.column(call.Target()); ok && search != nil {
			holds = func(s string) bool { return search(s, string(text)) }
		} else if ok && call.FunctionName() == overloads.Matches {
			holds = regexp.MustCompile(string(text)).MatchString
		}
	}
	if name == "" || holds == nil {
		return nil
	}
	c := p.table.codedColumn(name)
	return func(row int) any {
		if text, ok := c.values[c.codes[row]].(string); ok {
			return holds(text)
		}
		return nil
	}
}

var textSearches = map[string]func(s, part string) bool{
	overloads.StartsWith: strings.HasPrefix, overloads.EndsWith: strings.HasSuffix, overloads.Contains: strings.Contains,
}

// interpret evaluates a subtree with CEL.
func (p plan) interpret(node ast.Expr) func(row int) any {
	current, evaluate := 0, p.part(node)
	// A column is laid out in order, and so is faster to read than the rows.
	read := Row(func(attribute string) any {
		if c := p.table.coded[attribute]; c != nil {
			return c.values[c.codes[current]]
		}
		if c := p.table.numbers[attribute]; c != nil && c.present.Has(current) {
			return c.blocks[current/blockSize][current%blockSize]
		}
		return p.table.value(current, attribute)
	})
	return func(row int) any {
		current = row
		return evaluate(read)
	}
}

// groups numbers the rows so that those with one number are alike in all that a subtree reads. It is nil if few would be.
func (p plan) groups(node ast.Expr) (codes []int32, count int) {
	count = 1
	for i, name := range p.reads(node) {
		if kind, ok := p.language.Kinds[name]; ok && (kind == Number || kind == Map) {
			return nil, 0
		}
		c := p.table.codedColumn(name)
		if count *= len(c.values); count > p.table.rows/2 {
			return nil, 0
		}
		if i == 0 {
			codes = c.codes
			continue
		}
		codes = slices.Clone(codes)
		for row, code := range c.codes {
			codes[row] = codes[row]*int32(len(c.values)) + code
		}
	}
	if codes == nil {
		codes = make([]int32, p.table.rows)
	}
	return codes, count
}

// What is known of a condition or a number for a group of rows.
const isTrue, isFalse, tried = 1, 2, 4

func (p plan) lookUp(node ast.Expr, evaluate func(row int) any) test {
	codes, count := p.groups(node)
	known := make([]uint8, count)
	return func(at int, wanted uint64) (yes, no uint64) {
		for ; wanted != 0; wanted &= wanted - 1 {
			i := bits.TrailingZeros64(wanted)
			row, answer := at*blockSize+i, uint8(0)
			if codes != nil {
				answer = known[codes[row]]
			}
			if answer == 0 {
				value, ok := evaluate(row).(bool)
				if answer = uint8(tried | isTrue*bit(ok && value) | isFalse*bit(ok && !value)); codes != nil {
					known[codes[row]] = answer
				}
			}
			yes, no = yes|uint64(answer&isTrue)<<(i%blockSize), no|uint64(answer&isFalse>>1)<<(i%blockSize)
		}
		return yes, no
	}
}
