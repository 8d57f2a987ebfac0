package flows

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/job/flow"
	"github.com/peergrid/peergrid/node/owner"
)

// member is a file or directory of a port, at its place in the task that takes it.
type member struct {
	place string
	files []*wire.File
	// maker wrote it, unless it is a data node's.
	maker Ref
}

func (p *plan) dataMembers(in flow.Input) []member {
	names := p.flow.DataNode(in.From.Data).Members
	members := make([]member, len(names))
	for i, name := range names {
		members[i].place = in.Place(nil, 0, name)
		for _, f := range p.data[in.From.Data][name] {
			members[i].files = append(members[i].files, moved(f, in.Place(nil, 0, string(f.Path))))
		}
	}
	return members
}

func pathsOf(files []*wire.File) []string {
	paths := make([]string, len(files))
	for i, f := range files {
		paths[i] = string(f.Path)
	}
	return paths
}

// membersIn finds an input's members among what one task of its source wrote.
func membersIn(in flow.Input, from *step, result *wire.Result) (members []member, err error) {
	position, paths := result.Attempt.Task, pathsOf(result.Outputs)
	for _, m := range flow.Members(from.spec, from.Port(in.From.Port), int(position), paths) {
		next := member{place: in.Place(from.spec, int(position), m.Name), maker: Ref{from.number, position}}
		for _, at := range m.Files {
			f := moved(result.Outputs[at], m.Move(paths[at], next.place))
			if len(f.Path) > wire.MaxPath {
				return nil, fmt.Errorf("%s has a path that would be over %d bytes long", in.From, wire.MaxPath)
			}
			next.files = append(next.files, f)
		}
		members = append(members, next)
	}
	return members, checkLinks(in, members)
}

// checkLinks refuses a member that is a link to something which does not come with it, and any link that would now lead out of the task.
func checkLinks(in flow.Input, members []member) error {
	var places map[string]bool
	for _, m := range members {
		for _, f := range m.files {
			if len(f.Link) == 0 {
				continue
			}
			if places == nil {
				places = make(map[string]bool, len(members))
				for _, m := range members {
					places[m.place] = true
				}
			}
			target := path.Join(path.Dir(string(f.Path)), string(f.Link))
			for len(target) > 1 && !places[target] {
				target = path.Dir(target)
			}
			if f.Check() != nil || string(f.Path) == m.place && !places[target] {
				return fmt.Errorf("%s has a link to %q, which is not in that output: have the step copy the file, or move it", in.From, f.Link)
			}
		}
	}
	return nil
}

// filesOf picks the outputs of a step's task that are in the given ports, or all if the step has none.
func filesOf(spec *job.Spec, ports []int32, result *wire.Result) (files []*wire.File) {
	if len(spec.Outputs) == 0 {
		return result.Outputs
	}
	var places []int
	paths := pathsOf(result.Outputs)
	for _, port := range ports {
		for _, m := range flow.Members(spec, int(port), int(result.Attempt.Task), paths) {
			places = append(places, m.Files...)
		}
	}
	slices.Sort(places)
	for _, at := range slices.Compact(places) {
		files = append(files, result.Outputs[at])
	}
	return files
}

// FinalFiles picks the outputs of a step's task that are results of the flow. The spec is the step's, with its items.
func FinalFiles(st *flow.Step, spec *job.Spec, result *wire.Result) []*wire.File {
	return filesOf(spec, finalPorts(st), result)
}

// eachResult visits the results of a step that is done.
func (r *run) eachResult(st *step, visit func(*wire.Result) error) error {
	seen := 0
	err := r.owner.Results(st.id, func(stored *wire.TaskRecord) error {
		// The step may once have had more tasks.
		if int(stored.Result.Attempt.Task) >= st.spec.Count() {
			return nil
		}
		seen++
		return visit(r.lastGood(st, stored))
	})
	if err == nil && seen < st.spec.Count() {
		err = fmt.Errorf("results of the step %s are missing from the store", st.Name)
	}
	return err
}

// lastGood is the result that others build on. The stored one of a task that is being made again may be a failed attempt.
func (r *run) lastGood(st *step, stored *wire.TaskRecord) *wire.Result {
	position := stored.Result.Attempt.Task
	if before := st.before[position]; before != nil && r.core.Remaking(Ref{st.number, position}) {
		return before
	}
	return stored.Result
}

// eachMember visits all of an input's members, in order.
func (r *run) eachMember(in flow.Input, visit func(member) error) error {
	each := func(members []member) error {
		for _, m := range members {
			if err := visit(m); err != nil {
				return err
			}
		}
		return nil
	}
	if in.From.Data != "" {
		return each(r.dataMembers(in))
	}
	from := r.step(in.From.Step)
	if err := r.bind(from); err != nil {
		return err
	}
	return r.eachResult(from, func(result *wire.Result) error {
		members, err := membersIn(in, from, result)
		if err != nil {
			return err
		}
		return each(members)
	})
}

// bind works out a step's items, unless it has them. What they come from is done.
func (r *run) bind(st *step) (err error) {
	if st.spec != nil {
		return nil
	}
	items := new(job.Spec)
	switch st.Fan.Kind {
	case flow.Files:
		in := st.Inputs[slices.IndexFunc(st.Inputs, func(in flow.Input) bool { return in.Take == flow.Item })]
		err = r.eachMember(in, func(m member) error {
			if items.Files = append(items.Files, m.place); len(items.Files) > job.MaxListed {
				return fmt.Errorf("%s has more than %d members: give each task more of the work", in.From, job.MaxListed)
			}
			return nil
		})
	case flow.Rows:
		items.Table, err = r.readRows(st)
	case flow.Tasks:
		from := r.step(st.Fan.From.Step)
		err, items = r.bind(from), from.spec
	}
	if err == nil {
		st.spec, err = st.Bind(items)
	}
	return err
}

func (r *run) readRows(st *step) (table *job.Table, err error) {
	room := int64(job.MaxSpecSize)
	err = r.eachMember(flow.Input{From: st.Fan.From}, func(m member) error {
		for _, f := range m.files {
			if f.Blob == nil {
				continue
			}
			if room -= f.Blob.Size; room < 0 {
				return fmt.Errorf("the tables of %s take more than %s", st.Fan.From, job.MaxSpecSize)
			}
			content, err := r.owner.Open(st.id, f.Blob)
			if err != nil {
				return err
			}
			data, err := io.ReadAll(content)
			if err = errors.Join(err, content.Close()); err == nil {
				table, err = r.flow.ReadRows(st.Step, table, string(f.Path[len(flow.InputDir)+1:]), data)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", st.Fan.From, err)
			}
		}
		return nil
	})
	return table, err
}

// common is what a step's tasks take from the steps that are wholly done, and from data nodes.
type common struct {
	// items has the member of each task, for a step that fans out over them.
	items []member
	// shared are the step's own, and the files of the data nodes that it takes whole.
	shared []*wire.Input
	// gathered are the members that every task gets from other steps, and files their files. ports has the places of both kinds, by input.
	gathered []member
	files    []*wire.File
	ports    [][]string
	// bytes is the size of the list of files.
	bytes int
	// digest covers all that is the same for every task.
	digest []byte
	// repeated are the items that several tasks have.
	repeated map[string]bool
}

// A step holds in memory at most maxCarried bytes of the contents that results carry, besides those of at most tinyBlob.
const maxCarried, tinyBlob = 256 << 10, 128

// lodger moves the contents that results carry to the flow's shelf, once they add up.
type lodger struct {
	batch   *store.Batch
	carried int64
}

func (l *lodger) lodge(files []*wire.File) (err error) {
	for _, f := range files {
		if b := f.Blob; b.GetSize() > tinyBlob && b.Carried() && err == nil {
			if l.carried += b.Size; l.carried > maxCarried {
				f.Blob, err = l.batch.Add(bytes.NewReader(b.Data), b.Size, b.Hash)
			}
		}
	}
	return err
}

func (r *run) gather(st *step) (*common, error) {
	c, l := &common{shared: slices.Clip(st.shared), ports: make([][]string, len(st.Inputs))}, lodger{batch: r.owner.Batch(st.id)}
	sharedBytes := 0
	for i, in := range st.Inputs {
		if in.Take == flow.Same {
			continue
		}
		err := r.eachMember(in, func(m member) error {
			err := l.lodge(m.files)
			if in.Take == flow.Item {
				c.items = append(c.items, m)
				return err
			}
			if c.ports[i] = append(c.ports[i], m.place); in.From.Data == "" {
				c.gathered, c.files, c.bytes = append(c.gathered, m), append(c.files, m.files...), c.bytes+listSize(m.files)
			} else {
				for _, f := range m.files {
					c.shared = append(c.shared, &wire.Input{File: f})
				}
				sharedBytes += listSize(m.files)
			}
			if max(c.bytes, sharedBytes) > owner.MaxListBytes {
				return fmt.Errorf("%s has too many files for one task: gather them in parts, or pack them with tar", in.From)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	if err := l.batch.Commit(); err != nil {
		return nil, err
	}
	return c, r.digestCommon(st, c)
}

func listSize(files []*wire.File) (size int) {
	for _, f := range files {
		size += proto.Size(f) + 4
	}
	return size
}

// taken is what one task gets besides what is common.
type taken struct {
	members []member
	files   []*wire.File
	ports   [][]string
}

func (r *run) take(st *step, position int32) (t taken, err error) {
	t.files, t.ports = slices.Clone(st.own[position]), slices.Clone(st.common.ports)
	for i, in := range st.Inputs {
		var members []member
		switch in.Take {
		case flow.Item:
			members = st.common.items[position : position+1]
		case flow.Same:
			from := r.step(in.From.Step)
			stored, err := r.owner.Result(from.id, position)
			if stored == nil {
				return t, cmp.Or(err, fmt.Errorf("the result of the step %s is missing from the store", from.Name))
			}
			if members, err = membersIn(in, from, r.lastGood(from, stored)); err != nil {
				return t, err
			}
		}
		for _, m := range members {
			t.members, t.files, t.ports[i] = append(t.members, m), append(t.files, m.files...), append(t.ports[i], m.place)
		}
	}
	if listSize(t.files)+st.common.bytes > owner.MaxListBytes {
		return t, errors.New("the task has too many input files: pack them with tar")
	}
	return t, nil
}
