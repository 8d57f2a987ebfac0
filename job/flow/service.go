package flow

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/peergrid/peergrid/job"
)

// maxDepth bounds how deep services nest.
const maxDepth = 32

// A service is a definition and the file that it is in.
type service struct {
	*serviceDef
	origin *origin
}

func (s *service) label() string {
	return strings.TrimSuffix(s.name.value+"@"+s.version.value, "@")
}

func absolute(dir string) string {
	if abs, err := filepath.Abs(dir); err == nil {
		return abs
	}
	return dir
}

// service finds one by name: in the file, else in the registry.
func (c *compiler) service(at place, ref string) *service {
	def := at.services[ref]
	switch {
	case def != nil && def.file.line == 0:
		return &service{def, at.origin}
	case def != nil:
		if at = at.on(def.line); !c.confined(at, def.file.value) {
			return nil
		}
		name := job.Locate(at.base, def.file.value)
		shown := name
		if at.published != nil && at.published != c.checking {
			shown = at.file + "/" + def.file.value
		}
		return c.load(at, name, &origin{file: shown, base: filepath.Dir(name), published: at.published})
	}
	found := c.find(at, ServiceKind, ref)
	if found == nil {
		return nil
	}
	return c.load(at, filepath.Join(found.Dir, found.File), &origin{file: found.Name + "@" + found.Version, base: found.Dir, published: found})
}

func (c *compiler) load(at place, name string, o *origin) *service {
	if s := c.loaded[absolute(name)]; s != nil {
		return s
	}
	p := &parser{file: o.file}
	content, err := job.ReadText("", name)
	if bad, ok := errors.AsType[*fs.PathError](err); ok {
		c.fail(at, "cannot read %s: %v", o.file, bad.Err)
		return nil
	}
	var def *serviceDef
	if line, cause := job.Line(err); err != nil {
		p.fail(line, "%v", cause)
	} else {
		def = p.serviceFile(content)
	}
	for _, problem := range p.problems {
		c.report(problem)
	}
	if len(p.problems) > 0 {
		return nil
	}
	o.services = def.services
	c.reads(o, absolute(name))
	c.loaded[absolute(name)] = &service{def, o}
	return c.loaded[absolute(name)]
}

// leastSteps is how many steps one will come to at least, as far as its own file tells, so that too many are refused before any is compiled.
func (c *compiler) leastSteps(services map[string]*serviceDef, step *stepDef) int {
	s := services[step.service.value]
	if s == nil || step.service.line == 0 {
		return 1
	}
	if c.least[s] == 0 {
		c.least[s] = 1 // for a service that is made of itself
		var counts []int
		for _, r := range s.recipes {
			count := 0
			for _, inner := range r.steps {
				count = min(count+c.leastSteps(services, inner), MaxSteps+1)
			}
			counts = append(counts, count)
		}
		if len(counts) > 0 {
			c.least[s] = max(1, slices.Min(counts))
		}
	}
	return c.least[s]
}

// use compiles a step that names a service.
func (c *compiler) use(sc *scope, def *stepDef, k *call) *built {
	at := k.on(def.service.line)
	s := c.service(at, c.fill(sc.params, def.service.value).Text)
	if s == nil {
		return nil
	}
	if slices.ContainsFunc(c.stack, func(outer *service) bool { return outer.serviceDef == s.serviceDef }) {
		c.lack(at, "the service %s is made of itself", s.label())
		return nil
	}
	if len(c.stack) == maxDepth {
		c.lack(at, "services may be inside each other at most %d deep", maxDepth)
		return nil
	}
	before := c.failures
	values := c.arguments(sc, def, k, s)
	if c.plug(def, k, s); c.failures > before {
		return nil
	}
	return c.choose(k, s, values)
}

func (c *compiler) arguments(sc *scope, def *stepDef, k *call, s *service) params {
	values := params{}
	for _, e := range def.with {
		param := findParam(s.params, e.key)
		written, err := job.Scalar(e.node)
		value := c.fill(sc.params, written)
		switch {
		case param == nil:
			c.fail(k.on(e.line), "the service %s has no parameter %q; %s", s.label(), e.key, suggest(e.key, "parameters", paramNames(s.params)))
		case err != nil:
			c.fail(k.on(e.line), "%s: %v", e.key, err)
		case !value.Varies || !k.spreads():
			if err := param.check(value.Text); err != nil {
				c.fail(k.on(e.line), "%v", err)
			}
		}
		values[job.Fold(e.key)] = value
	}
	axes := new(job.Draft)
	for _, item := range k.items {
		if item.key == "each" {
			_ = axes.SetNode(item.key, item.node) // a fault is reported when the step is prepared
		}
	}
	for _, param := range s.params {
		name := job.Fold(param.name.value)
		switch _, given := values[name]; {
		case given:
		case slices.ContainsFunc(axes.Each, func(axis job.Axis) bool { return job.Fold(axis.Name) == name }):
			values[name] = job.Value{Text: "{" + name + "}", Varies: true}
		case param.preset.line > 0:
			values[name] = job.Value{Text: param.preset.value}
		default:
			c.fail(k.place, "the service %s needs its parameter %s; add with: {%[2]s: VALUE}", s.label(), param.name.value)
		}
	}
	return values
}

// plug matches the step's inputs to the service's.
func (c *compiler) plug(def *stepDef, k *call, s *service) {
	open := slices.DeleteFunc(slices.Clone(s.in), func(p *portDef) bool { return findPort(def.in, p.name.value) != nil })
	for i := range k.in {
		in := &k.in[i]
		want := findPort(s.in, in.name)
		// What the step fans out over needs no name if just one input is left for it.
		if i >= len(def.in) && in.item && len(open) == 1 {
			want = open[0]
		}
		if want == nil {
			c.fail(k.on(in.line), "the service %s has no input %q; %s", s.label(), in.name, suggest(in.name, "inputs", portNames(s.in)))
			return
		}
		if mismatch(want.kind.value, in.kind) {
			c.fail(k.on(in.line), "the input %s of the service %s takes %s, and %s is %s", want.name.value, s.label(), want.kind.value, in.Source, in.kind)
		}
		in.name, in.kind = want.name.value, cmp.Or(want.kind.value, in.kind)
	}
	for _, want := range open {
		if k.input(want.name.value) == nil {
			c.fail(k.place, "the service %s needs its input %s; add in: {%[2]s: STEP.PORT}, or name a data node", s.label(), want.name.value)
		}
	}
}

// choose expands the first recipe of which every step can run. What an earlier one had added is taken back.
func (c *compiler) choose(k *call, s *service, values params) (b *built) {
	c.stack = append(c.stack, s)
	defer func() { c.stack = c.stack[:len(c.stack)-1] }()
	k.service = s.label()
	var reasons []string
	for i, r := range s.recipes {
		undo, outer := c.mark(), c.problems
		c.problems = nil
		failures := c.failures
		b = c.recipe(k, s, r, values)
		met := c.problems
		c.problems = outer
		if c.checking != nil && s.origin.published == c.checking && b != nil && i < len(s.recipes)-1 {
			undo()
			continue
		}
		if b != nil && len(reasons) > 0 {
			c.notes.add(k.problem("%s uses its recipe %s, after%s", s.label(), r.name.value, strings.Join(reasons, "")))
		}
		if b != nil || !met.Unmet() || c.checking != nil || c.err != nil {
			for _, p := range met {
				c.problems.add(p)
			}
			return b
		}
		for _, p := range met {
			reason := p.Message
			if p.Step != k.step {
				reason = strings.TrimPrefix(p.Step, k.step+"/") + ": " + reason
			}
			if r.name.value != "" {
				reason = "recipe " + r.name.value + ": " + reason
			}
			reasons = append(reasons, strings.ReplaceAll("\n"+reason, "\n", "\n  "))
		}
		undo()
		c.failures = failures
	}
	const longest = 8 << 10
	c.lack(k.place, "the service %s cannot run on this network:%.*s", s.label(), longest, strings.Join(reasons, ""))
	return nil
}

// mark gives a function that takes back what is added to the flow from now on.
func (c *compiler) mark() (undo func()) {
	f := c.flow
	steps, data, pins, notes := len(f.Steps), len(f.Data), len(f.Pins), len(c.notes)
	return func() {
		for _, s := range f.Steps[steps:] {
			delete(f.steps, s.Name)
		}
		for _, d := range f.Data[data:] {
			delete(f.data, d.Name)
		}
		f.Steps, f.Data, c.files, f.Pins, c.notes = f.Steps[:steps], f.Data[:data], c.files[:data], f.Pins[:pins], c.notes[:notes]
	}
}

func (c *compiler) recipe(outer *call, s *service, r *recipeDef, values params) *built {
	if !c.spend(perPart * (1 + len(outer.in))) {
		return nil
	}
	k := *outer
	k.onOwner, k.noReuse = k.onOwner || r.onOwner, k.noReuse || !r.reuse
	sc := &scope{origin: s.origin, prefix: k.step + "/", params: values, data: map[string]port{}}
	at := place{s.origin, r.name.line, k.step}
	for _, in := range k.in {
		sc.data[in.name] = in.port
	}
	if len(r.steps) == 0 {
		return c.leaf(sc, &k, at, sc.settings(r.settings), r.out)
	}
	k.defaults = slices.Concat(k.defaults, sc.settings(r.settings))
	if sc.imposed = k.imposed; k.spreads() {
		sc.spread = &k.fan
	}
	before := c.failures
	c.graph(sc, &r.graph)
	b := &built{out: map[string]port{}}
	for _, out := range r.out {
		p, ok := c.source(sc, at.on(out.source.line), out.source.value)
		switch {
		case !ok:
		case !strings.HasPrefix(p.Step, sc.prefix):
			c.fail(at.on(out.source.line), "the output %s must come from one of the service's steps", out.name.value)
		case mismatch(out.kind.value, p.kind):
			c.fail(at.on(out.source.line), "the output %s is %s, and %s is %s", out.name.value, out.kind.value, out.source.value, p.kind)
		}
		b.out[out.name.value] = port{Source: p.Source, kind: cmp.Or(out.kind.value, p.kind)}
	}
	if c.failures > before {
		return nil
	}
	for _, step := range c.flow.Steps[sc.first:] {
		b.steps = append(b.steps, step.Name)
	}
	return b
}

// reads notes a file that a definition needs, if that is the service being checked.
func (c *compiler) reads(o *origin, name string) {
	if c.checking != nil && o.published == c.checking {
		c.read = append(c.read, name)
	}
}

// Service describes a service file.
type Service struct {
	Name, Version, Description string
	Params                     []Param
	Inputs, Outputs            []Port
	// Recipes has one with no name for a service that lists none.
	Recipes []Recipe
	// Files are the definitions, data nodes and files of items that it is made of. Its commands' files are those that Prepare saw.
	Files []string
}

// Param is a parameter of a service.
type Param struct {
	Name        string `json:"name"`
	Type        string `json:"type"`
	Description string `json:"description"`
	// Default is nil if the parameter must be given.
	Default *string  `json:"default"`
	Choices []string `json:"choices"`
}

// Port is an input or output of a service.
type Port struct {
	Name        string `json:"name"`
	Type        string `json:"type"`
	Description string `json:"description"`
}

// Recipe is one way to run a service.
type Recipe struct {
	Name string `json:"name"`
	// Runs is its command, or its steps' names.
	Runs string `json:"runs"`
}

// CheckService compiles every recipe of a service file, as if for a step that gave it all that it asks for.
// It holds the file to the rules for one that is published. The error is as Compile's.
func CheckService(file string, opts Options) (*Service, error) {
	c := newCompiler(file, opts)
	c.checking = new(Published)
	o := &origin{file: file, base: filepath.Dir(file), published: c.checking}
	s := c.load(place{origin: o}, file, o)
	if s == nil {
		return nil, c.problems
	}
	if s.version.line == 0 {
		c.fail(place{o, s.name.line, ""}, "the service has no version; add one, such as version: 1")
	}
	k, values := &call{place: place{o, s.name.line, s.name.value}}, params{}
	for _, in := range s.in {
		// Each comes from a step, so that nothing tries to read it.
		from := &Step{Name: "_" + in.name.value, Spec: new(job.Spec), Outputs: []Output{{Name: in.name.value}}}
		c.add(from)
		k.in = append(k.in, input{in.name.value, in.name.line, port{Source: Source{Step: from.Name, Port: in.name.value}, kind: in.kind.value}})
	}
	for _, param := range s.params {
		values[job.Fold(param.name.value)] = job.Value{Text: param.sample()}
	}
	c.choose(k, s, values)
	if _, err := c.result(); err != nil {
		return nil, err
	}
	described := s.describe()
	described.Files = slices.Compact(slices.Sorted(slices.Values(c.read)))
	return described, nil
}

// DescribeService reads the definition of a service, and none of its other files.
func DescribeService(file, content string) (*Service, error) {
	p := &parser{file: file}
	def := p.serviceFile(content)
	if len(p.problems) > 0 {
		return nil, p.problems
	}
	return def.describe(), nil
}

func (def *serviceDef) describe() *Service {
	s := &Service{Name: def.name.value, Version: def.version.value, Description: strings.TrimSpace(def.description.value)}
	for _, p := range def.params {
		param := Param{Name: p.name.value, Type: p.kind.value, Description: p.description.value}
		if p.preset.line > 0 {
			param.Default = &p.preset.value
		}
		for _, choice := range p.choices {
			param.Choices = append(param.Choices, choice.value)
		}
		s.Params = append(s.Params, param)
	}
	ports := func(defs []*portDef) (list []Port) {
		for _, p := range defs {
			list = append(list, Port{p.name.value, p.kind.value, p.description.value})
		}
		return list
	}
	s.Inputs, s.Outputs = ports(def.in), ports(def.out)
	for _, r := range def.recipes {
		var words []string
		for _, step := range r.steps {
			words = append(words, step.name.value)
		}
		runs := "the steps " + strings.Join(words, ", ")
		if e, ok := has(r.settings, "command", "shell"); ok {
			d := new(job.Draft)
			_ = d.SetNode(e.key, e.node) // a fault is reported when the service is used
			runs = d.Summary()
		}
		s.Recipes = append(s.Recipes, Recipe{r.name.value, runs})
	}
	return s
}
