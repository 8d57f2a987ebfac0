package flow

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/peergrid/peergrid/job"
)

// Outline is a flow file as an editor draws it: its own steps, with no service expanded.
type Outline struct {
	Blocks []Block
	Links  []Link
	// Services are those that the file names below its key services.
	Services []Block
	// Faults are the problems with its shape, names, ports and links. Compile stops at a step that is unfinished; these go on past it.
	Faults Problems
}

// Block is a data node, a step or a service. A data node has one output, with no name.
type Block struct {
	Name, Description string
	// Source is the service or published data that it uses, its paths, or its command.
	Source              string
	Data, Service, Many bool
	Inputs, Outputs     []Port
	Params              []Param
}

// Link joins two blocks. Key is the step's key that makes it, or "" for a placeholder in a command.
type Link struct{ From, FromPort, To, ToPort, Key string }

// Sketch outlines a flow file, however unfinished. It fails only if one of the Options' functions does.
func Sketch(file, content string, opts Options) (*Outline, error) {
	p := &parser{file: file}
	def := p.flowFile(content)
	c, o := newCompiler(file, opts), new(Outline)
	c.problems = p.problems
	sc := &scope{
		origin: &origin{file: file, base: filepath.Dir(file), services: def.services},
		params: params{}, data: map[string]port{}, defs: map[string]*stepDef{}, built: map[string]*built{},
	}
	c.flowParams(sc, def)
	for _, name := range slices.Sorted(maps.Keys(def.services)) {
		if s := c.service(place{origin: sc.origin}, name); s != nil {
			o.Services = append(o.Services, s.block(name, name))
		}
	}
	for _, data := range def.data {
		o.Blocks = append(o.Blocks, c.sketchData(sc, data))
	}
	services := make([]*service, len(def.steps))
	for i, step := range def.steps {
		if step.service.line > 0 {
			services[i] = c.service(place{sc.origin, step.service.line, step.name.value}, c.fill(sc.params, step.service.value).Text)
		}
		o.Blocks = append(o.Blocks, sketchStep(sc, step, services[i]))
	}
	for i, step := range def.steps {
		c.sketchLinks(sc, o, &o.Blocks[len(def.data)+i], step, services[i])
	}
	c.findCycles(sc, o)
	o.Faults = c.problems.sorted()
	return o, c.err
}

func (s *service) block(name, source string) Block {
	d := s.describe()
	return Block{Name: name, Source: source, Service: true, Description: d.Description, Inputs: d.Inputs, Outputs: d.Outputs, Params: d.Params}
}

func (c *compiler) sketchData(sc *scope, def *dataDef) Block {
	name := def.name.value
	p := c.dataNode(sc, def)
	if p.Data == "" || len(c.files[len(c.files)-1]) == 0 {
		// Links from it are drawn although its files are missing.
		p, c.flow.data[name] = port{Source: Source{Data: name}, kind: def.kind.value}, len(c.files)
		c.flow.Data, c.files = append(c.flow.Data, Data{Name: name}), append(c.files, nil)
	}
	sc.data[name] = p
	var paths []string
	for _, path := range def.paths {
		paths = append(paths, path.value)
	}
	return Block{Name: name, Data: true, Source: cmp.Or(def.published.value, strings.Join(paths, ", ")), Outputs: []Port{{Type: p.kind}}}
}

// sketchStep takes a step for compiled, with the outputs that it declares.
func sketchStep(sc *scope, def *stepDef, s *service) Block {
	name := def.name.value
	b := Block{Name: name, Source: def.service.value, Service: def.service.line > 0}
	if s != nil {
		b = s.block(name, def.service.value)
	} else if e, ok := has(def.settings, "command", "shell"); ok {
		d := new(job.Draft)
		_ = d.SetNode(e.key, e.node) // Compile reports a fault
		b.Source = d.Summary()
	}
	for _, out := range def.out {
		b.Outputs = append(b.Outputs, Port{out.name.value, out.kind.value, out.description.value})
	}
	_, b.Many = has(def.settings, itemKeys...)
	b.Many = b.Many || def.fanKind != Own
	sc.defs[name], sc.built[name] = def, &built{out: map[string]port{}, steps: []string{name}}
	for _, out := range b.Outputs {
		sc.built[name].out[out.Name] = port{Source: Source{Step: name, Port: out.Name}, kind: out.Type}
	}
	return b
}

func (c *compiler) sketchLinks(sc *scope, o *Outline, b *Block, def *stepDef, s *service) {
	k := &call{place: place{sc.origin, def.name.line, b.Name}}
	c.inputs(sc, def, k)
	named := len(k.in)
	if c.fanOut(sc, def, k); s != nil {
		c.plug(def, k, s)
	}
	var fanKey string
	for key, kind := range fanKeys {
		if kind == def.fanKind {
			fanKey = key
		}
	}
	for i, in := range k.in {
		link := Link{From: in.Step + in.Data, FromPort: in.Port, To: b.Name, ToPort: in.name}
		if i < len(def.in) {
			link.Key = "in"
		} else if i >= named {
			link.Key = fanKey
		}
		if !slices.ContainsFunc(b.Inputs, func(p Port) bool { return p.Name == in.name }) {
			b.Inputs = append(b.Inputs, Port{Name: in.name, Type: in.kind})
		}
		if link.From != "" {
			o.Links = append(o.Links, link)
		}
	}
	from := k.From.Step + k.From.Data
	if from != "" && !slices.ContainsFunc(k.in, func(in input) bool { return in.Step+in.Data == from }) {
		o.Links = append(o.Links, Link{From: from, FromPort: k.From.Port, To: b.Name, Key: fanKey})
	}
	for _, name := range def.after {
		if c.need(sc, k.on(name.line), name.value) != nil {
			o.Links = append(o.Links, Link{From: name.value, To: b.Name, Key: "after"})
		}
	}
}

// findCycles walks the links in the order in which Compile would, and has need report each step that it meets again.
func (c *compiler) findCycles(sc *scope, o *Outline) {
	needs := map[string][]string{}
	for _, link := range o.Links {
		if sc.defs[link.From] != nil {
			needs[link.To] = append(needs[link.To], link.From)
		}
	}
	clear(sc.built)
	var visit func(at place, name string)
	visit = func(at place, name string) {
		if _, begun := sc.built[name]; begun {
			c.need(sc, at, name)
			return
		}
		sc.built[name], sc.path = nil, append(sc.path, name)
		for _, next := range needs[name] {
			visit(place{sc.origin, sc.defs[name].name.line, name}, next)
		}
		sc.built[name], sc.path = new(built), sc.path[:len(sc.path)-1]
	}
	for _, b := range o.Blocks {
		if !b.Data {
			visit(place{}, b.Name)
		}
	}
}
