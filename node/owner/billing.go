package owner

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/sched"
	"github.com/peergrid/peergrid/trust"
)

// The owner alone writes the bills, and stores each with the results that it pays for. So a crash can neither lose a
// charge nor repeat one, and a budget is kept by never writing more.

const (
	nanocredits = 1e9
	// maxContracts bounds those kept with an account.
	maxContracts = 8
	// A worker may claim a tenth and a second more than the owner has timed, since their clocks differ.
	timingShare, timingSlack = 1.1, 1.0
)

// billing is a job's accounts.
type billing struct {
	bills map[peer.ID]*bill
	spent int64
}

// bill is the account with one worker.
type bill struct {
	*wire.Account
	// contract is the latest, and floor the worker's when it was made.
	contract *wire.Contract
	floor    float64
	// sent says that the worker has had it on this link, and unsaved that the account is in the next commit.
	sent, unsaved bool
}

// meter is what a try costs.
type meter struct {
	// contract is nil where no accounts are kept.
	contract *wire.Contract
	// handed is when it was sent out, by both clocks. They are zero for one from before a restart.
	handed     time.Duration
	handedWall time.Time
	paid       bool
}

// RestoreAccount takes a stored account. Call it before the job is added to a core.
func (j *Job) RestoreAccount(a *wire.Account) {
	b := &bill{Account: a, contract: new(wire.Contract), floor: -1}
	_ = proto.Unmarshal(a.Contracts[len(a.Contracts)-1].ByOwner.Payload, b.contract) // It was written here.
	put(&j.bills, peer.ID(a.Receipt.Worker), b)
	j.spent += a.Receipt.Nanocredits
}

func (c *Core) save(b *bill) {
	if !b.unsaved {
		b.unsaved, c.unbilled = true, append(c.unbilled, b)
	}
}

func (c *Core) takeAccounts(commit *Commit) {
	for _, b := range c.unbilled {
		b.unsaved, commit.Accounts = false, append(commit.Accounts, proto.CloneOf(b.Account))
		if r := c.records[peer.ID(b.Receipt.Worker)]; r != nil {
			commit.Observed = append(commit.Observed, &wire.Observed{Node: b.Receipt.Worker, Record: proto.CloneOf(r)})
		}
	}
	c.unbilled = nil
}

// left is the nanocredits that the job may still spend.
func (j *Job) left() int64 {
	if j.Spec.Budget == nil {
		return math.MaxInt64 - j.spent
	}
	return max(0, int64(*j.Spec.Budget*nanocredits)-j.spent)
}

func (j *Job) cpusOf(position int32) float64 { return float64(max(1, j.specOf(position).CPUs)) }

// charge is the nanocredits for some core seconds.
func charge(price, coreSeconds float64) float64 { return price * coreSeconds / 3600 * nanocredits }

// priceOn is what a worker costs the job at a service level: what has been agreed, unless it now asks much less, or has another floor.
func (j *Job) priceOn(id peer.ID, tariff *wire.Tariff, qos string, lead, seconds float64) float64 {
	price := sched.Tariff{Floor: tariff.GetFloor(), Surcharge: tariff.GetSurcharge()}.Price(qos, lead, seconds)
	if b := j.bills[id]; b != nil && b.contract.Qos == qos && b.floor == tariff.GetFloor() && b.contract.Price < 1.25*price {
		return b.contract.Price
	}
	return price
}

// agree puts the contract in an assignment, if the worker needs it, and says how many of count tasks the job can afford there.
func (c *Core) agree(w *worker, j *Job, as *wire.Assignment, qos string, count int) int {
	if w.tariff == nil || w.id == c.self {
		return count
	}
	var lead float64
	if r := j.inside; r != nil && as.Reservation != "" {
		lead = time.Duration(r.FromUnixNano - r.BookedUnixNano).Seconds()
	}
	price := j.priceOn(w.id, w.tariff, qos, max(0, lead), j.expected(w))
	if count = c.afford(w, j, price, count); count == 0 {
		return 0
	}
	b := j.bills[w.id]
	if b == nil {
		receipt := &wire.Receipt{Owner: []byte(c.self), Worker: []byte(w.id), Job: j.Record.Id}
		b = &bill{Account: &wire.Account{Receipt: receipt, JobName: j.Record.Name, OpenedUnixNano: c.wall(c.lastNow).UnixNano()}}
		put(&j.bills, w.id, b)
	}
	if k := b.contract; k == nil || k.Price != price || k.Qos != qos || k.Cpus < w.cpus {
		b.contract = &wire.Contract{Owner: b.Receipt.Owner, Worker: b.Receipt.Worker, Job: j.Record.Id, Qos: qos, Price: price, Cpus: max(w.cpus, k.GetCpus())}
		if j.Spec.Deadline > 0 {
			b.contract.DeadlineUnixNano = j.deadline().UnixNano()
		}
		b.Contracts = append(b.Contracts[max(0, len(b.Contracts)+1-maxContracts):], &wire.Agreed{ByOwner: c.Key.Sign(b.contract)})
		b.sent, b.WorkerName, b.Worker = false, w.name, w.contact
		c.save(b)
	}
	if b.floor = w.tariff.Floor; !b.sent || w.jobs[j.Record.Id] != termsSent || j.gang != nil {
		b.sent, as.Contract = true, b.Contracts[len(b.Contracts)-1].ByOwner
	}
	return count
}

// afford bounds the tasks to send to a worker by what the job wishes to pay, and by what the tasks that are out will take of its budget.
func (c *Core) afford(w *worker, j *Job, price float64, count int) int {
	switch {
	case price == 0 || j.gang != nil && j.left() > 0:
		return count
	case j.passesOver(w, price):
		return 0
	case j.Spec.Budget == nil:
		return count
	}
	left := float64(j.left())
	for _, t := range j.tasks {
		for _, try := range t.tries {
			left -= charge(try.contract.GetPrice(), j.cpusOf(t.position)*j.expected(try.worker))
		}
	}
	// A job with nothing out tries one more task on what is left, since it may be shorter than the rest.
	count = int(min(float64(count), max(0, left)/max(1, charge(price, j.cpusOf(0)*j.expected(w)))))
	if count == 0 && j.out == 0 && j.left() > 0 {
		return 1
	}
	if count == 0 {
		j.bar(c.lastNow, w, refusalBar, "the job's budget does not cover a task there")
	}
	return count
}

// cosigned takes the contracts that a worker has signed too.
func (c *Core) cosigned(w *worker, contracts []*wire.Signed) {
	for _, signed := range contracts {
		var k wire.Contract
		if by, err := signed.Open(&k); err != nil || by != w.id {
			continue
		}
		if j := c.jobs[k.Job]; j != nil && j.bills[w.id] != nil {
			for _, agreed := range j.bills[w.id].Contracts {
				if agreed.ByWorker == nil && slices.Equal(agreed.ByOwner.Payload, signed.Payload) {
					agreed.ByWorker = signed
					c.save(j.bills[w.id])
				}
			}
		}
	}
}

// startMeter notes the terms of a try that is being sent, or that a worker has been found to hold.
func (c *Core) startMeter(t *try, sent bool) {
	if b := t.job.bills[t.worker.id]; b != nil {
		t.contract = b.contract
	}
	if sent {
		t.handed, t.handedWall = c.lastNow, c.wall(c.lastNow)
	}
}

// longest is the longest that a try can have run, by the owner's own clocks. One of them stops while the machine sleeps.
func (c *Core) longest(t *try) float64 {
	if t.handedWall.IsZero() {
		return math.Inf(1)
	}
	return max(c.lastNow-t.handed, c.wall(c.lastNow).Sub(t.handedWall)).Seconds()
}

// bill pays for a result, or notes a breach, and adds it to what has been seen of its worker.
func (c *Core) bill(t *try, result *wire.Result) {
	if t.paid || t.contract == nil {
		return
	}
	claimed, longest := time.Duration(max(0, result.WallNanos)).Seconds(), c.longest(t)
	dropped := !result.Ran() && (!t.started.IsZero() || result.Outcome == wire.Outcome_OUTCOME_FAULT)
	switch {
	case result.Ran() && claimed <= timingShare*longest+timingSlack:
		c.seen(t.worker.id).Add(true, min(max(0, longest-claimed), 3600))
		c.pay(t, min(claimed, longest), 1)
	case result.Ran(), dropped && t.contract.Qos != "" && result.Outcome == wire.Outcome_OUTCOME_RETURNED:
		b := t.job.bills[t.worker.id]
		b.Receipt.Breaches, b.Receipt.Number, t.paid = b.Receipt.Breaches+1, b.Receipt.Number+1, true
		c.save(b)
		c.opinions.Observe(t.worker.id, t.worker.name, trust.Evidence{Bad: 1})
		fallthrough
	case dropped:
		c.seen(t.worker.id).Add(false, 0)
	}
}

// payOff pays for a try that the owner itself is stopping, as far as it has run.
func (c *Core) payOff(t *try) {
	if !t.paid && t.contract != nil && t.since != 0 && t.worker.linked {
		c.pay(t, (c.lastNow - t.since).Seconds(), 0)
	}
}

func (c *Core) pay(t *try, seconds float64, tasks int64) {
	j, b := t.job, t.job.bills[t.worker.id]
	r := b.Receipt
	// Tasks wait in a worker's queue, so each could claim its wait. Together they cannot have had more than all its cores.
	open := max(0, c.wall(c.lastNow).Sub(time.Unix(0, b.OpenedUnixNano)).Seconds(), min(c.longest(t), seconds))
	coreSeconds := max(0, min(seconds*j.cpusOf(t.task.position), float64(b.contract.Cpus)*(timingShare*open+timingSlack)-r.CoreSeconds))
	cost := min(j.left(), int64(min(charge(t.contract.Price, coreSeconds), 1<<60)))
	r.Tasks, r.CoreSeconds, r.Nanocredits, r.Number = r.Tasks+tasks, r.CoreSeconds+coreSeconds, r.Nanocredits+cost, r.Number+1
	j.spent, t.paid = j.spent+cost, true
	c.save(b)
}

// broke reports whether a job's budget is used up, with what its running tasks have cost so far.
func (c *Core) broke(j *Job, running bool) bool {
	if j.Spec.Budget == nil || j.spent == 0 && *j.Spec.Budget == 0 {
		return false
	}
	left := float64(j.left())
	for _, t := range j.tasks {
		for _, try := range t.tries {
			if running && try.since != 0 && !try.paid && try.worker.linked {
				left -= charge(try.contract.GetPrice(), j.cpusOf(t.position)*(c.lastNow-try.since).Seconds())
			}
		}
	}
	return left <= 0
}

// seen is what the owner has seen of a worker.
func (c *Core) seen(id peer.ID) *wire.Record {
	const maxSeen = 4096
	if c.records[id] == nil {
		if len(c.records) >= maxSeen {
			delete(c.records, slices.MinFunc(slices.Collect(maps.Keys(c.records)), func(a, b peer.ID) int { return cmp.Compare(c.records[a].Tasks, c.records[b].Tasks) }))
		}
		put(&c.records, id, new(wire.Record))
	}
	return c.records[id]
}

// observeLink counts a tick in which a worker that the owner has dealt with was there, or was not.
func (c *Core) observeLink(w *worker) {
	const memory = 24 * 60 // minutes
	if r := c.records[w.id]; r != nil && w.wanted {
		there := 0.0
		if w.linked {
			there = 1
		}
		r.Minutes = min(r.Minutes+TickEvery.Minutes(), memory)
		r.Availability += (there - r.Availability) * TickEvery.Minutes() / r.Minutes
	}
}

// Observed lists what the owner has seen of workers.
func (c *Core) Observed() (list []*wire.Observed) {
	for _, id := range slices.Sorted(maps.Keys(c.records)) {
		list = append(list, &wire.Observed{Node: []byte(id), Record: proto.CloneOf(c.records[id])})
	}
	return list
}

// levelOf is the service level that tasks are paid at, as in wire.Needs.
func levelOf(j *Job, as *wire.Assignment, firm bool) string {
	switch {
	case as.Reservation != "":
		return job.Guaranteed
	case firm || as.Muster != nil && j.terms.Needs.Qos != "":
		return cmp.Or(j.terms.Needs.Qos, job.Controlled)
	}
	return ""
}
