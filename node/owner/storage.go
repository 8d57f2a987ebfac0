package owner

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// The owner's keys. Everything else of a job lies under its dataKey.
const (
	jobsKey    = "job/"
	workersKey = "worker/"
	// trashKey marks a job's data as garbage: it is being submitted or removed.
	trashKey = "trash/"

	jobShelf = "job/"
)

func jobKey(id string) string   { return jobsKey + id }
func dataKey(id string) string  { return "data/" + id + "/" }
func tasksKey(id string) string { return dataKey(id) + "t/" }
func givenKey(id string) string { return dataKey(id) + "w/" }

func taskKey(id string, position int32) string { return fmt.Sprintf("%s%08x", tasksKey(id), position) }

func (s *Service) shelf(id string) store.Shelf {
	return s.db.Shelf(filepath.Join(s.dir, "jobs", id), dataKey(id)+"b/")
}

// Shelf finds the shelf that one of the owner's grants names.
func (s *Service) Shelf(name string) (store.Shelf, bool) {
	id, ok := strings.CutPrefix(name, jobShelf)
	return s.shelf(id), ok
}

func recordOp(r *wire.JobRecord) store.Op { return store.Op{Key: jobKey(r.Id), Value: wire.Marshal(r)} }

func commitOps(c *Commit) (ops []store.Op) {
	for id, contact := range c.Workers {
		op := store.Op{Key: workersKey + string(id)}
		if contact != nil {
			op.Value = wire.Marshal(contact)
		}
		ops = append(ops, op)
	}
	for _, g := range c.Given {
		ops = append(ops, store.Op{Key: givenKey(g.Job) + string(g.Worker), Value: []byte(g.Worker)})
	}
	for _, r := range c.Results {
		ops = append(ops, store.Op{Key: taskKey(r.Result.Attempt.Job, r.Result.Attempt.Task), Value: wire.Marshal(r)})
	}
	for _, j := range c.Ended {
		ops = append(ops, recordOp(j.Record))
	}
	return ops
}

func (s *Service) restore() error {
	err := s.db.Scan(trashKey, func(key string, _ []byte) error { return s.purge(strings.TrimPrefix(key, trashKey)) })
	if err != nil {
		return err
	}
	records, err := s.Records()
	if err != nil {
		return err
	}
	for _, record := range records {
		if record.FinishedUnixNano == 0 && record.Keeper == nil {
			j, err := s.load(record)
			if err != nil {
				return fmt.Errorf("loading job %s: %w", record.Id, err)
			}
			s.core.Add(time.Now(), j)
		}
	}
	return store.ScanMessages(s.db, workersKey, func(c *wire.Contact) error {
		if len(s.core.jobs) == 0 {
			s.core.remember(c.Peer(), nil)
		} else {
			s.core.Recover(c)
		}
		return nil
	})
}

// body reads what was submitted.
func (s *Service) body(record *wire.JobRecord) (*wire.JobBody, error) {
	r, err := s.shelf(record.Id).Open(record.Body)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(r)
	body := new(wire.JobBody)
	return body, errors.Join(err, proto.Unmarshal(data, body))
}

func (s *Service) load(record *wire.JobRecord) (*Job, error) {
	body, err := s.body(record)
	if err != nil {
		return nil, err
	}
	spec, err := SpecOf(record, body)
	if err != nil {
		return nil, err
	}
	j, err := NewJob(record, spec, body.Inputs)
	if err != nil {
		return nil, &BadJobError{err}
	}
	return j, errors.Join(
		store.ScanMessages(s.db, tasksKey(record.Id), func(r *wire.TaskRecord) error { j.Restore(r); return nil }),
		s.db.Scan(givenKey(record.Id), func(_ string, id []byte) error { j.Workers = append(j.Workers, peer.ID(id)); return nil }))
}

// BadJobError is a fault in what was submitted.
type BadJobError struct{ error }

// maxInputs bounds a job's input files, and maxTermsBytes the list of those that every task gets.
const maxInputs, maxTermsBytes = 2_000_000, 32 << 20

// Submission is a job on its way in. End it with Commit or Abort.
type Submission struct {
	service *Service
	Record  *wire.JobRecord
	spec    *job.Spec
	body    *wire.JobBody
	batch   *store.Batch
	// marked says that its trash key is written.
	marked bool
}

// Submit starts a job from its spec in JSON. A keeper names the node that it keeps the job for.
func (s *Service) Submit(specJSON []byte, submitter peer.ID) (*Submission, error) {
	spec, err := job.Decode(specJSON)
	if err != nil {
		return nil, &BadJobError{err}
	}
	record := &wire.JobRecord{Id: wire.NewID(rand.IntN, 10), Name: spec.Name, Command: spec.Summary(), Tasks: int32(spec.Count())}
	if submitter != "" {
		record.Submitter = []byte(submitter)
	}
	// A bad expression is said before any file is taken.
	if _, err := NewJob(record, spec, nil); err != nil {
		return nil, &BadJobError{err}
	}
	return &Submission{service: s, Record: record, spec: spec, body: &wire.JobBody{Spec: specJSON}, batch: s.shelf(record.Id).Batch()}, nil
}

// Add takes an input for the tasks at the given positions, or for all. A regular file has content of the given size.
func (sub *Submission) Add(file *wire.File, tasks []int32, content io.Reader, size int64) (err error) {
	if err := file.Check(); err != nil {
		return &BadJobError{err}
	}
	if len(sub.body.Inputs) == maxInputs || size < 0 {
		return &BadJobError{fmt.Errorf("a job takes at most %d input files: pack them with tar", maxInputs)}
	}
	if content != nil {
		if !sub.marked {
			if err := sub.service.db.Write(store.Op{Key: trashKey + sub.Record.Id, Value: []byte{}}); err != nil {
				return err
			}
			sub.marked = true
		}
		if file.Blob, err = sub.batch.Add(content, size, nil); err != nil {
			return err
		}
	}
	sub.body.Inputs = append(sub.body.Inputs, &wire.Input{File: file, Tasks: tasks})
	return nil
}

func (sub *Submission) store() (err error) {
	r, data := sub.Record, wire.Marshal(sub.body)
	r.SubmittedUnixNano, r.Order = time.Now().UnixNano(), sub.service.versions.Next()
	if r.Body, err = sub.batch.Add(bytes.NewReader(data), int64(len(data)), nil); err != nil {
		return err
	}
	return sub.batch.Commit(store.Op{Key: trashKey + r.Id}, recordOp(r))
}

// Commit returns once the job is on disk, and starts it.
func (sub *Submission) Commit() error {
	j, err := NewJob(proto.CloneOf(sub.Record), sub.spec, sub.body.Inputs)
	if err == nil && proto.Size(j.terms) > maxTermsBytes {
		err = fmt.Errorf("%d files for every task are too many: pack them with tar", len(j.terms.Inputs))
	}
	if err != nil {
		return &BadJobError{err}
	}
	if err := sub.store(); err != nil {
		return err
	}
	j.Record = proto.CloneOf(sub.Record)
	sub.service.do(func() { sub.service.core.Add(time.Now(), j) })
	return nil
}

// KeptBy notes that a keeper owns the job, under the id that the keeper gave it. Add no files to such a submission.
func (sub *Submission) KeptBy(keeper *wire.Card, id string) error {
	if _, err := sub.service.db.Get(jobKey(id)); !wire.ValidJobID(id) || !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("the keeper gave the job the unusable id %q", id)
	}
	sub.Record.Id, sub.Record.Keeper, sub.Record.KeeperName = id, keeper.Contact, keeper.Name
	sub.batch = sub.service.shelf(id).Batch()
	return sub.store()
}

// Abort deletes what has been taken.
func (sub *Submission) Abort() {
	if err := sub.service.purge(sub.Record.Id); err != nil {
		sub.service.log.Warn("cannot delete an unfinished submission", "error", err)
	}
}

func (s *Service) purge(id string) error {
	if err := errors.Join(s.shelf(id).Remove(), s.db.DeleteAll(dataKey(id))); err != nil {
		return err
	}
	return s.db.Write(store.Op{Key: trashKey + id})
}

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

// Retry runs again the tasks of an ended job that did not succeed. Limits is a JSON object with those to change.
func (s *Service) Retry(id string, limits []byte) error {
	s.editing.Lock()
	defer s.editing.Unlock()
	record, err := s.ended(id)
	if err != nil || record.Done == record.Tasks {
		return err
	}
	if len(limits) > 0 {
		spec, err := s.Spec(record)
		if err != nil {
			return err
		}
		changed := spec.Limits
		decoder := json.NewDecoder(bytes.NewReader(limits))
		decoder.DisallowUnknownFields()
		if err := errors.Join(decoder.Decode(&changed), changed.Validate()); err != nil {
			return &BadJobError{err}
		}
		if record.Limits, err = json.Marshal(changed); err != nil {
			return err
		}
	}
	record.Round, record.FinishedUnixNano, record.Cancelled = record.Round+1, 0, false
	j, err := s.load(record)
	if err == nil {
		err = s.db.Write(recordOp(record))
	}
	if err == nil {
		s.do(func() { s.core.Add(time.Now(), j) })
	}
	return err
}
