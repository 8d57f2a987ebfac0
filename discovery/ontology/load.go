// Package ontology knows what words for machines mean: which class lies within which, which are synonyms and which exclude
// each other. It also holds the rules, words and schemas of the same file, and leaves their use to its callers.
package ontology

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/peergrid/peergrid/job"
)

// Text is the ontology that is shipped.
//
//go:embed ontology.yaml
var Text string

// MaxExtension bounds a network's own file, which travels with the requests that use it.
const MaxExtension = 32 << 10

// maxNames bounds a list, since an alias can repeat it at no cost in bytes.
const maxClasses, maxNames = 1024, 128

// file is an ontology as it is written.
type file struct {
	Classes  map[string]declared
	Disjoint [][]string
	Rules    map[string]string
	Words    map[string]names
	Schemas  map[string]Schema
}

type declared struct {
	Is, Also  names
	Attribute string
}

// names is a list, or one name in place of it.
type names []string

func (n *names) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*n = names{node.Value}
		return nil
	}
	if len(node.Content) > maxNames {
		return fmt.Errorf("line %d: a list has at most %d names", node.Line, maxNames)
	}
	return node.Decode((*[]string)(n))
}

// Schema says how another system's ads become ours.
type Schema struct {
	// When lists keys, any of which marks an ad as this schema's.
	When names
	// Keys are in lower case, once the file has been read.
	Keys map[string]Translation
}

// Translation turns one key of a foreign ad into the attribute To.
type Translation struct {
	To string
	// Unit multiplies a number, Values renames text, and Adds goes into a list if the key is true.
	Unit   job.Size
	Values map[string]string
	Adds   string
}

// Ontology never changes once it is made.
type Ontology struct {
	classes []*Class
	// named holds names and synonyms, folded.
	named map[string]*Class
	rules map[string]string
	// words gives the attribute for a folded word.
	words map[string]string
	// Extension is the text of the network's own file, if there is one.
	Extension string
	// Schemas are in order of their names.
	Schemas []Schema
}

// Shipped is the ontology with no extension.
var Shipped = sync.OnceValue(func() *Ontology {
	o, err := build(Text)
	if err != nil {
		panic(err)
	}
	return o
})

// latest spares a node from building its network's ontology for every request.
var latest struct {
	sync.Mutex
	*Ontology
}

// Extended is the shipped ontology with a network's own file, given as text, added to it.
func Extended(extension string) (*Ontology, error) {
	if extension == "" {
		return Shipped(), nil
	}
	if len(extension) > MaxExtension {
		return nil, fmt.Errorf("an ontology file has at most %s", job.Size(MaxExtension))
	}
	latest.Lock()
	defer latest.Unlock()
	if latest.Ontology == nil || latest.Extension != extension {
		o, err := build(Text, extension)
		if err != nil {
			return nil, err
		}
		o.Extension, latest.Ontology = extension, o
	}
	return latest.Ontology, nil
}

var (
	ruleName     = regexp.MustCompile(`^[\w-]+$`)
	unknownField = regexp.MustCompile(`field (\S+) not found in type \S+`)
)

func build(texts ...string) (*Ontology, error) {
	o := &Ontology{named: map[string]*Class{}, rules: map[string]string{}, words: map[string]string{}}
	schemas := map[string]Schema{}
	var disjoint [][]string
	parents := map[*Class][]string{}
	for _, text := range texts {
		var f file
		decoder := yaml.NewDecoder(strings.NewReader(text))
		decoder.KnownFields(true)
		if err := decoder.Decode(&f); err != nil && !errors.Is(err, io.EOF) {
			return nil, errors.New(unknownField.ReplaceAllString(strings.Join(strings.Fields(err.Error()), " "), `unknown key "$1"`))
		}
		for _, name := range slices.Sorted(maps.Keys(f.Classes)) {
			c, err := o.declare(name, f.Classes[name])
			if err != nil {
				return nil, err
			}
			parents[c] = append(parents[c], f.Classes[name].Is...)
		}
		for name, rule := range f.Rules {
			if !ruleName.MatchString(name) {
				return nil, fmt.Errorf("the name of the rule %q may have only letters, digits and hyphens", name)
			}
			o.rules[strings.ToLower(name)] = rule
		}
		for _, attribute := range slices.Sorted(maps.Keys(f.Words)) {
			for _, word := range append(f.Words[attribute], attribute) {
				o.words[fold(word)] = attribute
			}
		}
		disjoint = append(disjoint, f.Disjoint...)
		maps.Copy(schemas, f.Schemas)
	}
	for _, name := range slices.Sorted(maps.Keys(schemas)) {
		schema := Schema{When: schemas[name].When, Keys: map[string]Translation{}}
		for key, translation := range schemas[name].Keys {
			schema.Keys[strings.ToLower(key)] = translation
		}
		o.Schemas = append(o.Schemas, schema)
	}
	for _, c := range o.classes {
		if err := o.descend(c, parents); err != nil {
			return nil, err
		}
	}
	return o, o.separate(disjoint)
}

// declare adds a class, or adds to one that an earlier file has.
func (o *Ontology) declare(name string, d declared) (*Class, error) {
	c := o.named[fold(name)]
	if c == nil {
		if len(o.classes) == maxClasses {
			return nil, fmt.Errorf("an ontology has at most %d classes", maxClasses)
		}
		c = &Class{Name: name, index: len(o.classes)}
		o.classes = append(o.classes, c)
	}
	c.Attribute = cmp.Or(c.Attribute, d.Attribute)
	for _, word := range append(d.Also, name) {
		if fold(word) == "" {
			return nil, fmt.Errorf("the name %q has no letter or digit", word)
		}
		if other := o.named[fold(word)]; other != nil && other != c {
			return nil, fmt.Errorf("%q names both the class %q and the class %q", word, other.Name, c.Name)
		}
		o.named[fold(word)] = c
	}
	return c, nil
}

// descend works out all that a class lies within.
func (o *Ontology) descend(c *Class, parents map[*Class][]string) error {
	if c.root != nil {
		return nil
	}
	if c.within.has(c) {
		return fmt.Errorf("the class %q is its own ancestor", c.Name)
	}
	c.within.add(c)
	root := c
	for _, name := range parents[c] {
		parent, err := o.Class(name)
		if err != nil {
			return fmt.Errorf("the parent of %q: %w", c.Name, err)
		}
		if err := o.descend(parent, parents); err != nil {
			return err
		}
		if root != c && root != parent.root {
			return fmt.Errorf("the class %q cannot be under both %q and %q", c.Name, root.Name, parent.root.Name)
		}
		root = parent.root
		c.within.union(&parent.within)
	}
	c.root, c.Attribute = root, root.Attribute
	return nil
}

// separate works out what each class excludes, and refuses a class that can have no member.
func (o *Ontology) separate(disjoint [][]string) error {
	direct := make([]set, len(o.classes))
	for _, list := range disjoint {
		var all set
		var classes []*Class
		for _, name := range list {
			c, err := o.Class(name)
			if err != nil {
				return fmt.Errorf("under disjoint: %w", err)
			}
			all.add(c)
			classes = append(classes, c)
		}
		for _, c := range classes {
			others := all
			others.remove(c)
			direct[c.index].union(&others)
		}
	}
	for _, c := range o.classes {
		for _, above := range o.classes {
			if !c.IsA(above) {
				continue
			}
			c.excludes.union(&direct[above.index])
			if direct[above.index].meets(&c.within) {
				other := o.classes[slices.IndexFunc(o.classes, func(other *Class) bool { return direct[above.index].has(other) && c.IsA(other) })]
				return fmt.Errorf("the class %q is both %q and %q, which are disjoint", c.Name, above.Name, other.Name)
			}
		}
	}
	return nil
}
