package owner

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
)

type tryKey struct {
	job          string
	task, number int32
}

// try is an attempt that is with a worker.
type try struct {
	id       *wire.Attempt
	job      *Job
	task     *task
	worker   *worker
	started  time.Time     // zero until it has
	since    time.Duration // the same, by the monotonic clock
	fetching bool
	// ticks counts those on an open link since it was handed out.
	ticks int
	meter
}

func keyOf(id *wire.Attempt) tryKey { return tryKey{id.GetJob(), id.GetTask(), id.GetNumber()} }

// Offers takes allocations from the super-peer, and declines those that the owner does not agree to.
func (c *Core) Offers(now time.Duration, offers []*wire.Offer) {
	c.advance(now)
	c.stale = true
	for _, o := range offers {
		c.offersSeen++
		// It came over the super-peer's own link. The signature is for the worker to check.
		var a wire.Allocation
		err := proto.Unmarshal(o.Allocation.GetPayload(), &a)
		q, id := c.queues[o.Class], o.Worker.Peer()
		if err != nil || q == nil || q.waiting() <= 0 || q.direct() || q.job.terms.Needs.OnOwner && id != c.self || a.Count <= 0 || peer.ID(a.Owner) != c.self || peer.ID(a.Worker) != id || !o.Worker.Small() ||
			!c.weighs(now, q, o) {
			c.declined = append(c.declined, a.Id)
			continue
		}
		w := c.wantSite(Site{Contact: o.Worker, Name: o.Name, Speed: o.Speed})
		if w == nil {
			c.declined = append(c.declined, a.Id)
			c.shut(now, c.workers[id])
			continue
		}
		taken := offer{o.Allocation, a.Id, q, min(int(a.Count), q.waiting()), a.Firm}
		if c.served = now; w.linked {
			c.assign(w, taken)
		} else {
			q.reserved += taken.count
			w.offers = append(w.offers, taken)
		}
	}
}

func (c *Core) assign(w *worker, o offer) {
	j, as, next := o.queue.job, &wire.Assignment{Allocation: o.signed}, func() *task { return c.nextTask(w, o) }
	if o.queue == j.copies {
		next = func() *task { return c.copyFor(w, j) }
	}
	if c.send(w, j, j.terms, as, o.firm, o.count, next); len(as.Tasks) == 0 {
		c.declined = append(c.declined, o.id)
	}
}

// send fills an assignment with up to count tasks, and sends it unless there are none.
func (c *Core) send(w *worker, j *Job, terms *wire.Terms, as *wire.Assignment, firm bool, count int, next func() *task) {
	as.Job, as.Round, as.Part = j.Record.Id, j.Record.Round, terms.Part
	count = c.agree(w, j, as, levelOf(j, as, firm), count)
	for size := 0; !j.ended && len(as.Tasks) < count && size < maxAssignment; {
		t := next()
		if t == nil {
			break
		}
		number, told := t.numbers(w)
		c.startMeter(c.hand(w, j, t, number), true)
		task := j.wireTask(t.position, told)
		task.Attempt = number
		if task.Checkpoint = t.checkpoint; t.checkpoint != nil {
			task.CheckpointGrant = c.grant(w.id, t.checkpoint.Shelf)
		}
		as.Tasks, size = append(as.Tasks, task), size+proto.Size(task)
	}
	if len(as.Tasks) == 0 {
		if as.Contract != nil {
			j.bills[w.id].sent = false
		}
		return
	}
	c.locate(w, j, as)
	out := c.to(w)
	if w.jobs[j.Record.Id] != termsSent || j.gang != nil && !slices.Contains(out.Terms, terms) {
		out.Terms, w.jobs[j.Record.Id] = append(out.Terms, terms), termsSent
	}
	if !slices.Contains(j.Workers, w.id) {
		j.Workers, c.commit.Given = append(j.Workers, w.id), append(c.commit.Given, Given{j.Record.Id, w.id})
	}
	out.Assignments = append(out.Assignments, as)
}

// hand notes that a worker has an attempt.
func (c *Core) hand(w *worker, j *Job, t *task, number int32) *try {
	id := &wire.Attempt{Job: j.Record.Id, Round: j.Record.Round, Task: t.position, Number: number}
	next := &try{id: id, job: j, task: t, worker: w}
	t.tries, w.tries[keyOf(id)], w.ticks = append(t.tries, next), next, 0
	j.out++
	return next
}

func (t *task) running() *try {
	if at := slices.IndexFunc(t.tries, func(t *try) bool { return !t.started.IsZero() }); at >= 0 {
		return t.tries[at]
	}
	return nil
}

func (t *try) start(wall time.Time) {
	if t.task.running() == nil {
		t.job.running++
	}
	if t.started.IsZero() {
		t.started, t.task.attempts = wall, max(t.task.attempts, t.id.Number)
	}
}

// forget ends a try, and leaves its task neither waiting nor settled.
func (c *Core) forget(t *try) {
	delete(t.worker.tries, keyOf(t.id))
	t.task.tries = slices.DeleteFunc(t.task.tries, func(other *try) bool { return other == t })
	if !t.started.IsZero() && t.task.running() == nil {
		t.job.running--
	}
	t.job.out--
	c.stale = c.stale || t.job.wishful() || t.job.out == 0 && t.job.fresh+len(t.job.tasks) > 1
}

// requeue ends a try, and has its task wait again unless another worker has it too.
func (c *Core) requeue(t *try) {
	if c.forget(t); len(t.task.tries) == 0 {
		c.list(t.job.enqueue(t.task))
	}
}

func (w *worker) sortedTries() []*try {
	return slices.SortedFunc(maps.Values(w.tries), compareTries)
}

func compareTries(a, b *try) int {
	return cmp.Or(cmp.Compare(a.id.Job, b.id.Job), cmp.Compare(a.id.Task, b.id.Task), cmp.Compare(a.id.Number, b.id.Number))
}
