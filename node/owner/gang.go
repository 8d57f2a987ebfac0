package owner

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	gangs "github.com/peergrid/peergrid/discovery/gang"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/overlay"
)

const (
	// A gang waits for its workers to have room for firstPatience, and twice as long each time that they do not.
	// Meanwhile they start nothing else, so that a wide gang is not starved.
	firstPatience, longestPatience = 10 * time.Second, time.Hour
	// maxGathering bounds the gangs that an owner looks for workers for at once.
	maxGathering = 4
)

type gangStage int

const (
	resting gangStage = iota
	seeking
	linking
	mustering
	launched
)

// gang is a job whose tasks all start together. Their results count only together too.
type gang struct {
	request *gangs.Request
	// parts has the terms of those that have been sent, and partOf each task's part.
	parts  []*wire.Terms
	partOf []int32

	stage gangStage
	// ticks is how many are left of the stage.
	ticks int
	// crew has each task's worker, and awaited those that have yet to answer for the turn. No turn is 0.
	crew, awaited []*worker
	turn          uint64
	// number is that of the next attempt, at least.
	number            int32
	patience          time.Duration
	misses            int
	results           map[*try]*wire.Result
	failed, releasing bool
	// why is the reason that it has not started.
	why string
}

func (c *Core) tickGangs() {
	for _, j := range c.gangs {
		j.gang.ticks--
	}
}

func (c *Core) gangsRest() bool {
	return !slices.ContainsFunc(c.gangs, func(j *Job) bool { return j.gang.stage != launched })
}

func (c *Core) advanceGangs(now time.Duration) {
	c.gangs = slices.DeleteFunc(c.gangs, func(j *Job) bool { return j.ended })
	// After a restart, hear what the workers hold first.
	if len(c.gangs) == 0 || c.full || c.recovering() {
		return
	}
	gathering := 0
	for _, j := range c.gangs {
		g := j.gang
		whole := j.out+int(j.Record.Done) == int(j.Record.Tasks)
		unlinked := slices.IndexFunc(g.crew, func(w *worker) bool { return !w.linked })
		switch {
		case g.stage == resting && j.out > 0:
			c.resume(j, whole)
		case g.stage == resting && g.ticks <= 0 && gathering < maxGathering:
			c.seekCrew(now, j)
		case g.stage == linking && unlinked < 0 && slices.ContainsFunc(g.crew, func(w *worker) bool { return !c.admits(w, j) }):
			c.disband(j, offerTicks, "a worker that was found is not trusted enough")
		case g.stage == linking && unlinked < 0:
			c.muster(j)
		case g.stage == linking && g.ticks <= 0:
			c.shut(now, g.crew[unlinked])
			c.disband(j, 0, g.crew[unlinked].name+" cannot be reached")
		case g.stage == mustering && (!whole || unlinked >= 0):
			c.disband(j, 2, "a worker that it needs is taken, or has left")
		case g.stage == mustering && g.ticks <= 0:
			g.patience = min(2*g.patience, longestPatience)
			c.disband(j, 0, g.why)
		case g.stage == launched && !whole:
			j.tell("a part of the gang failed or lost its worker, so all were stopped and queued again")
			c.disband(j, 0, "")
		}
		if g.stage != resting && g.stage != launched {
			gathering++
		}
	}
}

// resume goes on with the attempts that workers held through the owner's restart, if they are one whole gang.
func (c *Core) resume(j *Job, whole bool) {
	g, tries := j.gang, j.sortedTries()
	c.lastID++
	g.turn = c.lastID
	for _, t := range tries {
		g.crew = append(g.crew, t.worker)
	}
	if g.stage = launched; !whole || slices.ContainsFunc(tries, func(t *try) bool { return t.started.IsZero() || t.id.Number != tries[0].id.Number }) {
		c.disband(j, 0, "")
	} else if g.failed {
		c.callRoll(j)
	}
}

func (j *Job) sortedTries() (tries []*try) {
	for position := range j.Record.Tasks {
		if t := j.tasks[position]; t != nil {
			tries = append(tries, t.tries...)
		}
	}
	return tries
}

func (c *Core) seekCrew(now time.Duration, j *Job) {
	const longestPause = 30 // ticks
	g := j.gang
	c.lastID++
	g.stage, g.turn = seeking, c.lastID
	c.effects.Seek = append(c.effects.Seek, &Seek{Needs: j.terms.Needs, Spec: j.Spec, Exclude: append(j.barred(now), c.shutOut(now)...), found: func(sites []Site, why string) {
		for _, site := range sites {
			if w := c.wantSite(site); w != nil && c.accepts(now, j.queues[0], w) {
				g.crew = append(g.crew, w)
			} else {
				why = site.Name + " is not trusted enough, or this node has too many workers"
			}
		}
		if g.stage, g.ticks = linking, offerTicks; len(g.crew) != int(j.Record.Tasks) {
			g.misses++
			c.disband(j, min(g.misses, longestPause), why)
		}
	}})
}

func (g *gang) workers() (workers []*worker) {
	for _, w := range g.crew {
		if !slices.Contains(workers, w) {
			workers = append(workers, w)
		}
	}
	return workers
}

// muster sends each task to its worker, to be held until all have room.
func (c *Core) muster(j *Job) {
	g := j.gang
	for _, t := range j.tasks {
		g.number = max(g.number, t.attempts+1)
	}
	g.stage, g.ticks, g.misses, g.awaited = mustering, int(g.patience/TickEvery), 0, nil
	g.why = "its workers are finishing other work"
	order := &wire.Muster{Turn: g.turn, SubmittedUnixNano: j.Record.SubmittedUnixNano, PatienceSeconds: g.patience.Seconds()}
	for position, w := range g.crew {
		if j.isSettled(int32(position)) {
			continue
		}
		t := j.claim(int32(position))
		t.attempts = g.number - 1
		as := &wire.Assignment{Muster: order, Seconds: j.expected(w)}
		if c.send(w, j, j.termsOf(g.partOf[position]), as, false, 1, func() *task { return t }); !slices.Contains(g.awaited, w) {
			g.awaited = append(g.awaited, w)
		}
	}
}

// mustered takes a worker's word that it is ready for a turn, or still there.
func (c *Core) mustered(now time.Duration, wall time.Time, w *worker, turn uint64) {
	at := slices.IndexFunc(c.gangs, func(j *Job) bool { return j.gang.turn == turn && slices.Contains(j.gang.awaited, w) })
	if at < 0 {
		return
	}
	j := c.gangs[at]
	g := j.gang
	g.awaited = slices.DeleteFunc(g.awaited, func(other *worker) bool { return other == w })
	switch {
	case len(g.awaited) > 0 || j.ended || j.out+int(j.Record.Done) != int(j.Record.Tasks):
	case g.stage == launched:
		c.release(now, wall, j, wire.Outcome_OUTCOME_FAILED)
	case !slices.ContainsFunc(g.crew, func(w *worker) bool { return !w.linked }):
		g.stage, g.patience, g.why = launched, firstPatience, ""
		launch := &wire.Launch{Turn: g.turn, Env: raw(g.variables(j))}
		for _, w := range g.workers() {
			c.to(w).Launch = append(c.to(w).Launch, launch)
		}
	}
}

// variables tells the tasks of a gang that has a network where the others are.
func (g *gang) variables(j *Job) []string {
	if !j.Spec.Network {
		return nil
	}
	var hosts []string
	for _, w := range g.crew {
		var host string
		if addresses := overlay.Addresses(w.contact); len(addresses) > 0 {
			host, _, _ = net.SplitHostPort(addresses[0]) // It has been joined from them.
		}
		hosts = append(hosts, host)
	}
	return []string{"PEERGRID_PEERS=" + strings.Join(hosts, ",")}
}

// place tells a task of a gang which it is.
func (g *gang) place(j *Job, position int32) []string {
	if g == nil {
		return nil
	}
	return []string{
		fmt.Sprint("PEERGRID_RANK=", position), fmt.Sprint("PEERGRID_SIZE=", j.Record.Tasks), "PEERGRID_PART=" + g.request.Parts[g.partOf[position]].Name,
	}
}

// disband stops all of a gang, and has it try again after a pause.
func (c *Core) disband(j *Job, pause int, why string) {
	g := j.gang
	for _, t := range j.sortedTries() {
		// A worker that cannot be told now must not take the next turn's attempt for this one.
		if !t.worker.linked {
			g.number = t.id.Number + 1
		}
		c.payOff(t)
		c.settleNow(t.worker, t.id)
		c.requeue(t)
	}
	clear(g.results)
	g.stage, g.ticks, g.crew, g.awaited, g.failed, g.why = resting, pause, nil, nil, false, why
}

// gangResult holds a result back that is to count only with the rest of its gang, and reports whether it did.
func (c *Core) gangResult(now time.Duration, wall time.Time, t *try, result *wire.Result) bool {
	j, g := t.job, t.job.gang
	if g.releasing || !result.Ran() {
		return false
	}
	t.start(wall)
	g.results[t] = result
	switch {
	case result.Outcome == wire.Outcome_OUTCOME_DONE && !g.failed:
		tries := j.sortedTries()
		if len(g.results)+int(j.Record.Done) == int(j.Record.Tasks) && !slices.ContainsFunc(tries, func(other *try) bool { return other.id.Number != t.id.Number }) {
			c.release(now, wall, j, wire.Outcome_OUTCOME_DONE)
		}
	case !g.failed:
		if g.failed = true; g.stage == launched {
			c.callRoll(j)
		}
	}
	return true
}

// callRoll asks whether all of a gang's workers are still there. A part that failed because another was lost is not to blame.
func (c *Core) callRoll(j *Job) {
	j.gang.awaited = j.gang.workers()
	for _, w := range j.gang.awaited {
		c.repeatRoll(w)
	}
}

func (c *Core) repeatRoll(w *worker) {
	for _, j := range c.gangs {
		if g := j.gang; g.stage == launched && w.linked && slices.Contains(g.awaited, w) {
			c.to(w).RollCall = append(c.to(w).RollCall, g.turn)
		}
	}
}

// release lets the results with an outcome count.
func (c *Core) release(now time.Duration, wall time.Time, j *Job, outcome wire.Outcome) {
	g := j.gang
	g.releasing = true
	for _, t := range j.sortedTries() {
		if result := g.results[t]; result.GetOutcome() == outcome && !j.ended {
			c.result(now, wall, t, result)
		}
	}
	g.releasing = false
}

// formGang gives each part of a job's gang its terms, if the job is one.
func (j *Job) formGang() error {
	s := j.Spec
	switch {
	case s.Gang == nil:
		return nil
	case s.Gang.Size() == 0:
		return errors.New("a gang that is to run needs a size: `peergrid find` with the same constraints tells how many nodes it takes")
	case s.Gang.Size() != int(j.Record.Tasks):
		return fmt.Errorf("the gang has %d members and the job %d tasks: give an item for each member, or none", s.Gang.Size(), j.Record.Tasks)
	case s.Checkpoint != "" || s.Reservation != "" || s.Deadline != 0 || s.Optimize != "":
		return errors.New("a gang takes no checkpoint, reservation, deadline or optimize")
	case s.Verifies():
		return errors.New("the results of a gang cannot be checked: give --verify off, or leave guests out")
	}
	request, err := gangs.Compile(s.Gang, j.terms.Needs)
	if err != nil {
		return err
	}
	j.gang = &gang{request: request, number: 1, patience: firstPatience, results: map[*try]*wire.Result{}}
	for i, part := range request.Parts {
		part.Needs.Resources.Cpus = max(1, part.Needs.Resources.Cpus)
		j.gang.partOf = append(j.gang.partOf, slices.Repeat([]int32{int32(i)}, part.Size())...)
	}
	return nil
}

// termsOf are the job's, with a part's needs.
func (j *Job) termsOf(part int32) *wire.Terms {
	for g := j.gang; len(g.parts) <= int(part); {
		terms := proto.CloneOf(j.terms)
		terms.Part, terms.Needs = int32(len(g.parts)), g.request.Parts[len(g.parts)].Needs
		g.parts = append(g.parts, terms)
	}
	return j.gang.parts[part]
}

// specOf is the spec that gives a task its variables.
func (j *Job) specOf(position int32) *job.Spec {
	if j.gang == nil {
		return j.Spec
	}
	spec := *j.Spec
	spec.CPUs = int(j.gang.request.Parts[j.gang.partOf[position]].Needs.Resources.Cpus)
	return &spec
}
