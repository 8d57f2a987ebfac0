// Package flow describes work that has steps: the file that a user writes, its checks, and the Flow that it compiles to.
//
// A Flow has its services expanded and its parameters filled in, and means the same on every machine. This package decides
// which tasks a step has, what each waits for, and where its inputs lie. When and where they run is left to others.
package flow

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/peergrid/peergrid/job"
)

// Flow is a compiled flow. After Validate it is only read, and safe for concurrent use.
type Flow struct {
	Name string `json:"name,omitempty"`
	Data []Data `json:"data,omitempty"`
	// Steps are in an order in which each comes after all that it depends on.
	Steps []*Step `json:"steps"`
	// Pins are the registry's entries that the flow was compiled from. They are a record, and change nothing in a run.
	Pins []Pin `json:"pins,omitempty"`

	steps, data map[string]int
	// roots has the Root of each step.
	roots []*Step
}

// Data is a set of files that comes with the submission, and that no step writes.
type Data struct {
	Name string `json:"name"`
	Type string `json:"type,omitempty"`
	// Members are relative paths in order of name. Each file that is uploaded for the node is a member, or below one.
	Members []string `json:"members,omitempty"`
}

// Pin is one entry of the registry, exactly.
type Pin struct {
	// Kind is "service" or "data".
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Version  string `json:"version"`
	Provider string `json:"provider"`
	Digest   string `json:"digest"`
}

// Step is one command, run once for each of its items.
//
// A task starts when these are done: every task of the steps in Barriers, and the task at its own position in each of
// the steps in Paired. A task that fails for good holds back only what waits for it.
//
// Besides its Inputs, a task gets the files uploaded for its step, as a job's task does: programs, scripts and so on, at their
// own paths. They may be for certain positions only if the items are known at submission, which Flow.Count tells.
type Step struct {
	// Name is unique. The steps of a service that is a flow have its user's name and a slash in front, as in "fuse/krige".
	Name string `json:"name"`
	// Service is NAME@VERSION, if the step came from one.
	Service string `json:"service,omitempty"`
	// Spec is the command, its needs and its outputs. Unless Fan is Own it has no items, and Bind gives the Spec to run.
	// Its Ports are the names of Inputs, and its Outputs are the step's, both in the same order.
	Spec *job.Spec `json:"spec"`
	Fan  Fan       `json:"fan,omitzero"`

	Inputs []Input `json:"inputs,omitempty"`
	// Outputs is empty for a step that names none. Every file that it writes is then final, as in a job.
	Outputs []Output `json:"outputs,omitempty"`
	// After names steps that must be done first, and that pass no file.
	After []string `json:"after,omitempty"`

	// OnOwner says that the tasks run on the node that holds the flow and nowhere else.
	OnOwner bool `json:"on_owner,omitempty"`
	// NoReuse says that the step runs even if an earlier run has the same command, item, inputs, image and environment.
	NoReuse bool `json:"no_reuse,omitempty"`
}

// Fan says where a step's items come from.
type Fan struct {
	Kind FanKind `json:"kind,omitempty"`
	// From is the port or data node for Files, the port for Rows, and just the step for Tasks.
	From Source `json:"from,omitzero"`
}

// FanKind is a way to fan out.
type FanKind string

const (
	// Own is a task for each item of the Spec, or one task if it has none.
	Own FanKind = ""
	// Files is a task for each member of a port or data node. The step has exactly one input that takes Item, from the same source.
	// The items are the members' paths under that input, in order of the position that wrote them and then of name.
	Files FanKind = "files"
	// Rows is a task for each row of the CSV files of a port, which must therefore reach the owner. They do not travel to the tasks.
	Rows FanKind = "rows"
	// Tasks is a task for each task of an earlier step, with the same position, index and item, and with no barrier between them.
	Tasks FanKind = "tasks"
)

// Source is a step's output port, or else a data node.
type Source struct {
	Step string `json:"step,omitempty"`
	Port string `json:"port,omitempty"`
	Data string `json:"data,omitempty"`
}

func (s Source) String() string {
	if s.Port == "" {
		return s.Step + s.Data
	}
	return s.Step + "." + s.Port
}

// Input is an input port. Its files lie under in/NAME/ in the task's directory, and {NAME} stands for the members' paths.
type Input struct {
	Name string `json:"name"`
	Type string `json:"type,omitempty"`
	From Source `json:"from"`
	Take Take   `json:"take,omitempty"`
}

// Take says which of a source's members a task gets.
type Take string

const (
	// All is every member, from every task of the source: a gather.
	All Take = ""
	// Same is the members that the source's task at the same position wrote. Both steps have the same Root.
	Same Take = "same"
	// Item is the one member that is the task's item.
	Item Take = "item"
)

// Output is an output port. Its members are the files and directories that match the Spec's output at the same place
// in its list. A task in which a port has no member has failed, so no port is empty.
type Output struct {
	// Name is empty for an output that only comes back to the user.
	Name string `json:"name,omitempty"`
	Type string `json:"type,omitempty"`
	// Final says that the files are results: they must be on the owner before the flow is done, and users fetch them.
	// Others are intermediate and may stay on workers.
	Final bool `json:"final,omitempty"`
}

// Decode reads and validates a Flow in JSON. It refuses fields that it does not know.
func Decode(data []byte) (*Flow, error) {
	if job.Size(len(data)) > job.MaxSpecSize {
		return nil, errSize
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	f := new(Flow)
	if err := dec.Decode(f); err != nil {
		return nil, fmt.Errorf("bad flow description: %w", err)
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("bad flow description: text follows its closing brace")
	}
	if err := f.Validate(); err != nil {
		return nil, err
	}
	return f, nil
}

// Encode gives the JSON that Decode reads.
func (f *Flow) Encode() ([]byte, error) {
	data, err := json.Marshal(f)
	if job.Size(len(data)) > job.MaxSpecSize {
		return nil, errSize
	}
	return data, err
}

var errSize = fmt.Errorf("the flow's commands and items take more than %s; split it, or pass the data as files", job.MaxSpecSize)

// Position gives a step's place in Steps, or -1.
func (f *Flow) Position(step string) int {
	if i, ok := f.steps[step]; ok {
		return i
	}
	return -1
}

// Step gives the step of that name, or nil.
func (f *Flow) Step(name string) *Step {
	if i, ok := f.steps[name]; ok {
		return f.Steps[i]
	}
	return nil
}

// DataNode gives the data node of that name, or nil.
func (f *Flow) DataNode(name string) *Data {
	if i, ok := f.data[name]; ok {
		return &f.Data[i]
	}
	return nil
}

// StepGroup gives the number under which the files of Steps[i] are uploaded. Those of Data[i] are uploaded under i.
func (f *Flow) StepGroup(i int) int { return len(f.Data) + i }
