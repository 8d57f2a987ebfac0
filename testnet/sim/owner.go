package sim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// syncTime is half of a write to the disk. A crash in the first half loses the write, and one in the second only the news of it.
const syncTime = 500 * time.Microsecond

const ownerDial = 3 * time.Second

// jobStore is what an owner has on its disk.
type jobStore struct {
	// open holds the jobs that have not ended, by their index in the plan.
	open    map[int]*storedJob
	workers map[peer.ID]*wire.Contact
}

type storedJob struct {
	spec    *job.Spec
	results map[int32]*wire.TaskRecord
	// places says where each final one is among the run's.
	places map[int32]int
	final  int
	given  []peer.ID
}

// submitter drives an owner's core.
type submitter struct {
	*owner.Core
	life  *life
	lines map[peer.ID]*line
	// ticked is the time of the last tick, made or skipped.
	ticked  time.Duration
	ticking *timer
	writing bool
}

// line is the connection to one worker, over one link after another.
type line struct{ link *end }

func jobID(index int) string { return strconv.Itoa(index) }
func jobIndex(id string) int { return must(strconv.Atoi(id)) }

func (w *world) load(index int, stored *storedJob) *owner.Job {
	j := must(owner.NewJob(&wire.JobRecord{Id: jobID(index), SubmittedUnixNano: wall(w.formed + w.plan.Jobs[index].At).UnixNano(), Tasks: int32(w.plan.Jobs[index].Tasks)}, stored.spec, nil))
	for _, position := range sortedKeys(stored.results) {
		j.Restore(stored.results[position])
	}
	j.Workers, j.Urgency = slices.Clone(stored.given), w.urgency(index)
	return j
}

// startOwner is put off until a node has to do with a job, since most never do.
func (l *life) startOwner() *submitter {
	if l.owner != nil {
		return l.owner
	}
	o := &submitter{Core: owner.NewCore(l.id, l.startOpinions(), nil), life: l, lines: map[peer.ID]*line{}, ticked: l.now}
	l.owner, o.ticking, o.NoCopies = o, l.newTimer(o.tick), l.plan.Policy.NoCopies
	o.SetClock(l.now, wall(l.now))
	o.do(func() {
		for _, index := range sortedKeys(l.jobs.open) {
			o.Add(wall(l.now), l.load(index, l.jobs.open[index]))
		}
		if len(l.jobs.open) == 0 {
			l.jobs = jobStore{map[int]*storedJob{}, map[peer.ID]*wire.Contact{}}
		}
		for _, id := range sortedKeys(l.jobs.workers) {
			o.Recover(l.jobs.workers[id])
		}
		o.Joined(l.now)
	})
	return o
}

// submit hands a job to its owner, which has it on disk before it says so.
func (w *world) submit(index int) {
	j := w.plan.Jobs[index]
	m := w.machines[j.Owner]
	if l := m.life; l == nil || l.pauses > 0 {
		if m.unsubmitted = append(m.unsubmitted, index); l != nil {
			l.after(0, l.submitHeld)
		}
		return
	}
	spec := &job.Spec{Limits: j.Limits, Command: []string{"sleep", strconv.FormatFloat(j.Run.Seconds(), 'f', 3, 64)}, Array: &job.Range{First: 1, Last: int64(j.Tasks)}}
	gangUp(spec, j)
	if w.err = cmp.Or(w.err, spec.Validate()); w.err != nil || m.life.refuses(index, spec) {
		return
	}
	o, stored := m.life.startOwner(), &storedJob{spec: spec, results: map[int32]*wire.TaskRecord{}, places: map[int32]int{}}
	m.jobs.open[index] = stored
	o.do(func() { o.Add(wall(w.now), w.load(index, stored)) })
}

func (l *life) submitHeld() {
	held := l.unsubmitted
	l.unsubmitted = nil
	for _, index := range held {
		l.submit(index)
	}
}

// skipTo accounts for the ticks up to a time, which would only have counted.
func (o *submitter) skipTo(t time.Duration) {
	if ticks := (t - o.ticked) / owner.TickEvery; ticks > 0 {
		o.ticked += ticks * owner.TickEvery
		o.Skip(min(int(ticks), o.Rest())) // More have passed only if the node was frozen.
	}
}

func (o *submitter) tick() {
	o.skipTo(o.life.now - owner.TickEvery)
	o.ticked = o.life.now
	o.do(func() {
		o.Tick(o.life.now)
		answerStranded(o.Core, o.life.now, o.life.plan)
	})
}

// do runs f, and then carries out what the core has decided.
func (o *submitter) do(f func()) {
	l := o.life
	o.skipTo(l.now - 1)
	f()
	e := o.Effects(l.now)
	for _, id := range e.Unlink {
		if link := o.lines[id].link; link != nil {
			link.close()
		}
		delete(o.lines, id)
	}
	for _, id := range e.Link {
		o.lines[id] = new(line)
		o.hold(l.byID[id], o.lines[id], 0)
	}
	for _, id := range sortedKeys(e.Send) {
		if line := o.lines[id]; line != nil && line.link != nil && line.link.greeted {
			line.link.send(tasks, e.Send[id])
		}
	}
	o.seek(e.Seek)
	if e.Demand != nil {
		l.toSuper(scheduling, &wire.FromMember{Demand: l.steered(e.Demand)})
	}
	if o.Unsaved() && !o.writing {
		o.write(o.Commit())
	}
	if !o.Idle() {
		o.ticking.set(o.ticked + time.Duration(o.Rest()+1)*owner.TickEvery)
	}
}

// hold dials a worker after a pause, and again whenever the link breaks, for as long as the line lasts.
func (o *submitter) hold(to *machine, held *line, pause time.Duration) {
	l := o.life
	l.after(pause, func() {
		if o.lines[to.id] != held {
			return
		}
		began, link := l.now, l.dial(to, tasks, &l.taskLinks, pause+ownerDial+8*steps{l}.RTT(to.id), func(e *end) { e.life.serveOwner(e) })
		held.link = link
		link.receive = func(raw proto.Message) {
			msg := raw.(*wire.FromWorker)
			if o.do(func() { o.Receive(l.now, wall(l.now), to.id, msg) }); msg.Leaving {
				link.fail(false)
			}
		}
		link.broken = func(bool) {
			if held.link, pause = nil, min(max(2*pause, 100*time.Millisecond), 4*time.Second); link.greeted && l.now-began > time.Second {
				pause = 0
			}
			o.do(func() { o.Unlinked(l.now, to.id, false) })
			o.hold(to, held, pause)
		}
	})
}

func (o *submitter) write(commit *owner.Commit) {
	l := o.life
	o.writing = true
	l.after(syncTime, func() {
		l.store(commit)
		l.after(syncTime, func() {
			o.writing = false
			o.do(func() { o.Committed(commit) })
		})
	})
}

// store puts a commit on the disk, and checks it against the product's promises.
func (l *life) store(commit *owner.Commit) {
	maps.Copy(l.jobs.workers, commit.Workers)
	for id, contact := range commit.Workers {
		if contact == nil {
			delete(l.jobs.workers, id)
		}
	}
	for _, given := range commit.Given {
		if j := l.jobs.open[jobIndex(given.Job)]; j != nil {
			j.given = append(j.given, given.Worker)
		}
	}
	for _, r := range commit.Results {
		id := r.Result.Attempt
		index := jobIndex(id.Job)
		j := l.jobs.open[index]
		if j != nil && j.results[id.Task].GetFinal() && !r.Final && j.spec.Retractable() {
			j.final--
			l.retract(j.places[id.Task])
		} else if j == nil || j.results[id.Task].GetFinal() {
			l.violate("task %d of job %d got a result after its final one", id.Task, index)
			continue
		}
		if j.results[id.Task] = r; r.Final {
			j.final++
			j.places[id.Task] = len(l.results)
			started := time.Unix(0, r.Result.StartedUnixNano).Sub(wall(l.formed))
			l.results = append(l.results, scenario.Task{
				Job: index, Worker: l.byName[r.Node].index, Started: started, Ended: started + time.Duration(r.Result.WallNanos), Attempts: int(r.Attempts),
				Failed: r.Result.Outcome != wire.Outcome_OUTCOME_DONE, Wrong: scenario.IsForged(r.Result.Stdout.GetData()),
			})
		}
	}
	for _, ended := range commit.Ended {
		index := jobIndex(ended.Record.Id)
		if j := l.jobs.open[index]; j == nil || j.final != l.plan.Jobs[index].Tasks {
			l.violate("job %d ended twice, or without a result for each task", index)
		}
		l.unblock(index, l.jobs.open[index])
		delete(l.jobs.open, index)
		l.ended++
	}
}
