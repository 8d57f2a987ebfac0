package superpeer

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
)

func tinyTasks(classes int) *wire.Demand {
	d := &wire.Demand{OffersSeen: 1 << 60}
	for id := range uint64(classes) {
		d.Classes = append(d.Classes, &wire.Class{Id: id, Count: 1 << 40, Seconds: 1e-9, Needs: &wire.Needs{Resources: oneCore}})
	}
	return d
}

func TestAWorkerIsBookedForBoundedTasks(t *testing.T) {
	g := newTestGrid(t)
	rogue := g.join(512, 1)
	g.say(rogue, &wire.FromMember{RttSeconds: 2, Demand: tinyTasks(32)})
	if tasks, _ := g.granted(0); tasks[rogue] == 0 || tasks[rogue] > maxBooked+512 {
		t.Errorf("%d tasks are granted", tasks[rogue])
	}
}

func TestOnlyTheFirstClassesOfADemandCount(t *testing.T) {
	g := newTestGrid(t)
	rogue := g.join(0, 1)
	g.say(rogue, &wire.FromMember{Demand: tinyTasks(2 * discovery.MaxDemand)})
	if n := len(g.members[rogue].classes); n != discovery.MaxDemand {
		t.Errorf("%d classes are kept", n)
	}
}

// The rogue asks again at once whenever its allocation lapses, and its own worker vouches for it.
func TestAnOwnerThatUsesNoAllocationKeepsNoOtherWaiting(t *testing.T) {
	g := newTestGrid(t)
	_, rogue, honest := g.join(1, 1), g.join(1, 1), g.join(0, 1)
	ask := &wire.Class{Id: 1, Count: 1000, Seconds: 100, Needs: &wire.Needs{Resources: oneCore}}
	for now := time.Duration(0); now < 4*pendingLife; now += time.Second {
		load := &wire.Load{Running: []*wire.Booking{{Resources: oneCore, Count: int32(now / time.Second % 2), Seconds: 100}}}
		for _, p := range g.members[rogue].pending {
			load.Seen = append(load.Seen, p.id)
		}
		g.say(rogue, &wire.FromMember{Load: load, Demand: &wire.Demand{OffersSeen: 1 << 60, Classes: []*wire.Class{ask}}})
		g.Flush(now)
	}
	g.say(honest, &wire.FromMember{Demand: &wire.Demand{Classes: []*wire.Class{{Id: 1, Count: 1, Needs: ask.Needs, Exclude: [][]byte{[]byte(rogue)}}}}})
	if tasks, _ := g.granted(4*pendingLife - time.Second); tasks[honest] != 1 {
		t.Errorf("the honest owner is granted %d tasks", tasks[honest])
	}
}

func TestOffloadsThatNobodyUsesKeepNoMemberWaiting(t *testing.T) {
	g := newTestGrid(t)
	_, honest, rogue := g.join(1, 1), g.join(0, 1), wire.GenerateKey().ID
	var now time.Duration
	for ; now < 4*pendingLife; now += time.Second {
		g.Flush(now)
		ask := &wire.Offload{Owner: []byte(wire.GenerateKey().ID), Class: &wire.Class{Count: 1000, Seconds: 100, Needs: &wire.Needs{Resources: oneCore}}}
		if offers := g.TakeInFrom(now, rogue, ask).Offers; len(offers) != 0 && now == time.Second {
			t.Fatal("a worker that is booked is offered again")
		}
	}
	g.demand(honest, 1, "")
	if tasks, _ := g.granted(now - time.Second); tasks[honest] != 1 {
		t.Errorf("the honest owner is granted %d tasks", tasks[honest])
	}
}

func TestManyOffersAreAllSigned(t *testing.T) {
	g := newTestGrid(t)
	owner := g.join(0, 1)
	for range 2*signedTogether + 1 {
		g.join(1, 1)
	}
	g.demand(owner, 1000, "")
	out, _ := g.Flush(0)
	var workers []peer.ID
	for _, offer := range out[owner].Offers {
		var a wire.Allocation
		if by, err := offer.Allocation.Open(&a); err != nil || by != g.cfg.Key.ID || peer.ID(a.Worker) != offer.Worker.Peer() {
			t.Fatalf("%v: %v", &a, err)
		}
		workers = append(workers, offer.Worker.Peer())
	}
	if slices.Sort(workers); len(slices.Compact(workers)) != 2*signedTogether+1 {
		t.Errorf("%d workers are offered", len(workers))
	}
}
