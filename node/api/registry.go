package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/job/flow"
	"github.com/peergrid/peergrid/node/registry"
)

type registryService struct{ Parts }

func describeEntry(e *registry.Entry, err error) (*apiv1.Entry, error) {
	if _, missing := errors.AsType[*registry.NotFoundError](err); missing {
		return nil, connect.NewError(connect.CodeNotFound, err)
	} else if err != nil {
		return nil, err
	}
	return &apiv1.Entry{
		Kind: e.Kind, Name: e.Name, Version: e.Version, Description: e.Description, Provider: e.Provider.String(), ProviderName: e.ProviderName,
		Digest: e.Digest, Published: timestamppb.New(time.Unix(e.PublishedUnix, 0)), Size: e.Archive.GetSize(), Copies: int32(len(e.Holders)),
		Type: e.Type, Definition: e.Definition, File: e.File, OnlyThere: e.OnlyThere,
	}, nil
}

func (s *registryService) Publish(ctx context.Context, stream *connect.ClientStream[apiv1.EntryPart]) (*apiv1.Entry, error) {
	if !stream.Receive() || stream.Msg().Entry.GetSize() <= 0 {
		return nil, errors.Join(stream.Err(), invalid(errors.New("a publication is an entry, then as much archive as its size says")))
	}
	e := stream.Msg().Entry
	p := &wire.Publication{
		Kind: e.Kind, Name: e.Name, Version: e.Version, Description: e.Description, Type: e.Type, Definition: e.Definition, File: e.File, OnlyThere: e.OnlyThere,
	}
	if err := registry.Check(p); err != nil {
		return nil, invalid(err)
	}
	return describeEntry(s.Registry.Publish(ctx, p, &archiveReader{stream: stream}, e.Size))
}

type archiveReader struct {
	stream *connect.ClientStream[apiv1.EntryPart]
	data   []byte
}

func (r *archiveReader) Read(p []byte) (int, error) {
	for len(r.data) == 0 {
		if !r.stream.Receive() {
			return 0, errors.Join(r.stream.Err(), io.ErrUnexpectedEOF)
		}
		r.data = r.stream.Msg().Data
	}
	n := copy(p, r.data)
	r.data = r.data[n:]
	return n, nil
}

func parseRef(req *apiv1.EntryRef) (flow.Ref, error) {
	ref, err := flow.ParseRef(req.Ref)
	if err != nil {
		return ref, invalid(err)
	}
	return ref, nil
}

func (s *registryService) Entries(ctx context.Context, req *apiv1.EntryRef) (*apiv1.EntryList, error) {
	ref, err := parseRef(req)
	if err != nil && req.Ref != "" {
		return nil, err
	}
	list := new(apiv1.EntryList)
	for _, e := range s.Registry.List(ctx, req.Kind, ref) {
		described, _ := describeEntry(e, nil)
		described.Definition = ""
		list.Entries = append(list.Entries, described)
	}
	return list, nil
}

func (s *registryService) resolve(ctx context.Context, req *apiv1.EntryRef) (*registry.Entry, error) {
	ref, err := parseRef(req)
	if err != nil {
		return nil, err
	}
	return s.Registry.Resolve(ctx, req.Kind, ref, req.Digest)
}

func (s *registryService) Resolve(ctx context.Context, req *apiv1.EntryRef) (*apiv1.Entry, error) {
	return describeEntry(s.resolve(ctx, req))
}

func (s *registryService) Withdraw(ctx context.Context, req *apiv1.EntryRef) (*apiv1.Entry, error) {
	ref, err := parseRef(req)
	if err != nil {
		return nil, err
	}
	return describeEntry(s.Registry.Withdraw(ctx, req.Kind, ref))
}

func (s *registryService) Download(ctx context.Context, req *apiv1.EntryRef, stream *connect.ServerStream[apiv1.EntryPart]) error {
	e, err := s.resolve(ctx, req)
	described, err := describeEntry(e, err)
	if err != nil {
		return err
	}
	archive, err := s.Registry.Open(ctx, e)
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := stream.Send(&apiv1.EntryPart{Entry: described}); err != nil {
		return err
	}
	return inChunks(archive, described.Size, func(data []byte) error { return stream.Send(&apiv1.EntryPart{Data: data}) })
}

func (s *registryService) CanRun(ctx context.Context, req *apiv1.CanRunRequest) (*apiv1.Capability, error) {
	spec, err := job.Decode([]byte(req.Spec))
	if err != nil {
		return nil, invalid(err)
	}
	answer, _, err := s.ask(ctx, &wire.Search{Needs: discovery.NeedsOf(spec), Owner: []byte(s.Host.ID()), Explain: true, Limit: -1, Any: true})
	if err != nil || answer.Matches > 0 {
		return new(apiv1.Capability), err
	}
	return &apiv1.Capability{Missing: cmp.Or(Explain(answer).Summary, "no node lends anything")}, nil
}
