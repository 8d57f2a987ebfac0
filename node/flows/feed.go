package flows

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/owner"
)

const (
	// chunk is how many of a step's tasks are prepared before anything else has its turn.
	chunk = 500
	// window bounds the memory of the tasks that a step has with the owner, each of which takes taskBytes besides its files.
	window, taskBytes = 16 << 20, 512
)

// jobState is where a step's job stands.
type jobState int

const (
	noJob jobState = iota
	liveJob
	// endingJob takes no more tasks, and its end has yet to be reported.
	endingJob
)

// progress is what a run keeps while it feeds a step.
type progress struct {
	job jobState
	// common and earlier are made when a task needs them, and dropped when the step has nothing to do.
	common  *common
	earlier *earlier
	// fed has the tasks that are with the owner, and load is their weight.
	fed  map[int32]fedTask
	load int
	// before has the results of the tasks that are being made again, and remakes counts how often each has been.
	before  map[int32]*wire.Result
	remakes map[int32]int
	// fickle says that its outputs keep being lost.
	fickle bool
	pin    *wire.Result
	// lastResult is when it last had one.
	lastResult int64
}

type fedTask struct {
	key    []byte
	weight int
}

// unfeed forgets that a task is with the owner.
func (st *step) unfeed(position int32) {
	st.load -= st.fed[position].weight
	delete(st.fed, position)
}

// decided is a task whose outcome no worker has to tell. Its record, if it has a new one, is stored first.
type decided struct {
	Ref
	record *wire.TaskRecord
	isNew  bool
}

func (r *run) attempt(st *step, position, number int32) *wire.Attempt {
	return &wire.Attempt{Job: st.id, Round: r.record.Round, Task: position, Number: number}
}

// advance opens a step if it is time, and feeds the owner some of the tasks that are ready.
func (r *run) advance(st *step) {
	if r.core.Openable(st.number) {
		r.open(st)
	}
	if st.job == endingJob {
		return
	}
	var tasks []*owner.Fed
	for n := 0; st.load < window && r.wanted.Err() == nil; n++ {
		if n == chunk {
			r.core.Touch(st.number)
			break
		}
		ref, ok := r.core.Next(st.number)
		if !ok {
			break
		}
		if err := r.ready(st); err != nil {
			r.halt(st, err.Error())
			return
		}
		if fed := r.prepare(st, ref); fed != nil {
			tasks = append(tasks, fed)
		}
	}
	if st.job == noJob && len(tasks) > 0 {
		if err := r.addJob(st); err != nil {
			r.halt(st, err.Error())
			return
		}
	}
	if st.job == noJob && st.common == nil {
		return // It has nothing to keep open, and a long chain is not walked for each of its steps.
	}
	expecting := r.core.Expects(st.number)
	if st.job == liveJob && !r.owner.Feed(st.id, tasks, expecting) {
		st.job = endingJob
		for _, t := range tasks {
			st.unfeed(t.Position)
			r.core.Return(Ref{st.number, t.Position})
		}
	}
	if expecting && st.job == liveJob {
		r.expecting = append(r.expecting, st.number)
	} else if !expecting && st.job == noJob {
		st.common, st.earlier = nil, nil
	}
}

func (r *run) open(st *step) {
	st.fault = ""
	err := r.bind(st)
	if err == nil && int(r.record.Tasks)-st.planned+st.spec.Count() > job.MaxTasks {
		st.spec, err = nil, fmt.Errorf("with its tasks, the flow would have more than %d", job.MaxTasks)
	}
	if err != nil {
		r.halt(st, err.Error())
		return
	}
	r.record.Tasks += int32(st.spec.Count() - st.planned)
	r.core.Open(st.number, st.spec.Count())
}

// halt fails a step as a whole.
func (r *run) halt(st *step, fault string) {
	st.fault = strings.ToValidUTF8(fault, "?")
	r.stop(st)
	r.core.Break(st.number)
	r.undo()
}

// ready makes what the step's tasks have in common.
func (r *run) ready(st *step) (err error) {
	if st.fed == nil {
		st.fed, st.before, st.remakes = map[int32]fedTask{}, map[int32]*wire.Result{}, map[int32]int{}
	}
	if st.common == nil {
		st.common, err = r.gather(st)
	}
	if err == nil && st.earlier == nil {
		st.earlier, err = r.findEarlier(st)
	}
	return err
}

func (r *run) addJob(st *step) error {
	err := r.owner.AddStep(owner.Step{
		Record: r.stepRecord(st), Spec: st.limited(st.spec), Shared: st.common.shared, Secrets: st.secrets, Urgency: st.urgency,
		Keep: st.stays() && !st.fickle, Except: st.home, Retractable: st.limits.Retractable(), Pin: st.pin,
	})
	if err == nil {
		st.job, r.jobs[st] = liveJob, true
	}
	return err
}

// prepare gives a task for the owner to run, unless it has a result already or has to wait for a lost input.
func (r *run) prepare(st *step, ref Ref) *owner.Fed {
	fed := &owner.Fed{Position: ref.Task}
	stored, err := r.owner.Result(st.id, ref.Task)
	remaking := r.core.Remaking(ref)
	if remaking && st.before[ref.Task] == nil && stored != nil {
		st.before[ref.Task] = stored.Result
	}
	t, bad := r.take(st, ref.Task)
	var indexed bool
	if err = cmp.Or(err, bad); err == nil {
		fed.Key, indexed, err = r.keyOf(st, ref.Task, t)
	}
	if err != nil {
		reason := strings.ToValidUTF8(err.Error()[:min(len(err.Error()), wire.MaxReason)], "?")
		result := &wire.Result{Attempt: r.attempt(st, ref.Task, 0), Outcome: wire.Outcome_OUTCOME_FAULT, Reason: reason}
		r.decided = append(r.decided, decided{ref, &wire.TaskRecord{Result: result, Final: true}, true})
		return nil
	}
	if !bytes.Equal(stored.GetResult().GetKey(), fed.Key) {
		stored = nil
	}
	counts := owner.Counts(r.record, stored)
	switch {
	case remaking && counts:
		fed.Attempts, stored, counts = max(stored.Attempts, stored.Result.Attempt.Number), nil, false
	case remaking:
	// A result that could be retracted goes back to the owner, whose checks it may not have passed yet.
	case counts && (!st.limits.Retractable() || !succeeded(stored) || stored.Reused != ""):
		r.decided = append(r.decided, decided{ref, stored, false})
		return nil
	case !counts:
		if found := r.reuse(st, ref.Task, fed.Key); found != nil {
			r.decided = append(r.decided, decided{ref, found, true})
			return nil
		}
	}
	if makers := slices.Concat(r.makers(t.members), r.makers(st.common.gathered)); len(makers) > 0 {
		r.core.Await(ref, makers)
		return nil
	}
	fed.Inputs, fed.Ports, fed.NoIndex, fed.Stored = slices.Concat(st.common.files, t.files), t.ports, !indexed, stored
	r.update(fed.Inputs)
	weight := taskBytes + 8*len(fed.Inputs) + 2*listSize(t.files)
	if counts {
		weight = 0 // No new result need come for it.
	}
	st.fed[ref.Task], st.load = fedTask{fed.Key, weight}, st.load+weight
	return fed
}

// finish takes a task's final result, which is on disk.
func (r *run) finish(ref Ref, stored *wire.TaskRecord) {
	if !r.core.IsOut(ref) {
		return
	}
	st, result := r.steps[ref.Step], stored.Result
	state, same := Failed, false
	if succeeded(stored) {
		if state = Done; stored.Reused != "" {
			state = Reused
		} else if st.pin == nil && result.Image != "" {
			st.pin = &wire.Result{Outcome: result.Outcome, Image: result.Image}
		}
	}
	if before := st.before[ref.Task]; before != nil && state == Done && r.core.Remaking(ref) {
		r.found(result.Outputs)
		st.remakes[ref.Task]++
		same, st.fickle = bytes.Equal(digestFiles(before.Outputs), digestFiles(result.Outputs)), st.fickle || st.remakes[ref.Task] >= maxRemakes
		if r.notice("files that steps pass on were lost with a worker, and the tasks that wrote them ran again"); !same {
			r.notice("some came out differently the second time, so the tasks that had used the first ran again too")
		}
	}
	delete(st.before, ref.Task)
	st.lastResult = time.Now().UnixNano()
	r.core.Finish(ref, state, same)
	r.undo()
}

// undo takes back from the owner what the core no longer wants.
func (r *run) undo() {
	effects := r.core.Effects()
	for _, ref := range effects.Withdraw {
		r.withdraw(r.steps[ref.Step], ref.Task)
	}
	for _, closed := range effects.Closed {
		st := r.steps[closed.Step]
		r.stop(st)
		r.record.Tasks -= closed.Task - int32(st.planned)
		st.spec, st.common, st.fault = nil, nil, ""
	}
}

// withdraw takes a task back from the owner, and reports whether it had it.
func (r *run) withdraw(st *step, position int32) bool {
	if _, fed := st.fed[position]; !fed {
		return false
	}
	// The checks of a job's results are bound up with each other, so such a job starts over from what it has stored.
	if st.unfeed(position); st.limits.Verifies() {
		r.stop(st)
	} else {
		r.owner.Withdraw(st.id, position)
	}
	r.core.Touch(st.number)
	r.withdrew = true
	return true
}

// stop ends a step's job, and puts its tasks back in the queue.
func (r *run) stop(st *step) {
	if st.job == liveJob {
		r.owner.StopStep(st.id)
		st.job, r.withdrew = endingJob, true
	}
	for position := range st.fed {
		if st.unfeed(position); r.core.IsOut(Ref{st.number, position}) {
			r.core.Return(Ref{st.number, position})
		}
	}
}
