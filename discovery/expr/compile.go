package expr

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/peergrid/peergrid/discovery/ontology"
)

// Expr is a compiled expression. It is safe for concurrent use.
type Expr struct {
	// Columns lists what it reads: attributes, and single entries of maps, such as labels.room.
	Columns []string
	// Cost bounds the steps of one evaluation.
	Cost float64

	language *Language
	tree     *ast.AST
	whole    cel.Program
	shape    shape
	// parts holds the programs for those subtrees that a table has needed one for.
	parts sync.Map
}

// Compile prepares an expression that gives a Flag, a Number or Any single value. A Flag passes for a Number.
// Its errors are fit for the user who wrote it.
func (l *Language) Compile(text string, want Kind, o *ontology.Ontology) (*Expr, error) {
	text, err := l.Expand(text, o)
	if err != nil {
		return nil, err
	}
	parsed, err := l.parse(text, o)
	if err != nil {
		return nil, err
	}
	l.readWords(parsed.NativeRep(), o)
	oneNumberType(parsed.NativeRep())
	checked, issues := l.env.Check(parsed)
	if issues.Err() != nil {
		return nil, l.explain(text, issues, o)
	}
	switch got := checked.OutputType().Kind(); {
	case got == types.BoolKind, got == types.DoubleKind && want != Flag, got == types.StringKind && want == Any:
	case want == Flag:
		return nil, fmt.Errorf("`%s` is not a condition: compare it with something, as in cpus >= 4", clip(text))
	case want == Any:
		return nil, fmt.Errorf("`%s` is not one number or text", clip(text))
	case strings.HasPrefix(text, "labels"):
		return nil, fmt.Errorf("`%s` is not a number: if its text is one, write double(%[1]s)", clip(text))
	default:
		return nil, fmt.Errorf("`%s` is not a number", clip(text))
	}
	e := &Expr{language: l, tree: checked.NativeRep()}
	root := e.tree.Expr()
	if err = e.weigh(); err == nil {
		err = bindClasses(root, o)
	}
	if err == nil {
		e.whole, err = e.plan(root)
	}
	if err != nil {
		return nil, fmt.Errorf("in `%s`: %w", clip(text), err)
	}
	e.Columns = e.reads(root)
	e.shape = e.shapeOf(root, false)
	return e, nil
}

// readWords has isA look at all that a row says on its subject, and puts the names that rows use for their synonyms.
func (l *Language) readWords(tree *ast.AST, o *ontology.Ontology) {
	factory := ast.NewExprFactory()
	for _, node := range nodes(tree.Expr()) {
		switch call := node.AsCall(); call.FunctionName() {
		case isA:
			if target := call.Target(); call.IsMemberFunction() && slices.Contains(l.Subjects, target.AsIdent()) {
				target.SetKindCase(factory.NewIdent(target.ID(), Subject(target.AsIdent())))
			}
		case operators.Equals, operators.NotEquals, operators.In:
			for i, side := range call.Args() {
				words, other := l.Trees[side.AsIdent()], call.Args()[1-i]
				for _, value := range append([]ast.Expr{other}, other.AsList().Elements()...) {
					text, ok := value.AsLiteral().(types.String)
					// Nodes know only the shipped names.
					if name := o.Canonical(words, string(text)); ok && words != "" && ontology.Shipped().Named(name) != nil {
						value.SetKindCase(factory.NewLiteral(value.ID(), types.String(name)))
					}
				}
			}
		}
	}
}

func bindClasses(root ast.Expr, o *ontology.Ontology) error {
	for _, node := range nodes(root) {
		call := node.AsCall()
		if call.FunctionName() != isA {
			continue
		}
		argument := call.Args()[0]
		name, ok := argument.AsLiteral().(types.String)
		if !ok {
			return fmt.Errorf(`%s takes a class in quotes, as in os.isA("unix")`, isA)
		}
		c, err := o.Class(string(name))
		if err != nil {
			return err
		}
		if subject, ok := strings.CutPrefix(call.Target().AsIdent(), Subject("")); ok && subject != c.Attribute {
			return fmt.Errorf("%s is a class of %s, not of %s", name, c.Attribute, subject)
		}
		argument.SetKindCase(ast.NewExprFactory().NewLiteral(argument.ID(), class{name, o, c}))
	}
	return nil
}

// oneNumberType makes every number a double. CEL keeps integers apart, and would refuse 1.5*GiB or speed*2.
func oneNumberType(tree *ast.AST) {
	factory, id := ast.NewExprFactory(), ast.MaxID(tree)
	convert := func(node ast.Expr, to string) {
		id++
		inner := factory.NewUnspecifiedExpr(id)
		inner.SetKindCase(node)
		node.SetKindCase(factory.NewCall(node.ID(), to, inner))
	}
	for _, node := range nodes(tree.Expr()) {
		if n, ok := node.AsLiteral().(types.Int); ok {
			node.SetKindCase(factory.NewLiteral(node.ID(), types.Double(n)))
		}
		switch call := node.AsCall(); call.FunctionName() {
		case operators.Negate:
			// A clause is parsed again from its printed form, in which -(0) is the integer -0, and has no sign.
			if call.Args()[0].AsLiteral() == types.Double(0) {
				node.SetKindCase(call.Args()[0])
			}
		case operators.Modulo:
			convert(call.Args()[0], "int")
			convert(call.Args()[1], "int")
			convert(node, "double")
		case "size", "int":
			convert(node, "double")
		}
	}
}

func (e *Expr) plan(node ast.Expr) (cel.Program, error) {
	part := ast.NewCheckedAST(ast.NewAST(node, e.tree.SourceInfo()), e.tree.TypeMap(), e.tree.ReferenceMap())
	return e.language.env.PlanProgram(part, cel.EvalOptions(cel.OptOptimize))
}

// part evaluates a subtree. It gives nil for an error.
func (e *Expr) part(node ast.Expr) func(Row) any {
	known, ok := e.parts.Load(node.ID())
	if !ok {
		known, _ = e.plan(node) // It cannot fail, since the whole has been planned.
		e.parts.Store(node.ID(), known)
	}
	return func(row Row) any { return run(known.(cel.Program), row) }
}

// column names the one that a node stands for, or is "".
func (e *Expr) column(node ast.Expr) string {
	name := node.AsIdent()
	if _, ok := e.language.Kinds[name]; ok || slices.Contains(e.language.Subjects, strings.TrimPrefix(name, Subject(""))) {
		return name
	}
	if node.Kind() == ast.SelectKind && !node.AsSelect().IsTestOnly() {
		return e.entry(node.AsSelect().Operand(), node.AsSelect().FieldName())
	}
	if call := node.AsCall(); call.FunctionName() == operators.Index {
		if key, ok := call.Args()[1].AsLiteral().(types.String); ok {
			return e.entry(call.Args()[0], string(key))
		}
	}
	return ""
}

func (e *Expr) entry(of ast.Expr, key string) string {
	if e.language.Kinds[of.AsIdent()] != Map {
		return ""
	}
	return of.AsIdent() + "." + key
}

// reads lists the columns that decide a subtree's value.
func (e *Expr) reads(root ast.Expr) (columns []string) {
	var visit func(ast.NavigableExpr)
	visit = func(node ast.NavigableExpr) {
		name := e.column(node)
		if node.Kind() == ast.SelectKind {
			name = e.entry(node.AsSelect().Operand(), node.AsSelect().FieldName())
		}
		if name == "" {
			for _, child := range node.Children() {
				visit(child)
			}
		} else if !slices.Contains(columns, name) {
			columns = append(columns, name)
		}
	}
	visit(ast.NavigateExpr(e.tree, root))
	return columns
}

// Row gives the value of an attribute, or nil if it lacks it. It has every Map.
type Row func(attribute string) any

// ResolveName is part of CEL's interface.
func (r Row) ResolveName(name string) (any, bool) {
	value := r(name)
	return value, value != nil
}

// Parent is part of CEL's interface.
func (Row) Parent() interpreter.Activation { return nil }

// Column gives the value of an attribute or of an entry of a Map.
func (r Row) Column(name string) any {
	if of, key, ok := strings.Cut(name, "."); ok {
		if entries, ok := r(of).(map[string]string); ok {
			if value, ok := entries[key]; ok {
				return value
			}
			return nil
		}
	}
	return r(name)
}

// Value is a float64, a string or a bool, or nil where the row lacks what the expression asks about.
func (e *Expr) Value(row Row) any { return run(e.whole, row) }

func run(program cel.Program, row Row) any {
	value, _, err := program.Eval(row)
	if err != nil {
		return nil
	}
	return plain(value)
}

func plain(value ref.Val) any {
	switch value := value.(type) {
	case types.Bool:
		return bool(value)
	case types.Double:
		return float64(value)
	case types.String:
		return string(value)
	}
	return nil
}

// Uses reports whether the expression reads any of the attributes.
func (e *Expr) Uses(attributes ...string) bool {
	return e != nil && slices.ContainsFunc(e.Columns, func(name string) bool { return slices.Contains(attributes, name) })
}
