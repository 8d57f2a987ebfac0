package owner

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/ledger"
	"github.com/peergrid/peergrid/overlay"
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
func tasksKey(id string) string { return dataKey(id) + "t/" }
func givenKey(id string) string { return dataKey(id) + "w/" }

// dataKey of a step lies under its flow's.
func dataKey(id string) string {
	if flow, _, ok := SplitStep(id); ok {
		return "data/" + flow + "/s" + id[len(flow):] + "/"
	}
	return "data/" + id + "/"
}

func taskKey(id string, position int32) string { return fmt.Sprintf("%s%08x", tasksKey(id), position) }

// shelf finds a job's shelf by the job's id, and a checkpoint's by that, a slash and more. Steps share their flow's.
func (s *Service) shelf(name string) store.Shelf {
	id, checkpoint, _ := strings.Cut(name, "/")
	flow := flowOf(id)
	if checkpoint != "" {
		checkpoint = id[len(flow):] + checkpoint
	}
	return s.db.Shelf(filepath.Join(s.dir, "jobs", flow, checkpoint), dataKey(flow)+"b"+checkpoint+"/")
}

// Shelf finds the shelf that one of the owner's grants names.
func (s *Service) Shelf(name string) (overlay.Shelf, bool) {
	name, ok := strings.CutPrefix(name, jobShelf)
	if !ok {
		return overlay.Shelf{}, false
	}
	return s.lentShelf(name), true
}

// tidy deletes what a commit has made obsolete.
func (s *Service) tidy(c *Commit) {
	var err error
	for _, name := range c.Retired {
		err = errors.Join(err, s.shelf(name).Remove())
	}
	for _, j := range c.Ended {
		if !j.held {
			err = errors.Join(err, s.shelf(j.Record.Id).Sweep())
		}
		if j.Record.Secrets {
			err = errors.Join(err, s.wipeSecrets(j.Record.Id))
		}
	}
	if err != nil {
		s.log.Warn("cannot delete what is no longer needed", "error", err)
	}
}

func recordOp(r *wire.JobRecord) store.Op { return store.Op{Key: jobKey(r.Id), Value: wire.Marshal(r)} }

func commitOps(c *Commit) []store.Op {
	// If a large commit is cut short, a bill without its result stays within the budget.
	ops := billOps(c)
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
		if !j.held {
			ops = append(ops, recordOp(j.Record))
		}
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
	busy := false
	for _, record := range records {
		if record.FinishedUnixNano != 0 && record.Secrets {
			// The node may have died just as the job ended.
			if err := s.wipeSecrets(record.Id); err != nil {
				return err
			}
		}
		going := record.FinishedUnixNano == 0 && record.Keeper == nil
		if busy = busy || going; going && record.Flow == nil {
			j, err := s.load(record)
			if err != nil {
				return fmt.Errorf("loading job %s: %w", record.Id, err)
			}
			s.core.Add(time.Now(), j)
		}
	}
	return store.ScanMessages(s.db, workersKey, func(c *wire.Contact) error {
		if !busy {
			s.core.remember(c.Peer(), nil)
		} else {
			s.core.Recover(c)
		}
		return nil
	})
}

// Body reads what was submitted.
func (s *Service) Body(record *wire.JobRecord) (*wire.JobBody, error) {
	data, err := s.shelf(record.Id).Read(record.Body)
	body := new(wire.JobBody)
	return body, errors.Join(err, proto.Unmarshal(data, body))
}

func (s *Service) load(record *wire.JobRecord) (*Job, error) {
	body, err := s.Body(record)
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
	if record.Secrets {
		if j.terms.Secrets, err = s.loadSecrets(record.Id); err != nil {
			return nil, err
		}
	}
	return j, errors.Join(s.Results(record.Id, func(r *wire.TaskRecord) error { j.Restore(r); return nil }), s.loadWorkers(j))
}

func (s *Service) loadWorkers(j *Job) error {
	return errors.Join(
		s.db.Scan(givenKey(j.Record.Id), func(_ string, id []byte) error { j.Workers = append(j.Workers, peer.ID(id)); return nil }),
		ledger.Bills(s.db, j.Record.Id, func(a *wire.Account) error { j.RestoreAccount(a); return nil }))
}

func (s *Service) purge(id string) error {
	if err := errors.Join(s.wipeSecrets(id), s.shelf(id).Remove(), s.db.DeleteAll(dataKey(id))); err != nil {
		return err
	}
	return s.db.Write(store.Op{Key: trashKey + id})
}

// billOps stores a commit's accounts, and what has been seen of their workers.
func billOps(c *Commit) (ops []store.Op) {
	for _, a := range c.Accounts {
		ops = append(ops, ledger.BillOp(a))
	}
	for _, o := range c.Observed {
		ops = append(ops, store.Op{Key: seenKey + string(o.Node), Value: wire.Marshal(o)})
	}
	return ops
}
