package flows

import (
	"fmt"
	"slices"
	"time"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/job/flow"
	"github.com/peergrid/peergrid/node/owner"
)

// stepRecord describes a step as a job that has done nothing yet.
func (r *run) stepRecord(st *step) *wire.JobRecord {
	n := &r.core.steps[st.number]
	record := &wire.JobRecord{
		Id: st.id, Name: r.record.Name, Command: st.summary, Tasks: int32(st.planned), Round: r.record.Round,
		SubmittedUnixNano: r.record.SubmittedUnixNano, Order: r.record.Order, Submitter: r.record.Submitter,
		Flow: &wire.FlowPart{Step: st.Name, OnOwner: st.OnOwner, Final: st.final, Open: n.open},
	}
	if n.open {
		record.Tasks = int32(len(n.states))
	}
	return record
}

// stepStatus describes a step, all but what is running. A step that is done has ended, though its flow goes on.
func (r *run) stepStatus(st *step) owner.Status {
	record, n := r.stepRecord(st), &r.core.steps[st.number]
	record.Done, record.Failed, record.Flow.Reused = int32(n.counts.Done()), int32(n.counts[Failed]), int32(n.counts[Reused])
	record.FinishedUnixNano, record.Flow.Broken, record.Flow.Reason = r.record.FinishedUnixNano, n.broken, r.faultOf(st)
	unfinished := !n.open || record.Done+record.Failed < record.Tasks
	if !unfinished && record.FinishedUnixNano == 0 {
		record.FinishedUnixNano = max(st.lastResult, record.SubmittedUnixNano)
	}
	record.Cancelled = unfinished && record.FinishedUnixNano != 0 && !n.broken && record.Failed == 0
	if n.broken || n.open && n.counts[Waiting] == 0 {
		return owner.Status{JobRecord: record}
	}
	switch obstacle := r.core.Obstacle(st.number); {
	case obstacle.Failed:
		record.Flow.Reason = fmt.Sprintf("step %s failed", r.steps[obstacle.Step].Name)
	case obstacle.Found && record.FinishedUnixNano == 0:
		record.Flow.Reason = "waits for step " + r.steps[obstacle.Step].Name
	}
	return owner.Status{JobRecord: record}
}

// Status describes a job, a flow or a step, or fails with store.ErrNotFound.
func (s *Service) Status(id string) (owner.Status, error) {
	flowID, number, isStep := owner.SplitStep(id)
	// The channel is taken first, so that no change after the reading is missed.
	var status owner.Status
	var err error
	r := s.running(id)
	if r != nil {
		status.Changed, err = s.Changed(flowID)
	} else if status, err = s.Service.Status(flowID); err == nil && isStep {
		if r, err = s.find(id); s.running(id) != nil {
			return s.Status(id) // It has just been retried.
		}
	}
	if err != nil || r == nil {
		return status, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !isStep:
		status.JobRecord, status.Running = r.snapshot(), r.running()
	case int(number) < len(r.steps):
		status.JobRecord, status.Running = r.stepStatus(r.steps[number]).JobRecord, s.Running(id)[0]
	default:
		return status, store.ErrNotFound
	}
	return status, nil
}

// A flow with more than fewJobs going keeps its count of running tasks for countLife for each of them.
// Watchers ask after every change, and so would otherwise cost the square of the steps.
const fewJobs, countLife = 64, 20 * time.Microsecond

// running counts the tasks that have started.
func (r *run) running() int {
	if len(r.jobs) > fewJobs && time.Since(r.counted) < time.Duration(len(r.jobs))*countLife {
		return r.count
	}
	ids := make([]string, 0, len(r.jobs))
	for st := range r.jobs {
		ids = append(ids, st.id)
	}
	r.count, r.counted = 0, time.Now()
	for _, n := range r.owner.Running(ids...) {
		r.count += n
	}
	return r.count
}

// Steps describes a flow's steps, in order.
func (s *Service) Steps(id string) ([]owner.Status, error) {
	r, err := s.find(id)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	steps, ids := make([]owner.Status, len(r.steps)), make([]string, len(r.steps))
	for i, st := range r.steps {
		steps[i], ids[i] = r.stepStatus(st), st.id
	}
	for i, running := range s.Running(ids...) {
		steps[i].Running = running
	}
	return steps, nil
}

// Flow gives a flow as it was submitted, also one that a keeper holds. Do not change it.
func (s *Service) Flow(record *wire.JobRecord) (*flow.Flow, error) {
	if record.Keeper != nil {
		body, err := s.Body(record)
		if err != nil {
			return nil, err
		}
		return flow.Decode(body.Spec)
	}
	r, err := s.find(record.Id)
	if err != nil {
		return nil, err
	}
	return r.flow, nil
}

// Spec is the spec that a job or a step runs under. That of a step has its items if they are known. Do not change it.
func (s *Service) Spec(record *wire.JobRecord) (*job.Spec, error) {
	if record.Flow == nil {
		return s.Service.Spec(record)
	}
	r, err := s.find(record.Id)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	st := r.stepOf(record.Id)
	if !r.core.steps[st.number].open && st.planned == 0 {
		return st.limited(st.Spec), nil
	}
	if err := r.bind(st); err != nil {
		return nil, err
	}
	return st.limited(st.spec), nil
}

func (s State) ended() bool { return s.done() || s == Failed }

// Result is a task's last stored result, or nil. A step's is left out if it was made from other inputs.
func (s *Service) Result(id string, position int32) (*wire.TaskRecord, error) {
	if _, number, isStep := owner.SplitStep(id); isStep {
		r, err := s.find(id)
		if err != nil {
			return nil, err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.core.State(Ref{number, position}).ended() {
			return nil, nil
		}
	}
	return s.Service.Result(id, position)
}

// Results visits what Result gives, in task order.
func (s *Service) Results(id string, visit func(*wire.TaskRecord) error) error {
	_, number, isStep := owner.SplitStep(id)
	if !isStep {
		return s.Service.Results(id, visit)
	}
	r, err := s.find(id)
	if err != nil {
		return err
	}
	r.mu.Lock()
	states := slices.Clone(r.core.steps[number].states)
	r.mu.Unlock()
	return s.Service.Results(id, func(stored *wire.TaskRecord) error {
		if task := int(stored.Result.Attempt.Task); task >= len(states) || !states[task].ended() {
			return nil
		}
		return visit(stored)
	})
}
