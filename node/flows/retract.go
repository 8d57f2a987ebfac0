package flows

import (
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
)

// retract withdraws the results that rest on guests which were caught after their steps had ended, and all that was built on them.
// A flow that is going on makes them again, and one that has ended has now failed.
func (s *Service) retract(caught []peer.ID) error {
	s.editing.Lock()
	defer s.editing.Unlock()
	records, err := s.Records()
	for _, record := range records {
		if record.Flow.GetGuests() && record.Keeper == nil && !s.tell(record.Id, func(n *news) { n.caught = caught }) {
			err = errors.Join(err, s.retractEnded(record.Id, caught))
		}
	}
	return err
}

// retractLate is for the guests that a run was told of as it ended. Nothing more can be told to it.
func (s *Service) retractLate(r *run) error {
	if caught := slices.Concat(r.caught, r.inbox.caught); len(caught) > 0 {
		return s.retract(caught)
	}
	return nil
}

func (s *Service) retractEnded(id string, caught []peer.ID) error {
	status, err := s.Service.Status(id)
	if err != nil || !status.Ended() {
		return err
	}
	record := status.JobRecord
	r, err := s.load(record)
	if err != nil {
		return err
	}
	if err := r.retract(caught, Failed); err != nil || len(r.decided) == 0 {
		return err
	}
	r.notice("'peergrid retry %s' makes them again", r.id)
	defer s.remember(nil)
	if err := r.settle(); err != nil {
		return err
	}
	return r.save(record.FinishedUnixNano, record.Cancelled)
}

// retract has the tasks fail, or else wait to run again.
func (r *run) retract(caught []peer.ID, to State) error {
	isCaught := func(id []byte) bool { return slices.Contains(caught, peer.ID(id)) }
	for _, st := range r.steps {
		if !st.limits.Retractable() {
			continue
		}
		err := r.owner.Results(st.id, func(stored *wire.TaskRecord) error {
			ref := Ref{st.number, stored.Result.Attempt.Task}
			if !r.core.State(ref).done() || !slices.ContainsFunc(stored.Check.GetBackers(), isCaught) {
				return nil
			}
			r.core.Retract(ref, to)
			r.undo()
			r.notice("a guest was later caught forging results, so those that it gave in step %s are withdrawn, with all that was made from them", st.Name)
			stored.Check, stored.Result = nil, &wire.Result{
				Attempt: r.attempt(st, ref.Task, stored.Result.Attempt.Number), Outcome: wire.Outcome_OUTCOME_FAILED,
				Reason: "withdrawn: it rested on a guest that was later caught forging results",
			}
			r.decided = append(r.decided, decided{ref, stored, true})
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
