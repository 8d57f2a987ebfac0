package flows

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job/flow"
	"github.com/peergrid/peergrid/node/owner"
)

// readLife is how long a flow that has ended stays in memory after it was read. Its steps tend to be read one after another.
const readLife = 5 * time.Second

// Service is the owner, with flows among its jobs. Its methods take the id of a job, of a flow, or, to read, of a flow's step.
type Service struct {
	*owner.Service
	db       *store.Store
	versions *wire.Versions
	// ad is the node's own, as a worker.
	ad    func() *wire.Ad
	log   *slog.Logger
	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	// editing makes retries, removals and the reading of an ended flow take turns.
	editing sync.Mutex

	// The owner's lock may be held when mu is taken.
	mu   sync.Mutex
	runs map[string]*run
	// read is the ended flow that was last read.
	read   *run
	forget *time.Timer
}

// New loads the flows that have not ended, and feeds the owner the tasks that workers may still have.
// Call it before the owner starts.
func New(o *owner.Service, db *store.Store, versions *wire.Versions, ad func() *wire.Ad, log *slog.Logger) (*Service, error) {
	s := &Service{Service: o, db: db, versions: versions, ad: ad, log: log, runs: map[string]*run{}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.forget = time.AfterFunc(readLife, func() { s.remember(nil) })
	o.OnCommit(s.committed)
	o.OnCaught(s.retract)
	o.OnLost(func(lost owner.Lost) { s.tell(lost.Job, func(n *news) { n.lost = append(n.lost, lost) }) })
	records, err := o.Records()
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		if record.Flow == nil || record.FinishedUnixNano != 0 || record.Keeper != nil {
			continue
		}
		r, err := s.load(record)
		if err != nil {
			return nil, fmt.Errorf("loading flow %s: %w", record.Id, err)
		}
		s.replay(r)
	}
	return s, nil
}

// replay takes a run as far as the stored results go.
func (s *Service) replay(r *run) {
	s.mu.Lock()
	s.runs[r.id] = r
	s.mu.Unlock()
	for {
		if more, err := r.turn(); !more || err != nil {
			return // The run meets an error again, and reports it.
		}
	}
}

// Start starts the owner, and goes on with the flows.
func (s *Service) Start() {
	s.Service.Start()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runs {
		s.startLocked(r)
	}
}

// Close stops the flows, which go on at the next start, and the owner.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.Service.Close()
	s.tasks.Wait()
	s.forget.Stop()
}

func (s *Service) start(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startLocked(r)
}

func (s *Service) startLocked(r *run) {
	id := r.id
	if s.ctx.Err() != nil {
		return
	}
	s.runs[id] = r
	s.tasks.Go(func() {
		r.started = true
		defer r.cancel()
		r.drive(s.ctx, func(err error) { s.log.Warn("a flow is held up", "flow", id, "error", err) })
		if s.ctx.Err() != nil {
			return
		}
		s.mu.Lock()
		// A retry may have begun already.
		if s.runs[id] == r {
			delete(s.runs, id)
			s.read = r
			s.forget.Reset(readLife)
		}
		s.mu.Unlock()
		if err := s.retractLate(r); err != nil {
			s.log.Warn("cannot withdraw results from a flow", "flow", id, "error", err)
		}
		s.Notify(id)
	})
}

func (s *Service) remember(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.read = r; r != nil {
		s.forget.Reset(readLife)
	}
}

// running finds the flow that an id belongs to, if it has not ended.
func (s *Service) running(id string) *run {
	id, _, _ = owner.SplitStep(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs[id]
}

// tell gives news to the flow that an id belongs to, and reports whether that was still running.
func (s *Service) tell(id string, add func(*news)) bool {
	id, _, _ = owner.SplitStep(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.runs[id]
	if r != nil {
		r.tell(add)
	}
	return r != nil
}

func (s *Service) committed(c *owner.Commit) {
	for _, stored := range c.Results {
		if stored.Final {
			s.tell(stored.Result.Attempt.Job, func(n *news) { n.results = append(n.results, stored) })
		}
	}
	for _, j := range c.Ended {
		s.tell(j.Record.Id, func(n *news) { n.ended = append(n.ended, j.Record) })
	}
}

func (s *Service) newRun(record *wire.JobRecord, p *plan) *run {
	r := &run{
		owner: s.Service, db: s.db, id: record.Id, plan: p, record: record, core: NewCore(p.shapes), jobs: map[*step]bool{}, wake: make(chan struct{}, 1),
		losses: losses{gone: map[copyKey]bool{}, remade: map[string]*wire.Blob{}},
	}
	if record.FinishedUnixNano != 0 {
		return r
	}
	r.wanted, r.cancel = context.WithCancel(s.ctx)
	record.Tasks = 0
	for _, st := range p.steps {
		record.Tasks, record.Flow.Guests = record.Tasks+int32(st.planned), record.Flow.Guests || st.limits.Retractable()
	}
	return r
}

// load reads a flow. One that has not ended starts from its first step.
func (s *Service) load(record *wire.JobRecord) (*run, error) {
	body, err := s.Body(record)
	if err != nil {
		return nil, err
	}
	f, err := flow.Decode(body.Spec)
	if err != nil {
		return nil, err
	}
	secrets, err := s.Secrets(record)
	if err != nil {
		return nil, err
	}
	p, err := newPlan(record, f, body.Inputs, secrets)
	if err != nil {
		return nil, err
	}
	r := s.newRun(record, p)
	if record.FinishedUnixNano == 0 || record.Keeper != nil {
		return r, nil
	}
	end, err := s.FlowEnd(record.Id)
	for i, stood := range end.Steps {
		r.steps[i].fault = stood.Fault
		r.core.Restore(int32(i), stood.Open, stood.Fault != "", stood.Tasks)
	}
	return r, err
}

// find gives the flow that an id belongs to, ended or not.
func (s *Service) find(id string) (*run, error) {
	if r := s.inMemory(id); r != nil {
		return r, nil
	}
	s.editing.Lock()
	defer s.editing.Unlock()
	return s.findEditing(id)
}

func (s *Service) inMemory(id string) *run {
	id, _, _ = owner.SplitStep(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runs[id] == nil && s.read != nil && s.read.id == id {
		s.forget.Reset(readLife)
		return s.read
	}
	return s.runs[id]
}

func (s *Service) findEditing(id string) (*run, error) {
	if r := s.inMemory(id); r != nil {
		return r, nil
	}
	id, _, _ = owner.SplitStep(id)
	status, err := s.Service.Status(id)
	switch {
	case err != nil:
		return nil, err
	case status.Flow == nil || status.Keeper != nil:
		return nil, store.ErrNotFound
	case !status.Ended():
		return nil, owner.ErrStopping
	}
	r, err := s.load(status.JobRecord)
	if err == nil {
		s.remember(r)
	}
	return r, err
}

// Cancel ends a job or a flow, and returns once that is on disk.
func (s *Service) Cancel(ctx context.Context, id string) (owner.Status, error) {
	status, err := s.Status(id)
	if err != nil || status.Flow == nil {
		return s.Service.Cancel(ctx, id)
	}
	for round := status.Round; err == nil && !status.Ended() && status.Round == round; {
		// A flow that is being submitted or retried is on disk just before it runs.
		if r := s.running(id); r != nil {
			r.cancel()
		}
		if err = s.Await(ctx, status); err == nil {
			status, err = s.Status(id)
		}
	}
	return status, err
}

// Retry runs again what did not succeed. In a flow, the limits are for the step that the id names, or else for the steps
// that failed, or if none did, for all that are not done.
func (s *Service) Retry(id string, limits []byte) error {
	s.editing.Lock()
	defer s.editing.Unlock()
	flowID, named, isStep := owner.SplitStep(id)
	status, err := s.Status(flowID)
	switch {
	case err != nil || status.Flow == nil:
		return s.Service.Retry(id, limits)
	case !status.Ended():
		return owner.ErrNotEnded
	case !status.Flow.Broken && !status.Cancelled:
		return nil
	case status.Secrets:
		return owner.ErrSecretsGone
	}
	old, err := s.findEditing(id)
	if err != nil {
		return err
	}
	record, changed := status.JobRecord, old.troubled()
	if isStep {
		changed = old.steps[named : named+1]
	}
	if record.Flow.Limits == nil {
		record.Flow.Limits = map[int32][]byte{}
	}
	for _, st := range changed {
		if len(limits) == 0 {
			break
		}
		if record.Flow.Limits[st.number], err = owner.ChangeLimits(st.limits, limits); err != nil {
			return err
		}
	}
	record.Round, record.FinishedUnixNano, record.Cancelled, record.Flow.Broken = record.Round+1, 0, false, false
	r, err := s.load(record)
	if err != nil {
		return err
	}
	if err = s.checkNeeds(r); err == nil {
		err = s.SaveFlow(record, nil)
	}
	if err != nil {
		r.cancel()
		return err
	}
	s.remember(nil)
	r.started = true
	s.replay(r)
	s.start(r)
	return nil
}

// troubled lists the steps that failed, or if none did, those that are not done.
func (r *run) troubled() []*step {
	var failed, rest []*step
	for _, st := range r.steps {
		if n := &r.core.steps[st.number]; n.broken || n.counts[Failed] > 0 {
			failed = append(failed, st)
		} else if !n.done() {
			rest = append(rest, st)
		}
	}
	if len(failed) > 0 {
		return failed
	}
	return rest
}

// Remove deletes a job or a flow that has ended, and has the workers drop the flow's files.
func (s *Service) Remove(id string) error {
	s.editing.Lock()
	defer s.editing.Unlock()
	status, err := s.Status(id)
	if err != nil || status.Flow == nil || status.Keeper != nil {
		return s.Service.Remove(id)
	}
	if !status.Ended() {
		return owner.ErrNotEnded
	}
	defer s.remember(nil)
	if err := s.unlist(id); err != nil {
		return err
	}
	return s.Service.Remove(id)
}
