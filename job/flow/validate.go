package flow

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/peergrid/peergrid/job"
)

// The limits of one flow.
const (
	MaxSteps = 100_000
	// MaxPorts bounds a step's inputs, its outputs, and the parameters of a flow or a service.
	MaxPorts = 1000

	maxName = 200
)

var errInputs = fmt.Errorf("a step may have at most %d inputs", MaxPorts)

var plainName = regexp.MustCompile(`^[\pL_][\pL\pN_-]*$`)

// CheckName reports what is wrong with the name of a step, port, data node, parameter or service.
func CheckName(name string) error {
	if len(name) > maxName || !plainName.MatchString(name) {
		return fmt.Errorf("%.40q cannot be a name; use letters, digits, - and _, starting with a letter", name)
	}
	return nil
}

// Validate checks the flow and prepares it for use. It must not run at the same time as any other method.
func (f *Flow) Validate() error {
	if len(f.Steps) == 0 || len(f.Steps) > MaxSteps || len(f.Data) > MaxSteps {
		return fmt.Errorf("a flow has from 1 to %d steps, and at most as many data nodes", MaxSteps)
	}
	if err := (&job.Spec{Name: f.Name, Shell: ":"}).Validate(); err != nil {
		return err
	}
	f.steps, f.data = make(map[string]int, len(f.Steps)), make(map[string]int, len(f.Data))
	for i, d := range f.Data {
		if err := f.checkData(d); err != nil {
			return fmt.Errorf("data %.200s: %w", d.Name, err)
		}
		f.data[d.Name] = i
	}
	total := 0
	for i, s := range f.Steps {
		if s == nil || s.Spec == nil {
			return fmt.Errorf("step %d has no command", i+1)
		}
		if err := f.checkStep(s); err != nil {
			return fmt.Errorf("step %.200s: %w", s.Name, err)
		}
		f.index(i)
		tasks, _ := f.Count(s)
		if total += tasks; total > job.MaxTasks {
			return errors.New("the flow has more than 10,000,000 tasks; split it, or give each task more of the work")
		}
	}
	return nil
}

func checkPath(name string) error {
	for part := range strings.SplitSeq(name, "/") {
		if err := CheckName(part); err != nil {
			return err
		}
	}
	return nil
}

func (f *Flow) checkData(d Data) error {
	switch {
	case f.DataNode(d.Name) != nil:
		return errors.New("the name is used twice")
	case len(d.Members) == 0 || len(d.Members) > job.MaxListed:
		return fmt.Errorf("it must have from 1 to %d files or directories", job.MaxListed)
	}
	for i, member := range d.Members {
		if !fs.ValidPath(member) || member == "." || i > 0 && member <= d.Members[i-1] {
			return fmt.Errorf("%q is not a relative path, or is out of order", member)
		}
	}
	return checkPath(d.Name)
}

// checkStep sees only the steps before s, which rules out cycles.
func (f *Flow) checkStep(s *Step) error {
	if err := checkPath(s.Name); err != nil {
		return err
	}
	switch {
	case f.Step(s.Name) != nil:
		return errors.New("the name is used twice")
	case len(s.Inputs) > MaxPorts:
		return errInputs
	case s.Spec.Gang != nil:
		return errors.New("a step cannot be a gang; submit it as a job of its own")
	case !slices.EqualFunc(s.Inputs, s.Spec.Ports, func(in Input, name string) bool { return in.Name == name }),
		!slices.EqualFunc(s.Outputs, s.Spec.Outputs, func(a Output, b job.Output) bool { return a.Name == b.Name }):
		return errors.New("its ports are not those of its command")
	}
	for _, name := range s.After {
		if f.Step(name) == nil {
			return fmt.Errorf("no earlier step is named %q", name)
		}
	}
	if err := f.checkFan(s); err != nil {
		return err
	}
	for _, in := range s.Inputs {
		if err := f.checkInput(s, in); err != nil {
			return fmt.Errorf("input %.200s: %w", in.Name, err)
		}
	}
	spec := s.Spec
	if s.Fan.Kind != Own {
		spec = new(*s.Spec)
		spec.SetItems(f.Root(s).sampleItems(spec))
	}
	if err := spec.Validate(); err != nil {
		return err
	}
	for _, out := range spec.Outputs {
		if spec.Template(out.Glob).Late() {
			return fmt.Errorf("the output %q has {job} or {attempt} in it, so that no other step or run could find it", out.Glob)
		}
	}
	return nil
}

// sampleItems gives the items of a step that is a Root or, if they are not known yet, one that could be, to check a user of them with.
func (s *Step) sampleItems(user *job.Spec) *job.Spec {
	const sample = "9081726354" // it is a number, for a script that computes with it, and no file's name
	switch s.Fan.Kind {
	case Files:
		return &job.Spec{Files: []string{sample}}
	case Rows:
		columns := append(user.Unresolved(), sample)
		return &job.Spec{Table: &job.Table{Columns: columns, Rows: [][]string{slices.Repeat([]string{sample}, len(columns))}}}
	}
	return s.Spec
}

func (f *Flow) checkFan(s *Step) error {
	items := 0
	for _, in := range s.Inputs {
		if in.Take == Item {
			items++
		}
	}
	from := s.Fan.From
	switch kind := s.Fan.Kind; {
	case kind != Own && s.Spec.HasItems():
		return fmt.Errorf("it has items of its own, and those of %s", from)
	case kind == Own && from == Source{} && items == 0,
		kind == Tasks && from == Source{Step: from.Step} && f.Step(from.Step) != nil && items == 0:
		return nil
	case kind == Files && items == 1, kind == Rows && from.Step != "" && items == 0:
		return f.checkSource(from)
	}
	return fmt.Errorf("it cannot fan out over the %.20s of %q", s.Fan.Kind, from)
}

func (f *Flow) checkSource(from Source) error {
	if step := f.Step(from.Step); step != nil && from.Data == "" && step.Port(from.Port) >= 0 ||
		from == (Source{Data: from.Data}) && f.DataNode(from.Data) != nil {
		return nil
	}
	return fmt.Errorf("%q is neither a data node nor an output of an earlier step", from)
}

func (f *Flow) checkInput(s *Step, in Input) error {
	if err := errors.Join(CheckName(strings.Replace(in.Name, ".", "_", 1)), f.checkSource(in.From)); err != nil {
		return err
	}
	switch {
	case in.Take == All,
		in.Take == Item && in.From == s.Fan.From,
		in.Take == Same && in.From.Step != "" && f.Root(f.Step(in.From.Step)) == f.Root(s):
		return nil
	}
	return fmt.Errorf("%s does not have this step's items", in.From)
}
