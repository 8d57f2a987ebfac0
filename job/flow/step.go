package flow

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/peergrid/peergrid/job"
)

// A call is a step with its names resolved, on its way to a command.
type call struct {
	place
	in []input
	fan
	imposed
}

type input struct {
	name string
	line int
	port
}

// A fan is where a step's items come from: an earlier step or a data node, or its own settings.
type fan struct {
	Fan
	items []setting
	// columns are the placeholders of the steps that follow it.
	columns []string
}

func (f fan) spreads() bool { return f.Kind != Own || len(f.items) > 0 }

func (c *compiler) step(sc *scope, def *stepDef) *built {
	k := &call{place: place{sc.origin, def.name.line, sc.prefix + def.name.value}, imposed: sc.imposed}
	tooMany := len(c.flow.Steps)+c.leastSteps(sc.services, def) > MaxSteps
	if tooMany {
		c.report(Problem{File: c.file, Message: fmt.Sprintf("the flow expands to more than %d steps", MaxSteps)})
	}
	if tooMany || c.err != nil || c.problems.full() || !c.spend(perPart+len(k.step)+perName*len(k.after)) {
		c.failures++
		return nil
	}
	before := c.failures
	k.onOwner, k.noReuse, k.after = k.onOwner || def.onOwner, k.noReuse || !def.reuse, slices.Clone(k.after)
	c.inputs(sc, def, k)
	for _, name := range def.after {
		if b := c.need(sc, k.on(name.line), name.value); b != nil && c.spend(perName*len(b.steps)) {
			k.after = append(k.after, b.steps...)
		}
	}
	var own []setting
	for _, s := range sc.settings(def.settings) {
		if slices.Contains(itemKeys, s.key) {
			k.items = append(k.items, s)
		} else {
			own = append(own, s)
		}
	}
	if c.fanOut(sc, def, k); c.failures > before {
		return nil
	}
	var b *built
	if def.service.line > 0 {
		k.overrides = slices.Concat(own, k.overrides)
		b = c.use(sc, def, k)
	} else {
		b = c.leaf(sc, k, k.place, own, def.out)
	}
	if b != nil {
		c.keeps(k.place, def, b)
	}
	return b
}

func (c *compiler) keeps(at place, def *stepDef, b *built) {
	for _, name := range def.keep {
		all, notFlag := job.ParseYesNo(name.value)
		if out, ok := b.out[name.value]; ok {
			c.keep(out)
		} else if notFlag != nil {
			c.fail(at.on(name.line), "it has no output %q to keep; %s", name.value, suggest(name.value, "outputs", maps.Keys(b.out)))
		} else if all {
			for _, out := range b.out {
				c.keep(out)
			}
		}
	}
}

// eachPlaceholder visits the names in braces in the settings that a task's values are put into.
func eachPlaceholder(settings []entry, visit func(name text)) {
	for _, e := range settings {
		if slices.Contains(lateKeys, e.key) {
			scalars(e.node, 0, func(t text) string {
				return replace(t.value, func(name string) (string, bool) { visit(text{name, t.line}); return "", false })
			})
		}
	}
}

// inputs resolves the ports below in, and those that the command names directly, as in {STEP.PORT}.
func (c *compiler) inputs(sc *scope, def *stepDef, k *call) {
	add := func(name string, from text, kind string, all bool) {
		p, ok := c.source(sc, k.on(from.line), from.value)
		if ok && mismatch(kind, p.kind) {
			c.fail(k.on(from.line), "the input %s takes %s, and %s is %s", name, kind, from.value, p.kind)
		}
		p.kind, p.all = cmp.Or(kind, p.kind), p.all || all
		k.in = append(k.in, input{name, from.line, p})
	}
	for _, in := range def.in {
		add(in.name.value, in.source, in.kind.value, in.all)
	}
	for _, out := range def.out {
		for _, target := range []text{out.name, out.source} {
			name := strings.Trim(target.value, "{}")
			if p, isData := sc.data[name]; isData && p.Data == sc.prefix+name && (target == out.name || name != target.value) {
				c.fail(k.on(target.line), "%s is a data node, which no step can write; give the output another name, and read it as %s.PORT", name, def.name.value)
			}
		}
	}
	eachPlaceholder(def.settings, func(name text) {
		step, _, dotted := strings.Cut(name.value, ".")
		_, isData := sc.data[step]
		if len(k.in) > MaxPorts {
			c.fail(k.place, "%v", errInputs)
			return
		}
		known := k.input(name.value) != nil || findPort(def.out, name.value) != nil
		if !known && (isData || dotted && (sc.defs[step] != nil || CheckName(step) == nil && sc.nearlyStep(step))) {
			add(name.value, name, "", false)
		}
	})
}

// nearlyStep tells whether a name is a step's, misspelt. Many steps may have the same braces in their scripts, so it remembers.
func (sc *scope) nearlyStep(name string) bool {
	if sc.near == nil {
		sc.near = map[string]bool{}
	}
	if _, known := sc.near[name]; !known {
		sc.near[name] = nearest(name, maps.Keys(sc.defs)) != ""
	}
	return sc.near[name]
}

func (k *call) input(name string) *input {
	if at := slices.IndexFunc(k.in, func(in input) bool { return in.name == name }); at >= 0 {
		return &k.in[at]
	}
	return nil
}

func (c *compiler) fanOut(sc *scope, def *stepDef, k *call) {
	at, ref := k.on(def.fan.line), def.fan.value
	k.columns = sc.columns[def]
	if sc.spread != nil {
		if len(k.items) > 0 || def.fanKind == Files || def.fanKind == Rows {
			c.fail(k.place, "it fans out inside a service that is itself used for each item; fan out in one of the two places")
		} else if def.fanKind == Tasks {
			c.need(sc, at, ref)
		}
		if k.fan = *sc.spread; k.Kind != Tasks && len(c.flow.Steps) > sc.first {
			k.fan = fan{Fan: Fan{Tasks, Source{Step: c.flow.Steps[sc.first].Name}}}
		}
		if b := sc.built[ref]; def.fanKind == Tasks && b != nil {
			k.fan = fan{Fan: Fan{Tasks, Source{Step: b.steps[len(b.steps)-1]}}}
		}
		return
	}
	switch def.fanKind {
	case Tasks:
		b := c.need(sc, at, ref)
		if b == nil {
			return
		}
		// Of the steps of a service, it follows the one that it reads.
		k.Fan = Fan{Tasks, Source{Step: b.steps[len(b.steps)-1]}}
		if read := slices.IndexFunc(k.in, func(in input) bool { return slices.Contains(b.steps, in.Step) && !in.all }); read >= 0 {
			k.From.Step = k.in[read].Step
		}
	case Files, Rows:
		in := k.input(ref)
		if in == nil {
			p, ok := c.source(sc, at, ref)
			if !ok {
				return
			}
			in = &input{ref, at.line, p}
			if same := slices.IndexFunc(k.in, func(in input) bool { return in.Source == p.Source && !in.all }); same >= 0 {
				in = &k.in[same]
			} else if def.fanKind == Files {
				k.in = append(k.in, *in)
				in = &k.in[len(k.in)-1]
			}
		}
		if k.Fan, in.item = (Fan{def.fanKind, in.Source}), def.fanKind == Files; def.fanKind == Rows && in.Data != "" {
			if files := c.files[c.flow.data[in.Data]]; len(files) > 1 {
				c.fail(at, "%s has %d files, and the rows must come from one", ref, len(files))
			}
		}
	}
}

// findColumns fills in sc.columns.
func (sc *scope) findColumns(steps []*stepDef) {
	sc.columns = map[*stepDef][]string{}
	followers := map[string][]*stepDef{}
	for _, def := range steps {
		if def.fanKind == Tasks {
			followers[def.fan.value] = append(followers[def.fan.value], def)
		}
	}
	for _, root := range steps {
		if _, rows := has(root.settings, "each_row"); !rows && root.fanKind != Rows || root.fanKind == Tasks {
			continue
		}
		for chain := slices.Clone(followers[root.name.value]); len(chain) > 0; chain = append(chain[1:], followers[chain[0].name.value]...) {
			def := chain[0]
			eachPlaceholder(def.settings, func(name text) {
				if _, isParam := sc.params[job.Fold(name.value)]; !isParam && findPort(def.in, name.value) == nil && findPort(def.out, name.value) == nil {
					sc.columns[root] = append(sc.columns[root], name.value)
				}
			})
		}
	}
}

// lateKeys keep their placeholders until a task is made, so that a value is never taken for anything but text.
var lateKeys = []string{"command", "shell", "env", "inputs", "outputs", "stdout", "stderr"}

// leaf compiles a command. sc is the scope that it is written in, and at its place there.
func (c *compiler) leaf(sc *scope, k *call, at place, own []setting, out []*portDef) *built {
	s := &Step{Name: k.step, Service: k.service, Fan: k.Fan, OnOwner: k.onOwner, NoReuse: k.noReuse}
	s.After = slices.Compact(slices.Sorted(slices.Values(k.after)))
	d := &job.Draft{Confined: sc.published != nil, Columns: k.columns}
	d.OutDir = c.outDir
	b := &built{out: map[string]port{}, steps: []string{s.Name}}
	for _, def := range out {
		d.Outputs = append(d.Outputs, job.Output{Name: def.name.value, Glob: def.source.value})
		s.Outputs = append(s.Outputs, Output{Name: def.name.value, Type: def.kind.value})
		b.out[def.name.value] = port{Source: Source{Step: s.Name, Port: def.name.value}, kind: def.kind.value}
		sc.bind(d, def.source.value)
	}
	before := c.failures
	for _, setting := range slices.Concat(k.defaults, own, k.items, k.overrides) {
		c.set(d, setting, sc, k.step)
	}
	for len(s.Outputs) < len(d.Outputs) {
		s.Outputs = append(s.Outputs, Output{Final: true})
	}
	if s.Fan.Kind == Rows && s.Fan.From.Data != "" {
		d.EachRow, s.Fan = c.files[c.flow.data[s.Fan.From.Data]][0].Source, Fan{}
	}
	c.connect(s, d, k)
	if c.checkTargets(at, d); c.failures > before {
		return nil
	}
	if !c.prepare(s, d, sc, at) {
		return nil
	}
	size := 0
	for _, value := range s.Spec.Values {
		size += len(value.Text)
	}
	if !c.spend(size) {
		return nil
	}
	if err := c.flow.checkStep(s); err != nil {
		c.fail(at, "%v", err)
		return nil
	}
	if c.CanRun != nil && len(c.stack) > 0 && !s.OnOwner {
		missing, err := c.CanRun(s.Spec)
		if c.err = cmp.Or(c.err, err); missing != "" || err != nil {
			c.lack(at, "%s", missing)
			return nil
		}
	}
	c.add(s)
	return b
}

func (c *compiler) add(s *Step) {
	c.flow.Steps = append(c.flow.Steps, s)
	c.flow.index(len(c.flow.Steps) - 1)
}

// bind gives the draft the parameters that text names.
func (sc *scope) bind(d *job.Draft, text string) {
	replace(text, func(name string) (string, bool) {
		if value, ok := sc.params[job.Fold(name)]; ok {
			if d.Values == nil {
				d.Values = map[string]job.Value{}
			}
			d.Values[job.Fold(name)] = value
		}
		return "", false
	})
}

// set applies a setting to the draft of a command that is written in the scope home.
func (c *compiler) set(d *job.Draft, s setting, home *scope, step string) {
	at := place{s.origin, s.line, step}
	if s.published != nil && slices.Contains([]string{"secrets", "outputs", "stdout", "stderr"}, s.key) {
		c.fail(at, "a published service cannot have %s, which names files on its user's machine", s.key)
		return
	}
	before, require, secrets := c.failures, d.Require, len(d.Secrets)
	node := scalars(s.node, 0, func(t text) string {
		switch {
		case !c.spend(perName + len(t.value)):
			return ""
		case slices.Contains(lateKeys, s.key) && s.scope == home:
			home.bind(d, t.value)
			return t.value
		case s.key == "require" || s.key == "rank":
			return c.fillExpression(s.params, t.value)
		}
		filled := c.fill(s.params, t.value).Text
		if strings.HasPrefix(s.key, "each_") {
			d.ItemBase = s.base
			if c.confined(at, filled) && s.key != "each_file" {
				c.reads(s.origin, job.Locate(absolute(s.base), filled))
			}
		}
		return filled
	})
	if s.key == "env" && s.published != nil && node.Kind != yaml.MappingNode {
		scalars(node, 0, func(t text) string {
			if !strings.Contains(t.value, "=") {
				c.fail(at, "a published service cannot copy %s from its user's environment", t.value)
			}
			return ""
		})
	}
	if c.failures > before {
		return
	}
	if err := d.SetNode(s.key, node); err != nil {
		line, cause := job.Line(err)
		c.fail(at.on(cmp.Or(line, s.line)), "%s: %v", s.key, cause)
	}
	// A step's needs add to those of its service.
	if s.key == "require" && require != "" {
		d.Require = "(" + require + ") && (" + d.Require + ")"
	}
	for i := secrets; i < len(d.Secrets) && s.base != home.base; i++ {
		d.Secrets[i].Source = job.Locate(absolute(s.base), d.Secrets[i].Source)
	}
}

// connect gives a step its inputs.
func (c *compiler) connect(s *Step, d *job.Draft, k *call) {
	root, hasItem := c.flow.Root(s), false
	for _, in := range k.in {
		next := Input{Name: in.name, Type: in.kind, From: in.Source}
		switch {
		case in.item && s.Fan.Kind == Files && !hasItem:
			next.Take, hasItem = Item, true
		case in.item && s.Fan.Kind == Files:
			c.fail(k.on(in.line), "it reads its item twice, under two names; use one")
		case in.item:
			next.From, next.Take = passItem(root), Same
		case in.Step != "" && !in.all && s.Fan.Kind == Tasks && c.flow.Root(c.flow.Step(in.Step)) == root:
			next.Take = Same
		}
		s.Inputs = append(s.Inputs, next)
	}
	if s.Fan.Kind == Files && !hasItem {
		s.Inputs = append(s.Inputs, Input{Name: itemPort, From: s.Fan.From, Take: Item})
	}
	for _, in := range s.Inputs {
		d.Ports = append(d.Ports, in.Name)
	}
}

const itemPort = "_item"

// passItem makes a step that fans out over files hand each on, for the other steps of its service.
func passItem(root *Step) Source {
	const name = itemPort + "_again"
	if root.Port(name) < 0 {
		root.Outputs = append(root.Outputs, Output{Name: name})
		root.Spec.Outputs = append(root.Spec.Outputs, job.Output{Name: name, Glob: "{}"})
	}
	return Source{Step: root.Name, Port: name}
}

var redirection = regexp.MustCompile(`(?:^|[^-=])>\s*"?\{([^{}\s]+)\}"?(?:$|[\s;&|)])`)

// checkTargets refuses what would write to an input.
func (c *compiler) checkTargets(at place, d *job.Draft) {
	for _, m := range redirection.FindAllStringSubmatch(d.Shell, -1) {
		if slices.Contains(d.Ports, m[1]) {
			c.fail(at, "the script writes to {%s}, which is an input; a step writes only its own outputs, named below out", m[1])
		}
	}
	for _, out := range d.Outputs {
		if first, _, _ := strings.Cut(path.Clean(out.Glob), "/"); first == InputDir && len(d.Ports) > 0 {
			c.fail(at, "the output %s is in %s/, where the inputs lie; write it elsewhere", out.Glob, InputDir)
		}
	}
}

var columnName = regexp.MustCompile(`\{[\pL\pN_ -]+\}`)

// prepare gives the step its Spec. One without items of its own is prepared with those that it will have, or a sample of them.
func (c *compiler) prepare(s *Step, d *job.Draft, sc *scope, at place) bool {
	root := c.flow.Root(s)
	if s.Fan.Kind != Own {
		d.SetItems(root.sampleItems(&d.Spec))
	}
	for _, in := range d.Inputs {
		if name := in.Source + " " + in.Dest; root.Fan.Kind != Own && (!d.Template(name).Constant() || columnName.MatchString(c.fill(sc.params, name).Text)) {
			c.fail(at, "the input %s depends on items that are not known at submission; make the files a data node", in.Source)
			return false
		}
	}
	if from := sc.published; from != nil && from.OnlyThere {
		only := `id == "` + from.Provider + `"`
		if d.Require != "" {
			only += " && (" + d.Require + ")"
		}
		d.Require = only
	}
	spec, notes, err := c.Prepare(d, sc.base)
	if err != nil {
		c.fail(at, "%v", err)
		return false
	}
	if err := s.checkColumns(spec); err != nil {
		c.fail(at, "%v", err)
		return false
	}
	known := slices.Concat(spec.Names(), spec.Ports)
	for _, out := range spec.Outputs {
		known = append(known, out.Name)
	}
	before := c.failures
	for _, name := range spec.Unresolved() {
		if near := nearest(name, slices.Values(known), maps.Keys(sc.params), maps.Keys(sc.data)); near != "" {
			c.fail(at, "{%s} is no placeholder; did you mean {%s}? (to keep the braces, put a space inside them)", name, near)
		} else if sc.defs[name] != nil {
			c.fail(at, "{%s} names a step; write {%[1]s.PORT} for one of its outputs", name)
		} else if len(spec.Names()) == 0 {
			notes = append(notes, "{"+name+"} is no port or parameter, and stays as it is")
		}
	}
	for _, note := range notes {
		c.notes.add(at.problem("%s", note))
	}
	if s.Spec = spec; s.Fan.Kind != Own {
		spec.SetItems(new(job.Spec))
	}
	return c.failures == before
}
