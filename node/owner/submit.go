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

// maxInputs bounds a job's input files, and maxTermsBytes the list of those that every task gets.
const maxInputs, maxTermsBytes = 2_000_000, 32 << 20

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
	record := &wire.JobRecord{Id: wire.NewID(rand.IntN, idLength), Name: spec.Name, Command: spec.Summary(), Tasks: int32(spec.Count())}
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
		if err := sub.mark(); err != nil {
			return err
		}
		if file.Blob, err = sub.batch.Add(content, size, nil); err != nil {
			return err
		}
	}
	sub.body.Inputs = append(sub.body.Inputs, &wire.Input{File: file, Tasks: tasks})
	return nil
}

func (sub *Submission) mark() error {
	if sub.marked {
		return nil
	}
	sub.marked = true
	return sub.service.db.Write(store.Op{Key: trashKey + sub.Record.Id, Value: []byte{}})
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
	j, err := NewJob(sub.Record, sub.spec, sub.body.Inputs)
	if err == nil && proto.Size(j.terms) > maxTermsBytes {
		err = fmt.Errorf("%d files for every task are too many: pack them with tar", len(j.terms.Inputs))
	}
	if err != nil {
		return &BadJobError{err}
	}
	if j.terms.Secrets, sub.Record.Secrets = sub.secrets, len(sub.secrets) > 0; sub.Record.Secrets {
		if err := sub.saveSecrets(); err != nil {
			return err
		}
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
	if _, err := sub.service.db.Get(jobKey(id)); !wire.ValidJobID(id) || len(id) != idLength || !errors.Is(err, store.ErrNotFound) {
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
