package flow

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/peergrid/peergrid/job"
)

// Options are what a flow is compiled with, besides its file. The zero value checks the file and its local services alone.
type Options struct {
	// Params override the flow's.
	Params map[string]string
	// Settings are keys of a job file and their values, which override those of every step, or for name and out-dir the flow's.
	Settings [][2]string

	// Prepare reads a step's items and looks at its files. It is Draft.Resolve if nil. The Flow holds the very Spec that it gives.
	Prepare func(d *job.Draft, base string) (spec *job.Spec, notes []string, err error)
	// Find fetches an entry of the registry.
	Find func(kind, ref string) (*Published, error)
	// CanRun says why no node can run a Spec, or "" if one can. If it is nil, each service's first recipe will do.
	CanRun func(*job.Spec) (missing string, err error)
}

// Published is an entry of the registry whose files are on this machine.
type Published struct {
	Pin
	// Dir holds the files. File is the service's definition among them.
	Dir, File string
	// Type is that of data.
	Type string
	// OnlyThere says that the service runs on its provider alone.
	OnlyThere bool
}

// NotFoundError is Find's error for an entry that is not to be had, as opposed to a registry that cannot be asked.
type NotFoundError struct{ Reason string }

func (e *NotFoundError) Error() string { return e.Reason }

// Compiled is a flow and what its submission needs.
type Compiled struct {
	*Flow
	// Files holds, for each data node, where its members are on this machine.
	Files [][]job.Match
	// DataLines holds the line on which each data node is named.
	DataLines []int
	// Notes tell of what is allowed but may be a mistake, and of the recipes that were passed over.
	Notes []Problem
}

// Compile checks a flow file, whose text is given, and expands its services. Paths are relative to the file's directory.
// The error is Problems, unless one of the Options' functions failed.
func Compile(file, content string, opts Options) (*Compiled, error) {
	p := &parser{file: file}
	if file == "-" {
		p.file = "standard input"
	}
	def := p.flowFile(content)
	if len(p.problems) > 0 {
		return nil, p.problems.sorted()
	}
	return newCompiler(p.file, opts).compile(&origin{file: p.file, base: filepath.Dir(file), services: def.services}, def)
}

func (c *compiler) compile(o *origin, def *flowDef) (*Compiled, error) {
	sc := &scope{origin: o, params: params{}}
	c.flowParams(sc, def)
	c.flow.Name, c.outDir = c.fill(sc.params, def.name.value).Text, c.fill(sc.params, def.outDir.value).Text
	for _, s := range c.Settings {
		switch key := job.Fold(s[0]); key {
		case "name":
			c.flow.Name = s[1]
		case "out_dir":
			c.outDir = s[1]
		default:
			flags := &scope{origin: &origin{file: "--" + s[0], base: "."}}
			sc.overrides = append(sc.overrides, setting{flags, entry{key, 0, &yaml.Node{Kind: yaml.ScalarNode, Value: s[1]}}})
		}
	}
	if len(c.problems) == 0 {
		c.graph(sc, &def.graph)
	}
	if len(c.problems) == 0 && c.err == nil {
		c.finish(sc)
	}
	return c.result()
}

type compiler struct {
	Options
	file      string
	flow      *Flow
	files     [][]job.Match
	dataLines map[string]int
	outDir    string

	problems, notes Problems
	// failures counts problems, those too that are too many to report.
	failures int
	// err is a failure that is not the flow's.
	err error

	listings  job.Listings
	loaded    map[string]*service
	published map[string]*Published
	// stack has the services that are being expanded.
	stack []*service
	// least remembers what leastSteps has found.
	least map[*serviceDef]int
	// spent is about the size of all that has been tried, which services, parameters and backtracking can multiply.
	spent job.Size
	// checking stands for the entry of a service that is being checked, with all its recipes, and read lists its files.
	checking *Published
	read     []string
}

func newCompiler(file string, opts Options) *compiler {
	if opts.Prepare == nil {
		opts.Prepare = func(d *job.Draft, base string) (*job.Spec, []string, error) {
			spec, _, err := d.Resolve(base)
			return spec, nil, err
		}
	}
	return &compiler{
		Options: opts, file: file, flow: &Flow{steps: map[string]int{}, data: map[string]int{}},
		dataLines: map[string]int{}, listings: job.Listings{}, least: map[*serviceDef]int{}, loaded: map[string]*service{}, published: map[string]*Published{},
	}
}

func (c *compiler) result() (*Compiled, error) {
	switch {
	case c.err != nil:
		return nil, c.err
	case len(c.problems) > 0:
		return nil, c.problems.sorted()
	}
	compiled := &Compiled{Flow: c.flow, Files: c.files, Notes: c.notes}
	for _, d := range c.flow.Data {
		compiled.DataLines = append(compiled.DataLines, c.dataLines[d.Name])
	}
	return compiled, nil
}

// An origin is a file of definitions.
type origin struct {
	file, base string
	services   map[string]*serviceDef
	// published is the entry that it came in. Someone else wrote such a file, so it reaches nothing else on this machine.
	published *Published
}

// A scope is one use of a graph, with what its names mean there.
type scope struct {
	*origin
	// prefix comes before the names of its steps and data nodes.
	prefix string
	params params
	// data has the data nodes, and a service's inputs.
	data  map[string]port
	defs  map[string]*stepDef
	built map[string]*built
	near  map[string]bool
	// columns has, for a step whose items are rows, the placeholders of the steps that follow it.
	columns map[*stepDef][]string
	// path has the steps that are being compiled, each because the one before it names it.
	path []string

	// What the steps that led here impose on all of its steps.
	imposed
	// spread is set if the step that uses the service fans out, and first is then the place of the step that does so for it.
	spread *fan
	first  int
}

// imposed is what a step hands down to those that it expands to.
type imposed struct {
	// defaults come before a step's own settings, and overrides after them.
	defaults, overrides []setting
	after               []string
	onOwner, noReuse    bool
	service             string
}

type setting struct {
	*scope
	entry
}

// A port is a source of files, as seen from some place.
type port struct {
	Source
	kind string
	// all asks for a gather in a chain, and item says that the step fans out over its files.
	all, item bool
}

// built is a compiled step: one Step, or many if it used a service with steps. It is nil after a problem.
type built struct {
	out   map[string]port
	steps []string
}

// A place is where a problem is.
type place struct {
	*origin
	line int
	step string
}

func (at place) on(line int) place { return place{at.origin, line, at.step} }

func (at place) problem(format string, args ...any) Problem {
	return Problem{File: at.file, Line: at.line, Step: at.step, Message: fmt.Sprintf(format, args...)}
}

func (c *compiler) fail(at place, format string, args ...any) {
	if c.failures++; !c.problems.full() {
		c.problems.add(at.problem(format, args...))
	}
}

// perPart is what a step, a recipe or a data node costs besides its text, and perName what a word in a list does.
const perPart, perName = 128, 8

// spend counts bytes that the flow expands to, and reports whether it may go on.
func (c *compiler) spend(bytes int) bool {
	if c.spent += job.Size(bytes); c.spent <= job.MaxSpecSize {
		return true
	}
	c.report(Problem{File: c.file, Message: fmt.Sprintf("with its services and parameters filled in, the flow takes more than %s; split it", job.MaxSpecSize)})
	return false
}

func (c *compiler) report(p Problem) {
	c.failures++
	c.problems.add(p)
}

// lack reports what the network does not have.
func (c *compiler) lack(at place, format string, args ...any) {
	p := at.problem(format, args...)
	p.Unmet = true
	c.report(p)
}

func (c *compiler) flowParams(sc *scope, def *flowDef) {
	at := place{origin: sc.origin}
	for _, param := range def.params {
		if param.preset.line > 0 {
			sc.params[job.Fold(param.name.value)] = job.Value{Text: param.preset.value}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Params)) {
		param := findParam(def.params, name)
		if param == nil {
			c.fail(at, "the flow has no parameter %q; %s", name, suggest(name, "parameters", paramNames(def.params)))
		} else if err := param.check(c.Params[name]); err != nil {
			c.fail(at.on(param.name.line), "%v", err)
		}
		sc.params[job.Fold(name)] = job.Value{Text: c.Params[name]}
	}
	for _, param := range def.params {
		if _, given := sc.params[job.Fold(param.name.value)]; !given {
			c.fail(at.on(param.name.line), "the parameter %s has no value; give it with --set %[1]s=VALUE", param.name.value)
		}
	}
}

// graph compiles each step after those that it names.
func (c *compiler) graph(sc *scope, g *graph) {
	sc.defs, sc.built, sc.first = map[string]*stepDef{}, map[string]*built{}, len(c.flow.Steps)
	if sc.data == nil {
		sc.data = map[string]port{}
	}
	sc.defaults = slices.Concat(sc.defaults, sc.settings(g.defaults))
	taken := func(name text) {
		_, isData := sc.data[name.value]
		if _, isParam := sc.params[job.Fold(name.value)]; isData || isParam {
			c.fail(place{sc.origin, name.line, ""}, "%s already names a parameter, a data node or an input; rename one", name.value)
		}
	}
	for _, def := range g.data {
		taken(def.name)
		sc.data[def.name.value] = c.dataNode(sc, def)
	}
	for _, def := range g.steps {
		if _, isData := sc.data[def.name.value]; isData {
			taken(def.name)
		}
		sc.defs[def.name.value] = def
	}
	sc.findColumns(g.steps)
	for _, def := range g.steps {
		c.need(sc, place{}, def.name.value)
	}
}

func (sc *scope) settings(entries []entry) []setting {
	list := make([]setting, len(entries))
	for i, e := range entries {
		list[i] = setting{sc, e}
	}
	return list
}

// need gives a step of the scope, which it compiles first if need be. at is what names it.
func (c *compiler) need(sc *scope, at place, name string) *built {
	b, begun := sc.built[name]
	switch _, isData := sc.data[name]; {
	case sc.defs[name] == nil && isData:
		c.fail(at, "%s is a data node, and only a step will do here", name)
	case sc.defs[name] == nil:
		c.fail(at, "no step is named %q; %s", name, suggest(name, "steps", maps.Keys(sc.defs)))
	case !begun:
		sc.built[name], sc.path = nil, append(sc.path, name)
		b = c.step(sc, sc.defs[name])
		sc.built[name], sc.path = b, sc.path[:len(sc.path)-1]
		return b
	case b == nil && !c.problems.full() && slices.Contains(sc.path, name):
		cycle := append(slices.Clone(sc.path[slices.Index(sc.path, name):]), name)
		c.fail(at, "these steps wait for each other, so none can start: %s", strings.Join(cycle, " needs "))
	case b == nil:
		c.failures++ // it has been reported
	}
	return b
}

// source resolves STEP.PORT, a data node, or a step that has one output.
func (c *compiler) source(sc *scope, at place, ref string) (p port, ok bool) {
	name, portName, dotted := strings.Cut(ref, ".")
	if p, isData := sc.data[name]; isData && sc.defs[name] == nil {
		if dotted {
			c.fail(at, "%s is a data node, which has no ports; write just %[1]s", name)
		} else if p.Source == (Source{}) {
			c.failures++ // it has been reported
		}
		return p, !dotted && p.Source != Source{}
	}
	if sc.defs[name] == nil {
		var hint any = suggest(name, "steps and data nodes", maps.Keys(sc.defs), maps.Keys(sc.data))
		if _, err := os.Stat(job.Locate(sc.base, ref)); err == nil || strings.ContainsAny(ref, "/*") {
			hint = fmt.Sprintf("to read files, name them below data, as in NAME: %s", ref)
		}
		c.fail(at, "%q is neither a data node nor a step's output; %s", ref, hint)
		return p, false
	}
	b := c.need(sc, at, name)
	if b == nil {
		return p, false
	}
	names := maps.Keys(b.out)
	if !dotted && len(b.out) == 1 {
		portName = slices.Collect(names)[0]
	}
	if p, ok = b.out[portName]; !ok && dotted {
		c.fail(at, "the step %s has no output %q; %s", name, portName, suggest(portName, "outputs", names))
	} else if !ok {
		c.fail(at, "write %s.PORT to say which output is meant; %s", name, suggest("", "outputs", names))
	}
	return p, ok
}

func mismatch(a, b string) bool { return a != "" && b != "" && !strings.EqualFold(a, b) }

// find fetches an entry and pins it.
func (c *compiler) find(at place, kind, ref string) *Published {
	if _, err := ParseRef(ref); err != nil {
		c.fail(at, "%v", err)
		return nil
	}
	found, err := c.published[kind+" "+ref], error(&NotFoundError{fmt.Sprintf("the %s %s is not in this file, and there is no registry to ask", kind, ref)})
	if found == nil && c.Find != nil {
		found, err = c.Find(kind, ref)
	}
	if found == nil {
		if missing, ok := errors.AsType[*NotFoundError](err); !ok {
			c.err = cmp.Or(c.err, err)
			c.failures++
		} else if near := nearest(ref, maps.Keys(at.services)); near != "" && kind == ServiceKind {
			c.fail(at, "%v; did you mean %s?", missing, near)
		} else {
			c.lack(at, "%v", missing)
		}
		return nil
	}
	c.published[kind+" "+ref] = found
	if !slices.Contains(c.flow.Pins, found.Pin) {
		c.flow.Pins = append(c.flow.Pins, found.Pin)
	}
	return found
}

// finish makes results of the outputs of the file's own steps that no step reads.
func (c *compiler) finish(sc *scope) {
	read := map[Source]bool{}
	for _, s := range c.flow.Steps {
		read[s.Fan.From] = true
		for _, in := range s.Inputs {
			read[in.From] = true
		}
	}
	for _, b := range sc.built {
		for _, out := range b.out {
			if !read[out.Source] {
				c.keep(out)
			}
		}
	}
	if err := c.flow.Validate(); err != nil {
		c.fail(place{origin: sc.origin}, "%v", err)
	}
}

func (c *compiler) keep(p port) {
	if s := c.flow.Step(p.Step); s != nil {
		s.Outputs[s.Port(p.Port)].Final = true
	}
}
