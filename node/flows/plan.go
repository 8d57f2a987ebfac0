package flows

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/job/flow"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/sched/dag"
)

// step is one of a flow's steps: what was submitted, and what the run has of it.
type step struct {
	*flow.Step
	number int32
	// id is its job's.
	id      string
	summary string
	// shared are the files uploaded for every task, and own those of certain tasks.
	shared  []*wire.Input
	own     map[int32][]*wire.File
	secrets []*wire.File
	// limits are the Spec's, or those of a retry.
	limits  job.Limits
	urgency float64
	// final says that some of its files are the flow's results.
	final bool
	// home lists the outputs that the owner must have: the final ones, and the tables that it reads.
	home []int32
	// planned is the number of its tasks, if that is known before anything runs.
	planned int

	// spec has the items, once the step is open.
	spec  *job.Spec
	fault string
	progress
}

// stays reports whether any of its outputs may stay on the workers.
func (st *step) stays() bool { return len(st.home) < len(st.Outputs) }

// limited is a spec of the step with the limits that it runs under.
func (st *step) limited(spec *job.Spec) *job.Spec {
	limited := *spec
	limited.Limits = st.limits
	return &limited
}

// plan is a flow with its uploaded files sorted out.
type plan struct {
	flow  *flow.Flow
	steps []*step
	// data has the files of each member of each data node.
	data   map[string]map[string][]*wire.File
	shapes []Shape
}

// secretPath is what a secret is stored under, since all of a flow's lie in one list.
func secretPath(group int32, name []byte) []byte { return fmt.Appendf(nil, "%d/%s", group, name) }

func newPlan(record *wire.JobRecord, f *flow.Flow, inputs []*wire.Input, secrets []*wire.File) (*plan, error) {
	p := &plan{flow: f, data: map[string]map[string][]*wire.File{}}
	for i, s := range f.Steps {
		st := &step{Step: s, number: int32(i), id: owner.StepID(record.Id, int32(i)), summary: s.Spec.Summary(), limits: s.Spec.Limits}
		st.planned, _ = f.Count(s)
		st.home = finalPorts(s)
		st.final = len(s.Outputs) == 0 || len(st.home) > 0
		if limits := record.Flow.Limits[st.number]; limits != nil {
			st.limits = job.Limits{}
			if err := json.Unmarshal(limits, &st.limits); err != nil {
				return nil, err
			}
		}
		if s.Fan.Kind == flow.Rows {
			from := p.step(s.Fan.From.Step)
			if port := int32(from.Port(s.Fan.From.Port)); !slices.Contains(from.home, port) {
				from.home = append(from.home, port)
			}
		}
		p.steps, p.shapes = append(p.steps, st), append(p.shapes, Shape{Each: p.numbers(s.Paired()), All: p.numbers(s.Barriers())})
	}
	for _, d := range f.Data {
		p.data[d.Name] = make(map[string][]*wire.File, len(d.Members))
		for _, member := range d.Members {
			p.data[d.Name][member] = nil
		}
	}
	for _, in := range inputs {
		if err := p.sort(in); err != nil {
			return nil, err
		}
	}
	for _, secret := range secrets {
		number, name, _ := strings.Cut(string(secret.Path), "/")
		group, _ := strconv.Atoi(number) // secretPath wrote it.
		if group -= len(f.Data); group < 0 || group >= len(p.steps) {
			return nil, fmt.Errorf("the secret %q is for no step", name)
		}
		p.steps[group].secrets = append(p.steps[group].secrets, moved(secret, name))
	}
	if err := p.checkData(); err != nil {
		return nil, err
	}
	return p, p.rank()
}

func finalPorts(s *flow.Step) (ports []int32) {
	for i, out := range s.Outputs {
		if out.Final {
			ports = append(ports, int32(i))
		}
	}
	return ports
}

func (p *plan) step(name string) *step { return p.steps[p.flow.Position(name)] }

func (p *plan) numbers(names []string) (numbers []int32) {
	for _, name := range names {
		numbers = append(numbers, int32(p.flow.Position(name)))
	}
	return numbers
}

// moved is a file under another path.
func moved(f *wire.File, to string) *wire.File {
	return &wire.File{Path: []byte(to), Mode: f.Mode, ModifiedUnixNano: f.ModifiedUnixNano, Blob: f.Blob, Link: f.Link}
}

// sort gives an uploaded file to its data node or its step.
func (p *plan) sort(in *wire.Input) error {
	group := int(in.Group)
	if group < 0 || group >= p.flow.StepGroup(len(p.steps)) {
		return fmt.Errorf("%q is for no step or data node", in.File.Path)
	}
	if group < len(p.flow.Data) {
		members := p.data[p.flow.Data[group].Name]
		for name := string(in.File.Path); name != "."; name = path.Dir(name) {
			if files, ok := members[name]; ok {
				members[name] = append(files, in.File)
				return nil
			}
		}
		return fmt.Errorf("%q is no part of the data node %s", in.File.Path, p.flow.Data[group].Name)
	}
	st := p.steps[group-len(p.flow.Data)]
	if len(in.Tasks) == 0 {
		st.shared = append(st.shared, in)
	} else if st.own == nil {
		st.own = map[int32][]*wire.File{}
	}
	for _, position := range in.Tasks {
		if position < 0 || int(position) >= st.planned {
			return fmt.Errorf("%q is for a task that the step %s does not have", in.File.Path, st.Name)
		}
		st.own[position] = append(st.own[position], in.File)
	}
	return nil
}

func (p *plan) checkData() error {
	for _, d := range p.flow.Data {
		for _, member := range d.Members {
			if p.data[d.Name][member] == nil {
				return fmt.Errorf("%q of the data node %s was not sent", member, d.Name)
			}
		}
	}
	return nil
}

// unknownSeconds is what a task with no estimate is taken to last. If none has one, the longest chain goes first.
const unknownSeconds = 60

// rank gives each step the length of the longest path from its start to the flow's end.
func (p *plan) rank() error {
	seconds := make([]float64, len(p.steps))
	var edges []dag.Edge
	for i, st := range p.steps {
		if seconds[i] = time.Duration(st.limits.Estimate).Seconds(); seconds[i] == 0 {
			seconds[i] = unknownSeconds
		}
		for _, list := range [][]int32{p.shapes[i].Each, p.shapes[i].All} {
			for _, from := range list {
				edges = append(edges, dag.Edge{From: int(from), To: i})
			}
		}
	}
	ranks, err := dag.UpwardRanks(seconds, edges)
	for i, rank := range ranks {
		p.steps[i].urgency = rank
	}
	return err
}
