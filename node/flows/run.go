package flows

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/overlay"
)

// maxNotices bounds what a flow's user is told.
const maxNotices = 20

// run is one flow in memory. It keeps nothing on disk but results: after a restart it starts from the first step, and
// finds a result with the right key for each task that was done.
type run struct {
	owner *owner.Service
	db    *store.Store
	id    string
	*plan

	// mu is held for each turn, and to read.
	mu     sync.Mutex
	record *wire.JobRecord
	core   *Core
	losses
	// jobs are the steps that have one, and expecting those among them that are kept open for tasks to come.
	jobs      map[*step]bool
	expecting []int32
	decided   []decided
	// caught are guests whose results have yet to be withdrawn.
	caught  []peer.ID
	waiting []chan struct{}
	// withdrew says that results which are no longer wanted may be on their way to the disk.
	withdrew bool
	// started says that the node has.
	started bool
	// count is the tasks that ran when they were last counted.
	count   int
	counted time.Time

	// wanted ends when the flow is cancelled or the node stops.
	wanted context.Context
	cancel context.CancelFunc
	wake   chan struct{}
	inbox  struct {
		sync.Mutex
		news
	}
}

// news is what the owner has reported since the last turn.
type news struct {
	results []*wire.TaskRecord
	ended   []*wire.JobRecord
	lost    []owner.Lost
	caught  []peer.ID
	// waiting are closed once the rest has been acted on.
	waiting []chan struct{}
}

func (r *run) tell(add func(*news)) {
	r.inbox.Lock()
	add(&r.inbox.news)
	r.inbox.Unlock()
	overlay.Signal(r.wake)
}

func (r *run) stepOf(id string) *step {
	_, number, _ := owner.SplitStep(id)
	return r.steps[number]
}

func (r *run) notice(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); len(r.record.Notices) < maxNotices && !slices.Contains(r.record.Notices, text) {
		r.record.Notices = append(r.record.Notices, text)
	}
}

func (r *run) hear() {
	r.inbox.Lock()
	n := r.inbox.news
	r.inbox.news = news{}
	r.inbox.Unlock()
	r.waiting, r.caught = append(r.waiting, n.waiting...), append(r.caught, n.caught...)
	for _, stored := range n.results {
		r.takeResult(stored)
	}
	for _, lost := range n.lost {
		r.takeLoss(lost)
	}
	for _, record := range n.ended {
		r.takeEnd(record)
	}
}

func (r *run) takeResult(stored *wire.TaskRecord) {
	st, position := r.stepOf(stored.Result.Attempt.Job), stored.Result.Attempt.Task
	fed, ok := st.fed[position]
	if !ok || !bytes.Equal(fed.key, stored.Result.Key) {
		return
	}
	st.unfeed(position)
	if r.core.Touch(st.number); st.limits.Retractable() {
		st.fed[position] = fedTask{key: fed.key} // It is taken when the job ends.
		return
	}
	r.finish(Ref{st.number, position}, stored)
}

func (r *run) takeLoss(lost owner.Lost) {
	st := r.stepOf(lost.Job)
	if r.lose(lost.Blobs); r.withdraw(st, lost.Task) {
		r.core.Return(Ref{st.number, lost.Task})
	}
}

func (r *run) takeEnd(record *wire.JobRecord) {
	st := r.stepOf(record.Id)
	st.job = noJob
	delete(r.jobs, st)
	r.core.Touch(st.number)
	for _, text := range record.Notices {
		r.notice("step %s: %s", st.Name, text)
	}
	for position, fed := range st.fed {
		stored, _ := r.owner.Result(st.id, position) // The task then counts as stopped.
		if owner.Counts(r.record, stored) && bytes.Equal(stored.Result.Key, fed.key) && (!record.Cancelled || !succeeded(stored)) {
			st.unfeed(position)
			r.finish(Ref{st.number, position}, stored)
		}
	}
	switch {
	case record.Doomed:
		r.halt(st, "too many of its tasks failed")
	case len(st.fed) > 0:
		r.halt(st, "it was stopped")
	}
}

// settle stores and takes the outcomes that needed no worker. After an error it can be called again.
func (r *run) settle() error {
	var records []*wire.TaskRecord
	for _, d := range r.decided {
		if d.isNew {
			records = append(records, d.record)
		}
	}
	if err := r.owner.Put(records); err != nil {
		return err
	}
	for _, d := range r.decided {
		r.finish(d.Ref, d.record)
	}
	r.decided = nil
	return nil
}

// drain hears all that the owner has decided so far.
func (r *run) drain() {
	r.mu.Unlock()
	r.owner.Flush()
	r.mu.Lock()
	r.hear()
}

// turn does a bounded amount of work, and reports whether more can be done without news.
func (r *run) turn() (more bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.settle(); err != nil {
		return false, err
	}
	if r.hear(); len(r.caught) > 0 {
		if err := r.retract(r.caught, Waiting); err != nil {
			return false, err
		}
		r.caught = nil
	}
	// A task is prepared only once no result of it can be stored behind the run's back.
	for ; r.withdrew; r.drain() {
		r.withdrew = false
	}
	if err := r.settle(); err != nil {
		return false, err
	}
	for _, number := range r.expecting {
		r.core.Touch(number)
	}
	r.expecting = r.expecting[:0]
	// The first to be fed are the first to be offered workers.
	due := r.core.Due()
	slices.SortStableFunc(due, func(a, b int32) int { return cmp.Compare(r.steps[b].urgency, r.steps[a].urgency) })
	for _, number := range due {
		if r.withdrew {
			r.core.Touch(number)
		} else {
			r.advance(r.steps[number])
		}
	}
	for _, waiting := range r.waiting {
		close(waiting)
	}
	r.waiting = nil
	// What a step expects may have changed with these.
	more = len(r.decided) > 0
	err = r.settle()
	return more || r.withdrew || len(r.core.due)+len(r.caught) > 0, err
}

func (r *run) over() bool { return r.core.Over() && len(r.jobs)+len(r.caught) == 0 }

// drive runs the flow until it is over or cancelled, or until ctx ends with the node.
func (r *run) drive(ctx context.Context, trouble func(error)) {
	for r.wanted.Err() == nil {
		more, err := r.turn()
		if r.over() {
			break
		}
		if r.owner.Notify(r.id); err != nil {
			trouble(err)
			overlay.Sleep(r.wanted, time.Second)
		} else if !more {
			select {
			case <-r.wake:
			case <-r.wanted.Done():
			}
		}
	}
	for ctx.Err() == nil {
		err := r.end()
		if err == nil {
			return
		}
		trouble(err)
		overlay.Sleep(ctx, time.Second)
	}
}

// end stops what still runs, and stores how the flow stands.
func (r *run) end() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.jobs) > 0 {
		r.drain()
		for st := range r.jobs {
			r.stop(st)
		}
		r.drain()
	}
	return r.save(time.Now().UnixNano(), r.wanted.Err() != nil)
}

// save stores the flow as having ended.
func (r *run) save(at int64, cancelled bool) error {
	record, end, whole := r.snapshot(), new(wire.FlowEnd), true
	for _, st := range r.steps {
		n := &r.core.steps[st.number]
		end.Steps = append(end.Steps, &wire.StepEnd{Open: n.open, Tasks: r.core.Saved(st.number), Fault: r.faultOf(st)})
		whole = whole && n.done()
	}
	record.FinishedUnixNano, record.Cancelled = at, !whole && cancelled
	record.Flow.Broken = !whole && !record.Cancelled
	err := r.owner.SaveFlow(record, end)
	if err == nil {
		r.record = record
	}
	return err
}

// snapshot is the flow's record with its present counts.
func (r *run) snapshot() *wire.JobRecord {
	record, total := proto.CloneOf(r.record), r.core.total
	record.Done, record.Failed, record.Flow.Reused = int32(total.Done()), int32(total[Failed]), int32(total[Reused])
	return record
}

func (r *run) faultOf(st *step) string {
	if r.core.steps[st.number].broken {
		return st.fault
	}
	return ""
}
