package api

import (
	"context"
	"errors"
	"io"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/owner"
)

var errOutOfOrder = invalid(errors.New("a submission is a header, then each file followed by as much content as its size says"))

func (s *jobService) Submit(ctx context.Context, stream *connect.ClientStream[apiv1.SubmitPart]) (*apiv1.Job, error) {
	if !stream.Receive() || stream.Msg().GetHeader() == nil {
		return nil, errors.Join(stream.Err(), errOutOfOrder)
	}
	if err := s.Host.MaySubmit(); err != nil {
		return nil, err
	}
	header := stream.Msg().GetHeader()
	if submitter(ctx) != "" && header.Keeper != "" {
		return nil, invalid(errors.New("a keeper does not pass a job on to another"))
	}
	in, err := s.begin(header, submitter(ctx))
	if err != nil {
		return nil, err
	}
	if header.Keeper != "" {
		keeper, err := s.findKeeper(ctx, header.Keeper)
		if err != nil {
			return nil, err
		}
		if keeper.Contact.Peer() != s.Host.ID() {
			return s.submitTo(ctx, keeper, in.Submission, stream)
		}
	}
	if err := s.admit(ctx, in.Spec()); err != nil {
		return nil, err
	}
	if member := submitter(ctx); member != "" {
		var done func()
		if done, err = s.quota.meter(member, in, int64(len(header.Spec)+len(header.Flow))); err != nil {
			return nil, err
		}
		defer done()
	}
	if err = takeFiles(in, stream); err == nil {
		err = in.commit()
	}
	if err != nil {
		in.Abort()
		return nil, err
	}
	return s.describe(owner.Status{JobRecord: in.Record})
}

// intake is a job or a flow on its way in.
type intake struct {
	*owner.Submission
	add, addSecret func(in *wire.Input, content io.Reader, size int64) error
	commit         func() error
}

func (s *jobService) begin(header *apiv1.SubmitHeader, from peer.ID) (*intake, error) {
	if header.Flow != "" {
		sub, err := s.Owner.SubmitFlow([]byte(header.Flow), header.Fresh, from)
		if err != nil {
			return nil, err
		}
		return &intake{sub.Submission, sub.Add, sub.AddSecret, sub.Commit}, nil
	}
	sub, err := s.Owner.Submit([]byte(header.Spec), from)
	if err != nil {
		return nil, err
	}
	addSecret := func(in *wire.Input, content io.Reader, size int64) error {
		return sub.AddSecret(in.File, content, size)
	}
	return &intake{sub, sub.Add, addSecret, sub.Commit}, nil
}

func takeFiles(sub *intake, stream *connect.ClientStream[apiv1.SubmitPart]) error {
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
		add := sub.add
		if in.Secret {
			add = sub.addSecret
		}
		if err := add(&wire.Input{File: file, Tasks: in.Tasks, Group: in.Group}, from, f.Size); err != nil {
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
