package flow

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/peergrid/peergrid/job"
)

// Barriers names the steps of which every task must be done before any of this step's starts.
func (s *Step) Barriers() []string {
	list := slices.Clone(s.After)
	if s.Fan.Kind == Rows {
		list = append(list, s.Fan.From.Step)
	}
	for _, in := range s.Inputs {
		if in.From.Step != "" && in.Take != Same {
			list = append(list, in.From.Step)
		}
	}
	slices.Sort(list)
	return slices.Compact(list)
}

// Paired names the other steps that it waits for, each task only for the one at its own position.
func (s *Step) Paired() []string {
	if s.Fan.Kind != Tasks {
		return nil
	}
	list, barriers := []string{s.Fan.From.Step}, s.Barriers()
	for _, in := range s.Inputs {
		if in.Take == Same {
			list = append(list, in.From.Step)
		}
	}
	slices.Sort(list)
	return slices.DeleteFunc(slices.Compact(list), func(name string) bool { return slices.Contains(barriers, name) })
}

// Root gives the step whose items a step has: itself, or the first of its chain.
func (f *Flow) Root(s *Step) *Step {
	if s.Fan.Kind != Tasks {
		return s
	}
	return f.roots[f.steps[s.Fan.From.Step]]
}

// index makes Steps[i] known, once all before it are.
func (f *Flow) index(i int) {
	f.steps[f.Steps[i].Name], f.roots = i, append(f.roots[:i], f.Root(f.Steps[i]))
}

// Count gives the number of a step's tasks, if that is known before anything runs.
func (f *Flow) Count(s *Step) (tasks int, known bool) {
	switch root := f.Root(s); {
	case root.Fan.Kind == Own:
		return root.Spec.Count(), true
	case root.Fan.From.Data != "":
		return len(f.DataNode(root.Fan.From.Data).Members), true
	}
	return 0, false
}

// Port gives the place of a named output in Outputs, or -1.
func (s *Step) Port(name string) int {
	return slices.IndexFunc(s.Outputs, func(out Output) bool { return out.Name == name && name != "" })
}

// Bind gives the valid Spec that a step runs. It shares the items, and costs no more than checking them.
// What items holds depends on the step's Fan:
//
//   - Own: nothing, and it may be nil.
//   - Files: Files, the paths that Place gives for the members.
//   - Rows: Table, from ReadRows.
//   - Tasks: it is the bound Spec of the step that this one follows.
func (s *Step) Bind(items *job.Spec) (*job.Spec, error) {
	if s.Fan.Kind == Own {
		return s.Spec, nil
	}
	spec := *s.Spec
	spec.SetItems(items)
	if !spec.HasItems() && s.Fan.Kind != Tasks {
		return nil, fmt.Errorf("%s gave no item", s.Fan.From)
	}
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	if err := s.checkColumns(&spec); err != nil {
		return nil, err
	}
	return &spec, nil
}

// checkColumns refuses a table that lacks a column which the step names, since the braces would reach the command as they are.
func (s *Step) checkColumns(spec *job.Spec) error {
	if spec.Table == nil {
		return nil
	}
	// A service's own braces were not written with this table in mind.
	if s.Service != "" {
		spec = &job.Spec{Table: spec.Table, Each: spec.Each, Values: spec.Values}
	}
	if names := spec.Unresolved(); len(names) > 0 {
		return fmt.Errorf("the table has no column for {%s}; %s (to keep the braces, put a space inside them)", names[0], suggest(names[0], "columns", slices.Values(spec.Table.Columns)))
	}
	return nil
}

// ReadRows adds the rows of one CSV file to the table of a step that fans out over Rows, which is nil at first.
// An error names the file, the line and the cause.
func (f *Flow) ReadRows(s *Step, table *job.Table, name string, content []byte) (*job.Table, error) {
	// The steps that follow this one may use columns that it does not, and the names in use tell the header from a title.
	var users []*job.Spec
	for _, other := range f.Steps {
		if f.Root(other) == s {
			users = append(users, other.Spec)
		}
	}
	more, err := job.ReadTable(name, content, users...)
	switch {
	case err != nil || table == nil:
		return more, err
	case !slices.Equal(table.Columns, more.Columns):
		return nil, fmt.Errorf("%s has the columns %q, and the tables before it have %q", name, more.Columns, table.Columns)
	}
	table.Rows = append(table.Rows, more.Rows...)
	return table, nil
}

// A Member is a file or directory that a port carries, as one task wrote it.
type Member struct {
	// Path is where it was in that task's directory.
	Path string
	// Name is Path without the directories that the port's pattern starts with.
	Name string
	// Files are the places, in the list that Members was given, of the member and of all that is below it.
	Files []int
}

// Members finds an output's members, in order of name, among the paths that the task at pos of a bound Spec returned.
func Members(spec *job.Spec, output, pos int, paths []string) []Member {
	glob := spec.OutputGlob(output, pos)
	depth := 0
	if dir, _ := doublestar.SplitPattern(glob); dir != "." {
		depth = strings.Count(dir, "/") + 1
	}
	var members []Member
	places := map[string]int{}
	for i, file := range paths {
		if len(spec.Ports) > 0 && strings.HasPrefix(file, InputDir+"/") && !strings.HasPrefix(glob, InputDir+"/") {
			continue // a wide pattern matches the task's inputs too
		}
		for end := 1; end <= len(file); end++ {
			if end < len(file) && file[end] != '/' || !doublestar.MatchUnvalidated(glob, file[:end]) {
				continue
			}
			parts := strings.SplitN(file[:end], "/", depth+1)
			if len(parts) <= depth {
				continue // dir/** matches dir too
			}
			at, seen := places[file[:end]]
			if !seen {
				at, places[file[:end]] = len(members), len(members)
				members = append(members, Member{Path: file[:end], Name: parts[depth]})
			}
			members[at].Files = append(members[at].Files, i)
			break
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

// Move gives the new path of one of a member's files, once the member is at place.
func (m Member) Move(file, place string) string { return place + file[len(m.Path):] }

// InputDir is the directory that holds a task's input ports.
const InputDir = "in"

// Place gives the path, in a task that has the input, of the member of that name. These paths are what the input's placeholder
// stands for, so they go to the Spec's TaskWith, in order of pos and then of name.
//
// from is the bound Spec of the source, and pos the position of its task that wrote the member. The path is in/PORT/NAME, or,
// where members of several tasks could meet, in/PORT/INDEX/NAME, with zeros in front so that a shell sorts them.
// For a data node, from is nil, and the name is a member's or that of any file below one.
func (in Input) Place(from *job.Spec, pos int, name string) string {
	if from == nil || in.Take == Same || !from.HasItems() {
		return path.Join(InputDir, in.Name, name)
	}
	width := len(strconv.FormatInt(from.Index(from.Count()-1), 10))
	return path.Join(InputDir, in.Name, fmt.Sprintf("%0*d", width, from.Index(pos)), name)
}
