package discovery

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/peergrid/peergrid/internal/wire"
)

// Limits on an expression, which may come from any member.
const (
	maxExpression = 4096
	maxNesting    = 32
	maxCost       = 10_000
)

// Candidate is an ad as one asker sees it.
type Candidate struct {
	Ad    *wire.Ad
	Trust float64
}

type attribute struct {
	kind  *cel.Type
	value func(Candidate) any
}

var attributes = map[string]attribute{
	"name":        {cel.StringType, func(c Candidate) any { return c.Ad.Name }},
	"site":        {cel.StringType, func(c Candidate) any { return c.Ad.Site }},
	"os":          {cel.StringType, func(c Candidate) any { return c.Ad.Os }},
	"arch":        {cel.StringType, func(c Candidate) any { return c.Ad.Arch }},
	"sandbox":     {cel.StringType, func(c Candidate) any { return c.Ad.Sandbox }},
	"cpus":        {cel.DoubleType, func(c Candidate) any { return float64(c.Ad.GetLends().GetCpus()) }},
	"memory":      {cel.DoubleType, func(c Candidate) any { return float64(c.Ad.GetLends().GetMemory()) }},
	"disk":        {cel.DoubleType, func(c Candidate) any { return float64(Disk(c.Ad)) }},
	"speed":       {cel.DoubleType, func(c Candidate) any { return c.Ad.Speed }},
	"trust":       {cel.DoubleType, func(c Candidate) any { return c.Trust }},
	"labels":      {cel.MapType(cel.StringType, cel.StringType), func(c Candidate) any { return c.Ad.Labels }},
	"runtimes":    {cel.ListType(cel.StringType), func(c Candidate) any { return c.Ad.Runtimes }},
	"shares":      {cel.ListType(cel.StringType), func(c Candidate) any { return ShareNames(c.Ad) }},
	"network":     {cel.StringType, func(c Candidate) any { return c.Ad.Network }},
	"gpus":        {cel.DoubleType, func(c Candidate) any { return float64(c.Ad.GetLends().GetGpus()) }},
	"gpu_name":    {cel.StringType, func(c Candidate) any { return c.Ad.GetGpu().GetName() }},
	"gpu_driver":  {cel.StringType, func(c Candidate) any { return c.Ad.GetGpu().GetDriver() }},
	"gpu_memory":  {cel.DoubleType, func(c Candidate) any { return float64(c.Ad.GetGpu().GetMemory()) }},
	"gpu_compute": {cel.DoubleType, func(c Candidate) any { return c.Ad.GetGpu().GetCompute() }},
	"software":    {cel.ListType(cel.StringType), func(c Candidate) any { return c.Ad.Software }},
}

var units = map[string]types.Double{"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}

// ResolveName gives CEL an attribute.
func (c Candidate) ResolveName(name string) (any, bool) {
	if a, ok := attributes[name]; ok {
		return a.value(c), true
	}
	return nil, false
}

// Parent is part of CEL's interface.
func (Candidate) Parent() interpreter.Activation { return nil }

var environment = sync.OnceValue(func() *cel.Env {
	options := []cel.EnvOption{
		cel.EnableMacroCallTracking(), cel.ParserExpressionSizeLimit(maxExpression), cel.ParserRecursionLimit(maxNesting),
	}
	for name, a := range attributes {
		options = append(options, cel.Variable(name, a.kind))
	}
	for name, size := range units {
		options = append(options, cel.Constant(name, cel.DoubleType, size))
	}
	env, err := cel.NewEnv(options...)
	if err != nil {
		panic(err)
	}
	return env
})

// expression is a compiled expression.
type expression struct {
	program cel.Program
	tree    ast.Expr
	// uses lists the attributes that it reads.
	uses []string
}

var (
	bareSize     = regexp.MustCompile(`\d ?[KMGT]i?B?\b`)
	wordOperator = regexp.MustCompile(`(?i)(^|[\s)])(and|or|not)\s`)
)

func explain(text string, issues *cel.Issues) error {
	first := issues.Errors()[0]
	message, _, _ := strings.Cut(first.Message, " (in container")
	switch {
	case bareSize.MatchString(text) && strings.HasPrefix(message, "Syntax"):
		message = "write a size as a product, as in 16*GiB"
	case strings.HasPrefix(message, "undeclared"):
		message += "; the attributes are " + strings.Join(slices.Sorted(maps.Keys(attributes)), ", ") + `, and text needs quotes, as in os == "linux"`
	case strings.Contains(message, "at: '="):
		message = "compare with ==, not ="
	case wordOperator.MatchString(text) && strings.HasPrefix(message, "Syntax"):
		message = "write && for and, || for or, and ! for not"
	case strings.Contains(text, "labels") && (strings.Contains(message, "(string, double)") || strings.Contains(message, "(double, string)")):
		message = `a label is text: compare it as in labels.floor == "3", or as a number, as in double(labels.floor) > 2`
	}
	if len(text) > 200 {
		text = strings.ToValidUTF8(text[:200], "") + "..."
	}
	return fmt.Errorf("in `%s`, column %d: %s", text, max(0, first.Location.Column())+1, message)
}

func compile(text string, want *cel.Type) (*expression, error) {
	env := environment()
	parsed, issues := env.Parse(text)
	if issues.Err() != nil {
		return nil, explain(text, issues)
	}
	oneNumberType(parsed.NativeRep())
	checked, issues := env.Check(parsed)
	if issues.Err() != nil {
		return nil, explain(text, issues)
	}
	if got := checked.OutputType(); !got.IsExactType(want) && !got.IsExactType(cel.BoolType) {
		if want == cel.BoolType {
			return nil, fmt.Errorf("`%s` is not a condition: compare it with something, as in cpus >= 4", text)
		}
		if strings.HasPrefix(text, "labels") {
			return nil, fmt.Errorf("`%s` is not a number: if its text is one, write double(%[1]s)", text)
		}
		return nil, fmt.Errorf("`%s` is not a number", text)
	}
	e := &expression{tree: checked.NativeRep().Expr()}
	ast.PostOrderVisit(e.tree, ast.NewExprVisitor(func(node ast.Expr) {
		if _, ok := attributes[node.AsIdent()]; ok && !slices.Contains(e.uses, node.AsIdent()) {
			e.uses = append(e.uses, node.AsIdent())
		}
	}))
	var err error
	if e.program, err = env.Program(checked, cel.CostLimit(maxCost), cel.EvalOptions(cel.OptOptimize)); err != nil {
		return nil, fmt.Errorf("in `%s`: %w", text, err)
	}
	return e, nil
}

// oneNumberType makes every number a double. CEL keeps integers apart, and would refuse 1.5*GiB or speed*2.
func oneNumberType(tree *ast.AST) {
	factory, id := ast.NewExprFactory(), ast.MaxID(tree)
	convert := func(node ast.Expr, to string) {
		id++
		inner := factory.NewUnspecifiedExpr(id)
		inner.SetKindCase(factory.CopyExpr(node))
		node.SetKindCase(factory.NewCall(node.ID(), to, inner))
	}
	var nodes []ast.Expr
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(node ast.Expr) { nodes = append(nodes, node) }))
	for _, node := range nodes {
		if n, ok := node.AsLiteral().(types.Int); ok {
			node.SetKindCase(factory.NewLiteral(node.ID(), types.Double(n)))
		}
		switch call := node.AsCall(); call.FunctionName() {
		case operators.Modulo:
			convert(call.Args()[0], "int")
			convert(call.Args()[1], "int")
			convert(node, "double")
		case "size", "int":
			convert(node, "double")
		}
	}
}

// value is nil where the ad lacks what the expression asks about.
func (e *expression) value(c Candidate) ref.Val {
	value, _, err := e.program.Eval(c)
	if err != nil {
		return nil
	}
	return value
}

// conjuncts splits an expression at its outermost &&s.
func conjuncts(text string) ([]string, error) {
	parsed, issues := environment().Parse(text)
	if issues.Err() != nil {
		return nil, explain(text, issues)
	}
	var parts []string
	for stack := []ast.Expr{parsed.NativeRep().Expr()}; len(stack) > 0; {
		node := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if call := node.AsCall(); call.FunctionName() == operators.LogicalAnd {
			stack = append(stack, call.Args()[1], call.Args()[0])
			continue
		}
		part, err := cel.ExprToString(node, parsed.NativeRep().SourceInfo())
		if err != nil {
			return nil, err
		}
		parts = append(parts, strings.ReplaceAll(part, "\n", " "))
	}
	return parts, nil
}

// constant evaluates a part of an expression that is a literal, a unit or a product of such.
func constant(node ast.Expr) ref.Val {
	if size, ok := units[node.AsIdent()]; ok {
		return size
	}
	if call := node.AsCall(); call.FunctionName() == operators.Multiply {
		a, okA := constant(call.Args()[0]).(types.Double)
		b, okB := constant(call.Args()[1]).(types.Double)
		if okA && okB {
			return a * b
		}
	}
	return node.AsLiteral()
}

// bucket is one that every ad that satisfies the expression is in, or "".
func (e *expression) bucket() string {
	call := e.tree.AsCall()
	if len(call.Args()) != 2 {
		return ""
	}
	name, op := call.Args()[0].AsIdent(), call.FunctionName()
	switch value := constant(call.Args()[1]).(type) {
	case types.String:
		if op == operators.Equals && (name == "os" || name == "arch" || name == "site") {
			return name + "=" + string(value)
		}
	case types.Double:
		if op != operators.Equals && op != operators.Greater && op != operators.GreaterEquals {
			break
		}
		switch name {
		case "cpus":
			return last(cpuBuckets(float64(value)))
		case "memory":
			return last(memoryBuckets(float64(value)))
		}
	}
	return ""
}

func last(buckets []string) string {
	if len(buckets) == 0 {
		return ""
	}
	return buckets[len(buckets)-1]
}
