package flow

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/peergrid/peergrid/job"
)

// A text is a value of a file, and where it stands.
type text struct {
	value string
	line  int
}

// An entry is a key of a mapping and its value.
type entry struct {
	key  string
	line int
	node *yaml.Node
}

// A parser reads the shape of one file. It goes on after a problem, to find the others too.
type parser struct {
	file     string
	step     string
	problems Problems
	// steps counts those read, which aliases can make many more than the file shows.
	steps int
}

const maxMerges = 16

func (p *parser) fail(line int, format string, args ...any) {
	if !p.problems.full() {
		p.problems.add(Problem{File: p.file, Line: line, Step: p.step, Message: fmt.Sprintf(format, args...)})
	}
}

func follow(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Tag == "!!null" }

// entries lists a mapping, with what its << keys merge in.
func (p *parser) entries(e entry) []entry { return p.merged(e, 0) }

func (p *parser) merged(e entry, depth int) []entry {
	switch {
	case isNull(e.node):
		return nil
	case depth > maxMerges:
		p.fail(e.line, "mappings may be merged with << at most %d deep", maxMerges)
		return nil
	case e.node.Kind != yaml.MappingNode:
		p.fail(e.line, "%s needs names with values, each as NAME: VALUE on a line of its own, indented below it", e.key)
		return nil
	}
	var own, inherited []entry
	seen := map[string]int{}
	for pair := range slices.Chunk(e.node.Content, 2) {
		next := entry{follow(pair[0]).Value, pair[0].Line, follow(pair[1])}
		switch first, twice := seen[next.key]; {
		case pair[0].Tag == "!!merge":
			for _, from := range p.elements(next) {
				inherited = append(inherited, p.merged(from, depth+1)...)
			}
		case twice:
			p.fail(next.line, "%s is set twice, here and on line %d", next.key, first)
		default:
			seen[next.key], own = next.line, append(own, next)
		}
	}
	for _, next := range inherited {
		if _, has := seen[next.key]; !has {
			seen[next.key], own = next.line, append(own, next)
		}
	}
	return own
}

// named lists a mapping whose keys are names that the author chose.
func (p *parser) named(e entry) []entry {
	return slices.DeleteFunc(p.entries(e), func(e entry) bool {
		err := CheckName(e.key)
		if err != nil {
			p.fail(e.line, "%v", err)
		}
		return err != nil
	})
}

// few is named for what a step or a service has at most MaxPorts of.
func (p *parser) few(e entry) []entry {
	list := p.named(e)
	if len(list) > MaxPorts {
		p.fail(e.line, "%s may have at most %d names", e.key, MaxPorts)
		return nil
	}
	return list
}

// elements lists a sequence, or a single value in place of one.
func (p *parser) elements(e entry) []entry {
	if e.node.Kind != yaml.SequenceNode {
		return []entry{e}
	}
	list := make([]entry, len(e.node.Content))
	for i, n := range e.node.Content {
		list[i] = entry{e.key, n.Line, follow(n)}
	}
	return list
}

// fields say what each key of a mapping does.
type fields map[string]func(entry)

// read hands each value to its key's function. Keys are spelt as freely as those of a job file.
func (p *parser) read(e entry, keys fields) {
	seen := map[string]int{}
	for _, next := range p.entries(e) {
		key := job.Fold(next.key)
		if keys[key] == nil && keys[key+"s"] != nil {
			key += "s"
		}
		switch first, twice := seen[key]; {
		case keys[key] == nil:
			p.fail(next.line, "unknown key %q; %s", next.key, suggest(next.key, "keys here", maps.Keys(keys)))
		case twice:
			p.fail(next.line, "%s is set twice, here and on line %d", key, first)
		case isNull(next.node) && strings.HasPrefix(key, "each"):
			p.fail(next.line, "%s has no value; give it one, or remove it for a step with a single task", key)
		case !isNull(next.node):
			next.key = key
			keys[key](next)
		}
		seen[key] = next.line
	}
}

// short reads a mapping, or a value that stands for the mapping with just the given key.
func (p *parser) short(e entry, key string, keys fields) {
	switch _, err := job.Scalar(e.node); {
	case isNull(e.node):
	case err != nil && e.node.Kind == yaml.MappingNode:
		p.read(e, keys)
	default:
		keys[key](e)
	}
}

func (p *parser) text(e entry) text {
	value, err := job.Scalar(e.node)
	if err != nil {
		p.fail(e.line, "%s: %v", e.key, err)
	}
	return text{value, e.line}
}

func (p *parser) into(t *text) func(entry) { return func(e entry) { *t = p.text(e) } }

func (p *parser) onto(list *[]text) func(entry) {
	return func(e entry) {
		for _, element := range p.elements(e) {
			*list = append(*list, p.text(element))
		}
	}
}

func (p *parser) flag(yes *bool) func(entry) {
	return func(e entry) {
		var err error
		if *yes, err = job.ParseYesNo(p.text(e).value); err != nil {
			p.fail(e.line, "%s: %v", e.key, err)
		}
	}
}

// scalars calls visit with each single value of a key, and gives a copy that has what visit returned in their places.
// No key of a job goes deeper than a mapping of lists.
func scalars(n *yaml.Node, depth int, visit func(text) string) *yaml.Node {
	if value, err := job.Scalar(n); err == nil && (depth > 0 || len(n.Content) > 0 || n.Kind == yaml.ScalarNode) {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: visit(text{value, n.Line}), Line: n.Line}
	}
	clone := *n
	clone.Content = slices.Clone(n.Content)
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 1 && depth == 0 {
			clone.Content[i] = scalars(follow(child), 1, visit)
		} else if _, err := job.Scalar(follow(child)); n.Kind == yaml.SequenceNode && err == nil {
			clone.Content[i] = scalars(follow(child), 2, visit)
		}
	}
	return &clone
}
