package api

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/node/events"
	"github.com/peergrid/peergrid/overlay"
)

// Operator is the controls for whoever looks after the node.
type Operator interface {
	Caps() (*apiv1.Caps, error)
	SetCaps(context.Context, *apiv1.Caps) error
	SetDrained(bool) error
	// Members counts the other nodes that this one leads.
	Members() int32
	Backup(io.Writer) error
	Journal() *events.Journal
	// Log adds an event.
	Log(message, kind string)
	// MetricsAddress is empty if none are served.
	MetricsAddress() string
}

type operatorService struct{ Parts }

func (s *operatorService) GetCaps(context.Context, *emptypb.Empty) (*apiv1.Caps, error) {
	return s.Operator.Caps()
}

func (s *operatorService) SetCaps(ctx context.Context, caps *apiv1.Caps) (*apiv1.Caps, error) {
	if err := s.Operator.SetCaps(ctx, caps); err != nil {
		return nil, err
	}
	return s.Operator.Caps()
}

// Health says whether a node with the given status is fit for work.
func (p Parts) Health(status *apiv1.NodeStatus) *apiv1.Health {
	h := new(apiv1.Health)
	if problem := map[string]string{
		"seeking": "it has no super-peer", "alone": "it reaches none of the nodes that it knows", "revoked": "it is revoked",
	}[status.State]; problem != "" {
		h.Problems = append(h.Problems, problem)
	}
	if status.Drained {
		h.Problems = append(h.Problems, "it is drained")
	}
	if p.Store.Room(0) != nil {
		h.Problems = append(h.Problems, "its disk is nearly full")
	}
	h.Ready = len(h.Problems) == 0
	return h
}

func (s *operatorService) GetHealth(ctx context.Context, _ *emptypb.Empty) (*apiv1.Health, error) {
	status, err := (&nodeService{s.Parts}).Status(ctx, nil)
	if err != nil {
		return nil, err
	}
	return s.Health(status), nil
}

func (s *operatorService) Drain(ctx context.Context, _ *emptypb.Empty) (*apiv1.Draining, error) {
	if err := s.Operator.SetDrained(true); err != nil {
		return nil, err
	}
	return s.GetDraining(ctx, nil)
}

func (s *operatorService) GetDraining(ctx context.Context, _ *emptypb.Empty) (*apiv1.Draining, error) {
	status, err := (&nodeService{s.Parts}).Status(ctx, nil)
	if err != nil {
		return nil, err
	}
	return &apiv1.Draining{Name: status.Name, Drained: status.Drained, Running: status.Running, Members: s.Operator.Members(), Standby: status.Standby != ""}, nil
}

// eventsEvery gathers a burst of events into one list.
const eventsEvery = 20 * time.Millisecond

func (s *operatorService) Events(ctx context.Context, req *apiv1.EventsRequest, stream *connect.ServerStream[apiv1.EventList]) error {
	for _, wanted := range req.Kinds {
		if !slices.ContainsFunc(events.Kinds, func(kind string) bool { return events.Matches(kind, wanted) }) {
			return invalid(fmt.Errorf("there are no events of the kind %q; there are %s", wanted, strings.Join(events.Kinds, ", ")))
		}
	}
	for after, first := req.After, true; ; first = false {
		found, more := s.Operator.Journal().After(after)
		list := new(apiv1.EventList)
		for _, e := range found {
			list.Missed, after = list.Missed+e.Number-after-1, e.Number
			if len(req.Kinds) == 0 || slices.ContainsFunc(req.Kinds, func(wanted string) bool { return events.Matches(e.Kind, wanted) }) {
				list.Events = append(list.Events, &apiv1.Event{Number: e.Number, Time: timestamppb.New(e.Time), Kind: e.Kind, Message: e.Message, Details: e.Details})
			}
		}
		if first || len(list.Events) > 0 || list.Missed > 0 {
			if err := stream.Send(list); err != nil || !req.Follow {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-more:
			overlay.Sleep(ctx, eventsEvery)
		}
	}
}

type backupWriter struct {
	*connect.ServerStream[apiv1.BackupPart]
}

func (w backupWriter) Write(data []byte) (int, error) {
	return len(data), w.Send(&apiv1.BackupPart{Data: data})
}

func (s *operatorService) Backup(_ context.Context, _ *emptypb.Empty, stream *connect.ServerStream[apiv1.BackupPart]) error {
	w := bufio.NewWriterSize(backupWriter{stream}, 256<<10)
	if err := s.Operator.Backup(w); err != nil {
		return err
	}
	return w.Flush()
}
