package worker

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/sched"
)

// yardstick plays two owners and two super-peers that know nothing of each other against one worker, and keeps its own
// count of what the worker has started and promised.
type yardstick struct {
	*Core
	t       *rapid.T
	now     time.Duration
	supers  []wire.Key
	owners  []peer.ID
	serial  int
	started []*Attempt
	// booked has the reservations that the worker has confirmed, sent each turn's need, and ready the turns that it holds room for.
	booked map[string]sched.Hold
	asked  map[string]sched.Hold
	holder map[string]peer.ID
	turns  map[uint64]*wire.Terms
	ready  map[uint64]peer.ID
}

var lent = &wire.Resources{Cpus: 6, Memory: 6}

func (y *yardstick) tell(owner peer.ID, msg *wire.FromOwner) {
	if err := y.Receive(y.now, owner, msg); err != nil {
		y.t.Fatal(err)
	}
}

func (y *yardstick) draw(t *rapid.T) (peer.ID, *wire.Needs, string) {
	y.serial++
	return rapid.SampledFrom(y.owners).Draw(t, "owner"), &wire.Needs{
		Resources: &wire.Resources{Cpus: rapid.Int32Range(1, 4).Draw(t, "cpus"), Memory: rapid.Int64Range(0, 4).Draw(t, "memory")},
		Qos:       rapid.SampledFrom([]string{"", job.Controlled, job.Guaranteed}).Draw(t, "qos"),
	}, fmt.Sprint("j", y.serial)
}

func (y *yardstick) assign(owner peer.ID, terms *wire.Terms, as *wire.Assignment, tasks int32) {
	for position := range tasks {
		as.Tasks = append(as.Tasks, &wire.Task{Position: position, Attempt: 1, Argv: [][]byte{{'x'}}})
	}
	as.Job = terms.Job
	y.tell(owner, &wire.FromOwner{Terms: []*wire.Terms{terms}, Assignments: []*wire.Assignment{as}})
}

func (y *yardstick) connect() {
	for _, id := range y.owners {
		y.Connected(&wire.Contact{Id: []byte(id)})
	}
}

func (y *yardstick) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"allocate": func(t *rapid.T) {
			owner, needs, id := y.draw(t)
			a := &wire.Allocation{
				Id: uint64(y.serial), Worker: []byte(y.self), Owner: []byte(owner), Count: 3, Resources: needs.Resources, PeriodSeconds: 5,
				Firm: needs.Qos != "", Evicts: needs.Qos == job.Guaranteed,
			}
			y.assign(owner, &wire.Terms{Job: id, Needs: needs}, &wire.Assignment{Allocation: rapid.SampledFrom(y.supers).Draw(t, "by").Sign(a)}, 3)
		},
		"reserve": func(t *rapid.T) {
			owner, needs, id := y.draw(t)
			from := float64(rapid.IntRange(0, 20).Draw(t, "from"))
			ask := &wire.Reserve{Id: id, Needs: needs, From: from, Until: from + float64(rapid.IntRange(1, 30).Draw(t, "length"))}
			y.asked[id], y.holder[id] = sched.Hold{Need: needs.Resources.Amount(), From: y.now.Seconds() + from, Until: y.now.Seconds() + ask.Until}, owner
			y.tell(owner, &wire.FromOwner{Reserve: []*wire.Reserve{ask}})
		},
		"use a reservation": func(t *rapid.T) {
			if _, needs, id := y.draw(t); len(y.booked) > 0 {
				r := rapid.SampledFrom(slices.Sorted(maps.Keys(y.booked))).Draw(t, "reservation")
				y.assign(y.holder[r], &wire.Terms{Job: id, Needs: needs}, &wire.Assignment{Reservation: r}, 3)
			}
		},
		"muster": func(t *rapid.T) {
			owner, needs, id := y.draw(t)
			order := &wire.Muster{Turn: uint64(y.serial), SubmittedUnixNano: rapid.Int64Range(0, 9).Draw(t, "age"), PatienceSeconds: 3600}
			y.turns[order.Turn] = &wire.Terms{Job: id, Needs: needs}
			y.assign(owner, y.turns[order.Turn], &wire.Assignment{Muster: order}, 1)
		},
		"launch or disband": func(t *rapid.T) {
			for _, turn := range slices.Sorted(maps.Keys(y.ready))[:min(1, len(y.ready))] {
				owner := y.ready[turn]
				if delete(y.ready, turn); rapid.Bool().Draw(t, "disband") {
					y.tell(owner, &wire.FromOwner{Ended: []string{y.turns[turn].Job}})
					return
				}
				y.tell(owner, &wire.FromOwner{Launch: []*wire.Launch{{Turn: turn}}})
				if y.startAll(); !slices.ContainsFunc(y.started, func(a *Attempt) bool { return a.ID.Job == y.turns[turn].Job }) {
					t.Fatal("a gang for which room was held did not start at its launch")
				}
			}
		},
		"finish": func(t *rapid.T) {
			if len(y.started) > 0 {
				at := rapid.IntRange(0, len(y.started)-1).Draw(t, "which")
				y.Finished(y.now, y.started[at], &wire.Result{Outcome: wire.Outcome_OUTCOME_DONE})
				y.started = slices.Delete(y.started, at, at+1)
			}
		},
		"wait": func(t *rapid.T) {
			y.now += time.Duration(rapid.IntRange(1, 8).Draw(t, "seconds")) * time.Second
			y.Tick(y.now)
		},
		"fail over": func(t *rapid.T) { y.SetSuper(y.now, rapid.SampledFrom(y.supers).Draw(t, "to").ID) },
		"restart": func(*rapid.T) {
			wall := time.Unix(1e9, 0)
			stored := y.Calendar(y.now, wall)
			y.Core, y.started = NewCore(y.self, y.ad), nil
			clear(y.ready)
			y.RestoreCalendar(y.now, wall, stored)
			y.SetSuper(y.now, y.supers[0].ID)
			y.connect()
		},
		"": func(*rapid.T) { y.check() },
	}
}

func (y *yardstick) startAll() {
	for a := y.Next(y.now); a != nil; a = y.Next(y.now) {
		y.started = append(y.started, a)
	}
}

func (y *yardstick) check() {
	y.startAll()
	for _, owner := range y.owners {
		msg := y.Report(owner)
		for _, answer := range msg.GetReserved() {
			if y.booked[answer.Id] = y.asked[answer.Id]; answer.Refusal != "" {
				delete(y.booked, answer.Id)
			}
		}
		for _, turn := range msg.GetMustered() {
			y.ready[turn] = owner
		}
	}
	for _, a := range y.Effects().Evict {
		if a.Batch.reserved(y.now) || a.Batch.firm && a.evicted != "a reservation took its place" {
			y.t.Fatalf("a task that is safe from that was evicted: %s", a.evicted)
		}
	}
	var taken sched.Resources
	for _, a := range y.started {
		taken = taken.Plus(a.Batch.Job.Terms.Needs.Resources.Amount())
	}
	for turn := range y.ready {
		taken = taken.Plus(y.turns[turn].Needs.Resources.Amount())
	}
	if !taken.Fits(lent.Amount()) {
		y.t.Fatalf("%v is running or held for gangs", taken)
	}
	for at := y.now.Seconds(); at < y.now.Seconds()+50; at++ {
		var reserved sched.Resources
		for _, h := range y.booked {
			if h.From <= at && at < h.Until {
				reserved = reserved.Plus(h.Need)
			}
		}
		if !reserved.Fits(lent.Amount()) {
			y.t.Fatalf("%v is reserved at %v s", reserved, at)
		}
	}
}

func TestNoWorkerIsBookedBeyondItsCapacity(t *testing.T) {
	self, supers, owners := wire.GenerateKey().ID, []wire.Key{wire.GenerateKey(), wire.GenerateKey()}, []peer.ID{wire.GenerateKey().ID, wire.GenerateKey().ID}
	seeded.Check(t, func(t *rapid.T) {
		y := &yardstick{
			Core: NewCore(self, &wire.Ad{Lends: lent}), t: t, now: time.Second, supers: supers, owners: owners,
			booked: map[string]sched.Hold{}, asked: map[string]sched.Hold{}, holder: map[string]peer.ID{}, turns: map[uint64]*wire.Terms{}, ready: map[uint64]peer.ID{},
		}
		y.SetSuper(y.now, supers[0].ID)
		y.connect()
		t.Repeat(y.actions())
	})
}
