package superpeer

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// testGrid is a core with members whose messages are written by hand.
type testGrid struct {
	*Core
	t    testing.TB
	keys []wire.Key
}

func newTestGrid(t testing.TB) *testGrid {
	key := wire.GenerateKey()
	card := key.Sign(&wire.Card{Contact: &wire.Contact{Id: []byte(key.ID)}, Pin: wire.Pin_PIN_SUPER})
	core, err := NewCore(Config{Key: key, Versions: new(wire.Versions), MaxMembers: 2000, MaxIntake: -1}, "grid", 1, card, rand.New(rand.NewPCG(1, 2)))
	if err != nil {
		t.Fatal(err)
	}
	return &testGrid{Core: core, t: t}
}

func (g *testGrid) say(id peer.ID, msg *wire.FromMember) {
	if err := g.Update(id, msg); err != nil {
		g.t.Fatal(err)
	}
}

func (g *testGrid) join(cpus int32, speed float64) peer.ID {
	key := wire.GenerateKey()
	if err := g.Register(key.ID, key.Sign(&wire.Card{Contact: &wire.Contact{Id: []byte(key.ID)}, Pin: wire.Pin_PIN_MEMBER})); err != nil {
		g.t.Fatal(err)
	}
	ad := &wire.Ad{Version: &wire.Version{Seq: 1}, Name: fmt.Sprint("n", len(g.keys)), Speed: speed, Lends: &wire.Resources{Cpus: cpus, Memory: 1 << 34}}
	g.keys = append(g.keys, key)
	g.say(key.ID, &wire.FromMember{Ad: key.Sign(ad), Load: new(wire.Load)})
	return key.ID
}

var oneCore = &wire.Resources{Cpus: 1}

func (g *testGrid) demand(owner peer.ID, count int64, qos string) {
	class := &wire.Class{Id: 1, Count: count, Seconds: 100, Needs: &wire.Needs{Resources: oneCore, Qos: qos}}
	g.say(owner, &wire.FromMember{Demand: &wire.Demand{Classes: []*wire.Class{class}}})
}

// granted counts the tasks that a flush gives each owner, and those among all that may evict.
func (g *testGrid) granted(now time.Duration) (tasks map[peer.ID]int, evicting int) {
	out, _ := g.Flush(now)
	tasks = map[peer.ID]int{}
	for id, msg := range out {
		for _, offer := range msg.Offers {
			var a wire.Allocation
			if err := proto.Unmarshal(offer.Allocation.Payload, &a); err != nil {
				g.t.Fatal(err)
			}
			if tasks[id] += int(a.Count); a.Evicts {
				evicting += int(a.Count)
			}
		}
	}
	return tasks, evicting
}

func TestPastUseCountsAndFades(t *testing.T) {
	for after, want := range map[time.Duration]int{0: 2, 12 * time.Hour: 4} {
		g := newTestGrid(t)
		worker, heavy, light := g.join(8, 1), g.join(0, 1), g.join(0, 1)
		g.say(worker, &wire.FromMember{Load: &wire.Load{Use: []*wire.Use{{Owner: []byte(heavy), Cores: 4}}}})
		g.Flush(0)
		g.demand(heavy, 100, "")
		g.demand(light, 100, "")
		if tasks, _ := g.granted(after); tasks[heavy] != want || tasks[light] != 8-want {
			t.Errorf("after %v the heavy user gets %d cores and the light one %d, want %d and the rest", after, tasks[heavy], tasks[light], want)
		}
	}
}

func TestServiceLevels(t *testing.T) {
	running := func(count int32, firm bool) *wire.Booking {
		return &wire.Booking{Resources: oneCore, Count: count, Seconds: 999, Firm: firm}
	}
	for name, c := range map[string]struct {
		qos             string
		running         []*wire.Booking
		tasks, evicting int
	}{
		"best effort takes what is free":              {"", []*wire.Booking{running(3, false)}, 5, 0},
		"controlled work stops at three quarters":     {job.Controlled, []*wire.Booking{running(2, true)}, 4, 0},
		"and evicts nothing":                          {job.Controlled, []*wire.Booking{running(7, false)}, 1, 0},
		"guaranteed work evicts best effort, no more": {job.Guaranteed, []*wire.Booking{running(3, false), running(4, true)}, 4, 3},
	} {
		g := newTestGrid(t)
		worker, owner := g.join(8, 1), g.join(0, 1)
		g.say(worker, &wire.FromMember{Load: &wire.Load{Running: c.running}})
		g.demand(owner, 100, c.qos)
		if tasks, evicting := g.granted(0); tasks[owner] != c.tasks || evicting != c.evicting {
			t.Errorf("%s: %d tasks of which %d evict, want %d and %d", name, tasks[owner], evicting, c.tasks, c.evicting)
		}
	}
}

// BenchmarkRound times a round over 100,000 waiting tasks in 100 classes on 1,000 workers, from the demand to the signed offers.
func BenchmarkRound(b *testing.B) {
	for _, c := range []struct{ owners, cores, idle int }{{1, 1, 1000}, {1, 4, 1000}, {10, 4, 1000}, {10, 4, 10}} {
		b.Run(fmt.Sprintf("owners=%d/cores=%d/idle=%d", c.owners, c.cores, c.idle), func(b *testing.B) {
			g, random := newTestGrid(b), rand.New(rand.NewPCG(3, 4))
			for range 1000 {
				g.join(int32(c.cores), 0.5+2*random.Float64())
			}
			g.Flush(0)
			for b.Loop() {
				b.StopTimer()
				for i, key := range g.keys {
					load := new(wire.Load)
					if i >= c.idle {
						load.Running = []*wire.Booking{{Resources: oneCore, Count: int32(c.cores), Seconds: 1 + 500*random.Float64()}}
					}
					g.members[key.ID].pending = nil
					g.say(key.ID, &wire.FromMember{Load: load})
				}
				demands := make([]wire.Demand, c.owners)
				for id := range 100 {
					needs := &wire.Needs{Resources: &wire.Resources{Cpus: 1, Memory: int64(id%4) << 30}, Require: fmt.Sprintf("speed > 0.%d", id%10)}
					d := &demands[id%c.owners]
					d.OffersSeen, d.Classes = 1<<60, append(d.Classes, &wire.Class{Id: uint64(id), Count: 1000, Seconds: 10 + 1000*random.Float64(), Needs: needs})
				}
				b.StartTimer()
				for i := range demands {
					g.say(g.keys[i].ID, &wire.FromMember{Demand: &demands[i]})
				}
				if out, _ := g.Flush(time.Second); len(out) == 0 {
					b.Fatal("nothing was granted")
				}
			}
		})
	}
}
