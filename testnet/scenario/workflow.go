package scenario

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/peergrid/peergrid/sched/dag"
)

// Step makes a job one task of a workflow. It is submitted once its parents are done, and not before its At.
type Step struct {
	// Parents counts them. Children are offsets from this job in the plan, where the tasks of one workflow stay together.
	Parents  int
	Children []int
	// Rank is the seconds from its start to the workflow's end, along the longest path.
	Rank float64
}

// HasWorkflow reports whether any workload names a workflow.
func (s *Scenario) HasWorkflow() bool {
	return slices.ContainsFunc(s.Workload, func(w Workload) bool { return w.Workflow != "" })
}

// workflowJobs gives a job for each task of each copy of the workflow.
func (p *Plan) workflowJobs(w Workload, owners []int, random *rand.Rand) (jobs []Job, err error) {
	one, err := p.Scenario.readWorkflow(w.Workflow)
	if err != nil {
		return nil, err
	}
	if len(p.Jobs)+max(w.Jobs, 1)*len(one) > MaxJobs {
		return nil, fmt.Errorf("a scenario has at most %d jobs, and each task of a workflow is one", MaxJobs)
	}
	var at float64
	for i := range max(w.Jobs, 1) {
		for _, j := range one {
			j.At, j.Owner = seconds(at), owners[i%len(owners)]
			jobs = append(jobs, j)
		}
		at += w.Every.draw(random, 0)
	}
	return jobs, nil
}

// readWorkflow puts the tasks that have no parents first, and the highest rank first among them.
func (s *Scenario) readWorkflow(name string) ([]Job, error) {
	var data []byte
	path, err := s.read(name, dag.MaxFile, func(r io.Reader) (err error) {
		data, err = io.ReadAll(r)
		return err
	})
	if err != nil {
		return nil, err
	}
	workflow, err := dag.ParseWfFormat(data)
	if err != nil {
		return nil, &Error{path, 0, err}
	}
	ranks, err := workflow.Ranks()
	if err != nil {
		return nil, err
	}
	steps, order, place := make([]Step, len(ranks)), make([]int, len(ranks)), make([]int, len(ranks))
	for _, l := range workflow.Links {
		steps[l.Child].Parents++
	}
	for t := range order {
		order[t] = t
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Or(min(steps[a].Parents, 1)-min(steps[b].Parents, 1), cmp.Compare(ranks[b], ranks[a]))
	})
	jobs := make([]Job, len(order))
	for i, t := range order {
		place[t], steps[t].Rank, jobs[i] = i, ranks[t], Job{Tasks: 1, Run: seconds(workflow.Tasks[t].Seconds), Step: &steps[t]}
	}
	for _, l := range workflow.Links {
		steps[l.Parent].Children = append(steps[l.Parent].Children, place[l.Child]-place[l.Parent])
	}
	return jobs, nil
}
