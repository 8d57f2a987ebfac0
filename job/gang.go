package job

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Gang asks for several nodes at once.
type Gang struct {
	// With no Parts, it is a set: as many nodes as it takes to meet the constraints.
	Parts []Part `json:"parts,omitempty"`
	// Together holds constraints on the members, such as same(site). This package does not look inside them.
	Together []string `json:"together,omitempty"`
}

// Part is some members of a gang that are alike.
type Part struct {
	Name string `json:"name"`
	// Nodes is how many members there are if each has a node to itself, and Count if they may share nodes, also with
	// other parts. With neither, the part has as many nodes as the gang's constraints call for.
	Nodes int `json:"nodes,omitempty"`
	Count int `json:"count,omitempty"`

	// These are for each member, and replace the job's where they are set.
	CPUs   int    `json:"cpus,omitempty"`
	Memory Size   `json:"memory,omitempty"`
	Disk   Size   `json:"disk,omitempty"`
	GPUs   int    `json:"gpus,omitempty"`
	Rank   string `json:"rank,omitempty"`
	// Require must hold besides the job's.
	Require string `json:"require,omitempty"`
}

// Limits on a gang.
const (
	MaxParts, MaxMembers = 16, 1024
	maxConstraints       = 32
)

// DefaultPart names the one part of a gang that names none.
const DefaultPart = "node"

// Size is the number of members, or 0 if the constraints decide it.
func (p Part) Size() int { return p.Nodes + p.Count }

// AllParts is Parts, or the one part of a set.
func (g *Gang) AllParts() []Part {
	if len(g.Parts) == 0 {
		return []Part{{Name: DefaultPart}}
	}
	return g.Parts
}

// Size is the number of members, or 0 if that is known only once nodes have been picked.
func (g *Gang) Size() (n int) {
	for _, p := range g.AllParts() {
		if p.Size() == 0 {
			return 0
		}
		n += p.Size()
	}
	return n
}

var partName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]{0,31}$`)

// Validate checks all but the expressions. A nil Gang is valid.
func (g *Gang) Validate() error {
	if g == nil {
		return nil
	}
	if len(g.Parts) > MaxParts || len(g.Together) > maxConstraints {
		return fmt.Errorf("a gang has at most %d parts and %d constraints", MaxParts, maxConstraints)
	}
	members, open := 0, 0
	for i, p := range g.Parts {
		if members += p.Size(); p.Size() == 0 {
			open++
		}
		switch {
		case !partName.MatchString(p.Name):
			return fmt.Errorf("the part %q needs a name of letters, digits and _ that starts with a letter", p.Name)
		case slices.ContainsFunc(g.Parts[:i], func(other Part) bool { return other.Name == p.Name }):
			return fmt.Errorf("two parts are called %s", p.Name)
		case p.Nodes != 0 && p.Count != 0:
			return fmt.Errorf("the part %s has both nodes and count; give nodes for a node each, or count to let members share nodes", p.Name)
		case min(p.Nodes, p.Count) < 0 || max(p.Nodes, p.Count, members) > MaxMembers:
			return fmt.Errorf("a gang has from 1 to %d members", MaxMembers)
		case open > 1:
			return fmt.Errorf("the part %s needs nodes or count; only one part may leave its size to the constraints", p.Name)
		}
		limits := Limits{CPUs: p.CPUs, Memory: p.Memory, Disk: p.Disk, GPUs: p.GPUs, Require: p.Require, Rank: p.Rank}
		if err := limits.Validate(); err != nil {
			return fmt.Errorf("the part %s: %w", p.Name, err)
		}
	}
	return nil
}

// validateGang gives a gang with no items a task for each member, numbered from 0.
func (s *Spec) validateGang() error {
	if err := s.Gang.Validate(); err != nil || s.Gang == nil {
		return err
	}
	if n := s.Gang.Size(); n > 0 && s.Array == nil && s.Table == nil && len(s.Lines)+len(s.Files)+len(s.Each) == 0 {
		s.Array = &Range{First: 0, Last: int64(n - 1), Step: 1}
	}
	return nil
}

// gangKeys are the keys of a job file that describe a gang.
func (d *Draft) gangKeys() readers {
	add := func(p Part, err error) error {
		if err != nil {
			return err
		}
		d.Gang = cmp.Or(d.Gang, new(Gang))
		d.Gang.Parts = append(d.Gang.Parts, p)
		return d.Gang.Validate()
	}
	return readers{
		"nodes": one(func(text string) error {
			n, err := parseMembers(text)
			return add(Part{Name: DefaultPart, Nodes: n}, err)
		}),
		"gang": one(func(text string) error {
			n, err := parseMembers(text)
			return add(Part{Name: DefaultPart, Count: n}, err)
		}),
		"parts": func(n *yaml.Node) error {
			switch n.Kind {
			case yaml.MappingNode:
				return pairs(n, func(name string, value *yaml.Node) error { return add(readPart(name, value)) })
			case yaml.ScalarNode:
				return add(readPart("", n))
			}
			for _, element := range n.Content {
				if err := add(readPart("", dereference(element))); err != nil {
					return located(element, err)
				}
			}
			return nil
		},
		"together": many(func(text string) error {
			d.Gang = cmp.Or(d.Gang, new(Gang))
			d.Gang.Together = append(d.Gang.Together, text)
			return d.Gang.Validate()
		}),
	}
}

func parseMembers(text string) (int, error) {
	n, err := parseWhole(strings.TrimSpace(text))
	if err == nil && n < 1 {
		err = fmt.Errorf("a gang has from 1 to %d members", MaxMembers)
	}
	return n, err
}

var errPart = errors.New("write a part as NAME:NODES or NAME:NODES:REQUIRE, as in 'big:2:memory >= 64*GiB', or with keys, as in '{name: rank, count: 8, cpus: 2}'")

// readPart takes a mapping, a mapping written on one line, or NAME:NODES[:REQUIRE].
func readPart(name string, n *yaml.Node) (p Part, err error) {
	if n.Kind == yaml.ScalarNode && strings.HasPrefix(n.Value, "{") {
		var document yaml.Node
		if yaml.Unmarshal([]byte(n.Value), &document) != nil {
			return p, errPart
		}
		n = document.Content[0]
	}
	if p.Name = name; n.Kind == yaml.MappingNode {
		keys := readers{
			"name": one(into(&p.Name)), "nodes": one(parsed(&p.Nodes, parseMembers)), "count": one(parsed(&p.Count, parseMembers)),
			"cpus": one(parsed(&p.CPUs, parseWhole)), "memory": one(p.Memory.Set), "disk": one(p.Disk.Set), "gpus": one(parsed(&p.GPUs, parseWhole)),
			"require": one(into(&p.Require)), "rank": one(into(&p.Rank)),
		}
		err = pairs(n, func(key string, value *yaml.Node) error {
			key, err := keys.find(key)
			if err != nil {
				return err
			}
			return keys[key](value)
		})
		return p, err
	}
	fields := append(strings.SplitN(n.Value, ":", 3), "")
	if len(fields) < 3 || name != "" {
		return p, errPart
	}
	p.Name, p.Require = strings.TrimSpace(fields[0]), strings.TrimSpace(fields[2])
	if p.Nodes, err = parseMembers(fields[1]); err != nil {
		return p, fmt.Errorf("%w; %w", err, errPart)
	}
	return p, nil
}
