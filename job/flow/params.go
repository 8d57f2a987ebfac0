package flow

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/peergrid/peergrid/job"
)

var (
	wholeNumber = regexp.MustCompile(`^[-+]?\d+$`)
	anyNumber   = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
)

// check reports why a parameter cannot have a value.
func (def *paramDef) check(value string) error {
	var choices []string
	for _, choice := range def.choices {
		choices = append(choices, choice.value)
	}
	want := ""
	switch kind := def.kind.value; {
	case len(choices) > 0 && !slices.Contains(choices, value):
		want = "one of " + strings.Join(choices, ", ")
	case kind == "int" && !wholeNumber.MatchString(value):
		want = "a whole number"
	case kind == "number" && !anyNumber.MatchString(value):
		want = "a number, with a point before any decimals"
	case kind == "bool" && value != "true" && value != "false":
		want = "true or false"
	default:
		return nil
	}
	return fmt.Errorf("the parameter %s is %.40q, and must be %s", def.name.value, value, want)
}

// sample gives a value that the parameter may have, for checking a service that nothing uses yet.
func (def *paramDef) sample() string {
	switch {
	case def.preset.line > 0:
		return def.preset.value
	case len(def.choices) > 0:
		return def.choices[0].value
	case def.kind.value == "bool":
		return "true"
	}
	return "1"
}

func findParam(params []*paramDef, name string) *paramDef {
	if at := slices.IndexFunc(params, func(p *paramDef) bool { return job.Fold(p.name.value) == job.Fold(name) }); at >= 0 {
		return params[at]
	}
	return nil
}

func paramNames(params []*paramDef) iter.Seq[string] {
	var names []string
	for _, param := range params {
		names = append(names, param.name.value)
	}
	return slices.Values(names)
}

// placeholder also matches what surrounds one in ${name} and {{name}}, which are none.
var placeholder = regexp.MustCompile(`[${]?\{([^{}\s]*)\}\}?`)

// replace gives text with the placeholders replaced for which value has an answer.
func replace(text string, value func(name string) (string, bool)) string {
	if !strings.Contains(text, "{") {
		return text
	}
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		open := strings.LastIndex(match, "{")
		end := strings.Index(match, "}")
		if match[0] == '$' || open == 1 && strings.HasSuffix(match, "}}") {
			return match
		}
		if with, ok := value(match[open+1 : end]); ok {
			return match[:open] + with + match[end+1:]
		}
		return match
	})
}

// params are the values of a flow's or a service's parameters, by their folded names.
type params map[string]job.Value

// fill puts the parameters into text. The result varies if one of them does, or if other placeholders are left.
func (c *compiler) fill(ps params, text string) (filled job.Value) {
	filled.Text = replace(text, func(name string) (string, bool) {
		value, ok := ps[job.Fold(name)]
		filled.Varies = filled.Varies || !ok || value.Varies
		return value.Text, ok && c.spend(len(value.Text))
	})
	return filled
}

var stringOrName = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\{[^{}\s]*\}`)

// fillExpression is fill for require and rank, in which a value stays one number or one string.
func (c *compiler) fillExpression(ps params, text string) string {
	return stringOrName.ReplaceAllStringFunc(text, func(match string) string {
		return replace(match, func(name string) (string, bool) {
			value, ok := ps[job.Fold(name)]
			if !ok || !c.spend(len(value.Text)) {
				return "", false
			}
			quoted := strconv.Quote(value.Text)
			switch {
			case match[0] != '{':
				return strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `\'`), true
			case anyNumber.MatchString(value.Text) || value.Text == "true" || value.Text == "false":
				return value.Text, true
			}
			return quoted, true
		})
	})
}
