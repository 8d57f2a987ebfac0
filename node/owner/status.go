package owner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	lender "github.com/peergrid/peergrid/node/worker"
)

// ErrStopping means that the node is shutting down.
var ErrStopping = errors.New("the node is stopping")

// Records lists the stored jobs, oldest first. The counts of one that has not ended are in Status.
func (s *Service) Records() (records []*wire.JobRecord, err error) {
	err = store.ScanMessages(s.db, jobsKey, func(r *wire.JobRecord) error {
		records = append(records, r)
		return nil
	})
	slices.SortFunc(records, func(a, b *wire.JobRecord) int {
		if a.Order.After(b.Order) {
			return 1
		}
		return -1
	})
	return records, err
}

// Status is a job as it stands.
type Status struct {
	*wire.JobRecord
	Running int
	// Remaining is the seconds left, if that is known.
	Remaining *float64
	// Changed is closed when there is something new. It is nil once the job has ended.
	Changed <-chan struct{}
}

// Ended reports whether the job has ended, and all its results are on disk.
func (s Status) Ended() bool { return s.GetFinishedUnixNano() != 0 }

// Status describes a job, or fails with store.ErrNotFound.
func (s *Service) Status(id string) (status Status, err error) {
	err = ErrStopping
	s.do(func() {
		j := s.core.jobs[id]
		if j == nil {
			status.JobRecord = new(wire.JobRecord)
			if err = s.db.Load(jobKey(id), status.JobRecord); err != nil || status.Ended() || status.Keeper != nil {
				return
			}
		} else {
			err, status.JobRecord, status.Running = nil, proto.CloneOf(j.Record), j.running+j.unchecked
			status.FinishedUnixNano, status.Cancelled, status.Remaining = 0, false, j.remaining(s.now())
		}
		status.Changed = s.changedLocked(id)
	})
	return status, err
}

func (s *Service) changedLocked(id string) <-chan struct{} {
	if s.changed[id] == nil {
		s.changed[id] = make(chan struct{})
	}
	return s.changed[id]
}

// Await waits for the job to change.
func (s *Service) Await(ctx context.Context, status Status) error {
	select {
	case <-status.Changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ctx.Done():
		return ErrStopping
	}
}

// Spec is the spec that a job runs under. Do not change it.
func (s *Service) Spec(record *wire.JobRecord) (spec *job.Spec, err error) {
	s.do(func() {
		if j := s.core.jobs[record.Id]; j != nil {
			spec = j.Spec
		}
	})
	if spec != nil {
		return spec, nil
	}
	body, err := s.Body(record)
	if err != nil {
		return nil, err
	}
	return SpecOf(record, body)
}

// Result is a task's last stored result, or nil.
func (s *Service) Result(id string, position int32) (*wire.TaskRecord, error) {
	r := new(wire.TaskRecord)
	if err := s.db.Load(taskKey(id, position), r); errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return r, nil
}

// Results visits a job's stored results in task order.
func (s *Service) Results(id string, visit func(*wire.TaskRecord) error) error {
	return store.ScanMessages(s.db, tasksKey(id), visit)
}

// Open reads one of a job's blobs.
func (s *Service) Open(id string, b *wire.Blob) (io.ReadCloser, error) { return s.shelf(id).Open(b) }

// Live is a task that has been with a worker and has no final result.
type Live struct {
	Attempts int32
	// The rest is set while it runs.
	Node    string
	Started time.Time
	Worker  *wire.Contact
	Attempt *wire.Attempt
}

func (t *task) live() Live {
	l := Live{Attempts: t.attempts}
	if try := t.running(); try != nil {
		l.Node, l.Started, l.Worker, l.Attempt = try.worker.name, try.started, try.worker.contact, try.id
		if try.sealed() {
			l.Attempt = nil
		}
	}
	return l
}

// Live describes a job's live tasks, by position.
func (s *Service) Live(id string) map[int32]Live {
	live := map[int32]Live{}
	s.do(func() {
		if j := s.core.jobs[id]; j != nil {
			for position, t := range j.tasks {
				live[position] = t.live()
			}
		}
	})
	return live
}

// Tail reads a running task's output from the given offsets. It waits a little for some.
func (s *Service) Tail(ctx context.Context, l Live, stdout, stderr int64) (*wire.Tailed, error) {
	answer := new(wire.Tailed)
	return answer, s.host.Call(ctx, l.Worker, lender.TailProtocol, &wire.Tail{Attempt: l.Attempt, Stdout: stdout, Stderr: stderr}, answer)
}

// Setbacks says why workers that match a job are being passed over.
func (s *Service) Setbacks(id string) (reasons []string) {
	s.do(func() {
		j := s.core.jobs[id]
		if j == nil {
			return
		}
		reasons = s.core.hindrances(s.now(), j)
		for _, worker := range j.barred(s.now()) {
			reasons = append(reasons, j.bars[worker].reason)
		}
		for _, w := range s.core.workers {
			if w.shutUntil > s.now() {
				reasons = append(reasons, w.name+": cannot be reached")
			}
		}
		if err := s.troubleLocked(); err != nil {
			reasons = append(reasons, "all, since this node cannot take results: "+err.Error())
		}
	})
	return reasons
}

// hindrances says what keeps a job waiting, other than the lack of a worker that matches.
func (c *Core) hindrances(now time.Duration, j *Job) (reasons []string) {
	switch r := j.inside; {
	case j.gang != nil && j.gang.why != "":
		return []string{"the gang has not started: " + j.gang.why}
	case r != nil && r.With == nil:
		return []string{"all, since reservation " + r.Id + " is " + r.Notice}
	case r != nil && c.wall(now).UnixNano() < r.FromUnixNano:
		return []string{"all, until reservation " + r.Id + " begins at " + time.Unix(0, r.FromUnixNano).Format(time.DateTime)}
	case len(j.passed) > 0 && r == nil:
		return []string{fmt.Sprintf("%d, for the job's --optimize or --budget", len(j.passed))}
	case r == nil && j.Spec.QoS == job.Controlled && j.queues[0].waiting() > 0:
		return []string{"any in a grid where controlled and guaranteed work already holds three quarters of the cores"}
	}
	return nil
}
