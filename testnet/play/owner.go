package play

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/testnet"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// An owner is a user at one node, who submits jobs on time and waits for them, through the node's comings and goings.
type owner struct {
	stage  *stage
	node   int
	client *client.Client
	// jobs indexes the plan's. The node has acknowledged the first so many.
	jobs         []int
	acknowledged int
	// ended counts the tasks seen to end.
	ended atomic.Int64

	refusal    error
	tasks      []scenario.Task
	violations []string
}

const retryEvery = 100 * time.Millisecond

func (s *stage) newOwners() (owners []*owner) {
	byNode := map[int]*owner{}
	for i, j := range s.plan.Jobs {
		if byNode[j.Owner] == nil {
			byNode[j.Owner] = &owner{stage: s, node: j.Owner, client: s.network.Client(s.names[j.Owner])}
			owners = append(owners, byNode[j.Owner])
		}
		byNode[j.Owner].jobs = append(byNode[j.Owner].jobs, i)
	}
	return owners
}

func jobName(index int) string { return fmt.Sprint("job-", index+1) }

func (s *stage) spec(index int) *job.Spec {
	j := s.plan.Jobs[index]
	command := []string{"sleep", strconv.FormatFloat(j.Run.Seconds()/s.fastest, 'f', 3, 64)}
	if s.Compose != nil {
		command = append([]string{testnet.ContainerProgram, "testnet"}, command...)
	}
	return &job.Spec{Name: jobName(index), Limits: j.Limits, Command: command, Array: &job.Range{First: 1, Last: int64(j.Tasks), Step: 1}}
}

// run returns when every job has ended, or ctx has.
func (o *owner) run(ctx context.Context) {
	for _, index := range o.jobs {
		overlay.Sleep(ctx, o.stage.plan.Jobs[index].At-time.Since(o.stage.start))
		if !o.submit(ctx, index) {
			return
		}
		o.acknowledged++
	}
	before := 0
	for _, index := range o.jobs {
		for {
			_, err := o.client.Wait(ctx, jobName(index), func(j *apiv1.Job) { o.ended.Store(int64(before) + int64(j.Done+j.Failed)) })
			if err == nil || connect.CodeOf(err) == connect.CodeNotFound || !overlay.Sleep(ctx, retryEvery) {
				break
			}
		}
		before += o.stage.plan.Jobs[index].Tasks
	}
}

// submit tries until the node has the job, and says whether it does.
func (o *owner) submit(ctx context.Context, index int) bool {
	spec := o.stage.spec(index)
	if o.refusal = spec.Validate(); o.refusal != nil {
		return false
	}
	for unsure := false; ctx.Err() == nil; overlay.Sleep(ctx, retryEvery) {
		// A node that died may have stored the job without saying so.
		if unsure {
			if _, err := o.client.Jobs.GetJob(ctx, &apiv1.JobRef{Job: spec.Name}); err == nil {
				return true
			} else if connect.CodeOf(err) != connect.CodeNotFound {
				continue
			}
		}
		_, err := o.client.Submit(ctx, &client.Submission{Spec: spec}, client.SubmitOptions{})
		if connect.IsWireError(err) && connect.CodeOf(err) == connect.CodeInvalidArgument {
			o.refusal = err
		}
		if unsure = true; err == nil || o.refusal != nil {
			return err == nil
		}
	}
	return false
}

// opinions gives the trust in each node that the owner knows of, by id, or nil if it does not answer.
func (o *owner) opinions(ctx context.Context) map[string]float64 {
	ctx, cancel := context.WithTimeout(ctx, glance)
	defer cancel()
	list, err := o.client.Node.Trust(ctx, nil)
	if err != nil {
		return nil
	}
	trust := map[string]float64{}
	for _, opinion := range list.Opinions {
		trust[opinion.Id] = opinion.Trust
	}
	return trust
}

// collect reads the results of the tasks that ended in time.
func (o *owner) collect(ctx context.Context, elapsed time.Duration) error {
	if o.refusal != nil {
		return fmt.Errorf("%s was refused: %w", jobName(o.jobs[o.acknowledged]), o.refusal)
	}
	for _, index := range o.jobs[:o.acknowledged] {
		if err := o.collectJob(ctx, index, elapsed); connect.CodeOf(err) == connect.CodeNotFound {
			o.violations = append(o.violations, fmt.Sprintf("%s acknowledged %s, and lost it", o.stage.names[o.node], jobName(index)))
		} else if err != nil {
			return fmt.Errorf("reading the results of %s: %w", jobName(index), err)
		}
	}
	return nil
}

func (o *owner) collectJob(ctx context.Context, index int, elapsed time.Duration) error {
	stream, err := o.client.Jobs.Results(ctx, &apiv1.ResultsRequest{Job: jobName(index), Logs: true})
	if err != nil {
		return err
	}
	defer stream.Close()
	stdout := ""
	for stream.Receive() {
		for _, part := range stream.Msg().Parts {
			t := part.GetTask()
			if stdout += string(part.GetStdout()); t == nil {
				continue
			}
			task := scenario.Task{
				Job: index, Worker: slices.Index(o.stage.names, t.Node), Attempts: int(t.Attempts), Failed: t.State != "done", Wrong: scenario.IsForged([]byte(stdout)),
				Started: t.Started.AsTime().Sub(o.stage.start), Ended: t.Finished.AsTime().Sub(o.stage.start),
			}
			if t.Started == nil || task.Worker < 0 {
				// It failed without having run.
				task.Worker, task.Ended = o.node, max(task.Ended, o.stage.plan.Jobs[index].At)
				task.Started = task.Ended
			}
			if stdout = ""; task.Ended <= elapsed {
				o.tasks = append(o.tasks, task)
			}
		}
	}
	return stream.Err()
}
