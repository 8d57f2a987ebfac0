package scenario

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// Plan is one run of a scenario, with every draw made. A seed gives the same machines, jobs and events under every policy.
type Plan struct {
	Scenario *Scenario
	Policy   Policy
	Seed     uint64
	// Nodes starts with the founder.
	Nodes []Node
	// Jobs and Events are in order of time.
	Jobs   []Job
	Events []Event
	// A run lasts for Duration, and then until every job has ended or Limit is reached.
	Duration, Limit time.Duration

	// selects has the nodes that each word of a selector stands for.
	selects map[string][]int
	// selected and tasks are counted against their limits as the plan is made.
	selected, tasks int
}

// Node is one machine.
type Node struct {
	Name, Group, Site, Role string
	CPUs                    int
	// Memory is 0 if the scenario does not say.
	Memory job.Size
	Speed  float64
	Labels map[string]string
	Lies   Lies
	Guest  bool
	// Absent says that it is down when the run starts.
	Absent bool
}

// Job is a number of tasks that each take Run at speed 1. One whose owner is down is submitted when that is back.
type Job struct {
	At time.Duration
	// Owner indexes the nodes.
	Owner  int
	Tasks  int
	Run    time.Duration
	Limits job.Limits
	Spread float64
	Gang   bool
	// Step is nil unless the job is a task of a workflow.
	Step *Step
}

// RunOf is how long a task of a job takes on a node.
func (p *Plan) RunOf(index, task, node int) time.Duration {
	j := &p.Jobs[index]
	run := j.Run.Seconds() / p.Nodes[node].Speed
	if j.Spread == 0 {
		return seconds(run)
	}
	random := rand.New(rand.NewPCG(p.Seed<<20^uint64(index), uint64(task)*0x9e3779b97f4a7c15))
	return seconds(run * math.Exp(j.Spread*(random.NormFloat64()-j.Spread/2)))
}

// Action is what an event does.
type Action string

// The actions.
const (
	// Kill ends a node with no goodbye, and Stop cleanly. Both keep its directory.
	Kill Action = "kill"
	Stop Action = "stop"
	// Start starts a node unless it runs, and Restart kills it first.
	Start   Action = "start"
	Restart Action = "restart"
	// Pause freezes a node, as a closed lid does.
	Pause Action = "pause"
	// Partition cuts the nodes off from all others.
	Partition Action = "partition"
	Delay     Action = "delay"
)

// Event is a fault, or a step of churn.
type Event struct {
	At     time.Duration
	Action Action
	// Nodes indexes the nodes. If Super is set it has one entry, and the event hits the super-peer that this node has then.
	Nodes []int
	Super bool
	// For, unless 0, is how much later the same nodes are started, resumed, reconnected or freed of the delay.
	For time.Duration
	By  time.Duration
}

// defaultLimit is how long jobs have after the last has come, in a scenario with no limit.
const defaultLimit = 30 * 24 * time.Hour

// Plan makes the draws for one run, and reads the traces.
func (s *Scenario) Plan(policy Policy, seed uint64) (*Plan, error) {
	p := &Plan{Scenario: s, Policy: policy, Seed: seed, Duration: time.Duration(s.Duration), Limit: time.Duration(s.Limit), selects: map[string][]int{}}
	// Each entry has a stream of its own, so that changing one leaves the others' draws alone.
	stream := func(section, entry int) *rand.Rand {
		return rand.New(rand.NewPCG(seed, uint64(section)<<32|uint64(entry)))
	}
	firsts := []int{0}
	for i, m := range s.Machines {
		if m.Speeds != "" {
			var err error
			if m.Speed, err = s.readSpeeds(m.Speeds); err != nil {
				return nil, &Error{s.File, m.Line, err}
			}
		}
		for _, n := range m.nodes(stream(1, i)) {
			if err := p.addNode(n); err != nil {
				return nil, &Error{s.File, m.Line, err}
			}
		}
		firsts = append(firsts, len(p.Nodes))
	}
	for i, w := range s.Workload {
		if err := p.addJobs(w, stream(2, i)); err != nil {
			return nil, &Error{s.File, w.Line, err}
		}
	}
	slices.SortStableFunc(p.Jobs, func(a, b Job) int { return cmp.Compare(a.At, b.At) })
	if p.Limit == 0 {
		if p.Limit = p.Duration; len(p.Jobs) > 0 {
			p.Limit = max(p.Duration, p.Jobs[len(p.Jobs)-1].At) + defaultLimit
		}
	}
	for i, m := range s.Machines {
		if m.Churn != nil {
			if err := p.addChurn(m.Churn, firsts[i], firsts[i+1], stream(3, i)); err != nil {
				return nil, &Error{s.File, m.Churn.Line, err}
			}
		}
	}
	for _, f := range s.Faults {
		if err := p.addFault(f); err != nil {
			return nil, &Error{s.File, f.Line, err}
		}
	}
	slices.SortStableFunc(p.Events, func(a, b Event) int { return cmp.Compare(a.At, b.At) })
	if policy.OneGrid {
		p.Policy.MaxMembers = max(2, len(p.Nodes))
		for i := range p.Nodes {
			if p.Nodes[i].Site = ""; p.Nodes[i].Role == "super" {
				p.Nodes[i].Role = "auto"
			}
		}
	}
	return p, nil
}

func (m Machines) nodes(random *rand.Rand) []Node {
	nodes := make([]Node, max(m.Count, 1))
	for i := range nodes {
		group := cmp.Or(m.Name, "node")
		n := Node{Name: group, Group: group, Site: m.Site, Role: cmp.Or(m.Role, "auto"), Memory: m.Memory, Labels: m.Labels, Lies: m.Lies, Guest: m.Guest}
		n.CPUs, n.Speed = int(min(math.Round(m.CPUs.draw(random, 1)), wire.MaxCPUs)), min(max(m.Speed.draw(random, 1), 0.01), 100)
		if m.Count > 0 {
			n.Name += strconv.Itoa(i + 1)
		}
		if m.Sites > 0 {
			n.Site = cmp.Or(m.Site, "site") + strconv.Itoa(i%m.Sites+1)
		}
		nodes[i] = n
	}
	return nodes
}

func (p *Plan) addNode(n Node) error {
	// A group may have the name of a node, so nodes are also listed under a word that no selector can hold.
	own := "," + n.Name
	if p.selects[own] != nil {
		return fmt.Errorf("two nodes are called %s; give each group its own name", n.Name)
	}
	for _, word := range slices.Compact([]string{own, "all", "site:" + n.Site, n.Name, n.Group}) {
		p.selects[word] = append(p.selects[word], len(p.Nodes))
	}
	p.Nodes = append(p.Nodes, n)
	return nil
}

// choose lists the nodes that a list of nodes, groups, "site:NAME" and "all" stands for. Do not change it.
func (p *Plan) choose(selector string) (nodes []int, err error) {
	for word := range strings.SplitSeq(selector, ",") {
		word = strings.TrimSpace(word)
		named := p.selects[word]
		if named == nil {
			return nil, fmt.Errorf("%q is no node, group or site:NAME of this scenario", word)
		} else if !strings.Contains(selector, ",") {
			return slices.Clip(named), nil
		} else if err := p.countSelected(len(named)); err != nil {
			return nil, err
		}
		nodes = append(nodes, named...)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes), nil
}

func (p *Plan) countSelected(nodes int) error {
	if p.selected += nodes; p.selected > maxEvents {
		return fmt.Errorf("the selectors of a scenario name at most %d nodes in all", maxEvents)
	}
	return nil
}

func (p *Plan) addFault(f Fault) error {
	action, selector, err := f.action()
	if err != nil {
		return err
	}
	e := Event{At: time.Duration(f.At), Action: action, For: time.Duration(f.For), By: time.Duration(f.By)}
	if selector == "super" {
		selector = "super:" + p.Nodes[0].Name
	}
	selector, e.Super = strings.CutPrefix(selector, "super:")
	if e.Nodes, err = p.choose(selector); err == nil && e.Super && len(e.Nodes) > 1 {
		err = fmt.Errorf("super: takes one node, and %q is %d", selector, len(e.Nodes))
	}
	p.Events = append(p.Events, e)
	return cmp.Or(err, p.countSelected(len(e.Nodes)))
}

func (p *Plan) addJobs(w Workload, random *rand.Rand) error {
	jobs, err := p.jobsOf(w, random)
	if err != nil {
		return err
	}
	p.Jobs = slices.Grow(p.Jobs, len(jobs))
	for _, j := range jobs {
		j.At, j.Limits, j.Spread, j.Gang = j.At+time.Duration(w.At), w.limits(), w.Spread, w.Gang
		if w.wish(&j, random); w.Estimates {
			j.Limits.Estimate = job.Duration(j.Run)
		}
		if p.Jobs, p.tasks = append(p.Jobs, j), p.tasks+j.Tasks; len(p.Jobs) > MaxJobs || p.tasks > maxTasks {
			return errTooMuch
		}
		if j.Tasks > job.MaxTasks {
			return fmt.Errorf("a job has at most %d tasks", job.MaxTasks)
		}
	}
	return nil
}

func (w Workload) limits() job.Limits {
	return job.Limits{
		CPUs: w.CPUs, Memory: w.Memory, Retries: w.Retries, Require: w.Require, Rank: w.Rank, MinTrust: w.MinTrust,
		Safety: job.Safety{AllowGuests: w.AllowGuests, Verify: w.Verify, Security: w.Security}, Service: job.Service{QoS: w.QoS, Priority: w.Priority},
	}
}

func (p *Plan) jobsOf(w Workload, random *rand.Rand) (jobs []Job, err error) {
	owners := []int{0}
	if w.Owner != "" {
		if owners, err = p.choose(w.Owner); err != nil {
			return nil, err
		}
	}
	if w.Workflow != "" {
		return p.workflowJobs(w, owners, random)
	}
	if w.SWF != "" {
		return p.replay(w, owners)
	}
	var at float64
	for i := range max(w.Jobs, 1) {
		tasks := int(min(max(math.Round(w.Tasks.draw(random, 1)), 1), maxTasks+1))
		jobs = append(jobs, Job{At: seconds(at), Owner: owners[i%len(owners)], Tasks: tasks, Run: seconds(w.Run.draw(random, 0))})
		at += w.Every.draw(random, 0)
	}
	return jobs, nil
}

// Tasks counts the tasks of all jobs.
func (p *Plan) Tasks() (n int) {
	for i := range p.Jobs {
		n += p.Jobs[i].Tasks
	}
	return n
}

// Slots counts the cores of all nodes.
func (p *Plan) Slots() (n int) {
	for _, node := range p.Nodes {
		n += node.CPUs
	}
	return n
}
