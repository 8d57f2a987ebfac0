package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	ledger "github.com/peergrid/peergrid/node/opinions"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// lean plays one owner's core and opinions, and stands in for all else. Time goes in rounds, in each of which every core
// runs one task. The super-peer gives the classes with the fewest workers first to idle cores picked at random.
// Jobs run in a row, and there are no latencies, speeds, requirements or faults.
type lean struct {
	plan     *scenario.Plan
	random   *rand.Rand
	now      time.Duration
	self     peer.ID
	core     *owner.Core
	opinions *ledger.Ledger
	workers  []*leanWorker
	byID     map[peer.ID]*leanWorker
	byName   map[string]*leanWorker

	super  wire.Key
	steers bool
	demand *wire.Demand

	// job is the index of the one that runs, and final its results by position.
	job   int
	final []*wire.TaskRecord
	ended bool
	tally scenario.Result
}

type leanWorker struct {
	*scenario.Node
	index   int
	id      peer.ID
	contact *wire.Contact
	ran     int
	tasks   []*wire.Attempt
	// offered counts its cores that are on offer, and excluded is the last class that ruled it out.
	offered  int
	excluded *wire.Class
}

func playLean(ctx context.Context, plan *scenario.Plan) (scenario.Result, error) {
	if len(plan.Events) > 0 || slices.ContainsFunc(plan.Jobs, func(j scenario.Job) bool { return j.Owner != plan.Jobs[0].Owner || j.Limits.CPUs > 1 }) {
		cause := errors.New("a lean policy plays one owner's tasks of one core, without faults or churn")
		return scenario.Result{}, &scenario.Error{File: plan.Scenario.File, Line: plan.Policy.Line, Cause: cause}
	}
	l := &lean{plan: plan, random: rand.New(rand.NewPCG(plan.Seed, 0)), byID: map[peer.ID]*leanWorker{}, byName: map[string]*leanWorker{}}
	l.self, l.super = newID(l.random), wire.SimulatedKey(newID(l.random))
	l.opinions = newLedger(l.self, plan, l.random, func(id peer.ID) bool { return l.byID[id].Guest })
	l.core = owner.NewCore(l.self, l.opinions, nil)
	l.core.NoCopies = true
	for i := range plan.Nodes {
		w := &leanWorker{Node: &plan.Nodes[i], index: i}
		l.workers, l.byName[w.Name], l.steers = append(l.workers, w), w, l.steers || w.Lies.Steers
		l.identify(w)
	}
	for _, w := range l.workers {
		if w.Lies.Invents() {
			l.opinions.Hear(w.id, w.Guest, invent(w.Lies, plan, func(node int) peer.ID { return l.workers[node].id }))
		}
	}
	results := make([]scenario.Task, 0, plan.Tasks())
	for l.job = range plan.Jobs {
		if err := l.playJob(ctx); err != nil {
			return scenario.Result{}, err
		}
		for _, r := range l.final {
			if r != nil {
				started := time.Unix(0, r.Result.StartedUnixNano).Sub(epoch)
				results = append(results, scenario.Task{
					Job: l.job, Worker: l.byName[r.Node].index, Started: started, Ended: started + time.Duration(r.Result.WallNanos), Attempts: int(r.Attempts),
					Failed: r.Result.Outcome != wire.Outcome_OUTCOME_DONE, Wrong: scenario.IsForged(r.Result.Stdout.GetData()),
				})
			}
		}
		if !l.ended {
			break
		}
	}
	r := plan.Result(scenario.Simulator, l.now, results, slices.Repeat([]string{"lean"}, len(plan.Nodes)))
	r.Runs, r.Retracted, r.Caught = l.tally.Runs, l.tally.Retracted, l.tally.Caught
	for _, w := range l.workers {
		countRefusal(&r, w.Node, l.opinions.Rate(w.id).Refused())
	}
	return r, nil
}

func (l *lean) identify(w *leanWorker) {
	w.id, w.ran, w.tasks = newID(l.random), 0, nil
	w.contact, l.byID[w.id] = &wire.Contact{Id: []byte(w.id)}, w
}

// idleRounds is how many rounds without work end a run: its job waits for something that will not come.
const idleRounds = 1000

func (l *lean) playJob(ctx context.Context) error {
	j := l.plan.Jobs[l.job]
	spec := &job.Spec{Limits: j.Limits, Command: []string{"true"}, Array: &job.Range{First: 1, Last: int64(j.Tasks)}}
	if err := spec.Validate(); err != nil {
		return err
	}
	l.now, l.final, l.ended = max(l.now, j.At), make([]*wire.TaskRecord, j.Tasks), false
	l.core.Add(wall(l.now), must(owner.NewJob(&wire.JobRecord{Id: jobID(l.job), Tasks: int32(j.Tasks)}, spec, nil)))
	for idle := 0; idle < idleRounds && l.now < l.plan.Limit && ctx.Err() == nil; idle++ {
		if l.carryOut(); l.ended {
			return nil
		}
		// A steering super-peer has the first pick. What the cheats leave goes to the others, or it would be found out at once.
		if l.steers {
			l.allocate(true)
		}
		l.allocate(false)
		runs := l.tally.Runs
		if l.round(max(j.Run, owner.TickEvery)); l.tally.Runs > runs {
			idle = 0
		}
	}
	return ctx.Err()
}

// carryOut does what the core has decided, until it decides no more.
func (l *lean) carryOut() {
	for again := true; again; {
		e := l.core.Effects(l.now)
		for _, id := range e.Link {
			l.core.Receive(l.now, wall(l.now), id, &wire.FromWorker{Holding: &wire.Holding{Name: l.byID[id].Name}})
		}
		for id, msg := range e.Send {
			w := l.byID[id]
			for _, settled := range msg.Settled {
				w.tasks = slices.DeleteFunc(w.tasks, func(a *wire.Attempt) bool { return keyOf(a) == keyOf(settled) })
			}
			for _, as := range msg.Assignments {
				for _, t := range as.Tasks {
					w.tasks = append(w.tasks, &wire.Attempt{Job: as.Job, Task: t.Position, Number: t.Attempt})
				}
			}
		}
		if e.Demand != nil {
			l.demand = e.Demand
		}
		commit := l.core.Commit()
		if again = commit != nil || len(e.Link) > 0; commit != nil {
			l.store(commit)
		}
	}
}

func (l *lean) store(commit *owner.Commit) {
	for _, r := range commit.Results {
		at := &l.final[r.Result.Attempt.Task]
		if *at != nil {
			l.tally.Retracted++
		}
		if *at = nil; r.Final {
			*at = r
		}
	}
	l.ended = l.ended || len(commit.Ended) > 0
	l.core.Committed(commit)
}

// allocate offers idle cores for the demand; if it steers, those of cheats, whatever the demand says.
func (l *lean) allocate(steering bool) {
	var idle []*leanWorker
	for _, w := range l.workers {
		if w.offered = 0; len(w.tasks) < w.CPUs && (!steering || cheats(w.Node)) {
			idle = append(idle, w)
		}
	}
	l.random.Shuffle(len(idle), func(i, j int) { idle[i], idle[j] = idle[j], idle[i] })
	ruledOut := func(c *wire.Class) int {
		if !c.Needs.AllowGuests {
			return len(l.workers) + len(c.Exclude)
		}
		return len(c.Exclude)
	}
	var offers []*wire.Offer
	for _, class := range slices.SortedStableFunc(slices.Values(l.demand.Classes), func(a, b *wire.Class) int { return ruledOut(b) - ruledOut(a) }) {
		for _, id := range class.Exclude {
			if w := l.byID[peer.ID(id)]; w.id == peer.ID(id) {
				w.excluded = class
			}
		}
		left := int(class.Count)
		for _, w := range idle {
			if count := min(left, w.CPUs-len(w.tasks)-w.offered); count > 0 && (steering || w.excluded != class && (class.Needs.AllowGuests || !w.Guest)) {
				a := &wire.Allocation{Id: l.random.Uint64(), Worker: w.contact.Id, Owner: []byte(l.self), Count: int32(count)}
				offers = append(offers, &wire.Offer{Class: class.Id, Allocation: l.super.Sign(a), Worker: w.contact, Name: w.Name})
				left, w.offered = left-count, w.offered+count
			}
		}
	}
	l.core.Offers(l.now, offers)
	l.carryOut()
}

// round lets every worker finish what it has.
func (l *lean) round(length time.Duration) {
	started := wall(l.now).UnixNano()
	l.now += length
	for _, w := range l.workers {
		if len(w.tasks) == 0 {
			continue
		}
		msg := new(wire.FromWorker)
		for _, id := range w.tasks {
			r := &wire.Result{Attempt: id, Outcome: wire.Outcome_OUTCOME_DONE, StartedUnixNano: started, WallNanos: int64(length)}
			w.Lies.Apply(r, scenario.Run{Node: w.Name, Task: taskKey(l.plan, l.job, id.Task), Before: w.ran, Draw: l.random.Float64()})
			msg.Results, w.ran, l.tally.Runs = append(msg.Results, r), w.ran+1, l.tally.Runs+1
		}
		w.tasks = w.tasks[:0]
		l.core.Receive(l.now, wall(l.now), w.id, msg)
	}
	l.core.Tick(l.now)
	l.carryOut()
	answerStranded(l.core, l.now, l.plan)
	for _, w := range l.workers {
		if w.Lies.Fresh && l.opinions.Rate(w.id).Caught() {
			l.tally.Caught++
			l.identify(w)
		}
	}
	if l.steers && l.opinions.Rate(l.super.ID).Misleads() {
		l.super, l.steers = wire.SimulatedKey(newID(l.random)), false
	}
}
