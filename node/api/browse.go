package api

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/job/flow"
	"github.com/peergrid/peergrid/node/flows"
	"github.com/peergrid/peergrid/node/owner"
)

const maxPage, maxRowFiles, maxSample = 500, 200, 2000

type browseService struct{ jobService }

func (s *browseService) keeper(status owner.Status) apiv1.BrowseServiceClient {
	return apiv1.NewBrowseServiceClient(s.keeperHTTP(status.Keeper, status.KeeperName), "http://keeper", keeperOptions)
}

// A reading is a job or a step whose tasks are looked up one by one.
type reading struct {
	owner.Status
	owner *flows.Service
	spec  *job.Spec
	// step is set if the job is one.
	step *flow.Step
	live map[int32]owner.Live
	end  int32
}

func (s *browseService) read(status owner.Status) (*reading, error) {
	if isFlow(status.JobRecord) {
		return nil, errWholeFlow
	}
	spec, err := s.Owner.Spec(status.JobRecord)
	if err != nil {
		return nil, err
	}
	r := &reading{Status: status, owner: s.Owner, spec: spec, live: s.Owner.Live(status.Id), end: min(status.Tasks, int32(spec.Count()))}
	if isStep(status.JobRecord) {
		f, err := s.Owner.Flow(status.JobRecord)
		if err != nil {
			return nil, err
		}
		r.step = f.Step(status.Flow.Step)
	}
	return r, nil
}

func (r *reading) task(position int32, stored *wire.TaskRecord) *apiv1.Task {
	return describeTask(r.JobRecord, r.spec, position, stored, r.live[position])
}

// files are the regular files that Results would send of a task.
func (r *reading) files(stored *wire.TaskRecord) []*wire.File {
	if !owner.Counts(r.JobRecord, stored) {
		return nil
	}
	all := (&sender{req: &apiv1.ResultsRequest{Files: true}, spec: r.spec, step: r.step}).files(stored.Result)
	return slices.DeleteFunc(slices.Clone(all), func(f *wire.File) bool { return f.Blob == nil })
}

func (r *reading) running() []int32 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.live)), func(position int32) bool { return r.live[position].Attempt == nil })
}

var errEnough = errors.New("enough")

// positions lists up to n tasks in a state, from a position on.
func (r *reading) positions(state string, from int32, n int) (list []int32, err error) {
	switch state {
	case "":
		for position := from; position < r.end && len(list) < n; position++ {
			list = append(list, position)
		}
	case "running":
		list = slices.DeleteFunc(r.running(), func(position int32) bool { return position < from })
	case "failed":
		left := r.Failed
		err = r.owner.Results(r.Id, func(stored *wire.TaskRecord) error {
			if position := stored.Result.Attempt.Task; owner.Counts(r.JobRecord, stored) && stored.Result.Outcome != wire.Outcome_OUTCOME_DONE {
				if left--; position >= from && position < r.end {
					list = append(list, position)
				}
			}
			if left <= 0 || len(list) == n {
				return errEnough
			}
			return nil
		})
	default:
		err = invalid(fmt.Errorf("tasks can be chosen as running or failed, not as %.40q", state))
	}
	if errors.Is(err, errEnough) {
		err = nil
	}
	return list[:min(len(list), n)], err
}

func (s *browseService) TaskPage(ctx context.Context, req *apiv1.TaskPageRequest) (*apiv1.TaskRows, error) {
	if req.From < 0 || req.Limit < 1 || req.Limit > maxPage {
		return nil, invalid(fmt.Errorf("a page starts at 0 or later, and has from 1 to %d tasks", maxPage))
	}
	status, err := s.resolve(ctx, req.Job)
	if err != nil {
		return nil, err
	}
	if status.Keeper != nil {
		req.Job = remoteRef(status)
		return s.keeper(status).TaskPage(ctx, req)
	}
	r, err := s.read(status)
	if err != nil {
		return nil, err
	}
	positions, err := r.positions(req.State, req.From, int(req.Limit)+1)
	if err != nil {
		return nil, err
	}
	page := new(apiv1.TaskRows)
	if len(positions) > int(req.Limit) {
		positions, page.Next = positions[:req.Limit], positions[req.Limit]
	}
	for _, position := range positions {
		stored, err := s.Owner.Result(r.Id, position)
		if err != nil {
			return nil, err
		}
		files := r.files(stored)
		row := &apiv1.TaskRow{Task: r.task(position, stored), FileCount: int32(len(files))}
		for _, f := range files[:min(len(files), maxRowFiles)] {
			row.Files = append(row.Files, &apiv1.File{Path: f.Path, Size: f.Blob.Size, Hash: f.Blob.Hash})
		}
		page.Rows = append(page.Rows, row)
	}
	return page, nil
}

func (s *browseService) Timeline(ctx context.Context, req *apiv1.JobRef) (*apiv1.TaskSample, error) {
	status, err := s.resolve(ctx, req.Job)
	if err != nil {
		return nil, err
	}
	if status.Keeper != nil {
		return s.keeper(status).Timeline(ctx, &apiv1.JobRef{Job: remoteRef(status)})
	}
	parts := []owner.Status{status}
	if isFlow(status.JobRecord) {
		if parts, err = s.Owner.Steps(status.Id); err != nil {
			return nil, err
		}
	}
	// The stride follows the tasks that have ended, which are about the first ones, so a long job's timeline fills from the start.
	sample := &apiv1.TaskSample{Stride: 1}
	for (status.Done+status.Failed)/sample.Stride > maxSample {
		sample.Stride *= 2
	}
	var offset int32
	for _, part := range parts {
		if part.Running > 0 || offset < part.Tasks && part.Done+part.Failed > 0 {
			if err := s.sample(sample, part, offset); err != nil {
				return nil, err
			}
		}
		offset = ((offset-part.Tasks)%sample.Stride + sample.Stride) % sample.Stride
	}
	return sample, nil
}

func (s *browseService) sample(into *apiv1.TaskSample, status owner.Status, offset int32) error {
	r, err := s.read(status)
	if err != nil {
		return err
	}
	ended := r.Done + r.Failed
	for position, found := offset, int32(0); position < min(r.end, 2*ended+maxSample*into.Stride) && found < ended; position += into.Stride {
		stored, err := s.Owner.Result(r.Id, position)
		if err != nil {
			return err
		}
		if owner.Counts(r.JobRecord, stored) {
			delete(r.live, position)
			into.Tasks, found = append(into.Tasks, r.task(position, stored)), found+1
		}
	}
	for _, position := range r.running() {
		into.Tasks = append(into.Tasks, r.task(position, nil))
	}
	return nil
}

func (s *browseService) ReadFile(ctx context.Context, req *apiv1.FileRef, stream *connect.ServerStream[apiv1.FileChunk]) error {
	status, err := s.resolve(ctx, req.Job)
	if err != nil {
		return err
	}
	if status.Keeper != nil {
		req.Job = remoteRef(status)
		from, err := s.keeper(status).ReadFile(ctx, req)
		return forward(from, err, stream, func(*apiv1.FileChunk) error { return nil })
	}
	r, err := s.read(status)
	if err != nil {
		return err
	}
	var stored *wire.TaskRecord
	if position, ok := r.spec.Position(req.Index); ok {
		if stored, err = s.Owner.Result(r.Id, int32(position)); err != nil {
			return err
		}
	}
	files := r.files(stored)
	at := slices.IndexFunc(files, func(f *wire.File) bool { return bytes.Equal(f.Path, req.Path) })
	if at < 0 {
		return connect.NewError(connect.CodeNotFound, fmt.Errorf("task %d has no result %q", req.Index, req.Path))
	}
	if files[at].Blob.Size == 0 {
		return nil
	}
	content, err := s.Owner.Open(r.Id, files[at].Blob)
	if err != nil {
		return err
	}
	defer content.Close()
	return inChunks(content, files[at].Blob.Size, func(data []byte) error { return stream.Send(&apiv1.FileChunk{Data: data}) })
}
