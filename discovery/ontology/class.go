package ontology

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// Class is a kind of system, processor, GPU or whatever else an attribute tells.
type Class struct {
	Name string
	// Attribute is what the class's tree classifies.
	Attribute string

	index int
	root  *Class
	// within holds the class and its ancestors, and excludes the classes that any of those is disjoint with.
	within, excludes set
}

type set [maxClasses / 64]uint64

func (s *set) add(c *Class)      { s[c.index/64] |= 1 << (c.index % 64) }
func (s *set) remove(c *Class)   { s[c.index/64] &^= 1 << (c.index % 64) }
func (s *set) has(c *Class) bool { return s[c.index/64]&(1<<(c.index%64)) != 0 }

func (s *set) union(other *set) {
	for i := range s {
		s[i] |= other[i]
	}
}

func (s *set) meets(other *set) bool {
	for i := range s {
		if s[i]&other[i] != 0 {
			return true
		}
	}
	return false
}

// IsA reports whether whatever is in the class is in the other too.
func (c *Class) IsA(other *Class) bool { return c.within.has(other) }

// Excludes reports whether nothing can be in both classes.
func (c *Class) Excludes(other *Class) bool { return c.excludes.meets(&other.within) }

// IsRoot reports whether the class has no parent.
func (c *Class) IsRoot() bool { return c.root == c }

func apart(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '+' }

// fold leaves what counts in a name, so that x86_64-v4 is X86-64-V4.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if apart(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// Named is the class with a name or synonym, or nil.
func (o *Ontology) Named(name string) *Class { return o.named[fold(name)] }

// Class is Named with an error that suggests another name.
func (o *Ontology) Class(name string) (*Class, error) {
	if c := o.Named(name); c != nil {
		return c, nil
	}
	if near := Closest(fold(name), slices.Sorted(maps.Keys(o.named))); near != "" {
		return nil, fmt.Errorf("there is no class %q; did you mean %q?", name, o.named[near].Name)
	}
	return nil, fmt.Errorf("there is no class %q; 'peergrid ontology' lists them", name)
}

// Canonical is the one name that ads use for a value of an attribute, such as amd64 for x86_64.
func (o *Ontology) Canonical(attribute, value string) string {
	if c := o.Named(value); c != nil && c.Attribute == attribute {
		return c.Name
	}
	return value
}

// Separator joins the several things that an ad says on one subject, such as a system and its distribution.
const Separator = "|"

// Classify lists the classes that a description names, in the tree of the class like.
// A term that is no name is searched for names, so that "NVIDIA A100-SXM4-40GB" is an A100 and "CentOS9" a CentOS.
func (o *Ontology) Classify(description string, like *Class) (classes []*Class) {
	take := func(name string) bool {
		c := o.Named(name)
		if c == nil || c.root != like.root {
			return false
		}
		classes = append(classes, c)
		return true
	}
	for term := range strings.SplitSeq(description, Separator) {
		if take(term) {
			continue
		}
		words := strings.FieldsFunc(term, apart)
		for i := 0; i < len(words); i++ {
			if i+1 < len(words) && take(words[i]+words[i+1]) {
				i++
			} else if !take(words[i]) {
				take(strings.TrimRightFunc(words[i], unicode.IsDigit))
			}
		}
	}
	return classes
}

// Degree is how well an offer meets a request. A lower one is better.
type Degree int32

// The degrees, each of the offer against the request.
const (
	Exact Degree = iota
	MoreSpecific
	MoreGeneral
	Overlapping
	None
)

// Meets reports whether the offer is sure to be what was asked for.
func (d Degree) Meets() bool { return d <= MoreSpecific }

func (d Degree) String() string {
	return [...]string{"exact", "more specific", "more general", "overlapping", "none"}[min(max(d, Exact), None)]
}

// Degree compares a description with the class that is wanted.
func (o *Ontology) Degree(description string, want *Class) Degree {
	offered := o.Classify(description, want)
	switch some := func(holds func(*Class) bool) bool { return slices.ContainsFunc(offered, holds) }; {
	case some(func(c *Class) bool { return c != want && c.IsA(want) }):
		return MoreSpecific
	case slices.Contains(offered, want):
		return Exact
	case want.IsRoot() && want.Attribute != "software" && strings.Trim(description, Separator) != "":
		return MoreSpecific // Any GPU is a gpu, also one that is not listed.
	case len(offered) == 0 || some(want.Excludes):
		return None
	case some(func(c *Class) bool { return !want.IsA(c) }):
		return Overlapping
	}
	return MoreGeneral
}

// Rule is the expression that a rule stands for.
func (o *Ontology) Rule(name string) (string, error) {
	if rule, ok := o.rules[strings.ToLower(name)]; ok {
		return rule, nil
	}
	if near := Closest(strings.ToLower(name), o.Rules()); near != "" {
		return "", fmt.Errorf("there is no rule %q; did you mean %q?", name, near)
	}
	return "", fmt.Errorf("there is no rule %q; the rules are %s", name, strings.Join(o.Rules(), ", "))
}

// Rules lists the rules' names.
func (o *Ontology) Rules() []string { return slices.Sorted(maps.Keys(o.rules)) }

// Attribute is the attribute that a word stands for, or "".
func (o *Ontology) Attribute(word string) string { return o.words[fold(word)] }

// Closest is the first of the known words that a few slips of typing make of the given one, or "".
func Closest(word string, known []string) (closest string) {
	least := 2 + len(word)/6
	for _, other := range known {
		if max(len(word)-len(other), len(other)-len(word)) >= least || len(word) > 64 {
			continue
		}
		if n := slips(strings.ToLower(word), strings.ToLower(other)); n < least && n < len(word) {
			closest, least = other, n
		}
	}
	return closest
}

// slips counts the letters to add, drop, change or swap.
func slips(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
