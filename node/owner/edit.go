package owner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// ErrNotEnded refuses what can only be done to a job that has ended.
var ErrNotEnded = errors.New("the job has not ended: wait for it or cancel it first")

// ended reads the record of a job that has ended, or that a keeper owns.
func (s *Service) ended(id string) (*wire.JobRecord, error) {
	status, err := s.Status(id)
	if err == nil && !status.Ended() && status.Keeper == nil {
		err = ErrNotEnded
	}
	return status.JobRecord, err
}

// Remove deletes a job that has ended.
func (s *Service) Remove(id string) error {
	s.editing.Lock()
	defer s.editing.Unlock()
	if _, err := s.ended(id); err != nil {
		return err
	}
	if err := s.db.Write(store.Op{Key: jobKey(id)}, store.Op{Key: trashKey + id, Value: []byte{}}); err != nil {
		return err
	}
	return s.purge(id)
}

// ErrSecretsGone refuses to retry a job that had secrets.
var ErrSecretsGone = errors.New("the job's secrets were deleted when it ended: submit it again")

// ChangeLimits applies a JSON object with the limits to change, and gives them all in JSON.
func ChangeLimits(limits job.Limits, changes []byte) ([]byte, error) {
	decoder := json.NewDecoder(bytes.NewReader(changes))
	decoder.DisallowUnknownFields()
	if err := errors.Join(decoder.Decode(&limits), limits.Validate()); err != nil {
		return nil, &BadJobError{err}
	}
	return json.Marshal(limits)
}

// Retry runs again the tasks of an ended job that did not succeed. Limits is a JSON object with those to change.
func (s *Service) Retry(id string, limits []byte) error {
	s.editing.Lock()
	defer s.editing.Unlock()
	record, err := s.ended(id)
	if err != nil || record.Done == record.Tasks {
		return err
	}
	if record.Secrets {
		return ErrSecretsGone
	}
	if len(limits) > 0 {
		spec, err := s.Spec(record)
		if err != nil {
			return err
		}
		if record.Limits, err = ChangeLimits(spec.Limits, limits); err != nil {
			return err
		}
	}
	record.Round, record.FinishedUnixNano, record.Cancelled = record.Round+1, 0, false
	j, err := s.load(record)
	if err == nil {
		err = s.announce(record, s.db.Write(recordOp(record)))
	}
	if err == nil {
		s.do(func() { s.core.Add(time.Now(), j) })
	}
	return err
}

// Cancel ends a job, and returns once that is on disk.
func (s *Service) Cancel(ctx context.Context, id string) (Status, error) {
	s.editing.Lock()
	defer s.editing.Unlock()
	s.do(func() { s.core.Cancel(time.Now(), id) })
	for {
		status, err := s.Status(id)
		if err == nil && !status.Ended() {
			err = s.Await(ctx, status)
		}
		if err != nil || status.Ended() {
			return status, err
		}
	}
}
