package discovery

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/discovery/ontology"
)

var (
	// A token is a comparison, a word or a comma. 1,024 and 1,5 are one word each, however they are meant.
	token    = regexp.MustCompile(`[<>]=?|\d+,\d+[^\s,;<>]*|[^\s,;<>]+|[,;]`)
	quantity = regexp.MustCompile(`^(\d{1,18}(?:\.\d+)?)\+?-?([\pL/]*)\+?$`)
	sizeUnit = regexp.MustCompile(`^([kmgt])(?:i?b?|igs?|igabytes?|egabytes?|erabytes?)(/s)?$`)

	comparatives = map[string]string{
		"at least": ">=", "min": ">=", "minimum": ">=", "at most": "<=", "max": "<=", "maximum": "<=", "up to": "<=", "no more than": "<=", "no less than": ">=",
		"more than": ">", "over": ">", "above": ">", "less than": "<", "fewer than": "<", "under": "<", "below": "<", "exactly": "==",
		">=": ">=", "<=": "<=", ">": ">", "<": "<",
	}
	afterwards = map[string]string{"or more": ">=", "or less": "<=", "or fewer": "<="}
	fillers    = []string{"a", "an", "the", "and", "with", "of", "on", "for", "running", "has", "have", "that", "any", "i", "need", "want", "installed", "node", "nodes", "machine", "machines", "space", "x", "&"}
	states     = map[string]string{"idle": "available", "available": "available", "busy": "busy", "paused": "paused", "drained": "drained", "overloaded": "overloaded", "failed": "failed"}
)

// Understand turns plain words, such as "8 cores, 16 GB, linux", into an expression, and lists those that it made nothing of.
func Understand(words string, o *ontology.Ontology) (expression string, unknown []string) {
	r := &reading{ontology: o}
	for _, word := range token.FindAllString(words, -1) {
		if word = strings.TrimRight(strings.ReplaceAll(word, ";", ","), ".:!?"); word != "" {
			r.words = append(r.words, word)
		}
	}
	for len(r.words) > 0 {
		r.next()
	}
	var clauses []string
	for _, choices := range r.clauses {
		clause := strings.Join(choices, " || ")
		if len(choices) > 1 && len(r.clauses) > 1 {
			clause = "(" + clause + ")"
		}
		if !slices.Contains(clauses, clause) {
			clauses = append(clauses, clause)
		}
	}
	return strings.Join(clauses, " && "), r.unknown
}

type reading struct {
	ontology *ontology.Ontology
	words    []string
	// Each clause is a list of choices.
	clauses [][]string
	unknown []string
	// These say what came just before: "or", "not", and a GPU.
	or, not, gpu bool
}

// peek is the next n words, in lower case.
func (r *reading) peek(n int) string {
	// Names are looked up without their punctuation, which would swallow these.
	if n > len(r.words) || n > 1 && strings.ContainsAny(strings.Join(r.words[:n], ""), ",<>=") {
		return ""
	}
	return strings.ToLower(strings.Join(r.words[:n], " "))
}

// take consumes the longest run of words that has a meaning, and gives that.
func (r *reading) take(meaning func(string) string) string {
	for n := 3; n > 0; n-- {
		if words := r.peek(n); words != "" && meaning(words) != "" {
			r.words = r.words[n:]
			return meaning(words)
		}
	}
	return ""
}

func in(table map[string]string) func(string) string {
	return func(words string) string { return table[words] }
}

func (r *reading) add(clause string) {
	if r.not {
		clause = "!(" + clause + ")"
	}
	if last := len(r.clauses) - 1; r.or && last >= 0 && !r.not && !strings.HasPrefix(r.clauses[last][0], "!") {
		r.clauses[last] = append(r.clauses[last], clause)
	} else if r.or && last >= 0 && !r.not {
		r.clauses = append(r.clauses, []string{"!(" + clause + ")"}) // "not a or b" wants neither.
	} else {
		r.clauses = append(r.clauses, []string{clause})
	}
	r.or, r.not, r.gpu = false, false, strings.HasPrefix(clause, "gpu")
}

func (r *reading) next() {
	if r.amount() {
		return
	}
	if slices.Contains(fillers, r.peek(1)) {
		r.words = r.words[1:]
		return
	}
	if clause := r.take(r.kind); clause != "" {
		r.add(clause)
		return
	}
	word, lower := r.words[0], r.peek(1)
	r.words = r.words[1:]
	key, value, isLabel := strings.Cut(word, "=")
	switch {
	case word == ",":
		r.not, r.gpu = false, false
	case lower == "or":
		r.or = true
	case lower == "not" || lower == "no" || lower == "without" || lower == "except":
		r.not = true
	case isLabel && Language.Kinds[key] == expr.Text:
		r.add(fmt.Sprintf("%s == %q", key, value))
	case isLabel && attributes[key].value == nil:
		r.add(fmt.Sprintf("labels[%q] == %q", key, value))
	default:
		r.unknown, r.or, r.not = append(r.unknown, word), false, false
	}
}

// kind is the clause for words that name a rule, a program, a class or a state.
func (r *reading) kind(words string) string {
	class, rule := r.ontology.Named(words), strings.ReplaceAll(words, " ", "-")
	program := slices.IndexFunc(notable, func(name string) bool { return strings.EqualFold(name, words) })
	switch {
	case r.ontology.Attribute(words) == "gpus":
		return "gpus >= 1"
	case slices.Contains(r.ontology.Rules(), rule):
		if _, err := Language.Compile(fmt.Sprintf("suits(%q)", rule), expr.Flag, r.ontology); err == nil {
			return fmt.Sprintf("suits(%q)", rule)
		}
	case class != nil && class.Attribute == "software" && !class.IsRoot():
		return fmt.Sprintf("software.exists(s, s.isA(%q))", class.Name)
	case program >= 0:
		return fmt.Sprintf("%q in software", notable[program])
	case class != nil && !class.IsRoot() && class.Attribute != "" && !strings.HasPrefix(class.Attribute, "job."):
		return fmt.Sprintf("%s.isA(%q)", class.Attribute, class.Name)
	case states[words] != "":
		return fmt.Sprintf("state == %q", states[words])
	}
	return ""
}

func (r *reading) measurable(words string) string {
	if name := r.ontology.Attribute(words); attributes[name].value != nil && attributes[name].kind == expr.Number {
		return name
	}
	return ""
}

// amount reads a phrase such as "8 cores", "at least 16 GB of RAM", "speed over 2" or "2 A100", if one is next.
func (r *reading) amount() bool {
	start := r.words
	before := r.take(r.measurable)
	op := r.take(in(comparatives))
	parts := quantity.FindStringSubmatch(r.peek(1))
	if parts == nil || r.ontology.Named(r.peek(1)) != nil || r.ontology.Named(r.peek(2)) != nil {
		r.words = start
		return false
	}
	if r.words = r.words[1:]; parts[2] != "" {
		r.words = append([]string{parts[2]}, r.words...)
	}
	value, unit := parts[1], sizeUnit.FindStringSubmatch(r.peek(1))
	if unit != nil {
		r.words, value = r.words[1:], value+"*"+strings.ToUpper(unit[1])+"iB"
	}
	later := r.take(in(afterwards))
	for r.peek(1) == "of" || r.peek(1) == "x" {
		r.words = r.words[1:]
	}
	name := before
	// In "gpu 16 GB ram" the first word is not what is counted.
	if name == "" || name == "gpus" && unit != nil {
		name = r.take(r.measurable)
	}
	switch {
	case unit != nil && unit[2] != "":
		name = "bandwidth"
	case unit != nil && (name == "gpus" || name == "" && (r.gpu || before == "gpus")):
		name = "gpu_memory"
	case unit != nil && name == "":
		name = "memory"
	case name == "" && strings.HasPrefix(r.kind(r.peek(1)), "gpu."):
		name = "gpus"
	}
	if name == "" || IsSize(name) != (unit != nil) {
		r.words = start
		return false
	}
	if before == "gpus" && name != "gpus" {
		r.add("gpus >= 1")
	}
	r.add(name + " " + cmp.Or(op, later, r.take(in(afterwards)), ">=") + " " + value)
	return true
}
