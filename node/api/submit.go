package api

import (
	"context"
	"errors"
	"io"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/owner"
)

var errOutOfOrder = invalid(errors.New("a submission is a header, then each file followed by as much content as its size says"))

func (s *jobService) Submit(ctx context.Context, stream *connect.ClientStream[apiv1.SubmitPart]) (*apiv1.Job, error) {
	if !stream.Receive() || stream.Msg().GetHeader() == nil {
		return nil, errors.Join(stream.Err(), errOutOfOrder)
	}
	header := stream.Msg().GetHeader()
	if submitter(ctx) != "" && (!s.Keeper || header.Keeper != "") {
		return nil, errors.New("that node does not keep others' jobs: its operator can start it with --keeper")
	}
	sub, err := s.Owner.Submit([]byte(header.Spec), submitter(ctx))
	if err != nil {
		return nil, err
	}
	if header.Keeper != "" {
		keeper, err := s.findKeeper(ctx, header.Keeper)
		if err != nil {
			return nil, err
		}
		if keeper.Contact.Peer() != s.Host.ID() {
			return s.submitTo(ctx, keeper, sub, stream)
		}
	}
	if err = takeFiles(sub, stream); err == nil {
		err = sub.Commit()
	}
	if err != nil {
		sub.Abort()
		return nil, err
	}
	return describeJob(owner.Status{JobRecord: sub.Record}), nil
}

func takeFiles(sub *owner.Submission, stream *connect.ClientStream[apiv1.SubmitPart]) error {
	for stream.Receive() {
		in := stream.Msg().GetFile()
		f := in.GetFile()
		if f == nil {
			return errOutOfOrder
		}
		file := &wire.File{Path: f.Path, Mode: f.Mode, ModifiedUnixNano: f.ModifiedUnixNano, Link: f.Link}
		rest := &content{stream, in.Data}
		var from io.Reader
		if !f.Dir && len(f.Link) == 0 {
			from = rest
		}
		var err error
		if in.Secret {
			err = sub.AddSecret(file, from, f.Size)
		} else {
			err = sub.Add(&wire.Input{File: file, Tasks: in.Tasks}, from, f.Size)
		}
		if err != nil {
			return err
		}
		if len(rest.data) > 0 {
			return errOutOfOrder
		}
	}
	return stream.Err()
}

// content reads one file's bytes from a submission.
type content struct {
	stream *connect.ClientStream[apiv1.SubmitPart]
	data   []byte
}

func (c *content) Read(p []byte) (int, error) {
	if len(c.data) == 0 {
		if !c.stream.Receive() && c.stream.Err() != nil {
			return 0, c.stream.Err()
		}
		if c.data = c.stream.Msg().GetData(); len(c.data) == 0 {
			return 0, errOutOfOrder
		}
	}
	n := copy(p, c.data)
	c.data = c.data[n:]
	return n, nil
}
