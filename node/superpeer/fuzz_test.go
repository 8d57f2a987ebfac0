package superpeer

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/fuzzed"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// fuzzedGrid is a core with three members and two other grids, any of which may say anything.
type fuzzedGrid struct {
	testGrid
	script   *fuzzed.Script
	now      time.Duration
	versions wire.Versions
	offloads []*Offload
}

func (g *fuzzedGrid) card(key wire.Key) *wire.Signed {
	return key.Sign(fuzzed.Spoil(g.script, &wire.Card{Contact: &wire.Contact{Id: []byte(key.ID)}, Cpus: 4, UptimeSeconds: 600}))
}

func (g *fuzzedGrid) class(id uint64) *wire.Class {
	s := g.script
	return &wire.Class{
		Id: id, Count: fuzzed.Pick[int64](s, 1, 20, 1000), Seconds: fuzzed.Pick(s, 0, 0.05, 30),
		Needs: &wire.Needs{Resources: &wire.Resources{Cpus: fuzzed.Pick[int32](s, 1, 1, 3)}, Qos: fuzzed.Pick(s, "", "", job.Controlled, job.Guaranteed)},
		Wish:  fuzzed.Pick(s, nil, &wire.Wish{Due: new(100.0), Budget: new(5.0), Value: 2, AnyLevel: true}),
		Paces: fuzzed.Pick(s, nil, []*wire.Pace{{Worker: []byte(fuzzed.Keys[1].ID), Seconds: 1}}),
	}
}

func (g *fuzzedGrid) load(m *member) *wire.Load {
	booking, owner := &wire.Booking{Resources: oneCore, Count: 1, Seconds: 2, Owner: []byte(fuzzed.Keys[2].ID), Firm: true}, []byte(fuzzed.Keys[3].ID)
	load := &wire.Load{
		Running: []*wire.Booking{booking}, Queued: []*wire.Booking{booking}, Use: []*wire.Use{{Owner: owner, Cores: 1, Favour: 0.5}},
		Reserved: fuzzed.Pick(g.script, nil, []*wire.Window{{Resources: oneCore, From: 5, Until: 50}}),
	}
	for _, p := range m.pending {
		load.Seen = append(load.Seen, p.id)
	}
	return fuzzed.Pick(g.script, load, &wire.Load{Seen: load.Seen})
}

func (g *fuzzedGrid) fromMember(key wire.Key) {
	s, m := g.script, g.members[key.ID]
	if m == nil {
		_ = g.Register(key.ID, g.card(key)) // A bad card is refused.
		return
	}
	msg := new(wire.FromMember)
	switch s.N(8) {
	case 0:
		msg.Card, msg.RttSeconds = g.card(key), fuzzed.Pick(s, 0.001, 1e300, -1)
	case 1, 2:
		msg.Ad = key.Sign(fuzzed.Spoil(s, &wire.Ad{
			Version: g.versions.Next(), Speed: 1, Lends: &wire.Resources{Cpus: 4, Memory: 1 << 30}, Tariff: &wire.Tariff{Floor: 1}, Policy: &wire.Policy{Prefer: "job.cpus"},
		}))
	case 3, 4:
		msg.Load = fuzzed.Spoil(s, g.load(m))
	default:
		msg.Demand = fuzzed.Spoil(s, &wire.Demand{Classes: []*wire.Class{g.class(1), g.class(2)}, OffersSeen: m.offers})
	}
	if g.Update(key.ID, msg) != nil || s.N(32) == 31 {
		g.Leave(key.ID)
	}
}

func (g *fuzzedGrid) fromGrid(key wire.Key) {
	s := g.script
	switch s.N(3) {
	case 0:
		summary, err := discovery.OpenSummary(key.Sign(fuzzed.Spoil(s, &wire.Summary{
			Version: g.versions.Next(), Grid: "other", Card: g.card(key), Members: 5, MaxMembers: 5, Cpus: 8, SpareCpus: 8, Speed: 1, Buckets: []string{"cpus>=1", "cpus>=2"},
		})))
		if err == nil {
			g.Hear(g.now, summary, time.Millisecond, false)
			g.PassOn(g.now, summary.Super.Site)
			g.Partners()
		}
	case 1:
		g.flush()
		g.check(g.TakeInFrom(g.now, key.ID, fuzzed.Spoil(s, &wire.Offload{Owner: []byte(key.ID), Class: g.class(3), RttSeconds: 0.01})).Offers)
	case 2:
		if len(g.offloads) > 0 {
			offer := &wire.Offer{Allocation: key.Sign(fuzzed.Spoil(s, &wire.Allocation{Count: 1})), Worker: &wire.Contact{Id: []byte(key.ID)}}
			g.Offloaded(g.now, g.offloads[0], fuzzed.Spoil(s, &wire.Offloaded{Offers: []*wire.Offer{offer}}))
			g.offloads = g.offloads[1:]
		}
	}
}

func (g *fuzzedGrid) search() {
	s := g.script
	ask := fuzzed.Spoil(s, &wire.Search{
		Needs: &wire.Needs{Resources: oneCore, Rank: "speed", Tasks: 2}, Owner: []byte(fuzzed.Keys[1].ID), Limit: 2, Explain: true, Outlook: true, Trips: true,
	})
	query, err := discovery.Compile(ask.Needs)
	if err != nil {
		return
	}
	search := g.StartSearch(g.now, query, ask)
	like := proto.CloneOf(search.total)
	for _, super := range search.Next(g.now) {
		search.Answered(g.now, super.Peer(), fuzzed.Pick(s, fuzzed.Spoil(s, like), nil))
	}
	result := search.Result()
	if ask.Limit > 0 && len(result.Entries) > int(ask.Limit) {
		g.t.Fatalf("%d entries for a limit of %d", len(result.Entries), ask.Limit)
	}
	query.Open(result, func(peer.ID, bool) float64 { return 1 })
}

// check holds this grid's own offers against their workers' ads.
func (g *fuzzedGrid) check(offers []*wire.Offer) {
	for _, offer := range offers {
		var a wire.Allocation
		if offer.Allocation.Author() != g.cfg.Key.ID {
			continue
		}
		_, err := offer.Allocation.Open(&a)
		lends := g.index.Ad(peer.ID(a.Worker)).GetLends()
		if err != nil || a.Count <= 0 || !a.Resources.Valid() || a.Resources.Cpus > lends.GetCpus() || a.Resources.Memory > lends.GetMemory() ||
			!(a.Seconds >= 0 && a.PeriodSeconds > 0 && a.PeriodSeconds < 100) || proto.Size(offer) > 2*maxCard {
			g.t.Fatalf("%.300s on a worker that lends %v: %v", a.String(), lends, err)
		}
	}
}

func (g *fuzzedGrid) flush() {
	out, offloads := g.Flush(g.now)
	for _, msg := range out {
		g.check(msg.Offers)
	}
	g.offloads = append(g.offloads, slices.DeleteFunc(offloads, func(o *Offload) bool { return o.To == nil })...)
	s, err := discovery.OpenSummary(g.Summary(g.now).Signed)
	if err != nil {
		g.t.Fatal(err)
	}
	if s.BusyCpus < 0 || s.SpareCpus < 0 || max(s.BusyCpus, s.SpareCpus) > s.Cpus || s.Waiting < 0 || !(s.Speed > 0 && s.Speed <= 101) {
		g.t.Fatalf("the summary is %v", s.Summary)
	}
}

// Whatever has been said, offers and summaries are sound, and a newcomer's task is placed.
func FuzzCore(f *testing.F) {
	fuzzed.Fuzz(f, 24, func(t *testing.T, s *fuzzed.Script) {
		key := fuzzed.Keys[0]
		card := key.Sign(&wire.Card{Contact: &wire.Contact{Id: []byte(key.ID)}, Pin: wire.Pin_PIN_SUPER})
		grid := fuzzed.Spoil(s, &wire.Move{Grid: "grid", Epoch: 1})
		core, err := NewCore(Config{Key: key, Versions: new(wire.Versions), MaxMembers: 10, MaxIntake: fuzzed.Pick(s, -1, 6)}, grid.Grid, grid.Epoch, card, rand.New(rand.NewPCG(1, 2)))
		if err != nil {
			t.Fatal(err)
		}
		g := &fuzzedGrid{testGrid: testGrid{Core: core, t: t}, script: s}
		for s.More() {
			switch step := s.N(12); step {
			case 0, 1:
				g.fromGrid(fuzzed.Keys[4+step])
			case 2:
				g.search()
			case 3, 4, 5:
				g.now += fuzzed.Pick(s, time.Millisecond, time.Second, 5*time.Second, time.Hour)
				g.flush()
			default:
				g.fromMember(fuzzed.Keys[1+step%3])
			}
		}
		if g.flush(); g.Resigned {
			return // A fitter member has taken over.
		}
		for _, key := range fuzzed.Keys[1:] {
			g.Leave(key.ID)
		}
		newcomer := g.join(1, 1)
		g.demand(newcomer, 1, "")
		if tasks, _ := g.granted(g.now); tasks[newcomer] != 1 {
			t.Errorf("a newcomer is granted %d tasks", tasks[newcomer])
		}
	})
}
