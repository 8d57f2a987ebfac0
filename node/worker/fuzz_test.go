package worker

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/fuzzed"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/sched"
)

// fuzzedWorker drives a core as the service does, for two owners and a super-peer that may say anything.
type fuzzedWorker struct {
	*Core
	t        *testing.T
	script   *fuzzed.Script
	now      time.Duration
	serial   int32
	linked   map[peer.ID]bool
	fetching []*Batch
	started  []*Attempt
}

func (w *fuzzedWorker) message(owner wire.Key) *wire.FromOwner {
	s := w.script
	w.serial++
	id, turn := fuzzed.Pick(s, "j", "k", "l"), uint64(s.N(3))
	needs := &wire.Needs{Resources: &wire.Resources{Cpus: fuzzed.Pick[int32](s, 1, 2, 4), Memory: 1}, Qos: fuzzed.Pick(s, "", job.Guaranteed)}
	switch s.N(10) {
	case 0:
		return &wire.FromOwner{Ended: []string{id}, Release: []string{id}}
	case 1:
		return &wire.FromOwner{Settled: []*wire.Attempt{{Job: id, Task: w.serial - int32(s.N(8)), Number: 1}}}
	case 2:
		return &wire.FromOwner{Reserve: []*wire.Reserve{{Id: id, Needs: needs, From: float64(s.N(3)), Until: 100}}}
	case 3:
		return &wire.FromOwner{Launch: []*wire.Launch{{Turn: turn}}, RollCall: []uint64{turn}}
	}
	input := &wire.File{Path: []byte("in"), Blob: &wire.Blob{Hash: make([]byte, 32), Size: 9}}
	as := &wire.Assignment{
		Job: id, Seconds: 1,
		Contract: owner.Sign(fuzzed.Spoil(s, &wire.Contract{Owner: []byte(owner.ID), Worker: []byte(w.self), Job: id, Qos: job.Guaranteed, Price: 100})),
	}
	for n := range int32(1 + s.N(3)) {
		as.Tasks = append(as.Tasks, &wire.Task{Position: w.serial + n, Attempt: 1, Argv: [][]byte{{'x'}}, Inputs: fuzzed.Pick(s, nil, nil, []*wire.File{input})})
	}
	switch s.N(4) {
	case 0:
		as.Reservation = id
	case 1:
		as.Muster = &wire.Muster{Turn: turn, SubmittedUnixNano: int64(s.N(3)), PatienceSeconds: 5}
	default:
		as.Allocation = fuzzed.Keys[1].Sign(fuzzed.Spoil(s, &wire.Allocation{
			Id: uint64(w.serial), Worker: []byte(w.self), Owner: []byte(owner.ID), Count: 3, Resources: needs.Resources, Seconds: 1, PeriodSeconds: 1, Evicts: needs.Qos != "",
		}))
	}
	return &wire.FromOwner{Terms: []*wire.Terms{{Job: id, Needs: needs}}, Assignments: []*wire.Assignment{as}}
}

func (w *fuzzedWorker) hear(owner wire.Key) {
	if !w.linked[owner.ID] {
		w.Connected(&wire.Contact{Id: []byte(owner.ID)})
	}
	w.linked[owner.ID] = w.Receive(w.now, owner.ID, fuzzed.Spoil(w.script, w.message(owner))) == nil && w.script.N(16) != 15
	if w.carryOut(); !w.linked[owner.ID] {
		w.Disconnected(owner.ID)
	}
}

func (w *fuzzedWorker) carryOut() {
	for a := w.Next(w.now); a != nil; a = w.Next(w.now) {
		w.started = append(w.started, a)
		for _, f := range slices.Concat(a.Task.Inputs, a.Batch.Job.Terms.Inputs, a.Task.Checkpoint.GetFiles()) {
			if err := f.Check(); err != nil {
				w.t.Fatalf("a task starts although %v", err)
			}
		}
	}
	e := w.Effects()
	w.fetching = append(w.fetching, e.Fetch...)
	for _, a := range slices.Concat(e.Stop, e.Evict) {
		if !slices.Contains(w.started, a) {
			w.t.Fatalf("%v is to be stopped, and does not run", a.ID)
		}
	}
	var used sched.Resources
	for _, a := range w.started {
		used = used.Plus(a.Batch.Job.Terms.Needs.Resources.Amount())
	}
	if !used.Fits(w.ad.Lends.Amount()) {
		w.t.Fatalf("%+v is in use", used)
	}
	if load := w.Load(w.now, true); len(load.Running) != len(w.started) {
		w.t.Fatalf("%d tasks run, and the load is %v", len(w.started), load)
	}
	if backlog, rest := w.Gather(), w.Rest(w.now); backlog < 0 || rest < 0 {
		w.t.Fatalf("the backlog is %v, and the rest %v", backlog, rest)
	}
	for id := range w.linked {
		for msg := w.Report(id); msg != nil; msg = w.Report(id) {
			wire.Marshal(msg)
		}
	}
}

func (w *fuzzedWorker) end(at int) {
	a := w.started[at]
	w.started = slices.Delete(w.started, at, at+1)
	w.Finished(w.now, a, &wire.Result{Outcome: fuzzed.Pick(w.script, wire.Outcome_OUTCOME_DONE, wire.Outcome_OUTCOME_FAULT)})
}

// Whatever is said, no more runs than is lent, and all is free again once the owners are gone.
func FuzzCore(f *testing.F) {
	fuzzed.Fuzz(f, 24, func(t *testing.T, s *fuzzed.Script) {
		ad := &wire.Ad{Lends: &wire.Resources{Cpus: 4, Memory: 4}, Tariff: fuzzed.Pick(s, nil, &wire.Tariff{Floor: 1})}
		w := &fuzzedWorker{Core: NewCore(fuzzed.Keys[0].ID, ad), t: t, script: s, now: 1, linked: map[peer.ID]bool{}}
		w.Key = fuzzed.Keys[0]
		w.SetSuper(w.now, fuzzed.Keys[1].ID)
		for s.More() {
			switch step := s.N(8); {
			case step == 0:
				w.now += fuzzed.Pick(s, time.Millisecond, 2*time.Second, time.Hour)
				w.Tick(w.now)
			case step == 1 && len(w.fetching) > 0:
				w.Fetched(w.now, w.fetching[0], fuzzed.Pick(s, nil, nil, errors.New("no")), false)
				w.fetching = w.fetching[1:]
			case step <= 3 && len(w.started) > 0:
				w.end(s.N(len(w.started)))
			default:
				w.hear(fuzzed.Keys[2+step%2])
			}
			w.carryOut()
		}
		w.Expel(w.now, func(peer.ID) bool { return true })
		for id := range w.linked {
			w.Disconnected(id)
		}
		for w.carryOut(); len(w.started) > 0; w.carryOut() {
			w.end(0)
		}
		w.Tick(w.now + Keep)
		if w.Next(w.now + Keep); w.free != ad.Lends.Amount() || w.Holds() || w.Busy() || len(w.jobs)+len(w.owners)+len(w.calendar) > 0 {
			t.Errorf("in the end %+v is free, with %d jobs, %d owners and %d reservations", w.free, len(w.jobs), len(w.owners), len(w.calendar))
		}
	})
}
