package worker

import (
	"testing"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
)

// rig is a two-core worker with one connected owner.
type rig struct {
	*Core
	super, owner wire.Key
	next         int32
}

func newRig() *rig {
	r := &rig{super: wire.GenerateKey(), owner: wire.GenerateKey()}
	r.Core = NewCore(wire.GenerateKey().ID, &wire.Ad{Lends: &wire.Resources{Cpus: 2}})
	r.SetSuper(1, r.super.ID)
	r.Connected(&wire.Contact{Id: []byte(r.owner.ID)})
	return r
}

// offer sends one task under an allocation that edit may change, and returns it if the worker starts it.
func (r *rig) offer(t *testing.T, now time.Duration, signer wire.Key, edit func(*wire.Allocation)) *Attempt {
	t.Helper()
	r.next++
	core := &wire.Resources{Cpus: 1}
	a := &wire.Allocation{Id: uint64(r.next), Worker: []byte(r.self), Owner: []byte(r.owner.ID), Count: 1, Resources: core, PeriodSeconds: 1}
	edit(a)
	err := r.Receive(now, r.owner.ID, &wire.FromOwner{
		Terms:       []*wire.Terms{{Job: "j", Needs: &wire.Needs{Resources: core}}},
		Assignments: []*wire.Assignment{{Allocation: signer.Sign(a), Job: "j", Tasks: []*wire.Task{{Position: r.next, Attempt: 1, Argv: [][]byte{{'x'}}}}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	return r.Next(now)
}

func unchanged(*wire.Allocation) {}

func TestOnlyAGoodAllocationStartsATask(t *testing.T) {
	r := newRig()
	if r.offer(t, 1, r.super, unchanged) == nil {
		t.Fatal("a good allocation was refused")
	}
	if r.offer(t, 1, r.owner, unchanged) != nil {
		t.Error("an owner allocated to itself")
	}
	for what, edit := range map[string]func(*wire.Allocation){
		"another worker's": func(a *wire.Allocation) { a.Worker = a.Owner },
		"another owner's":  func(a *wire.Allocation) { a.Owner = a.Worker },
		"a used one":       func(a *wire.Allocation) { a.Id = 1 },
		"one for no task":  func(a *wire.Allocation) { a.Count = 0 },
		"a smaller one":    func(a *wire.Allocation) { a.Resources = nil },
	} {
		if r.offer(t, 1, r.super, edit) != nil {
			t.Fatalf("%s started a task", what)
		}
	}
	r.SetSuper(time.Second, wire.GenerateKey().ID)
	if r.offer(t, time.Minute, r.super, unchanged) != nil {
		t.Error("a former super-peer's allocation started a task")
	}
}

func TestAResultWaitsSevenDaysForItsOwner(t *testing.T) {
	r := newRig()
	r.Finished(time.Second, r.offer(t, 1, r.super, unchanged), &wire.Result{Outcome: wire.Outcome_OUTCOME_DONE})
	r.Disconnected(r.owner.ID)
	keep, _ := r.Tick(6 * 24 * time.Hour)
	if len(keep) != 1 {
		t.Fatalf("%d results are to be stored", len(keep))
	}
	restarted := newRig()
	restarted.Restore(1, keep[0].Kept(6*24*time.Hour))
	if _, absent := restarted.Tick(23 * time.Hour); len(absent) != 1 {
		t.Error("it is gone before the seventh day has ended")
	}
	if restarted.Tick(25 * time.Hour); restarted.Holds() {
		t.Error("it is held on the eighth day")
	}
}

func TestAFrozenTaskLeavesAfterAsLongAsItHadRun(t *testing.T) {
	r := newRig()
	a := r.offer(t, 1, r.super, unchanged)
	r.SetAd(time.Minute, &wire.Ad{Lends: r.ad.Lends, Closed: "it is on battery"})
	r.Tick(110 * time.Second)
	if e := r.Effects(); len(e.Freeze) != 1 || len(e.Evict) != 0 {
		t.Fatalf("after 50 s: %+v", e)
	}
	r.Tick(130 * time.Second)
	if e := r.Effects(); len(e.Evict) != 1 {
		t.Fatalf("after 70 s: %+v", e)
	}
	r.Finished(131*time.Second, a, &wire.Result{Outcome: wire.Outcome_OUTCOME_FAULT})
	if result := r.Report(r.owner.ID).Results[0]; result.Outcome != wire.Outcome_OUTCOME_RETURNED || result.Reason != "it is on battery" {
		t.Errorf("its owner is told %v", result)
	}
}

func TestAJobWhoseEndWasNotHeardOfIsClosed(t *testing.T) {
	r := newRig()
	a := r.offer(t, 1, r.super, unchanged)
	r.Finished(time.Second, a, &wire.Result{Outcome: wire.Outcome_OUTCOME_DONE})
	if r.Tick(time.Hour); len(r.Effects().Close) > 0 {
		t.Fatal("a job was closed while its owner could still send tasks without terms")
	}
	// The owner restarts as the job ends, and goes on with others.
	r.Connected(&wire.Contact{Id: []byte(r.owner.ID)})
	if r.Tick(time.Hour); len(r.Effects().Close) != 1 {
		t.Error("the job is still open")
	}
}
