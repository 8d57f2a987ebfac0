package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/owner"
)

// watchEvery spaces out the updates of a job that is going on. Its end is sent at once.
const watchEvery = 100 * time.Millisecond

type jobService struct{ Parts }

// visible reports whether the caller may see a job. A member sees only those that it submitted.
func visible(ctx context.Context, r *wire.JobRecord) bool {
	return submitter(ctx) == "" || submitter(ctx) == peer.ID(r.Submitter)
}

// resolveJob finds a job by its id, by its name (the latest of that name), or as "last".
func (s *jobService) resolveJob(ctx context.Context, ref string) (owner.Status, error) {
	if wire.ValidJobID(ref) {
		if status, err := s.Owner.Status(ref); !errors.Is(err, store.ErrNotFound) && (err != nil || visible(ctx, status.JobRecord)) {
			return status, err
		}
	}
	records, err := s.Owner.Records()
	if err != nil {
		return owner.Status{}, err
	}
	// On a keeper, "last" and names are the local user's own.
	for _, r := range slices.Backward(records) {
		if peer.ID(r.Submitter) == submitter(ctx) && ref != "" && (ref == "last" || ref == r.Name) {
			return s.Owner.Status(r.Id)
		}
	}
	if ref == "last" {
		return owner.Status{}, connect.NewError(connect.CodeNotFound, errors.New("this node has no jobs yet"))
	}
	return owner.Status{}, connect.NewError(connect.CodeNotFound, fmt.Errorf("there is no job %q: see `peergrid jobs`", ref))
}

func timestamp(unixNano int64) *timestamppb.Timestamp {
	if unixNano == 0 {
		return nil
	}
	return timestamppb.New(time.Unix(0, unixNano))
}

func describeJob(s owner.Status) *apiv1.Job {
	j := &apiv1.Job{
		Id: remoteRef(s), Name: s.Name, Command: s.Command, Tasks: s.Tasks, Running: int32(s.Running), Done: s.Done, Failed: s.Failed,
		Submitted: timestamp(s.SubmittedUnixNano), Finished: timestamp(s.FinishedUnixNano), Keeper: s.KeeperName,
		Notices: s.Notices, Remaining: s.Remaining, Reused: s.Flow.GetReused(),
	}
	switch rest := s.Tasks - s.Done - s.Failed; {
	case s.Cancelled:
		if j.State, j.Cancelled = "cancelled", rest; s.Doomed {
			j.State = "failed"
		}
	case s.Ended() && s.Failed > 0, s.Flow.GetBroken():
		j.State, j.Cancelled = "failed", rest
	case s.Ended():
		j.State = "done"
	case s.Running > 0 || rest < s.Tasks:
		j.State, j.Waiting = "running", max(rest-j.Running, 0)
	default:
		j.State, j.Waiting = "waiting", rest
	}
	return j
}

// onJob resolves a job, and has its keeper answer for it, or else local.
func (s *jobService) onJob(ctx context.Context, ref string,
	remote func(apiv1.JobServiceClient, *apiv1.JobRef) (*apiv1.Job, error), local func(owner.Status) (owner.Status, error),
) (*apiv1.Job, error) {
	status, err := s.resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	if status.Keeper != nil {
		j, err := remote(s.keeperOf(status.JobRecord), &apiv1.JobRef{Job: remoteRef(status)})
		return kept(status.JobRecord, j), err
	}
	if status, err = local(status); err != nil {
		return nil, err
	}
	return s.describe(status)
}

func (s *jobService) GetJob(ctx context.Context, req *apiv1.JobRef) (*apiv1.Job, error) {
	return s.onJob(ctx, req.Job,
		func(k apiv1.JobServiceClient, ref *apiv1.JobRef) (*apiv1.Job, error) { return k.GetJob(ctx, ref) },
		func(status owner.Status) (owner.Status, error) { return status, nil })
}

func (s *jobService) Cancel(ctx context.Context, req *apiv1.JobRef) (*apiv1.Job, error) {
	return s.onJob(ctx, req.Job,
		func(k apiv1.JobServiceClient, ref *apiv1.JobRef) (*apiv1.Job, error) { return k.Cancel(ctx, ref) },
		func(status owner.Status) (owner.Status, error) {
			if err := whole(status, "cancel"); err != nil {
				return status, err
			}
			return s.Owner.Cancel(ctx, status.Id)
		})
}

func (s *jobService) Retry(ctx context.Context, req *apiv1.RetryRequest) (*apiv1.Job, error) {
	return s.onJob(ctx, req.Job,
		func(k apiv1.JobServiceClient, ref *apiv1.JobRef) (*apiv1.Job, error) {
			return k.Retry(ctx, &apiv1.RetryRequest{Job: ref.Job, Limits: req.Limits})
		},
		func(status owner.Status) (owner.Status, error) {
			if err := s.Owner.Retry(status.Id, []byte(req.Limits)); err != nil {
				return status, err
			}
			flow, _, _ := owner.SplitStep(status.Id)
			return s.Owner.Status(flow)
		})
}

func (s *jobService) Remove(ctx context.Context, req *apiv1.JobRef) (*apiv1.Job, error) {
	status, err := s.resolve(ctx, req.Job)
	if err == nil {
		err = whole(status, "remove")
	}
	if err != nil {
		return nil, err
	}
	j := describeJob(status)
	if status.Keeper != nil {
		if j, err = s.keeperOf(status.JobRecord).Remove(ctx, &apiv1.JobRef{Job: status.Id}); notFound(err) {
			j, err = &apiv1.Job{Id: status.Id}, nil // The keeper's own user has removed it.
		}
	}
	if err == nil {
		err = s.Owner.Remove(status.Id)
	}
	return kept(status.JobRecord, j), err
}

func (s *jobService) Jobs(ctx context.Context, _ *emptypb.Empty) (*apiv1.JobList, error) {
	records, err := s.Owner.Records()
	if err != nil {
		return nil, err
	}
	records = slices.DeleteFunc(records, func(r *wire.JobRecord) bool { return !visible(ctx, r) })
	elsewhere := s.keptJobs(ctx, records)
	list := new(apiv1.JobList)
	for _, r := range records {
		status := owner.Status{JobRecord: r}
		if r.Keeper == nil && !status.Ended() {
			if status, err = s.Owner.Status(r.Id); err != nil {
				continue // It has just been removed.
			}
		}
		j := describeJob(status)
		if r.Keeper != nil {
			if j.State, j.Waiting = "unreachable", 0; elsewhere[r.Id] != nil {
				j = kept(r, elsewhere[r.Id])
			}
		}
		list.Jobs = append(list.Jobs, j)
	}
	return list, nil
}

func (s *jobService) Watch(ctx context.Context, req *apiv1.JobRef, stream *connect.ServerStream[apiv1.Job]) error {
	status, err := s.resolve(ctx, req.Job)
	if err == nil && status.Keeper != nil {
		from, err := s.keeperOf(status.JobRecord).Watch(ctx, &apiv1.JobRef{Job: remoteRef(status)})
		return forward(from, err, stream, func(j *apiv1.Job) error {
			kept(status.JobRecord, j)
			return nil
		})
	}
	every := watchEvery
	for sent := (time.Time{}); err == nil; status, err = s.Owner.Status(status.Id) {
		early := every - time.Since(sent)
		if early <= 0 || status.Ended() {
			j, err := s.describe(status)
			if err == nil {
				err = stream.Send(j)
			}
			if err != nil || status.Ended() {
				return err
			}
			// A task that goes back to waiting is not announced.
			sent, early = time.Now(), 2*time.Second
			every = max(watchEvery, time.Duration(len(j.Steps))*20*time.Microsecond)
		}
		wait, cancel := context.WithTimeout(ctx, early)
		err := s.Owner.Await(wait, status)
		if cancel(); err != nil && (!errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil) {
			return err
		}
	}
	return err
}
