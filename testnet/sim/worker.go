package sim

import (
	"bytes"
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/worker"
)

// The worker's driver ticks, and gathers news, at the pace of the real one.
const (
	workerTick, settle = 200 * time.Millisecond, 5 * time.Millisecond
	// afterFinish is late enough for a tick to store a result that has not been acknowledged.
	afterFinish  = time.Second + workerTick
	knockTimeout = 5 * time.Second
	// startCost is what a real task takes beyond its sleep.
	startCost = 2 * time.Millisecond
)

// lender drives a worker's core.
type lender struct {
	*worker.Core
	ad    *wire.Ad
	links map[peer.ID]*end
	// runs holds what is running and since when, and cpus and memory are what that takes, counted apart from the core.
	runs         map[*worker.Attempt]time.Duration
	cpus, memory int64

	ticking, flushing *timer
	// finished is when a task last did.
	finished time.Duration
	knocks   map[peer.ID]*knock
}

type knock struct{ first, next time.Duration }

type keptKey struct {
	job          string
	task, number int32
}

func keyOf(a *wire.Attempt) keptKey { return keptKey{a.Job, a.Task, a.Number} }

func compareAttempts(a, b *wire.Attempt) int {
	return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.Task, b.Task), cmp.Compare(a.Number, b.Number))
}

func (l *life) startWorker() {
	ad := &wire.Ad{Version: l.versions.Next(), Name: l.Name, Site: l.Site, Labels: l.Labels, Os: "linux", Arch: "amd64", Speed: l.Speed, Lends: l.lends(), Guest: l.Guest, Sandbox: "namespaces"}
	l.worker = lender{Core: worker.NewCore(l.id, ad), ad: ad, links: map[peer.ID]*end{}, runs: map[*worker.Attempt]time.Duration{}}
	l.worker.ticking, l.worker.flushing = l.newTimer(l.tickWorker), l.newTimer(l.flushWorker)
	for _, kept := range l.kept {
		l.worker.Restore(l.now, kept)
		l.worker.ticking.set(l.now)
	}
}

func (l *life) workerJoined(super peer.ID) {
	l.worker.SetSuper(l.now, super)
	l.toSuper(membership, &wire.FromMember{Ad: l.key.Sign(l.worker.ad), Load: l.worker.Load(l.now, true)})
	l.work(settle)
}

// work carries out what the core has decided, and sends the news within the given time, or later if the queue hides that.
func (l *life) work(within time.Duration) {
	w := &l.worker
	for a := w.Next(l.now); a != nil; a = w.Next(l.now) {
		l.run(a)
	}
	effects := w.Effects()
	effects.Stop = append(effects.Stop, effects.Evict...)
	for _, a := range effects.Discard {
		delete(l.kept, keyOf(a.ID))
	}
	slices.SortFunc(effects.Stop, func(a, b *worker.Attempt) int { return compareAttempts(a.ID, b.ID) })
	for _, a := range effects.Stop {
		l.after(startCost, func() { l.finish(a, &wire.Result{Outcome: wire.Outcome_OUTCOME_FAULT}) })
	}
	if w.HasNews() {
		w.flushing.by(l.now + max(within, w.Gather()))
	}
	l.restWorker()
}

func (l *life) restWorker() {
	if rest := l.worker.Rest(l.now); rest < worker.Keep {
		l.worker.ticking.by((l.now+rest)/workerTick*workerTick + workerTick)
	}
}

func (l *life) run(a *worker.Attempt) {
	w, need, started := &l.worker, a.Batch.Job.Terms.Needs.Resources, l.now
	w.runs[a], w.cpus, w.memory = started, w.cpus+int64(need.Cpus), w.memory+need.Memory
	if w.cpus > int64(w.ad.Lends.Cpus) || w.memory > w.ad.Lends.Memory {
		l.violate("%s runs tasks of %d cores and %d bytes, which is more than it lends", l.Name, w.cpus, w.memory)
	}
	takes := startCost + l.plan.RunOf(jobIndex(a.ID.Job), int(a.ID.Task), l.index)
	l.after(takes, func() {
		result := &wire.Result{Outcome: wire.Outcome_OUTCOME_DONE, ExitCode: new(int32), StartedUnixNano: wall(started).UnixNano(), WallNanos: int64(l.now - started)}
		l.lie(a, result)
		l.finish(a, result)
	})
}

func (l *life) finish(a *worker.Attempt, result *wire.Result) {
	if w, need := &l.worker, a.Batch.Job.Terms.Needs.Resources; w.runs[a] != 0 {
		l.countRun(a)
		delete(w.runs, a)
		w.cpus, w.memory, w.finished = w.cpus-int64(need.Cpus), w.memory-need.Memory, l.now
		w.Finished(l.now, a, result)
		w.ticking.by(l.now + afterFinish)
		l.work(0)
	}
}

// countRun adds a run, as far as it has come, to the work that the machine has done.
func (l *life) countRun(a *worker.Attempt) {
	l.coreSeconds += (l.now - l.worker.runs[a]).Seconds() * float64(a.Batch.Job.Terms.Needs.Resources.Cpus)
}

// countRuns is for a node that is about to end.
func (l *life) countRuns() {
	for a := range l.worker.runs {
		l.countRun(a)
	}
}

// wasted is the share of all work that went into attempts that did not count.
func (w *world) wasted() float64 {
	var all, counted float64
	for _, m := range w.machines {
		if m.life != nil {
			m.life.countRuns()
		}
		all += m.coreSeconds * m.Speed
	}
	for _, t := range w.results {
		counted += (t.Ended - t.Started).Seconds() * w.machines[t.Worker].Speed * float64(max(1, w.plan.Jobs[t.Job].Limits.CPUs))
	}
	return math.Round(max(0, all-counted)/max(all, 1e-9)*1e6) / 1e6
}

func (l *life) flushWorker() {
	w := &l.worker
	if load := w.Load(l.now, false); load != nil {
		l.toSuper(scheduling, &wire.FromMember{Load: load})
	}
	if w.HasNews() {
		for _, id := range sortedKeys(w.links) {
			for msg := w.Report(id); msg != nil; msg = w.Report(id) {
				w.links[id].send(tasks, msg)
			}
		}
	}
	l.restWorker()
}

func (l *life) keep(attempts []*worker.Attempt) {
	for _, a := range attempts {
		if l.kept == nil {
			l.kept = map[keptKey]*wire.KeptResult{}
		}
		l.kept[keyOf(a.ID)] = a.Kept(l.now)
	}
}

func (l *life) tickWorker() {
	w := &l.worker
	keep, absent := w.Tick(l.now)
	if l.keep(keep); l.now < w.finished+afterFinish {
		w.ticking.by(w.finished + afterFinish)
	}
	slices.SortFunc(absent, func(a, b *wire.Contact) int { return bytes.Compare(a.Id, b.Id) })
	maps.DeleteFunc(w.knocks, func(id peer.ID, _ *knock) bool { return w.links[id] != nil })
	for _, contact := range absent {
		l.knock(l.machineAt(contact))
	}
	l.work(settle)
}

func (l *life) knock(owner *machine) {
	w := &l.worker
	if w.knocks == nil {
		w.knocks = map[peer.ID]*knock{}
	}
	k := cmp.Or(w.knocks[owner.id], &knock{l.now, l.now})
	if w.knocks[owner.id] = k; l.now >= k.next {
		k.next = l.now + worker.KnockPause(l.now-k.first)
		l.call(owner, tasks, proto.Size(l.contact), knockTimeout, func(other *life) int {
			o := other.startOwner()
			o.do(func() { o.Knock(l.contact) })
			return 0
		}, func(bool) {})
	}
	w.ticking.by(k.next)
}

func (l *life) serveOwner(link *end) {
	w, owner := &l.worker, link.peer.life
	if old := w.links[owner.id]; old != nil {
		old.close()
	}
	w.links[owner.id] = link
	link.broken = func(bool) {
		delete(w.links, owner.id)
		w.Disconnected(owner.id)
		w.ticking.by(l.now + workerTick)
	}
	link.receive = func(msg proto.Message) {
		if err := w.Receive(l.now, owner.id, msg.(*wire.FromOwner)); err != nil {
			l.violate("%s refused a message from %s: %v", l.Name, owner.Name, err)
			link.fail(false)
		}
		l.work(settle)
	}
	link.send(tasks, &wire.FromWorker{Holding: w.Connected(owner.contact), Contact: l.contact})
	l.work(settle)
}

func (l *life) closeWorker() {
	l.flushWorker()
	for _, id := range sortedKeys(l.worker.links) {
		l.worker.links[id].send(tasks, &wire.FromWorker{Leaving: true})
	}
	l.keep(l.worker.Results())
}
