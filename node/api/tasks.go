package api

import (
	"context"
	"time"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/owner"
)

const tasksPerMessage = 2000

// describeTask joins a task's last stored result, which may be nil, with what is going on.
func describeTask(record *wire.JobRecord, spec *job.Spec, position int32, stored *wire.TaskRecord, live owner.Live) *apiv1.Task {
	t := &apiv1.Task{State: "waiting", Step: record.Flow.GetStep(), Attempts: max(stored.GetAttempts(), live.Attempts)}
	t.Cpus, t.Memory, t.Disk, t.Gpus = int32(max(spec.CPUs, 1)), int64(spec.Memory), int64(spec.Disk), int32(spec.GPUs)
	t.Index, t.Item = spec.Item(int(position))
	switch r := stored.GetResult(); {
	case owner.Counts(record, stored):
		if t.State = "failed"; r.Outcome == wire.Outcome_OUTCOME_DONE {
			t.State = "done"
		}
		t.Node, t.ExitCode, t.Reason, t.PeakMemory = stored.Node, r.ExitCode, r.Reason, r.PeakMemory
		t.DiskUsed, t.Image, t.Reused = r.DiskUsed, r.Image, stored.Reused
		t.Started, t.Finished = timestamp(r.StartedUnixNano), timestamp(r.StartedUnixNano+r.WallNanos)
		t.Seconds, t.CpuSeconds = time.Duration(r.WallNanos).Seconds(), time.Duration(r.CpuNanos).Seconds()
	case record.Cancelled, isStep(record) && record.FinishedUnixNano != 0, record.Flow.GetBroken():
		t.State, t.Reason = "cancelled", record.Flow.GetReason()
	case live.Attempt != nil:
		t.State, t.Node, t.Started, t.Seconds = "running", live.Node, timestamp(live.Started.UnixNano()), time.Since(live.Started).Seconds()
	}
	return t
}

func (s *jobService) Tasks(ctx context.Context, req *apiv1.JobRef, stream *connect.ServerStream[apiv1.TaskList]) error {
	status, err := s.resolve(ctx, req.Job)
	if err != nil {
		return err
	}
	if status.Keeper != nil {
		from, err := s.keeperOf(status.JobRecord).Tasks(ctx, &apiv1.JobRef{Job: remoteRef(status)})
		return forward(from, err, stream, func(*apiv1.TaskList) error { return nil })
	}
	if !isFlow(status.JobRecord) {
		return s.listTasks(status, stream)
	}
	steps, err := s.Owner.Steps(status.Id)
	for i := 0; i < len(steps) && err == nil; i++ {
		err = s.listTasks(steps[i], stream)
	}
	return err
}

func (s *jobService) listTasks(status owner.Status, stream *connect.ServerStream[apiv1.TaskList]) error {
	spec, err := s.Owner.Spec(status.JobRecord)
	if err != nil {
		return err
	}
	end := min(status.Tasks, int32(spec.Count()))
	live, list, next := s.Owner.Live(status.Id), new(apiv1.TaskList), int32(0)
	// upTo lists the tasks before stop, of which only the last has a stored result, if any.
	upTo := func(stop int32, last *wire.TaskRecord) error {
		for ; next < min(stop, end); next++ {
			var stored *wire.TaskRecord
			if next == stop-1 {
				stored = last
			}
			list.Tasks = append(list.Tasks, describeTask(status.JobRecord, spec, next, stored, live[next]))
			if len(list.Tasks) == tasksPerMessage || next == end-1 {
				if err := stream.Send(list); err != nil {
					return err
				}
				list.Tasks = list.Tasks[:0]
			}
		}
		return nil
	}
	if err := s.Owner.Results(status.Id, func(r *wire.TaskRecord) error { return upTo(r.Result.Attempt.Task+1, r) }); err != nil {
		return err
	}
	return upTo(end, nil)
}
