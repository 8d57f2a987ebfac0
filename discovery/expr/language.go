// Package expr compiles expressions in CEL, refuses those that could be costly, and evaluates them: on one row with CEL's
// interpreter, or on a whole Table by columns. Which attributes there are is left to whoever makes the Language.
package expr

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

	"github.com/peergrid/peergrid/discovery/ontology"
)

// Limits on an expression, which may come from any member.
const (
	MaxLength  = 4096
	maxNesting = 32
)

// Kind is the type of a value.
type Kind int

// The kinds are float64, string, bool, []string and map[string]string.
const (
	Number Kind = iota
	Text
	Flag
	List
	Map
	// Any is for Compile alone.
	Any
)

var celTypes = [...]*cel.Type{cel.DoubleType, cel.StringType, cel.BoolType, cel.ListType(cel.StringType), cel.MapType(cel.StringType, cel.StringType)}

// Language is a set of attributes to write expressions over. It must not change once it has been used.
type Language struct {
	Kinds map[string]Kind
	// Trees gives the tree of the ontology that an attribute's values come from.
	Trees map[string]string
	// Subjects are the receivers of isA that stand for several attributes. Each is read as the attribute Subject(name).
	Subjects []string

	once sync.Once
	env  *cel.Env
}

// Subject names the attribute that holds all that a row says on a subject.
func Subject(name string) string { return "_" + name }

// Times are in seconds.
var units = map[string]types.Double{"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40, "ms": 1e-3}

const isA = "isA"

// class stands in for the name in a call of isA, so that one environment serves every ontology.
type class struct {
	types.String
	ontology *ontology.Ontology
	*ontology.Class
}

func (c class) degree(description string) ontology.Degree {
	return c.ontology.Degree(description, c.Class)
}

func (l *Language) environment() *cel.Env {
	l.once.Do(func() {
		options := []cel.EnvOption{
			cel.EnableMacroCallTracking(), cel.ParserExpressionSizeLimit(MaxLength), cel.ParserRecursionLimit(maxNesting),
			cel.Function(isA, cel.MemberOverload("string_is_a", []*cel.Type{cel.StringType, cel.StringType}, cel.BoolType,
				cel.BinaryBinding(func(text, want ref.Val) ref.Val {
					return types.Bool(want.(class).degree(string(text.(types.String))).Meets())
				}))),
		}
		for name, kind := range l.Kinds {
			options = append(options, cel.Variable(name, celTypes[kind]))
		}
		for _, name := range l.Subjects {
			options = append(options, cel.Variable(Subject(name), cel.StringType))
		}
		for name, size := range units {
			options = append(options, cel.Constant(name, cel.DoubleType, size))
		}
		var err error
		if l.env, err = cel.NewEnv(options...); err != nil {
			panic(err)
		}
	})
	return l.env
}

func (l *Language) parse(text string, o *ontology.Ontology) (*cel.Ast, error) {
	if len(text) > MaxLength {
		return nil, fmt.Errorf("an expression of %d bytes is over the limit of %d", len(text), MaxLength)
	}
	parsed, issues := l.environment().Parse(text)
	if issues.Err() != nil {
		return nil, l.explain(text, issues, o)
	}
	return parsed, nil
}

func unparse(node ast.Expr, tree *cel.Ast) (string, error) {
	text, err := cel.ExprToString(node, tree.NativeRep().SourceInfo())
	return strings.ReplaceAll(text, "\n", " "), err
}

// Clause is one of the conditions that an expression joins by its outermost &&s.
type Clause struct {
	Text string
	// Rule names the rule that it came from, if any.
	Rule string
}

// maxRuleDepth bounds a chain of rules that call on each other.
const maxRuleDepth = 6

// A quote inside a string is printed with a backslash, so this matches only a call.
var ruleCall = regexp.MustCompile(`\bsuits\("([\w-]+)"\)`)

// Expand replaces each suits("NAME") with what the rule stands for.
func (l *Language) Expand(text string, o *ontology.Ontology) (string, error) {
	if !strings.Contains(text, "suits") {
		return text, nil
	}
	for range maxRuleDepth + 1 {
		parsed, err := l.parse(text, o)
		if err == nil {
			text, err = unparse(parsed.NativeRep().Expr(), parsed)
		}
		calls := ruleCall.FindAllStringSubmatchIndex(text, -1)
		if err != nil || calls == nil {
			return text, err
		}
		for _, at := range slices.Backward(calls) {
			rule, err := o.Rule(text[at[2]:at[3]])
			if err != nil {
				return "", err
			}
			if text = text[:at[0]] + "(" + rule + "\n)" + text[at[1]:]; len(text) > MaxLength {
				return "", fmt.Errorf("with its rules written out, the expression is over the limit of %d bytes", MaxLength)
			}
		}
	}
	return "", fmt.Errorf("rules call on each other over the limit of %d deep; does one use itself?", maxRuleDepth)
}

// Split gives an expression's clauses, with its rules expanded.
func (l *Language) Split(text string, o *ontology.Ontology) (clauses []Clause, _ error) {
	whole, err := l.Expand(text, o)
	if err != nil {
		return nil, err
	}
	parts, err := l.conjuncts(text, o)
	if err != nil {
		return nil, err
	}
	for _, part := range parts {
		expanded, rule := []string{part}, ""
		if call := ruleCall.FindStringSubmatch(part); call != nil && whole != text {
			if call[0] == part {
				rule = call[1]
			}
			if part, err = l.Expand(part, o); err == nil {
				expanded, err = l.conjuncts(part, o)
			}
			if err != nil {
				return nil, err
			}
		}
		for _, text := range expanded {
			clauses = append(clauses, Clause{text, rule})
		}
	}
	return clauses, nil
}

func (l *Language) conjuncts(text string, o *ontology.Ontology) (parts []string, _ error) {
	parsed, err := l.parse(text, o)
	if err != nil {
		return nil, err
	}
	for stack := []ast.Expr{parsed.NativeRep().Expr()}; len(stack) > 0; {
		node := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if call := node.AsCall(); call.FunctionName() == operators.LogicalAnd {
			stack = append(stack, call.Args()[1], call.Args()[0])
			continue
		}
		part, err := unparse(node, parsed)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	return parts, nil
}

// Call takes an expression apart at its outermost function or operator, as CEL names it, such as "sum" or "_>=_".
// The function is "" if the expression is no such call.
func (l *Language) Call(text string, o *ontology.Ontology) (function string, arguments []string, _ error) {
	parsed, err := l.parse(text, o)
	if err != nil {
		return "", nil, err
	}
	call := parsed.NativeRep().Expr().AsCall()
	if call.IsMemberFunction() {
		return "", nil, nil
	}
	for _, node := range call.Args() {
		argument, err := unparse(node, parsed)
		if err != nil {
			return "", nil, err
		}
		arguments = append(arguments, argument)
	}
	return call.FunctionName(), arguments, nil
}

// Unqualify turns an expression such as big.memory / 2 into memory / 2, and lists which of the prefixes it had.
func (l *Language) Unqualify(text string, prefixes []string, o *ontology.Ontology) (plain string, found []string, _ error) {
	parsed, err := l.parse(text, o)
	if err != nil {
		return "", nil, err
	}
	for _, node := range nodes(parsed.NativeRep().Expr()) {
		if node.Kind() != ast.SelectKind {
			continue
		}
		if prefix := node.AsSelect().Operand().AsIdent(); slices.Contains(prefixes, prefix) {
			node.SetKindCase(ast.NewExprFactory().NewIdent(node.ID(), node.AsSelect().FieldName()))
			if !slices.Contains(found, prefix) {
				found = append(found, prefix)
			}
		}
	}
	plain, err = unparse(parsed.NativeRep().Expr(), parsed)
	return plain, found, err
}

// nodes lists a tree's nodes, each after its children.
func nodes(root ast.Expr) (list []ast.Expr) {
	ast.PostOrderVisit(root, ast.NewExprVisitor(func(node ast.Expr) { list = append(list, node) }))
	return list
}

var (
	bareSize     = regexp.MustCompile(`\d ?([KMGT]i?B?|ms)\b`)
	wordOperator = regexp.MustCompile(`(?i)(^|[\s)])(and|or|not)\s`)
	undeclared   = regexp.MustCompile(`^undeclared reference to '([^']*)'`)
)

func (l *Language) explain(text string, issues *cel.Issues, o *ontology.Ontology) error {
	first := issues.Errors()[0]
	message, _, _ := strings.Cut(first.Message, " (in container")
	switch unknown := undeclared.FindStringSubmatch(message); {
	case bareSize.MatchString(text) && strings.HasPrefix(message, "Syntax"):
		message = "write an amount as a product, as in 16*GiB or 5*ms"
	case unknown != nil:
		message = l.suggest(text, unknown[1], o)
	case strings.Contains(message, "at: '="):
		message = "compare with ==, not ="
	case wordOperator.MatchString(text) && strings.HasPrefix(message, "Syntax"):
		message = "write && for and, || for or, and ! for not"
	case strings.Contains(text, "labels") && (strings.Contains(message, "(string, double)") || strings.Contains(message, "(double, string)")):
		message = `a label is text: compare it as in labels.floor == "3", or as a number, as in double(labels.floor) > 2`
	}
	return fmt.Errorf("in `%s`, column %d: %s", clip(text), max(0, first.Location.Column())+1, clip(message))
}

// suggest says what to write for a name that is not known.
func (l *Language) suggest(text, name string, o *ontology.Ontology) string {
	if strings.Contains(text, name+"(") {
		return fmt.Sprintf("there is no function %s; some are isA, suits, startsWith, endsWith, contains, matches, size, has and double", name)
	}
	// CEL reports only the first word of job.cpu.
	if dotted := regexp.MustCompile(`\b`+regexp.QuoteMeta(name)+`\.\w+`).FindAllString(text, -1); name == "job" {
		if at := slices.IndexFunc(dotted, func(word string) bool { _, ok := l.Kinds[word]; return !ok }); at >= 0 {
			name = dotted[at]
		}
	}
	known := slices.Sorted(maps.Keys(l.Kinds))
	for _, guess := range []string{o.Attribute(name), "job." + name, strings.TrimSuffix(name, "B") + "iB", ontology.Closest(name, known)} {
		if _, unit := units[guess]; unit || slices.Contains(known, guess) {
			return fmt.Sprintf("there is no attribute %s; did you mean %s?", name, guess)
		}
	}
	return fmt.Sprintf(`there is no attribute %s, and text needs quotes, as in "%[1]s"; the attributes are %s`, name, strings.Join(known, ", "))
}

func clip(text string) string {
	const longest = 400
	if len(text) > longest {
		return strings.ToValidUTF8(text[:longest], "") + "..."
	}
	return text
}
