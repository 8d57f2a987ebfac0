package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

// A fakeNode holds one job, J, and only pretends to run it. "exit N" fails, "hang" waits to be cancelled,
// "write TEXT" writes the file out, and anything else prints its arguments.
type fakeNode struct {
	apiv1.UnimplementedJobServiceHandler
	apiv1.UnimplementedNodeServiceHandler
	server    *http.Server
	cancelled chan struct{}

	mu     sync.Mutex
	spec   *job.Spec
	limits string
}

func serveFake(dir string) (*fakeNode, error) {
	listener, err := net.Listen("unix", client.SocketPath(dir))
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	f := &fakeNode{server: &http.Server{Handler: mux}, cancelled: make(chan struct{})}
	mux.Handle(apiv1.NewJobServiceHandler(f))
	mux.Handle(apiv1.NewNodeServiceHandler(f))
	go func() { _ = f.server.Serve(listener) }()
	return f, nil
}

func (f *fakeNode) held() *job.Spec {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.spec
}

func (f *fakeNode) task(pos int) (*apiv1.Task, []string) {
	argv := f.held().Task(pos, "J", 1).Argv
	t := &apiv1.Task{State: "done", Node: "w", Attempts: 1, ExitCode: new(int32)}
	t.Index, t.Item = f.held().Item(pos)
	switch argv[0] {
	case "exit":
		if *t.ExitCode = int32(argv[1][0] - '0'); *t.ExitCode != 0 {
			t.State, t.Reason = "failed", "exit status "+argv[1]
		}
	case "hang":
		t.State, t.ExitCode = "waiting", nil
		select {
		case <-f.cancelled:
			t.State = "cancelled"
		default:
		}
	}
	return t, argv
}

func (f *fakeNode) Submit(ctx context.Context, s *connect.ClientStream[apiv1.SubmitPart]) (*apiv1.Job, error) {
	s.Receive()
	spec, err := job.Decode([]byte(s.Msg().GetHeader().GetSpec()))
	if err != nil || spec.Require == "bad" {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("the expression is bad"))
	}
	for s.Receive() {
	}
	f.mu.Lock()
	f.spec = spec
	f.mu.Unlock()
	return f.GetJob(ctx, &apiv1.JobRef{})
}

func (f *fakeNode) GetJob(_ context.Context, ref *apiv1.JobRef) (*apiv1.Job, error) {
	if ref.Job == "absent" {
		return nil, connect.NewError(connect.CodeNotFound, errors.New("no job is called absent"))
	}
	j := &apiv1.Job{Id: "J", State: "done", Tasks: int32(f.held().Count()), Submitted: timestamppb.New(time.Unix(1e9, 0))}
	counts := map[string]*int32{"done": &j.Done, "failed": &j.Failed, "cancelled": &j.Cancelled, "waiting": &j.Waiting}
	for pos := range int(j.Tasks) {
		t, _ := f.task(pos)
		if *counts[t.State]++; t.State != "done" {
			j.State = t.State
		}
	}
	return j, nil
}

func (f *fakeNode) Watch(ctx context.Context, ref *apiv1.JobRef, s *connect.ServerStream[apiv1.Job]) error {
	j, _ := f.GetJob(ctx, ref)
	err := s.Send(j)
	if j.State == "waiting" {
		<-ctx.Done()
	}
	return err
}

func (f *fakeNode) Tasks(_ context.Context, _ *apiv1.JobRef, s *connect.ServerStream[apiv1.TaskList]) error {
	list := new(apiv1.TaskList)
	for pos := range f.held().Count() {
		t, _ := f.task(pos)
		list.Tasks = append(list.Tasks, t)
	}
	return s.Send(list)
}

func (f *fakeNode) Results(ctx context.Context, r *apiv1.ResultsRequest, s *connect.ServerStream[apiv1.ResultBatch]) error {
	spec, err := f.held().Encode()
	if err == nil {
		err = s.Send(&apiv1.ResultBatch{Spec: string(spec), Job: "J"})
	}
	for pos := int(r.From); pos < f.held().Count() && err == nil; pos++ {
		t, argv := f.task(pos)
		if t.State == "waiting" && r.Follow {
			select {
			case <-f.cancelled:
			case <-ctx.Done():
			}
			t, _ = f.task(pos)
		}
		if t.State == "waiting" || r.Index != nil && *r.Index != t.Index {
			continue
		}
		text := fmt.Appendln(nil, strings.Join(argv[1:], " "))
		var parts []*apiv1.ResultPart
		if sum := sha256.Sum256(text); argv[0] == "write" && r.Files {
			parts = append(parts, &apiv1.ResultPart{Part: &apiv1.ResultPart_File{File: &apiv1.File{Path: []byte("out"), Hash: sum[:]}}},
				&apiv1.ResultPart{Part: &apiv1.ResultPart_Data{Data: text}})
		} else if argv[0] == "echo" && r.Logs {
			parts = append(parts, &apiv1.ResultPart{Part: &apiv1.ResultPart_Stdout{Stdout: text}})
		}
		parts = append(parts, &apiv1.ResultPart{Part: &apiv1.ResultPart_Task{Task: t}})
		for _, part := range parts {
			part.Index = t.Index
		}
		err = s.Send(&apiv1.ResultBatch{Parts: parts})
	}
	return err
}

func (f *fakeNode) Why(context.Context, *apiv1.WhyRequest) (*apiv1.Explanation, error) {
	if f.held().CPUs > 8 {
		return &apiv1.Explanation{Nodes: 2, Summary: "too few cores", Clauses: []*apiv1.Clause{{Text: "cpus >= 64", Nearest: "8"}}}, nil
	}
	return &apiv1.Explanation{Nodes: 2, Matches: 2}, nil
}

func (f *fakeNode) Cancel(ctx context.Context, ref *apiv1.JobRef) (*apiv1.Job, error) {
	close(f.cancelled)
	return f.GetJob(ctx, ref)
}

func (f *fakeNode) Retry(ctx context.Context, r *apiv1.RetryRequest) (*apiv1.Job, error) {
	f.mu.Lock()
	f.limits = r.Limits
	f.mu.Unlock()
	return f.GetJob(ctx, &apiv1.JobRef{})
}

func (f *fakeNode) Status(context.Context, *emptypb.Empty) (*apiv1.NodeStatus, error) {
	return &apiv1.NodeStatus{Id: "N", Name: "lab", Role: "super", State: "ready", Cpus: 2, Memory: 1 << 33}, nil
}

func (f *fakeNode) Down(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
	go f.server.Close()
	return new(emptypb.Empty), nil
}

func (f *fakeNode) Invite(_ context.Context, r *apiv1.InviteRequest) (*apiv1.Invitation, error) {
	return &apiv1.Invitation{Token: "token-" + r.Expires.AsDuration().String(), Audience: "only this machine"}, nil
}

func (f *fakeNode) Find(context.Context, *apiv1.FindRequest) (*apiv1.Found, error) {
	return &apiv1.Found{Matches: 1, Nodes: []*apiv1.Node{{Name: "a\x1b[2J\tb\n", Memory: 1 << 33, Rank: math.Inf(-1)}}}, nil
}

func (f *fakeNode) Doctor(context.Context, *emptypb.Empty) (*apiv1.CheckList, error) {
	return &apiv1.CheckList{Checks: []*apiv1.Check{{Name: "disk", State: "failed", Detail: "full", Remedy: "free some"}}}, nil
}
