package owner

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/ledger"
	"github.com/peergrid/peergrid/sched"
)

const (
	reservationsKey, seenKey = "reservations", "seen/"
	seekTimeout              = 15 * time.Second
	maxReservations          = 256
)

// Search answers a Seek from the network. An error says why there are no sites.
type Search func(context.Context, *Seek) ([]Site, error)

// Place names the way to search and the ledger, and takes up what is stored of reservations and workers. Call it before any other method.
func (s *Service) Place(search Search, accounts *ledger.Service) error {
	s.search, s.ledger, s.core.Key = search, accounts, s.host.Key
	s.core.SetClock(s.now(), time.Now())
	var stored wire.Reservations
	if err := s.db.Load(reservationsKey, &stored); err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	for _, r := range stored.List {
		s.core.Reserve(r, nil)
	}
	return store.ScanMessages(s.db, seenKey, func(o *wire.Observed) error {
		put(&s.core.records, peer.ID(o.Node), o.Record)
		return nil
	})
}

// Observed lists what the owner has seen of workers.
func (s *Service) Observed() (list []*wire.Observed) {
	s.do(func() { list = s.core.Observed() })
	return list
}

// Seen gives what the owner has seen of each of the workers, or nil for one that it has not used.
func (s *Service) Seen(workers []peer.ID) []*wire.Record {
	records := make([]*wire.Record, len(workers))
	s.do(func() {
		for i, id := range workers {
			records[i] = proto.CloneOf(s.core.records[id])
		}
	})
	return records
}

// placeLocked stores the reservations and starts the searches, as the core has decided.
func (s *Service) placeLocked(e Effects) {
	s.core.SetClock(s.now(), time.Now())
	for _, contact := range e.Linked {
		s.ledger.Linked(contact)
	}
	if e.Reservations {
		if err := s.saveReservationsLocked(); err != nil {
			s.trouble(err)
		}
	}
	for _, seek := range e.Seek {
		s.tasks.Go(func() {
			ctx, cancel := context.WithTimeout(s.ctx, seekTimeout)
			defer cancel()
			sites, err := s.search(ctx, seek)
			s.do(func() { s.core.Found(s.now(), seek, sites, fmt.Sprint(err)) })
		})
	}
}

func (s *Service) saveReservationsLocked() error {
	return s.db.Write(store.Op{Key: reservationsKey, Value: wire.Marshal(s.core.Reservations())})
}

// Reserve books resources on some worker that meets the needs, and returns once that is on disk.
func (s *Service) Reserve(ctx context.Context, needs *wire.Needs, from, until time.Time) (*wire.Reservation, error) {
	switch _, err := discovery.Compile(needs); {
	case err != nil:
		return nil, &BadJobError{err}
	case !until.After(from) || until.Before(time.Now()):
		return nil, &BadJobError{errors.New("the reservation would end before it begins")}
	case until.Sub(from) > wire.MaxReserved || time.Until(until) > wire.MaxAhead:
		return nil, &BadJobError{fmt.Errorf("a reservation lasts for at most %s, and ends within %s", job.Duration(wire.MaxReserved), job.Duration(wire.MaxAhead))}
	case len(s.Reservations()) >= maxReservations:
		return nil, fmt.Errorf("a node holds at most %d reservations: cancel one", maxReservations)
	}
	r := &wire.Reservation{Id: wire.NewID(rand.IntN, 8), Needs: needs, FromUnixNano: from.UnixNano(), UntilUnixNano: until.UnixNano(), BookedUnixNano: time.Now().UnixNano()}
	id, answer := r.Id, make(chan string, 1)
	s.do(func() {
		s.core.SetClock(s.now(), time.Now())
		s.core.Reserve(r, func(refusal string) { answer <- refusal })
	})
	var err error
	select {
	case refusal := <-answer:
		if err = ErrStopping; refusal != "" {
			return nil, errors.New("no worker can book that: " + refusal)
		}
		s.do(func() { r, err = proto.CloneOf(r), s.saveReservationsLocked() })
	case <-ctx.Done():
		err = ctx.Err()
	case <-s.ctx.Done():
		err = ErrStopping
	}
	if err != nil {
		s.CancelReservation(id)
	}
	return r, err
}

// Reservations lists those that have not ended.
func (s *Service) Reservations() (list []*wire.Reservation) {
	s.do(func() { list = s.core.Reservations().List })
	return list
}

// CancelReservation reports whether there was one with the id.
func (s *Service) CancelReservation(id string) (was bool) {
	s.do(func() { was = s.core.Release(id) })
	return was
}

// CheckPlace refuses a job that names a reservation that it cannot run in.
func (s *Service) CheckPlace(spec *job.Spec) error {
	if spec.Reservation == "" {
		return nil
	}
	for _, r := range s.Reservations() {
		switch have := r.Needs.Resources; {
		case r.Id != spec.Reservation:
		case !sched.Resources(discovery.NeedsOf(spec).Resources.Amount()).Fits(have.Amount()):
			return &BadJobError{fmt.Errorf("a task needs more than reservation %s has (cpus %d, memory %s, disk %s, gpus %d)",
				r.Id, have.Cpus, job.Size(have.Memory), job.Size(have.Disk), have.Gpus)}
		default:
			return nil
		}
	}
	return &BadJobError{fmt.Errorf("there is no reservation %q on the node that holds the job: see `peergrid reserve list`", spec.Reservation)}
}
