package dag

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/peergrid/peergrid/sched/batch"
)

// MaxFile is the most bytes that a workflow's file should have.
const MaxFile = 256 << 20

const maxFiles = 10_000_000

// Workflow is a graph of tasks as they once ran. It has no cycle.
type Workflow struct {
	Name  string
	Tasks []Task
	// Links are in order of child, then parent.
	Links []Link
	// Unsized names a file that one task passes to another and that has no size, if there is one.
	Unsized string
}

// Task is one task of a workflow.
type Task struct {
	// Kind is the program that it runs, or else its name.
	ID, Kind string
	// Seconds is its run time at speed 1.
	Seconds float64
}

// Link says that Child needs Parent, and reads Bytes of what that wrote.
type Link struct {
	Parent, Child int
	Bytes         float64
}

// Edges times the links at so many bytes a second. With 0, transfers are free.
func (w *Workflow) Edges(bandwidth float64) []Edge {
	edges := make([]Edge, len(w.Links))
	for i, l := range w.Links {
		if edges[i] = (Edge{From: l.Parent, To: l.Child}); bandwidth > 0 {
			edges[i].Seconds = l.Bytes / bandwidth
		}
	}
	return edges
}

// Ranks are the tasks' upward ranks at speed 1, with free transfers.
func (w *Workflow) Ranks() ([]float64, error) {
	seconds := make([]float64, len(w.Tasks))
	for i, t := range w.Tasks {
		seconds[i] = t.Seconds
	}
	return UpwardRanks(seconds, w.Edges(0))
}

// wfFormat is what scheduling needs of WfCommons' format, as of version 1.5.
type wfFormat struct {
	Name          string
	SchemaVersion any
	Workflow      struct {
		Tasks, Jobs   []struct{} // earlier versions
		Specification struct {
			Tasks []struct {
				ID, Name                                   string
				Parents, Children, InputFiles, OutputFiles []string
			}
			Files []struct {
				ID          string
				SizeInBytes *float64
			}
		}
		Execution struct {
			Tasks []struct {
				ID               string
				RuntimeInSeconds *float64
				Command          struct{ Program string }
			}
		}
	}
}

// ParseWfFormat reads a workflow in WfFormat 1.5. A link counts whether the parent names it, or the child, or both.
func ParseWfFormat(data []byte) (*Workflow, error) {
	if len(data) > MaxFile {
		return nil, fmt.Errorf("the file is over the limit of %d MiB", MaxFile>>20)
	}
	if err := checkLengths(data); err != nil {
		return nil, err
	}
	var f wfFormat
	if err := json.Unmarshal(data, &f); err != nil {
		return nil, explainJSON(data, err)
	}
	spec := f.Workflow.Specification.Tasks
	switch {
	case len(spec) == 0 && len(f.Workflow.Tasks)+len(f.Workflow.Jobs) > 0:
		return nil, fmt.Errorf("this has the layout of WfFormat 1.4 or older (schemaVersion %v); convert it to 1.5", f.SchemaVersion)
	case len(spec) == 0:
		return nil, errors.New("there are no tasks in workflow.specification.tasks, where WfFormat 1.5 has them")
	}
	w, index := &Workflow{Name: f.Name, Tasks: make([]Task, len(spec))}, make(map[string]int, len(spec))
	for i, t := range spec {
		if t.ID == "" {
			return nil, fmt.Errorf("task %d of workflow.specification.tasks has no id", i+1)
		} else if _, twice := index[t.ID]; twice {
			return nil, fmt.Errorf("two tasks have the id %q", t.ID)
		}
		index[t.ID], w.Tasks[i] = i, Task{t.ID, cmp.Or(t.Name, t.ID), -1}
	}
	if err := cmp.Or(w.readRunTimes(&f, index), w.readLinks(&f, index)); err != nil {
		return nil, err
	}
	if _, err := w.Ranks(); err != nil {
		return nil, w.nameCycle(err)
	}
	return w, w.sizeLinks(&f)
}

// checkLengths counts the entries of a large file before any memory is taken for them.
func checkLengths(data []byte) error {
	type lists struct{ Tasks, Files []struct{} }
	var f struct {
		Workflow struct{ Specification, Execution lists }
	}
	if bytes.Count(data, []byte(",")) >= batch.MaxTasks {
		_ = json.Unmarshal(data, &f) // The full reading explains what is wrong.
	}
	tasks, files := max(len(f.Workflow.Specification.Tasks), len(f.Workflow.Execution.Tasks)), len(f.Workflow.Specification.Files)
	if tasks > batch.MaxTasks || files > maxFiles {
		return fmt.Errorf("%d tasks with %d files is over the limit of %d tasks and %d files", tasks, files, batch.MaxTasks, maxFiles)
	}
	return nil
}

func explainJSON(data []byte, err error) error {
	line := func(offset int64) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: this is not JSON: %w", line(syntax.Offset), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("line %d: in WfFormat, %s cannot be this %s", line(mismatch.Offset), cmp.Or(lastKey(mismatch.Field), "the document"), mismatch.Value)
	}
	return err
}

// lastKey turns a path of Go fields into the key that the file has.
func lastKey(path string) string {
	key := strings.Replace(path[strings.LastIndexByte(path, '.')+1:], "ID", "id", 1)
	return strings.ToLower(key[:min(len(key), 1)]) + key[min(len(key), 1):]
}

func (w *Workflow) nameCycle(err error) error {
	cycle, ok := errors.AsType[*CycleError](err)
	if !ok {
		return err
	}
	var ids []string
	for _, t := range append(cycle.Tasks, cycle.Tasks[0]) {
		ids = append(ids, w.Tasks[t].ID)
	}
	if len(ids) > 10 {
		ids = slices.Replace(ids, 7, len(ids)-2, "...")
	}
	return errors.New("tasks wait for one another in a cycle: " + strings.Join(ids, " -> "))
}

func (w *Workflow) readRunTimes(f *wfFormat, index map[string]int) error {
	for _, run := range f.Workflow.Execution.Tasks {
		i, known := index[run.ID]
		switch seconds := run.RuntimeInSeconds; {
		case !known:
			return fmt.Errorf("workflow.execution.tasks has the task %q, and the specification does not", run.ID)
		case seconds == nil:
		case w.Tasks[i].Seconds >= 0:
			return fmt.Errorf("the task %q has two run times", run.ID)
		case *seconds < 0 || *seconds > batch.MaxSeconds:
			return fmt.Errorf("the task %q has a runtimeInSeconds of %v, which is not from 0 to %g", run.ID, *seconds, batch.MaxSeconds)
		default:
			w.Tasks[i].Seconds, w.Tasks[i].Kind = *seconds, cmp.Or(run.Command.Program, w.Tasks[i].Kind)
		}
	}
	if i := slices.IndexFunc(w.Tasks, func(t Task) bool { return t.Seconds < 0 }); i >= 0 {
		return fmt.Errorf("the task %q has no runtimeInSeconds in workflow.execution.tasks", w.Tasks[i].ID)
	}
	return nil
}

func (w *Workflow) readLinks(f *wfFormat, index map[string]int) error {
	for i, t := range f.Workflow.Specification.Tasks {
		for n, id := range slices.Concat(t.Parents, t.Children) {
			other, known := index[id]
			link, role := Link{Parent: other, Child: i}, "parent"
			if n >= len(t.Parents) {
				link, role = Link{Parent: i, Child: other}, "child"
			}
			if !known {
				return fmt.Errorf("the task %q has the %s %q, which is no task's id", t.ID, role, id)
			}
			w.Links = append(w.Links, link)
		}
	}
	slices.SortFunc(w.Links, func(a, b Link) int { return cmp.Or(a.Child-b.Child, a.Parent-b.Parent) })
	w.Links = slices.Compact(w.Links)
	return nil
}

// sizeLinks adds up, for each link, the files that the parent writes and the child reads.
func (w *Workflow) sizeLinks(f *wfFormat) error {
	spec, sizes := &f.Workflow.Specification, map[string]float64{}
	for _, file := range spec.Files {
		if size := file.SizeInBytes; size != nil && (*size < 0 || *size > 1e18) {
			return fmt.Errorf("the file %q has a sizeInBytes of %v, which is not from 0 to 1e18", file.ID, *size)
		} else if size != nil {
			sizes[file.ID] = *size
		}
	}
	for i := range spec.Tasks {
		t := &spec.Tasks[i]
		slices.Sort(t.InputFiles)
		slices.Sort(t.OutputFiles)
		t.InputFiles, t.OutputFiles = slices.Compact(t.InputFiles), slices.Compact(t.OutputFiles)
	}
	for i, l := range w.Links {
		// One that splits or merges has many files, so the shorter list is looked up in the longer.
		few, many := spec.Tasks[l.Parent].OutputFiles, spec.Tasks[l.Child].InputFiles
		if len(few) > len(many) {
			few, many = many, few
		}
		for _, file := range few {
			if _, passed := slices.BinarySearch(many, file); passed {
				size, known := sizes[file]
				if w.Links[i].Bytes += size; !known {
					w.Unsized = cmp.Or(w.Unsized, file)
				}
			}
		}
	}
	return nil
}
