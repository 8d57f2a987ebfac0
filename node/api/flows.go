package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/owner"
)

// A flow is one job to its user, and JOB/STEP names one of its steps as a job that can be read.

func isStep(r *wire.JobRecord) bool { return r.Flow.GetStep() != "" }
func isFlow(r *wire.JobRecord) bool { return r.Flow != nil && !isStep(r) }

// remoteRef is what users and keepers know a job or a step by.
func remoteRef(status owner.Status) string {
	if !isStep(status.JobRecord) {
		return status.Id
	}
	flow, _, _ := owner.SplitStep(status.Id)
	return flow + "/" + status.Flow.Step
}

func notFound(err error) bool { return connect.CodeOf(err) == connect.CodeNotFound }

// resolve finds a job, or a step as JOB/STEP. The names of both may hold slashes.
func (s *jobService) resolve(ctx context.Context, ref string) (owner.Status, error) {
	// An id needs no search, and it is all that a submitter's node sends.
	id, step, _ := strings.Cut(ref, "/")
	if byMember := submitter(ctx) != ""; wire.ValidJobID(id) && (step != "" || byMember) {
		switch status, err := s.Owner.Status(id); {
		case err != nil && !errors.Is(err, store.ErrNotFound):
			return status, err
		case err != nil || !visible(ctx, status.JobRecord):
		case step == "":
			return status, nil
		case isFlow(status.JobRecord):
			return s.resolveStep(status, step)
		}
	}
	if submitter(ctx) != "" {
		return owner.Status{}, connect.NewError(connect.CodeNotFound, fmt.Errorf("there is no job %.200q: see `peergrid jobs`", ref))
	}
	status, err := s.resolveJob(ctx, ref)
	for at := range len(ref) {
		if !notFound(err) || ref[at] != '/' {
			continue
		}
		if flow, missing := s.resolveJob(ctx, ref[:at]); missing == nil && isFlow(flow.JobRecord) {
			return s.resolveStep(flow, ref[at+1:])
		}
	}
	return status, err
}

func (s *jobService) resolveStep(flow owner.Status, name string) (owner.Status, error) {
	f, err := s.Owner.Flow(flow.JobRecord)
	if err != nil {
		return flow, err
	}
	number := f.Position(name)
	switch {
	case number < 0:
		return flow, connect.NewError(connect.CodeNotFound, fmt.Errorf("the flow has no step %q: see `peergrid tasks %s`", name, flow.Id))
	case flow.Keeper != nil:
		flow.Flow.Step = name
		return flow, nil
	}
	return s.Owner.Status(owner.StepID(flow.Id, int32(number)))
}

// whole refuses to do to a step what can only be done to its flow.
func whole(status owner.Status, verb string) error {
	if !isStep(status.JobRecord) {
		return nil
	}
	flow, _, _ := owner.SplitStep(status.Id)
	return invalid(fmt.Errorf("cannot %s one step: name its flow, %s", verb, flow))
}

// describe is describeJob with a flow's steps.
func (s *jobService) describe(status owner.Status) (*apiv1.Job, error) {
	j := describeJob(status)
	if !isFlow(status.JobRecord) {
		return j, nil
	}
	steps, err := s.Owner.Steps(status.Id)
	for _, step := range steps {
		as := describeJob(step)
		j.Steps = append(j.Steps, &apiv1.Step{
			Name: step.Flow.Step, State: as.State, Command: as.Command, Tasks: as.Tasks, Waiting: as.Waiting, Running: as.Running,
			Done: as.Done, Failed: as.Failed, Cancelled: as.Cancelled, Reused: as.Reused, Reason: step.Flow.Reason, Final: step.Flow.Final,
		})
	}
	return j, err
}

// subject is the job to explain, with its spec. Of a flow, that is the step whose tasks most likely lack a worker.
func (s *jobService) subject(status owner.Status) (owner.Status, *job.Spec, error) {
	if isFlow(status.JobRecord) {
		steps, err := s.Owner.Steps(status.Id)
		if err != nil {
			return status, nil, err
		}
		status = slices.MaxFunc(steps, func(a, b owner.Status) int { return starvation(a) - starvation(b) })
	}
	spec, err := s.Owner.Spec(status.JobRecord)
	return status, spec, err
}

func starvation(step owner.Status) int {
	switch rest := int(step.Tasks-step.Done-step.Failed) - step.Running; {
	case !step.Flow.Open || rest <= 0 || step.Flow.Reason != "":
		return min(int(step.Failed), 1)
	case step.Running > 0:
		return 2
	}
	return 3
}

// awaitStep waits, if the request follows, until a step's results can be sent: its logs once its tasks are known, and its
// files once the flow has ended. Until then, a lost input that comes out differently the second time may replace them.
func (s *jobService) awaitStep(ctx context.Context, step owner.Status, req *apiv1.ResultsRequest) (_ owner.Status, err error) {
	id := step.Id
	if flow, _, _ := owner.SplitStep(id); req.Files {
		id = flow
	}
	for req.Follow {
		status, err := s.Owner.Status(id)
		if err == nil && (status.Ended() || status.Flow.Open) {
			return s.Owner.Status(step.Id)
		}
		if err == nil {
			err = s.Owner.Await(ctx, status)
		}
		if err != nil {
			return step, err
		}
	}
	return step, nil
}

// keptStep passes on the results of a step that a keeper holds. Of its spec only the items are taken from the keeper,
// since the rest names places on this machine.
func (s *jobService) keptStep(ctx context.Context, status owner.Status, req *apiv1.ResultsRequest, stream *connect.ServerStream[apiv1.ResultBatch]) error {
	f, err := s.Owner.Flow(status.JobRecord)
	if err != nil {
		return err
	}
	req.Job = remoteRef(status)
	from, err := s.keeperOf(status.JobRecord).Results(ctx, req)
	return forward(from, err, stream, func(b *apiv1.ResultBatch) error {
		if b.Job = ""; b.Spec == "" {
			return nil
		}
		spec, err := job.Decode([]byte(b.Spec))
		if err == nil {
			spec, err = f.Step(status.Flow.Step).Bind(spec)
		}
		if err != nil {
			return err
		}
		encoded, err := spec.Encode()
		b.Spec, b.Job = string(encoded), req.Job
		return err
	})
}

var errWholeFlow = invalid(errors.New("a flow's results are those of its steps: name one as JOB/STEP"))
