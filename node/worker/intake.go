package worker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// Receive takes a message from a connected owner. An error means that the owner is misbehaving.
func (c *Core) Receive(now time.Duration, from peer.ID, msg *wire.FromOwner) error {
	o := c.owners[from]
	if msg.Contact.Peer() == from && msg.Contact.Small() {
		o.contact = msg.Contact
	}
	c.forget(now, o, msg.Settled, msg.Ended)
	for _, id := range msg.Release {
		c.unreserve(now, c.reservation(o, id), "")
	}
	for _, ask := range msg.Reserve {
		refusal := c.reserve(now, o, ask)
		o.reply().Reserved = append(o.reply().Reserved, &wire.Reserved{Id: ask.Id, Refusal: refusal})
	}
	for _, order := range msg.Launch {
		c.launch(now, o, order)
	}
	for _, turn := range msg.RollCall {
		o.reply().Mustered = append(o.reply().Mustered, turn)
	}
	for _, terms := range msg.Terms {
		if err := c.learn(now, from, terms); err != nil {
			return err
		}
	}
	for _, assignment := range msg.Assignments {
		if err := c.assign(now, o, assignment); err != nil {
			return err
		}
	}
	c.resolveMusters(now)
	return nil
}

// forget drops the attempts that an owner has settled, and all of the jobs that have ended.
func (c *Core) forget(now time.Duration, o *owner, settled []*wire.Attempt, jobs []string) {
	var attempts []*Attempt
	for _, id := range settled {
		attempts = append(attempts, o.attempts[keyOf(id)])
	}
	if c.drop(now, attempts...); len(jobs) == 0 {
		return
	}
	ended := map[string]bool{}
	for _, id := range jobs {
		ended[id] = true
	}
	attempts = slices.DeleteFunc(slices.Collect(maps.Values(o.attempts)), func(a *Attempt) bool { return !ended[a.ID.Job] })
	c.drop(now, attempts...)
	c.closeJobs(func(j *Job) bool { return j.key.owner == o.contact.Peer() && ended[j.key.id] })
}

func checkFiles(files []*wire.File) error {
	for _, f := range files {
		if err := f.Check(); err != nil {
			return err
		}
	}
	return nil
}

func checkTask(j *Job, task *wire.Task) error {
	switch {
	case len(task.Argv) == 0:
		return errors.New("it has no command")
	case j.Terms.Needs.Runtime == discovery.Container:
		if err := job.CheckImage(task.Image); err != nil {
			return err
		}
	}
	saved := &wire.Result{Outputs: task.Checkpoint.GetFiles(), Stdout: task.Checkpoint.GetStdout(), Stderr: task.Checkpoint.GetStderr()}
	return errors.Join(checkFiles(task.Inputs), saved.Check())
}

func (c *Core) learn(now time.Duration, from peer.ID, terms *wire.Terms) error {
	key := jobKey{from, terms.Job, terms.Round, terms.Part}
	if j := c.jobs[key]; j != nil {
		j.current = true
		return nil
	}
	if !wire.ValidJobID(terms.Job) || !terms.Needs.GetResources().Valid() || c.jobsOf[from] >= maxHeld {
		return errors.New("bad terms")
	}
	query, err := c.queries.Compile(terms.Needs)
	if err == nil && terms.Checkpoint != "" {
		err = job.CheckCheckpoint(terms.Checkpoint)
	}
	if slices.ContainsFunc(terms.Secrets, func(f *wire.File) bool { return f.Blob == nil || !f.Blob.Carried() }) {
		err = errors.New("a secret lacks its content")
	}
	if err = errors.Join(err, checkFiles(terms.Inputs), checkFiles(terms.Secrets)); err == nil {
		c.jobsOf[from]++
		c.jobs[key] = &Job{key: key, Terms: terms, query: query, need: terms.Needs.Resources.Amount(), idle: now, current: true}
	}
	return err
}

// admit sets a batch's terms from what it came under: an allocation, a reservation or a muster. It says what is wrong with that, if anything.
func (c *Core) admit(now time.Duration, o *owner, b *Batch, as *wire.Assignment) string {
	qos := b.Job.Terms.Needs.Qos
	b.seconds, b.period = seconds(as.Seconds, wire.MaxAhead).Seconds(), time.Minute
	if as.Muster != nil {
		b.firm, b.evicts = qos != "", qos == job.Guaranteed
		c.enlist(o, b, as.Muster)
		return ""
	}
	if as.Reservation != "" {
		if b.inside = c.reservation(o, as.Reservation); b.inside == nil || !b.Job.need.Fits(b.inside.need) {
			return "it has no such reservation, or the tasks exceed it"
		}
		return ""
	}
	var allocation wire.Allocation
	by, err := as.Allocation.Open(&allocation)
	_, used := c.used[allocation.Id]
	c.used[allocation.Id], c.seen = now, append(c.seen, allocation.Id)
	b.seconds, b.period = seconds(allocation.Seconds, wire.MaxAhead).Seconds(), max(seconds(allocation.PeriodSeconds, time.Minute), 100*time.Millisecond)
	switch b.firm, b.evicts = allocation.Firm, allocation.Evicts; {
	case err != nil || by != c.super && (by != c.lastSuper || now-c.superSince > superGrace):
		return "the allocation is not from this worker's super-peer"
	case peer.ID(allocation.Worker) != c.self || peer.ID(allocation.Owner) != o.contact.Peer() || used:
		return "the allocation is for another worker or owner, or has been used"
	case len(as.Tasks) > int(allocation.Count) || !b.Job.need.Fits(allocation.Resources.Amount()):
		return "the tasks exceed the allocation"
	}
	return ""
}

func (c *Core) assign(now time.Duration, o *owner, as *wire.Assignment) error {
	j := c.jobs[jobKey{o.contact.Peer(), as.Job, as.Round, as.Part}]
	if j == nil || len(o.attempts)+len(as.Tasks) > maxHeld {
		return errors.New("tasks without terms, or too many")
	}
	b := &Batch{Job: j, Owner: o.contact, Grant: as.Grant, Sources: as.Sources, arrived: now}
	refusal := cmp.Or(c.admit(now, o, b, as), c.sign(o, b, as.Contract), c.refusal(j))
	for _, task := range as.Tasks {
		id := &wire.Attempt{Job: as.Job, Round: as.Round, Task: task.Position, Number: task.Attempt}
		if err := checkTask(j, task); err != nil {
			return fmt.Errorf("bad task: %w", err)
		}
		if o.attempts[keyOf(id)] == nil {
			a := &Attempt{ID: id, Task: task, Batch: b, owner: o, since: now}
			o.attempts[keyOf(id)], b.queued = a, append(b.queued, a)
			j.active++
			b.active++
		}
	}
	c.loadChanged = true
	switch unmet := j.query.Unmet(c.ad); {
	case refusal != "":
		c.giveBack(now, b, wire.Outcome_OUTCOME_RETURNED, refusal)
	case unmet != "":
		c.giveBack(now, b, wire.Outcome_OUTCOME_UNFIT, "this worker does not meet "+unmet)
	case b.needsFetch():
		c.enqueue(b)
		c.effects.Fetch = append(c.effects.Fetch, b)
	default:
		c.enqueue(b)
		b.deadline = now + b.period
	}
	return nil
}

// seconds reads a length of time that a peer gave.
func seconds(s float64, most time.Duration) time.Duration {
	if !(s > 0) {
		return 0
	}
	return time.Duration(min(s, most.Seconds()) * float64(time.Second))
}
