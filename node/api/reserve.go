package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

type reservationService struct{ Parts }

func describeReservation(r *wire.Reservation) *apiv1.Reservation {
	has := r.Needs.Resources
	d := &apiv1.Reservation{
		Id: r.Id, State: "booked", Node: r.Name, Cpus: has.Cpus, Memory: has.Memory, Disk: has.Disk, Gpus: has.Gpus,
		From: timestamp(r.FromUnixNano), Until: timestamp(r.UntilUnixNano), Notice: r.Notice,
	}
	if r.With == nil {
		d.State, d.Node = "lost", ""
	} else if time.Now().UnixNano() >= r.FromUnixNano {
		d.State = "active"
	}
	return d
}

func (s *reservationService) Reserve(ctx context.Context, req *apiv1.ReserveRequest) (*apiv1.Reservation, error) {
	spec := &job.Spec{Command: []string{"true"}}
	if err := errors.Join(json.Unmarshal([]byte(req.Limits), &spec.Limits), spec.Validate()); err != nil {
		return nil, invalid(err)
	}
	from := time.Now()
	if req.From != nil {
		from = req.From.AsTime()
	}
	r, err := s.Owner.Reserve(ctx, discovery.NeedsOf(spec), from, from.Add(req.Length.AsDuration()))
	if err != nil {
		return nil, err
	}
	return describeReservation(r), nil
}

func (s *reservationService) Reservations(context.Context, *emptypb.Empty) (*apiv1.ReservationList, error) {
	list := new(apiv1.ReservationList)
	for _, r := range s.Owner.Reservations() {
		list.Reservations = append(list.Reservations, describeReservation(r))
	}
	return list, nil
}

func (s *reservationService) CancelReservation(_ context.Context, req *apiv1.ReservationRef) (*emptypb.Empty, error) {
	if !s.Owner.CancelReservation(req.Id) {
		return nil, connect.NewError(connect.CodeNotFound, fmt.Errorf("there is no reservation %q: see `peergrid reserve list`", req.Id))
	}
	return new(emptypb.Empty), nil
}
