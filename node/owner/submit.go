package owner

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// BadJobError is a fault in what was submitted.
type BadJobError struct{ error }

// BadJob marks an error as a fault in what was submitted.
func BadJob(err error) error { return &BadJobError{err} }

const (
	// maxInputs bounds a job's input files.
	maxInputs = 2_000_000
	// MaxListBytes bounds the list of those that every task gets, and the list of one task's own.
	MaxListBytes = 32 << 20
)

// Submission is a job on its way in. End it with Commit or Abort.
type Submission struct {
	service *Service
	Record  *wire.JobRecord
	spec    *job.Spec
	body    *wire.JobBody
	batch   *store.Batch
	secrets []*wire.File
	// marked says that its trash key is written.
	marked bool
}

// Submit starts a job from its spec in JSON. A keeper names the node that it keeps the job for.
func (s *Service) Submit(specJSON []byte, submitter peer.ID) (*Submission, error) {
	spec, err := job.Decode(specJSON)
	if err != nil {
		return nil, &BadJobError{err}
	}
	if err := s.CheckPlace(spec); err != nil {
		return nil, err
	}
	sub := s.Begin(&wire.JobRecord{Name: spec.Name, Command: spec.Summary(), Tasks: int32(spec.Count())}, specJSON, submitter)
	sub.spec = spec
	// A bad expression is said before any file is taken.
	if _, err := NewJob(sub.Record, spec, nil); err != nil {
		return nil, &BadJobError{err}
	}
	return sub, nil
}

// Begin gives a record an id, and starts to store it with its description. A flow's ends with Store in place of Commit.
func (s *Service) Begin(record *wire.JobRecord, description []byte, submitter peer.ID) *Submission {
	if record.Id = wire.NewID(rand.IntN, idLength); submitter != "" {
		record.Submitter = []byte(submitter)
	}
	return &Submission{service: s, Record: record, body: &wire.JobBody{Spec: description}, batch: s.shelf(record.Id).Batch()}
}

// Spec is that of a job, and nil for a flow.
func (sub *Submission) Spec() *job.Spec { return sub.spec }

// Add takes an input. A regular file has content of the given size.
func (sub *Submission) Add(in *wire.Input, content io.Reader, size int64) (err error) {
	file := in.File
	if err := file.Check(); err != nil {
		return &BadJobError{err}
	}
	if len(sub.body.Inputs) == maxInputs || size < 0 {
		return &BadJobError{fmt.Errorf("a job takes at most %d input files: pack them with tar", maxInputs)}
	}
	if content != nil {
		if err := sub.mark(); err != nil {
			return err
		}
		if file.Blob, err = sub.batch.Add(content, size, nil); err != nil {
			return err
		}
	}
	sub.body.Inputs = append(sub.body.Inputs, in)
	return nil
}

func (sub *Submission) mark() error {
	if sub.marked {
		return nil
	}
	sub.marked = true
	return sub.service.db.Write(store.Op{Key: trashKey + sub.Record.Id, Value: []byte{}})
}

// Contents gives what has been taken.
func (sub *Submission) Contents() (body *wire.JobBody, secrets []*wire.File) {
	return sub.body, sub.secrets
}

// Store returns once the submission is on disk, and ops with it.
func (sub *Submission) Store(ops ...store.Op) (err error) {
	if sub.Record.Secrets = len(sub.secrets) > 0; sub.Record.Secrets {
		if err := sub.saveSecrets(); err != nil {
			return err
		}
	}
	r, data := sub.Record, wire.Marshal(sub.body)
	r.SubmittedUnixNano, r.Order = time.Now().UnixNano(), sub.service.versions.Next()
	if r.Body, err = sub.batch.Add(bytes.NewReader(data), int64(len(data)), nil); err != nil {
		return err
	}
	return sub.service.announce(r, sub.batch.Commit(append(ops, store.Op{Key: trashKey + r.Id}, recordOp(r))...))
}

func newBoundedJob(record *wire.JobRecord, spec *job.Spec, inputs []*wire.Input) (*Job, error) {
	j, err := NewJob(record, spec, inputs)
	if err == nil && proto.Size(j.terms) > MaxListBytes {
		err = fmt.Errorf("%d files for every task are too many: pack them with tar", len(j.terms.Inputs))
	}
	return j, err
}

// Commit returns once the job is on disk, and starts it.
func (sub *Submission) Commit() error {
	j, err := newBoundedJob(sub.Record, sub.spec, sub.body.Inputs)
	if len(sub.secrets) > 0 && sub.spec.AllowGuests {
		err = errors.New("secrets never go to guests: leave out --secret or --allow-guests")
	}
	if err != nil {
		return &BadJobError{err}
	}
	j.terms.Secrets = sub.secrets
	if err := sub.Store(); err != nil {
		return err
	}
	j.Record = proto.CloneOf(sub.Record)
	sub.service.do(func() { sub.service.core.Add(time.Now(), j) })
	return nil
}

// KeptBy notes that a keeper owns the job, under the id that the keeper gave it. Add no files to such a submission.
func (sub *Submission) KeptBy(keeper *wire.Card, id string) error {
	if _, err := sub.service.db.Get(jobKey(id)); !wire.ValidJobID(id) || len(id) != idLength || !errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("the keeper gave the job the unusable id %q", id)
	}
	sub.Record.Id, sub.Record.Keeper, sub.Record.KeeperName = id, keeper.Contact, keeper.Name
	sub.batch = sub.service.shelf(id).Batch()
	return sub.Store()
}

// Abort deletes what has been taken.
func (sub *Submission) Abort() {
	if err := sub.service.purge(sub.Record.Id); err != nil {
		sub.service.log.Warn("cannot delete an unfinished submission", "error", err)
	}
}
