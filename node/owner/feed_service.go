package owner

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// Step is the job that runs a flow's step.
type Step struct {
	Record *wire.JobRecord
	Spec   *job.Spec
	// Shared are the inputs of every task that lie on the flow's shelf.
	Shared  []*wire.Input
	Secrets []*wire.File
	Urgency float64
	// Keep leaves the outputs on the workers, but for those at the places in Except.
	Keep   bool
	Except []int32
	// Retractable says that a result stands only once the job has ended.
	Retractable bool
	// Pin is an earlier result of the step, if there is one, in whose image the other tasks are to run.
	Pin *wire.Result
}

// OnCommit has f told, in order, of each commit that is on disk. Call it before Start. f must not call the service.
func (s *Service) OnCommit(f func(*Commit)) { s.onCommit = f }

// OnCaught has f told of the workers that have been caught forging results, to withdraw those in flows. Call it before Start.
func (s *Service) OnCaught(f func([]peer.ID) error) { s.onCaught = f }

// AddStep starts a step's job with no task fed. The last job of that id must have been reported as ended.
func (s *Service) AddStep(step Step) error {
	j, err := newBoundedJob(step.Record, step.Spec, step.Shared)
	if err != nil {
		return err
	}
	j.terms.Secrets, j.Urgency = step.Secrets, step.Urgency
	if j.hold(step.Retractable); step.Keep {
		j.KeepOutputs(step.Except...)
	}
	if step.Pin != nil {
		j.pin(step.Pin)
	}
	if err = s.loadWorkers(j); err == nil {
		s.do(func() { s.core.Add(time.Now(), j) })
	}
	return err
}

// Feed is Core's.
func (s *Service) Feed(id string, tasks []*Fed, expecting bool) (taken bool) {
	s.do(func() { taken = s.core.Feed(time.Now(), id, tasks, expecting) })
	return taken
}

// Withdraw is Core's.
func (s *Service) Withdraw(id string, position int32) { s.do(func() { s.core.Withdraw(id, position) }) }

// StopStep ends a step's job now.
func (s *Service) StopStep(id string) { s.do(func() { s.core.Cancel(time.Now(), id) }) }

// Running counts the tasks that have started, for each of the jobs.
func (s *Service) Running(ids ...string) []int {
	counts := make([]int, len(ids))
	s.do(func() {
		for i, id := range ids {
			if j := s.core.jobs[id]; j != nil {
				counts[i] = j.running + j.unchecked
			}
		}
	})
	return counts
}

// Changed gives a channel that is closed when a job changes.
func (s *Service) Changed(id string) (changed <-chan struct{}, err error) {
	err = ErrStopping
	s.do(func() { changed, err = s.changedLocked(id), nil })
	return changed, err
}

// Notify wakes those that wait for a job to change.
func (s *Service) Notify(id string) { s.do(func() { s.notifyLocked(id) }) }

// Put stores results that no worker sent, for tasks that have not been fed.
func (s *Service) Put(results []*wire.TaskRecord) error {
	return s.db.Write(commitOps(&Commit{Results: results})...)
}

// Batch adds blobs to a job's shelf.
func (s *Service) Batch(id string) *store.Batch { return s.shelf(id).Batch() }

// Secrets reads those of a job that has not ended.
func (s *Service) Secrets(record *wire.JobRecord) ([]*wire.File, error) {
	if !record.Secrets || record.FinishedUnixNano != 0 {
		return nil, nil
	}
	return s.loadSecrets(record.Id)
}

func endKey(flow string) string { return dataKey(flow) + "end" }

// SaveFlow stores a flow's record and, if it has ended, how its steps stood.
func (s *Service) SaveFlow(record *wire.JobRecord, end *wire.FlowEnd) error {
	if end == nil {
		return s.announce(record, s.db.Write(recordOp(record)))
	}
	err := s.announce(record, s.db.Write(store.Op{Key: endKey(record.Id), Value: wire.Marshal(end)}, recordOp(record)))
	if err == nil && record.Secrets {
		err = s.wipeSecrets(record.Id)
	}
	return err
}

// FlowEnd reads how the steps of a flow stood when it last ended.
func (s *Service) FlowEnd(id string) (*wire.FlowEnd, error) {
	end := new(wire.FlowEnd)
	return end, s.db.Load(endKey(id), end)
}
