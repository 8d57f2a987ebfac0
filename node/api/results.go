package api

import (
	"context"
	"fmt"
	"io"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/job/flow"
	"github.com/peergrid/peergrid/node/flows"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/overlay"
)

// A batch of results is sent when it holds about batchBytes, or when the next would have to be waited for.
const batchBytes, partOverhead = 256 << 10, 128

// sender writes one stream of results.
type sender struct {
	owner  *flows.Service
	req    *apiv1.ResultsRequest
	stream *connect.ServerStream[apiv1.ResultBatch]
	status owner.Status
	spec   *job.Spec
	// step is set if the job is one.
	step  *flow.Step
	batch apiv1.ResultBatch
	size  int
	// shown is the output of the current task that has been sent live.
	shown shown
}

type shown struct {
	node           string
	round          uint32
	number         int32
	stdout, stderr int64
}

func (s *jobService) Results(ctx context.Context, req *apiv1.ResultsRequest, stream *connect.ServerStream[apiv1.ResultBatch]) error {
	status, err := s.resolve(ctx, req.Job)
	switch {
	case err != nil:
		return err
	case isFlow(status.JobRecord):
		return errWholeFlow
	case isStep(status.JobRecord) && status.Keeper != nil:
		return s.keptStep(ctx, status, req, stream)
	case isStep(status.JobRecord):
		if status, err = s.awaitStep(ctx, status, req); err != nil || status.Tasks == 0 {
			return err
		}
	}
	spec, err := s.Owner.Spec(status.JobRecord)
	if err != nil {
		return err
	}
	first, end := max(req.From, 0), int32(spec.Count())
	if req.Index != nil {
		position, ok := spec.Position(*req.Index)
		if !ok {
			return invalid(fmt.Errorf("the job has no task %d: they go from %d to %d", *req.Index, spec.Index(0), spec.Index(spec.Count()-1)))
		}
		first, end = max(first, int32(position)), int32(position)+1
	}
	encoded, err := spec.Encode()
	if err == nil {
		err = stream.Send(&apiv1.ResultBatch{Spec: string(encoded), Job: remoteRef(status)})
	}
	if err != nil {
		return err
	}
	if status.Keeper != nil {
		req.Job = status.Id
		from, err := s.keeperOf(status.JobRecord).Results(ctx, req)
		// The spec names places on this machine, so only this node's own copy counts.
		return forward(from, err, stream, func(b *apiv1.ResultBatch) error {
			b.Spec, b.Job = "", ""
			return nil
		})
	}
	out := &sender{owner: s.Owner, req: req, stream: stream, status: status, spec: spec}
	if isStep(status.JobRecord) {
		f, err := s.Owner.Flow(status.JobRecord)
		if err != nil {
			return err
		}
		out.step = f.Step(status.Flow.Step)
	}
	if req.Follow || req.Index != nil {
		for position := first; position < end && err == nil; position++ {
			err = out.next(ctx, position, req.Logs && (req.Index != nil || status.Tasks == 1))
		}
	} else {
		err = s.Owner.Results(status.Id, func(r *wire.TaskRecord) error {
			if position := r.Result.Attempt.Task; position >= first && position < end && owner.Counts(status.JobRecord, r) {
				return out.task(position, r)
			}
			return nil
		})
	}
	if err != nil {
		return err
	}
	return out.flush()
}

// next sends a task, waiting for it if the request follows.
func (s *sender) next(ctx context.Context, position int32, live bool) error {
	// The status is read before the result, so that no change between the two is missed.
	for fresh := false; ; fresh = !fresh {
		stored, err := s.owner.Result(s.status.Id, position)
		switch {
		case err != nil:
			return err
		case owner.Counts(s.status.JobRecord, stored) || s.status.Ended():
			return s.task(position, stored)
		case !s.req.Follow:
			return nil
		case !fresh:
			s.status, err = s.owner.Status(s.status.Id)
		case live:
			err = s.tail(ctx, position)
		default:
			if err = s.flush(); err == nil {
				err = s.owner.Await(ctx, s.status)
			}
		}
		if err != nil {
			return err
		}
	}
}

// tail sends a running task's output until the job changes.
func (s *sender) tail(ctx context.Context, position int32) error {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	changed := make(chan error, 1)
	go func(status owner.Status) {
		changed <- s.owner.Await(reading, status)
		stop()
	}(s.status)
	index := s.spec.Index(int(position))
	for live := s.owner.Live(s.status.Id)[position]; live.Attempt != nil && reading.Err() == nil; live = s.owner.Live(s.status.Id)[position] {
		s.show(index, live.Node, live.Attempt)
		tailed, err := s.owner.Tail(reading, live, s.shown.stdout, s.shown.stderr)
		if err != nil {
			overlay.Sleep(reading, watchEvery)
			continue
		}
		if len(tailed.Stdout) > 0 {
			s.batch.Parts = append(s.batch.Parts, stdoutPart(index, tailed.Stdout))
		}
		if len(tailed.Stderr) > 0 {
			s.batch.Parts = append(s.batch.Parts, stderrPart(index, tailed.Stderr))
		}
		s.shown.stdout, s.shown.stderr = s.shown.stdout+int64(len(tailed.Stdout)), s.shown.stderr+int64(len(tailed.Stderr))
		if err := s.flush(); err != nil {
			return err
		}
	}
	return <-changed
}

// show notes which attempt's output comes next, and tells the client if that shown so far was another's.
func (s *sender) show(index int64, node string, attempt *wire.Attempt) {
	next := shown{node: node, round: attempt.Round, number: attempt.Number, stdout: s.shown.stdout, stderr: s.shown.stderr}
	if next != s.shown {
		if next.stdout+next.stderr > 0 {
			s.batch.Parts = append(s.batch.Parts, &apiv1.ResultPart{Index: index, Part: &apiv1.ResultPart_Restarted{Restarted: true}})
		}
		next.stdout, next.stderr = 0, 0
	}
	s.shown = next
}

func stdoutPart(index int64, data []byte) *apiv1.ResultPart {
	return &apiv1.ResultPart{Index: index, Part: &apiv1.ResultPart_Stdout{Stdout: data}}
}

func stderrPart(index int64, data []byte) *apiv1.ResultPart {
	return &apiv1.ResultPart{Index: index, Part: &apiv1.ResultPart_Stderr{Stderr: data}}
}

func dataPart(index int64, data []byte) *apiv1.ResultPart {
	return &apiv1.ResultPart{Index: index, Part: &apiv1.ResultPart_Data{Data: data}}
}

// task sends all that is asked for of a task that has ended.
func (s *sender) task(position int32, stored *wire.TaskRecord) error {
	t := describeTask(s.status.JobRecord, s.spec, position, stored, owner.Live{})
	var r *wire.Result
	if owner.Counts(s.status.JobRecord, stored) {
		r = stored.Result
		s.show(t.Index, stored.Node, r.Attempt)
	}
	if s.req.Logs {
		if err := s.blob(t.Index, r.GetStdout(), s.shown.stdout, stdoutPart); err != nil {
			return err
		}
		if err := s.blob(t.Index, r.GetStderr(), s.shown.stderr, stderrPart); err != nil {
			return err
		}
	}
	s.shown = shown{}
	for _, f := range s.files(r) {
		file := &apiv1.File{
			Path: f.Path, Mode: f.Mode, ModifiedUnixNano: f.ModifiedUnixNano, Link: f.Link,
			Dir: f.Blob == nil && len(f.Link) == 0, Size: f.Blob.GetSize(), Hash: f.Blob.GetHash(),
		}
		if err := s.add(&apiv1.ResultPart{Index: t.Index, Part: &apiv1.ResultPart_File{File: file}}, len(f.Path)); err != nil {
			return err
		}
		if err := s.blob(t.Index, f.Blob, 0, dataPart); err != nil {
			return err
		}
	}
	return s.add(&apiv1.ResultPart{Index: t.Index, Part: &apiv1.ResultPart_Task{Task: t}}, len(t.Item))
}

// files are those to send of a result, which may be nil. What a step only passes on may be on a worker, or gone.
func (s *sender) files(r *wire.Result) []*wire.File {
	switch {
	case !s.req.Files:
		return nil
	case s.step != nil && r.GetOutcome() == wire.Outcome_OUTCOME_DONE:
		return flows.FinalFiles(s.step, s.spec, r)
	}
	return r.GetOutputs()
}

func (s *sender) blob(index int64, b *wire.Blob, skip int64, part func(int64, []byte) *apiv1.ResultPart) error {
	if b.GetSize() <= skip {
		return nil
	}
	r, err := s.owner.Open(s.status.Id, b)
	if err != nil {
		return err
	}
	defer r.Close()
	if _, err := io.CopyN(io.Discard, r, skip); err != nil {
		return err
	}
	return inChunks(r, b.Size-skip, func(data []byte) error { return s.add(part(index, data), len(data)) })
}

// inChunks reads size bytes, and gives each chunk away.
func inChunks(r io.Reader, size int64, take func([]byte) error) (err error) {
	for left := size; left > 0 && err == nil; left -= batchBytes {
		data := make([]byte, min(left, batchBytes))
		if _, err = io.ReadFull(r, data); err == nil {
			err = take(data)
		}
	}
	return err
}

func (s *sender) add(part *apiv1.ResultPart, size int) error {
	s.batch.Parts = append(s.batch.Parts, part)
	if s.size += size + partOverhead; s.size < batchBytes {
		return nil
	}
	return s.flush()
}

func (s *sender) flush() error {
	if len(s.batch.Parts) == 0 {
		return nil
	}
	err := s.stream.Send(&s.batch)
	s.batch.Parts, s.size = s.batch.Parts[:0], 0
	return err
}
