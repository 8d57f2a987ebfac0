package owner

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/trust"
)

// convict takes from every job all that rests on a worker that forged the result of a task, and returns the notice of it.
func (c *Core) convict(j *Job, t *task, a *account) string {
	j.blamed = append(j.blamed, a)
	notice := j.notice(fmt.Sprintf("%s forged the result of task %d; it gets no more work, and its unchecked results are made again",
		a.name, j.Spec.Index(int(t.position))))
	if a.rank == trust.Proven {
		j.notice("when this job ends, results of earlier jobs that rest on a guest who was caught are withdrawn; 'peergrid jobs' then shows those jobs as failed")
	}
	for _, other := range c.verified {
		if its := other.accounts[a.id]; its != nil && !other.ended {
			c.expel(other, its)
		}
	}
	return notice
}

// expel has all the tasks run again that a worker holds, or whose results rest on it.
func (c *Core) expel(j *Job, a *account) {
	if w := c.workers[a.id]; w != nil {
		for _, t := range w.sortedTries() {
			if t.job == j {
				c.settleNow(w, t.id)
				c.requeue(t)
			}
		}
		// New identities come cheap, so its link must not be kept for long.
		if len(w.tries) == 0 {
			w.ticks = idleTicks
		}
	}
	unchecked := a.dossier.Drain()
	j.unchecked, j.open = j.unchecked-len(unchecked), j.open-len(a.dossier.Open)
	for _, t := range append(unchecked, a.dossier.Open...) {
		j.involve(j.claim(t.position), 0)
		t.votes, t.first, t.unchecked, t.next = nil, nil, false, queueKind{}
		if c.note(j, t, ""); len(t.tries) == 0 {
			c.list(j.enqueue(t))
		}
	}
	attempts := map[int32]int32{}
	for _, position := range a.paired {
		p := j.pairs[position]
		if !slices.Contains(p.backers, a) {
			continue
		}
		// It stands for as long as one of those who agreed on it does.
		if p.backers = slices.DeleteFunc(p.backers, func(other *account) bool { return other == a }); len(p.backers) > 0 {
			j.pairs[position] = p
		} else if delete(j.pairs, position); j.isSettled(position) {
			a.backed, attempts[position] = append(a.backed, position), p.attempts
		}
	}
	var notice string
	if slices.Sort(a.backed); len(a.backed) > 0 {
		notice = j.notice(fmt.Sprintf("results that rested on %s may have been shown or saved already, and are made again: %s. "+
			"Once the job has ended, 'peergrid logs' and 'peergrid get' give the new ones", a.name, taskList(j.Spec, a.backed)))
	}
	for _, position := range a.backed {
		t := &task{position: position, attempts: attempts[position]}
		j.settled[position/64] &^= 1 << (position % 64)
		j.tasks[position] = t
		j.Record.Done--
		c.note(j, t, notice)
		c.list(j.enqueue(t))
	}
	a.dossier.Open, a.backed, a.paired, j.unsettled = nil, nil, nil, true
	j.roll = slices.DeleteFunc(j.roll, func(other *account) bool { return other == a })
	a.expelled = true
}

// taskList names the first of some tasks.
func taskList(spec *job.Spec, positions []int32) string {
	const most = 20
	var names []string
	for _, position := range positions[:min(len(positions), most)] {
		names = append(names, fmt.Sprint(spec.Index(int(position))))
	}
	switch list := strings.Join(names, ", "); {
	case len(positions) == 1:
		return "task " + list
	case len(positions) > most:
		return fmt.Sprintf("tasks %s and %d more", list, len(positions)-most)
	default:
		return "tasks " + list
	}
}

// retractLoop withdraws from jobs that have ended the results that rest on workers caught since. It waits for the end of the job
// in which one was caught, since that may yet turn out not to be reproducible.
func (s *Service) retractLoop() {
	wake := make(chan struct{}, 1)
	s.do(func() { s.core.convicted = func() { overlay.Signal(wake) } })
	for {
		if err := s.retract(s.core.opinions.Caught()); err != nil && !errors.Is(err, ErrStopping) {
			s.log.Warn("cannot withdraw the results of workers that were caught", "error", err)
		}
		select {
		case <-s.ctx.Done():
			return
		case <-wake:
		}
	}
}

func (s *Service) retract(caught []peer.ID) error {
	if len(caught) == 0 {
		return nil
	}
	if err := s.onCaught(caught); err != nil {
		s.log.Warn("cannot withdraw results from a flow", "error", err)
	}
	s.editing.Lock()
	defer s.editing.Unlock()
	records, err := s.Records()
	for _, record := range records {
		if err == nil && record.FinishedUnixNano != 0 && record.Keeper == nil {
			err = s.retractFrom(record, caught)
		}
	}
	return err
}

// retractFrom turns the results into failures, which a retry runs again.
func (s *Service) retractFrom(record *wire.JobRecord, caught []peer.ID) error {
	isCaught := func(id []byte) bool { return slices.Contains(caught, peer.ID(id)) }
	given := false
	err := s.db.Scan(givenKey(record.Id), func(_ string, id []byte) error {
		given = given || isCaught(id)
		return nil
	})
	if err != nil || !given {
		return err
	}
	var ops []store.Op
	var positions []int32
	err = store.ScanMessages(s.db, tasksKey(record.Id), func(r *wire.TaskRecord) error {
		backers := r.Check.GetBackers()
		if id := r.Result.Attempt; r.Final && len(backers) > 0 && len(slices.DeleteFunc(backers, isCaught)) == 0 {
			id.Round, r.Check = record.Round, nil
			r.Result = &wire.Result{Attempt: id, Outcome: wire.Outcome_OUTCOME_FAILED, Reason: "withdrawn: it rested on a guest that was later caught forging results"}
			ops, positions = append(ops, store.Op{Key: taskKey(record.Id, id.Task), Value: wire.Marshal(r)}), append(positions, id.Task)
		}
		return nil
	})
	if err != nil || len(ops) == 0 {
		return err
	}
	spec, err := s.Spec(record)
	if err != nil {
		return err
	}
	notice := fmt.Sprintf("a guest was later caught forging results, so those of %s in job %s are withdrawn; 'peergrid retry %[2]s' makes them again",
		taskList(spec, positions), record.Id)
	s.log.Warn(notice)
	record.Done, record.Failed, record.Notices = record.Done-int32(len(ops)), record.Failed+int32(len(ops)), append(record.Notices, notice)
	return s.db.Write(append(ops, recordOp(record))...)
}
