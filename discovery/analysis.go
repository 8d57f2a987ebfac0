package discovery

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// An analysis gives up to maxValues examples of anything, and maxListed reasons and near misses.
const maxValues, maxListed = 5, 10

// Analyse says, clause by clause, how many nodes pass and what is on offer; who refuses, and why; and what nearly matches.
func (x *Index) Analyse(q *Query, a Asker) *wire.Analysis {
	x.showTo(a)
	result := new(wire.Analysis)
	passed, failures := make([]expr.Set, len(q.clauses)), make([]int, len(x.rows))
	for i, cl := range q.clauses {
		passed[i] = expr.All(len(x.rows))
		x.filter(cl, passed[i])
		count := &wire.ClauseCount{Text: cl.text, Attribute: cl.attribute, Passed: int32(passed[i].Len())}
		for row := range x.rows {
			if !passed[i].Has(row) {
				failures[row]++
			}
			if count.Passed == 0 && cl.attribute != "" {
				offer(count, expr.Row(x.rows[row].Value).Column(cl.attribute))
			}
		}
		result.Clauses = append(result.Clauses, count)
	}
	for row := range x.rows {
		c, refusal := &x.rows[row], ""
		if a.Owner != "" {
			refusal = q.Refusal(c.ID, a.Owner, c.Ad)
		}
		if refusal != "" {
			if failures[row] == 0 {
				addRefusal(result, &wire.Refusal{Reason: refusal, Count: 1, Nodes: []string{c.Ad.Name}})
			}
			continue
		}
		// No change to a job makes it run on a node that lends nothing.
		if result.Willing++; failures[row] == 0 || a.Owner != "" && c.Ad.GetLends().GetCpus() == 0 {
			continue
		}
		var failed []*clause
		for i, cl := range q.clauses {
			if !passed[i].Has(row) {
				failed = append(failed, cl)
			}
		}
		addNearMiss(result, nearMiss(c, failed))
		if result.Change == nil || len(failed) <= len(result.Change.Edits) {
			addChange(result, change(c, failed))
		}
	}
	x.suggestLabels(result.Clauses)
	return result
}

// suggestLabels names the labels that there are, for a clause on one that no node has.
func (x *Index) suggestLabels(counts []*wire.ClauseCount) {
	for _, count := range counts {
		if key, ok := strings.CutPrefix(count.Attribute, labels+"."); ok && count.Passed == 0 && len(count.Values) == 0 {
			keys := map[string]string{}
			for _, c := range x.rows {
				maps.Copy(keys, c.Ad.Labels)
			}
			if near := ontology.Closest(key, slices.Sorted(maps.Keys(keys))); near != "" {
				count.Values = []string{near + "=" + keys[near]}
			}
		}
	}
}

// nearMiss is nil unless the node fails only classes, and might yet be of them.
func nearMiss(c *Candidate, failed []*clause) (worst *wire.NearMiss) {
	for _, cl := range failed {
		if !cl.asksClass() {
			return nil
		}
		degree := cl.atom.Degree(c.Value)
		if degree == ontology.None {
			return nil
		}
		if int32(degree) > worst.GetDegree() {
			worst = &wire.NearMiss{Node: c.Ad.Name, Degree: int32(degree), Clause: cl.text, Offer: readable(expr.Row(c.Value).Column(cl.attribute).(string))}
		}
	}
	return worst
}

func readable(description string) string {
	return strings.ReplaceAll(description, ontology.Separator, " ")
}

// change says how the clauses that a node fails would have to be edited.
func change(c *Candidate, failed []*clause) *wire.Change {
	result := &wire.Change{Node: c.Ad.Name}
	for _, cl := range failed {
		edit, distance := "drop "+cl.text, 1.0
		if a := cl.atom; cl.asksClass() {
			distance = float64(a.Degree(c.Value)) / float64(ontology.None)
		} else if a != nil && !a.Not && a.Op <= expr.OneOf {
			to, bound := "", a.Bound
			switch value := expr.Row(c.Value).Column(a.Column).(type) {
			case float64:
				if a.Op == expr.OneOf {
					bound, _ = a.Values[0].(float64)
				}
				if value != 0 || a.Op == expr.Less || a.Op == expr.AtMost {
					to = [...]string{"<=", ">=", "<=", ">=", "=="}[a.Op] + " " + literal(a.Column, value, cl.Expr != nil)
					distance = math.Abs(value-bound) / max(math.Abs(value), math.Abs(bound), 1e-9)
				}
			case string:
				if to, distance = "== "+strconv.Quote(value), 0.9; len(a.Values) == 1 && ontology.Closest(fmt.Sprint(a.Values[0]), []string{value}) != "" {
					distance = 0.5
				}
			}
			if to != "" {
				edit = fmt.Sprintf("change %s to %s %s", cl.text, a.Column, to)
			}
			if class, ok := classFor(a, c); ok {
				edit, distance = fmt.Sprintf("change %s to %s.isA(%q)", cl.text, a.Column, class), 0
			}
		}
		result.Edits, result.Distance = append(result.Edits, edit), result.Distance+distance
	}
	return result
}

// classFor sees whether a test such as os == "unix" names a class that the node is of.
func classFor(a *expr.Atom, c *Candidate) (string, bool) {
	description, isSubject := c.Value(expr.Subject(a.Column)).(string)
	if !isSubject || len(a.Values) != 1 {
		return "", false
	}
	name, o := fmt.Sprint(a.Values[0]), ontology.Shipped()
	class := o.Named(name)
	return name, class != nil && o.Degree(description, class).Meets()
}

// literal writes a number exactly, as an expression or as a flag takes it.
func literal(attribute string, n float64, inExpression bool) string {
	for i, unit := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if count := math.Ldexp(n, -10*(i+1)); IsSize(attribute) && n != 0 && count == math.Trunc(count) && math.Mod(count, 1024) != 0 {
			if inExpression {
				unit = "*" + unit
			}
			return strconv.FormatFloat(count, 'f', -1, 64) + unit
		}
	}
	return strconv.FormatFloat(n, 'f', -1, 64)
}

func addChange(total *wire.Analysis, c *wire.Change) {
	if best := total.Change; c != nil && (best == nil || cmp.Or(len(c.Edits)-len(best.Edits), cmp.Compare(c.Distance, best.Distance)) < 0) {
		total.Change = c
	}
}

func addNearMiss(total *wire.Analysis, miss *wire.NearMiss) {
	if miss != nil {
		at, _ := slices.BinarySearchFunc(total.NearMisses, miss.Degree+1, func(m *wire.NearMiss, degree int32) int { return cmp.Compare(m.Degree, degree) })
		total.NearMisses = slices.Insert(total.NearMisses, at, miss)[:min(len(total.NearMisses)+1, maxListed)]
	}
}

func addRefusal(total *wire.Analysis, r *wire.Refusal) {
	at := slices.IndexFunc(total.Refusals, func(known *wire.Refusal) bool { return known.Reason == r.Reason })
	if at < 0 {
		if at = len(total.Refusals); at == maxListed {
			return
		}
		total.Refusals = append(total.Refusals, &wire.Refusal{Reason: r.Reason})
	}
	known := total.Refusals[at]
	known.Count, known.Nodes = known.Count+r.Count, append(known.Nodes, r.Nodes[:min(len(r.Nodes), maxValues-len(known.Nodes))]...)
}

func offer(count *wire.ClauseCount, value any) {
	switch value := value.(type) {
	case float64:
		if count.Least == nil {
			count.Least, count.Most = new(value), new(value)
		}
		*count.Least, *count.Most = min(*count.Least, value), max(*count.Most, value)
	case string:
		if len(count.Values) == maxValues {
			return
		}
		if key, ok := strings.CutPrefix(count.Attribute, labels+"."); ok {
			value = key + "=" + value
		}
		addValue(count, readable(value))
	case []string:
		for _, item := range value {
			offer(count, item)
		}
	}
}

func addValue(count *wire.ClauseCount, value string) {
	if value != "" && len(count.Values) < maxValues && !slices.Contains(count.Values, value) {
		count.Values = append(count.Values, value)
	}
}

// AddAnalysis adds another grid's analysis of the same query to total.
func AddAnalysis(total, other *wire.Analysis) {
	if total == nil || other == nil {
		return
	}
	for i, count := range other.Clauses[:min(len(total.Clauses), len(other.Clauses))] {
		total.Clauses[i].Passed += count.Passed
		if count.Least != nil && count.Most != nil {
			offer(total.Clauses[i], *count.Least)
			offer(total.Clauses[i], *count.Most)
		}
		for _, value := range count.Values {
			addValue(total.Clauses[i], value)
		}
	}
	total.Willing += other.Willing
	for _, r := range other.Refusals {
		addRefusal(total, r)
	}
	for _, miss := range other.NearMisses {
		addNearMiss(total, miss)
	}
	addChange(total, other.Change)
}

func show(attribute string, n float64) string {
	if IsSize(attribute) {
		return job.Size(n).String()
	}
	return strconv.FormatFloat(math.Round(n*1e4)/1e4, 'f', -1, 64)
}

// Nearest says what is on offer for a clause that no node passes, or returns "".
func Nearest(count *wire.ClauseCount) string {
	switch {
	case len(count.Values) > 0:
		return fmt.Sprintf("on offer: %q", count.Values)
	case count.Least == nil:
		return ""
	case strings.Contains(count.Text, count.Attribute+" <"), strings.Contains(count.Text, "> "+count.Attribute), strings.Contains(count.Text, ">= "+count.Attribute):
		return "the least on offer is " + show(count.Attribute, count.GetLeast())
	}
	return "the most on offer is " + show(count.Attribute, count.GetMost())
}
