package flow

import (
	"iter"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/peergrid/peergrid/job"
)

// A graph is steps and what they can name: a flow file's, or a recipe's.
type graph struct {
	data     []*dataDef
	steps    []*stepDef
	defaults []entry
}

type flowDef struct {
	graph
	name, outDir text
	params       []*paramDef
	services     map[string]*serviceDef
}

type paramDef struct {
	name, kind, description text
	// preset has no line if the parameter must be given.
	preset  text
	choices []text
}

type dataDef struct {
	name, kind, published text
	paths                 []text
}

// A portDef's source is what an input reads. For an output it is the files' pattern, or the inner step's port.
type portDef struct {
	name, source, kind, description text
	all                             bool
}

type stepDef struct {
	name, service text
	with          []entry
	in, out       []*portDef
	after, keep   []text
	fanKind       FanKind
	fan           text
	onOwner       bool
	reuse         bool
	// settings are the keys that a job file has too.
	settings []entry
}

type serviceDef struct {
	line                       int
	name, version, description text
	params                     []*paramDef
	in, out                    []*portDef
	recipes                    []*recipeDef
	services                   map[string]*serviceDef
	// file, if given, holds the definition.
	file text
}

// A recipeDef has either steps, or a command among its settings.
type recipeDef struct {
	graph
	name     text
	out      []*portDef
	settings []entry
	onOwner  bool
	reuse    bool
}

var (
	// itemKeys give a step items of its own.
	itemKeys = []string{"array", "each", "each_line", "each_file", "each_row"}
	// workKeys say what a step does. A step that uses a service leaves them to it.
	workKeys = []string{"command", "shell", "inputs", "outputs", "checkpoint"}
	// fanKeys give it those of something else.
	fanKeys = map[string]FanKind{"each_file_of": Files, "each_row_of": Rows, "each_task_of": Tasks}

	// stepKeys are all the keys of a job file that a step takes.
	stepKeys = slices.DeleteFunc(job.Keys(), func(key string) bool { return key == "name" || key == "out_dir" })

	paramTypes = []string{"text", "int", "number", "bool"}
	version    = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z.+_-]{0,63}$`)
)

func has(settings []entry, keys ...string) (entry, bool) {
	at := slices.IndexFunc(settings, func(e entry) bool { return slices.Contains(keys, e.key) })
	if at < 0 {
		return entry{}, false
	}
	return settings[at], true
}

// root gives the file's mapping.
func (p *parser) root(content, what string) (entry, bool) {
	n, err := job.ParseDocument(content)
	if err != nil {
		line, cause := job.Line(err)
		p.fail(line, "%v", cause)
	} else if n == nil || n.Kind != yaml.MappingNode {
		p.fail(0, "this is not a %s", what)
	}
	return entry{"the file", 1, n}, len(p.problems) == 0
}

func (p *parser) flowFile(content string) *flowDef {
	f := new(flowDef)
	e, ok := p.root(content, "flow, which has the key steps")
	if !ok {
		return f
	}
	if _, isService := has(p.entries(e), "service"); isService {
		p.fail(0, "this is a service; use it in a step of a flow, or publish it with 'peergrid service publish'")
		return f
	}
	p.read(e, p.flowFields(f))
	if len(f.steps) == 0 && len(p.problems) == 0 {
		steps, _ := has(p.entries(e), "steps")
		p.fail(max(steps.line, 1), "the flow has no step; add one below steps, such as hello: {command: [echo, hello]}")
	}
	return f
}

func (p *parser) flowFields(f *flowDef) fields {
	return p.graphFields(&f.graph, fields{
		"$schema": p.into(new(text)), "name": p.into(&f.name), "description": p.into(new(text)), "out_dir": p.into(&f.outDir),
		"params":   func(e entry) { f.params = p.params(e) },
		"services": func(e entry) { f.services = p.services(e) },
	})
}

func (p *parser) graphFields(g *graph, keys fields) fields {
	keys["data"] = func(e entry) {
		for _, e := range p.named(e) {
			g.data = append(g.data, p.data(e))
		}
	}
	keys["steps"] = func(e entry) {
		if e.node.Kind == yaml.SequenceNode && len(e.node.Content) == 0 {
			return
		}
		if p.steps += len(e.node.Content) / 2; p.steps > MaxSteps {
			p.fail(0, "the file has more than %d steps", MaxSteps)
			return
		}
		for _, e := range p.named(e) {
			g.steps = append(g.steps, p.stepDef(e))
		}
	}
	keys["defaults"] = func(e entry) { p.read(e, settingFields(&g.defaults, fields{}, itemKeys, workKeys)) }
	return keys
}

// settingFields adds the keys of a job file, but for some.
func settingFields(settings *[]entry, keys fields, except ...[]string) fields {
	add, left := func(e entry) { *settings = append(*settings, e) }, slices.Concat(except...)
	for _, key := range stepKeys {
		if keys[key] == nil && !slices.Contains(left, key) {
			keys[key] = add
		}
	}
	return keys
}

func (p *parser) params(e entry) (list []*paramDef) {
	for _, e := range p.few(e) {
		def := &paramDef{name: text{e.key, e.line}}
		p.short(e, "default", p.paramFields(def))
		if def.kind.line > 0 && !slices.Contains(paramTypes, def.kind.value) {
			p.fail(def.kind.line, "a parameter cannot have the type %q; %s", def.kind.value, suggest(def.kind.value, "types", slices.Values(paramTypes)))
		} else if err := def.check(def.preset.value); err != nil && def.preset.line > 0 {
			p.fail(def.preset.line, "%v", err)
		}
		list = append(list, def)
	}
	return list
}

func (p *parser) paramFields(def *paramDef) fields {
	return fields{"default": p.into(&def.preset), "type": p.into(&def.kind), "description": p.into(&def.description), "choices": p.onto(&def.choices)}
}

func (p *parser) data(e entry) *dataDef {
	def := &dataDef{name: text{e.key, e.line}}
	if e.node.Kind == yaml.MappingNode {
		if edge, ok := has(p.entries(e), "in", "from", "after"); ok {
			p.fail(edge.line, "%s is a data node, so nothing can lead into it; make it a step, or read the step's output as STEP.PORT", e.key)
			return def
		}
	}
	before := len(p.problems)
	if p.short(e, "path", p.dataFields(def)); (len(def.paths) > 0) == (def.published.line > 0) && len(p.problems) == before {
		p.fail(e.line, "the data node %s needs either a path or the name of published data", e.key)
	}
	return def
}

func (p *parser) dataFields(def *dataDef) fields {
	return fields{"path": p.onto(&def.paths), "published": p.into(&def.published), "type": p.into(&def.kind), "description": p.into(new(text))}
}

// The kinds of port, by the key that their short form stands for.
const stepInput, serviceInput, anyOutput = "from", "type", "path"

func (p *parser) ports(list *[]*portDef, kind string) func(entry) {
	return func(e entry) {
		for _, e := range p.few(e) {
			def := &portDef{name: text{e.key, e.line}}
			p.short(e, kind, p.portFields(def, kind))
			*list = append(*list, def)
		}
	}
}

func (p *parser) portFields(def *portDef, kind string) fields {
	keys := fields{"type": p.into(&def.kind), "description": p.into(&def.description)}
	switch kind {
	case stepInput:
		keys["from"], keys["all"] = p.into(&def.source), p.flag(&def.all)
	case anyOutput:
		keys["path"], keys["from"] = p.into(&def.source), p.into(&def.source)
	}
	return keys
}

func (p *parser) stepDef(e entry) *stepDef {
	outer, before := p.step, len(p.problems)
	defer func() { p.step = outer }()
	p.step = e.key
	def := &stepDef{name: text{e.key, e.line}, reuse: true}
	p.read(e, p.stepFields(def))
	_, runs := has(def.settings, "command", "shell")
	if work, ok := has(def.settings, workKeys...); ok && def.service.line > 0 {
		p.fail(work.line, "%s is the service's to say; give it files with in, and values with with", work.key)
	}
	if items, ok := has(def.settings, itemKeys...); ok && def.fanKind != Own {
		p.fail(items.line, "the step has its items from %s, so it cannot have %s too", def.fan.value, items.key)
	}
	switch {
	case def.service.line > 0 && len(def.out) > 0:
		p.fail(def.out[0].name.line, "the outputs are the service's to say; remove out")
	case def.service.line == 0 && len(def.with) > 0:
		p.fail(def.with[0].line, "with sets the parameters of a service, and this step uses none")
	case def.service.line == 0 && !runs && len(p.problems) == before:
		p.fail(e.line, "it does nothing; add command: [PROGRAM, ARGUMENT], shell: SCRIPT or service: NAME")
	}
	for _, port := range slices.Concat(def.in, def.out) {
		if port.source.value == "" && len(p.problems) == before {
			p.fail(port.name.line, "the port %s names no files; an input takes STEP.PORT or a data node, and an output a path", port.name.value)
		}
	}
	return def
}

func (p *parser) stepFields(def *stepDef) fields {
	keys := fields{
		"description": p.into(new(text)), "service": p.into(&def.service), "with": func(e entry) { def.with = p.few(e) },
		"in": p.ports(&def.in, stepInput), "out": p.ports(&def.out, anyOutput), "after": p.onto(&def.after), "keep": p.onto(&def.keep),
		"on_owner": p.flag(&def.onOwner), "reuse": p.flag(&def.reuse),
	}
	for key, kind := range fanKeys {
		keys[key] = func(e entry) {
			if def.fanKind != Own {
				p.fail(e.line, "a step takes only one of each_file_of, each_row_of and each_task_of")
			}
			def.fanKind, def.fan = kind, p.text(e)
		}
	}
	return settingFields(&def.settings, keys)
}

func (p *parser) services(e entry) map[string]*serviceDef {
	services := map[string]*serviceDef{}
	for _, e := range p.named(e) {
		def := &serviceDef{line: e.line, name: text{e.key, e.line}}
		if services[e.key] = def; e.node.Kind == yaml.ScalarNode && !isNull(e.node) {
			def.file = p.text(e)
		} else {
			p.service(e, def, fields{})
		}
	}
	return services
}

func (p *parser) serviceFile(content string) *serviceDef {
	def := &serviceDef{line: 1}
	e, ok := p.root(content, "service, which has the keys service and version")
	if !ok {
		return def
	}
	p.service(e, def, p.serviceFileFields(def))
	if def.name.line == 0 {
		p.fail(1, "the service has no name; add service: NAME")
	} else if err := CheckName(def.name.value); err != nil {
		p.fail(def.name.line, "%v", err)
	}
	return def
}

func (p *parser) serviceFileFields(def *serviceDef) fields {
	return fields{"$schema": p.into(new(text)), "service": p.into(&def.name), "services": func(e entry) { def.services = p.services(e) }}
}

func (p *parser) service(e entry, def *serviceDef, keys fields) {
	before := len(p.problems)
	// The keys of a recipe may stand in the service itself: as its only one, or for all of them.
	common := &recipeDef{name: text{line: e.line}, reuse: true}
	p.read(e, p.serviceFields(def, common, keys))
	if err := CheckVersion(def.version.value); err != nil && def.version.line > 0 {
		p.fail(def.version.line, "%v", err)
	}
	if _, runs := has(common.settings, "command", "shell"); len(def.recipes) == 0 {
		def.recipes = []*recipeDef{common}
	} else if runs || len(common.steps)+len(common.data)+len(common.defaults) > 0 {
		p.fail(e.line, "a service with recipes has its command or steps in each of them")
	}
	for _, r := range def.recipes {
		if r != common {
			r.settings, r.onOwner, r.reuse = slices.Concat(common.settings, r.settings), r.onOwner || common.onOwner, r.reuse && common.reuse
		}
		if len(p.problems) == before {
			p.checkRecipe(def, r)
		}
	}
}

func (p *parser) serviceFields(def *serviceDef, common *recipeDef, keys fields) fields {
	keys = p.recipeFields(common, keys)
	keys["version"], keys["description"] = p.into(&def.version), p.into(&def.description)
	keys["in"], keys["out"] = p.ports(&def.in, serviceInput), p.ports(&def.out, anyOutput)
	keys["params"] = func(e entry) { def.params = p.params(e) }
	keys["recipes"] = func(e entry) {
		for _, e := range p.named(e) {
			r := &recipeDef{name: text{e.key, e.line}, reuse: true}
			p.read(e, p.recipeFields(r, fields{}))
			def.recipes = append(def.recipes, r)
		}
	}
	return keys
}

func (p *parser) recipeFields(r *recipeDef, keys fields) fields {
	keys["description"], keys["out"] = p.into(new(text)), p.ports(&r.out, anyOutput)
	keys["on_owner"], keys["reuse"] = p.flag(&r.onOwner), p.flag(&r.reuse)
	return settingFields(&r.settings, p.graphFields(&r.graph, keys), itemKeys)
}

// checkRecipe also gives the recipe every output of its service.
func (p *parser) checkRecipe(def *serviceDef, r *recipeDef) {
	_, runs := has(r.settings, "command", "shell")
	if work, ok := has(r.settings, workKeys...); ok && len(r.steps) > 0 {
		p.fail(work.line, "a recipe has either steps or a command, so %s belongs in one of the steps", work.key)
	} else if len(r.steps) == 0 && (!runs || len(r.data)+len(r.defaults) > 0) {
		p.fail(r.name.line, "the service %s needs a command, a shell script, or steps; data and defaults go with steps", def.name.value)
	}
	for _, out := range r.out {
		if findPort(def.out, out.name.value) == nil {
			p.fail(out.name.line, "the service has no output %s; %s", out.name.value, suggest(out.name.value, "outputs", portNames(def.out)))
		}
	}
	complete := make([]*portDef, len(def.out))
	for i, out := range def.out {
		complete[i] = new(*out)
		if own := findPort(r.out, out.name.value); own != nil {
			complete[i].source = own.source
		}
		if complete[i].source.value == "" {
			p.fail(max(r.name.line, out.name.line), "nothing says where the output %s comes from; give it a path, or STEP.PORT in a recipe with steps", out.name.value)
		}
	}
	r.out = complete
}

func findPort(ports []*portDef, name string) *portDef {
	if at := slices.IndexFunc(ports, func(p *portDef) bool { return strings.EqualFold(p.name.value, name) }); at >= 0 {
		return ports[at]
	}
	return nil
}

func portNames(ports []*portDef) iter.Seq[string] {
	var names []string
	for _, port := range ports {
		names = append(names, port.name.value)
	}
	return slices.Values(names)
}
