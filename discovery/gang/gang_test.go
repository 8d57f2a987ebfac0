package gang

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/seeded"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// node is in the grid of its site, whose super-peer is a millisecond away.
func node(name, site string, cpus int32, memory int64, gpus int32, speed float64) Node {
	ad := &wire.Ad{Name: name, Site: site, Speed: speed, Lends: &wire.Resources{Cpus: cpus, Memory: memory << 30, Gpus: gpus}}
	return Node{Candidate: discovery.Candidate{ID: peer.ID(name), Ad: ad}, Free: ad.Lends, Super: peer.ID(site), RTT: 0.001}
}

func solve(g *job.Gang, rank string, pool Pool) (Placement, string) {
	r, err := Compile(g, &wire.Needs{Rank: rank})
	if err != nil {
		return nil, err.Error()
	}
	placement, err := r.Solve(pool)
	if err != nil {
		return nil, err.Error()
	}
	var names []string
	for _, m := range placement {
		names = append(names, pool.Nodes[m.Node].Ad.Name)
	}
	return placement, strings.Join(names, " ")
}

func TestGangsAndSets(t *testing.T) {
	pool := Pool{Nodes: []Node{
		node("g1", "x", 4, 16, 1, 3), node("g2", "x", 4, 16, 1, 2.9), node("g3", "y", 4, 16, 1, 1), node("g4", "y", 4, 32, 1, 1.1),
		node("m1", "y", 8, 256, 0, 1.2), node("m2", "z", 16, 400, 0, 2),
	}, Trips: []*wire.Trip{{From: []byte("x"), To: []byte("y"), Seconds: 0.002}, {From: []byte("z"), To: []byte("y"), Seconds: 0.04}}}
	mixed := []job.Part{{Name: "gpu", Nodes: 2, GPUs: 1}, {Name: "big", Nodes: 1, Require: "memory >= 200*GiB"}}
	for _, c := range []struct {
		parts          []job.Part
		together, want string
	}{
		{mixed, "", "g1 g2 m2"},
		{mixed, "same(site)", "g4 g3 m1"},
		{mixed, "gpu.site == big.site", "g4 g3 m1"},
		{mixed, "distinct(site, gpu) && big.memory >= 20 * gpu.memory", "g1 g3 m2"},
		{mixed, "latency() <= 5*ms", "g1 g2 m1"},
		{mixed, "same(site) && min(speed) > 1", "no set of nodes meets the constraints; there is one without same(site), or without min(speed) > 1"},
		{[]job.Part{{Name: "gpu", Nodes: 5, GPUs: 1}}, "", "the part gpu needs room for 5, and the nodes that meet its needs have room for 4"},
		{[]job.Part{{Name: "a", Nodes: 3, GPUs: 1}, {Name: "b", Nodes: 2, GPUs: 1}}, "", "each part has enough nodes, but not all parts at once"},
		{[]job.Part{{Name: "rank", Count: 5, CPUs: 2}}, "", "g1 g1 g2 g2 m2"},
		{[]job.Part{{Name: "rank", Count: 5, CPUs: 2}}, "count() == 1", "m2 m2 m2 m2 m2"},
		{nil, "sum(memory) >= 420*GiB", "g1 g2 m2"},
		{nil, "sum(memory) >= 420*GiB && count() <= 2", "m2 m1"},
		{nil, "sum(memory) >= 300*GiB && count() <= 6 && latency() <= 5*ms", "g1 m1 g4"},
		{nil, "sum(memory) > 1*TiB", "no set of nodes meets the constraints; there is one without sum(memory) > 1 * TiB"},
		{nil, "count() > 4 && count() <= 4", "`count() > 4` contradicts `count() <= 4`, so they can never both hold"},
		{mixed, "count() < 3", "`count() < 3` contradicts the parts, which need at least 3"},
		{mixed, "same(stie)", "bad constraint: in `stie`, column 1: there is no attribute stie; did you mean site?"},
		{mixed, "same(site, gpus)", "bad constraint: `same(site, gpus)` names the part gpus, and the parts are gpu, big"},
		{nil, "sum(memory) > cpus", "bad constraint: `sum(memory) > cpus` must compare sum with a number, by <, <=, ==, >= or >"},
	} {
		g := &job.Gang{Parts: c.parts}
		if c.together != "" {
			g.Together = []string{c.together}
		}
		if _, got := solve(g, "speed", pool); got != c.want {
			t.Errorf("%v with %s:\n got %s\nwant %s", c.parts, c.together, got, c.want)
		}
	}
}

// A check is a constraint, written again in Go over the members of the parts a and b.
type check struct {
	text  string
	holds func(a, b []*wire.Ad) bool
}

func sum(ads []*wire.Ad, of func(*wire.Ad) float64) (total float64) {
	for i, ad := range ads {
		if slices.Index(ads, ad) == i {
			total += of(ad)
		}
	}
	return total
}

func everyPair(a, b []*wire.Ad, holds func(x, y *wire.Ad) bool) bool {
	return !slices.ContainsFunc(a, func(x *wire.Ad) bool { return slices.ContainsFunc(b, func(y *wire.Ad) bool { return !holds(x, y) }) })
}

func checks(n float64) []check {
	cpus, one := func(ad *wire.Ad) float64 { return float64(ad.Lends.Cpus) }, func(*wire.Ad) float64 { return 1 }
	all, sameSite := func(a, b []*wire.Ad) []*wire.Ad { return slices.Concat(a, b) }, func(x, y *wire.Ad) bool { return x.Site == y.Site }
	return []check{
		{"same(site)", func(a, b []*wire.Ad) bool { return everyPair(all(a, b), all(a, b), sameSite) }},
		{"latency(b) < 3*ms", func(_, b []*wire.Ad) bool { return everyPair(b, b, sameSite) }},
		{"a.speed > b.speed", func(a, b []*wire.Ad) bool {
			return everyPair(a, b, func(x, y *wire.Ad) bool { return x.Speed > y.Speed })
		}},
		{"distinct(name, a)", func(a, _ []*wire.Ad) bool { return sum(a, one) == float64(len(a)) }},
		{fmt.Sprint("sum(cpus) >= ", 3*n), func(a, b []*wire.Ad) bool { return sum(all(a, b), cpus) >= 3*n }},
		{fmt.Sprint(2*n, " > sum(b.cpus)"), func(_, b []*wire.Ad) bool { return sum(b, cpus) < 2*n }},
		{fmt.Sprint("count() <= ", n), func(a, b []*wire.Ad) bool { return sum(all(a, b), one) <= n }},
		{fmt.Sprint("count(b) == ", n-1), func(_, b []*wire.Ad) bool { return sum(b, one) == n-1 }},
		{fmt.Sprint("avg(cpus) >= ", n), func(a, b []*wire.Ad) bool { return sum(all(a, b), cpus) >= n*sum(all(a, b), one) }},
		{fmt.Sprint("max(cpus, a) >= ", n), func(a, _ []*wire.Ad) bool {
			return slices.ContainsFunc(a, func(ad *wire.Ad) bool { return cpus(ad) >= n })
		}},
	}
}

func TestTheSolverAgreesWithTryingEverything(t *testing.T) {
	solvable := 0
	seeded.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		for range 8 {
			var pool Pool
			for i := range 5 {
				pool.Nodes = append(pool.Nodes, node(fmt.Sprint(i), fmt.Sprint(r.IntN(2)), 1+r.Int32N(4), 1, 0, float64(1+r.IntN(5))))
			}
			g := &job.Gang{Parts: []job.Part{
				[]job.Part{{Name: "a", Nodes: 1}, {Name: "a", Nodes: 2, CPUs: 2}, {Name: "a", Count: 2, CPUs: 1}}[r.IntN(3)],
				[]job.Part{{Name: "b"}, {Name: "b", Nodes: 2}, {Name: "b", Count: 2, CPUs: 2}}[r.IntN(3)],
			}}
			var picked []check
			for _, c := range checks(float64(2 + r.IntN(3))) {
				if r.IntN(5) == 0 {
					picked, g.Together = append(picked, c), append(g.Together, c.text)
				}
			}
			valid := func(p Placement) bool {
				var ads [2][]*wire.Ad
				used, members, whole := map[int]int{}, map[int]int{}, map[int]bool{}
				for _, m := range p {
					part := g.Parts[m.Part]
					ads[m.Part], whole[m.Node] = append(ads[m.Part], pool.Nodes[m.Node].Ad), whole[m.Node] || part.Count == 0
					used[m.Node], members[m.Node] = used[m.Node]+part.CPUs, members[m.Node]+1
					if used[m.Node] > int(pool.Nodes[m.Node].Free.Cpus) || whole[m.Node] && members[m.Node] > 1 {
						return false
					}
				}
				return len(ads[0]) == g.Parts[0].Size() && (len(ads[1]) == g.Parts[1].Size() || g.Size() == 0) && len(ads[1]) > 0 &&
					!slices.ContainsFunc(picked, func(c check) bool { return !c.holds(ads[0], ads[1]) })
			}
			best := math.Inf(-1)
			var try func(Placement)
			try = func(p Placement) {
				if len(p) > 0 && valid(p) {
					best = max(best, p.Rank())
				}
				for at := 0; at < len(pool.Nodes) && len(p) < len(pool.Nodes); at++ {
					part := min(1, len(p)/g.Parts[0].Size())
					if len(p) == 0 || p[len(p)-1].Part != part || p[len(p)-1].Node <= at {
						try(append(p, Member{part, at, pool.Nodes[at].Ad.Speed}))
					}
				}
			}
			try(nil)
			got, text := solve(g, "speed", pool)
			if (got == nil) != math.IsInf(best, -1) || got != nil && (!valid(got) || g.Size() > 0 && got.Rank() < best-1e-9) {
				t.Fatalf("%+v on %v: got %s, and the best mean rank is %v", g, pool.Nodes, text, best)
			}
			if got != nil {
				solvable++
			}
		}
	})
	if solvable < 200 {
		t.Errorf("only %d cases had a solution", solvable)
	}
}

func largePool(n int) (pool Pool) {
	r := rand.New(rand.NewPCG(1, 0))
	for i := range n {
		pool.Nodes = append(pool.Nodes, node(fmt.Sprint("n", i), fmt.Sprint("s", r.IntN(100)), 1<<r.IntN(6), 1+r.Int64N(96), r.Int32N(20)/19, r.Float64()))
	}
	return pool
}

func TestALargePoolIsSolvedWithoutGivingUp(t *testing.T) {
	pool := largePool(5000)
	for _, c := range []struct {
		gang job.Gang
		size int
	}{
		{job.Gang{Together: []string{"sum(memory) >= 560*GiB && count() <= 6 && latency() <= 5*ms"}}, 6},
		{job.Gang{Together: []string{"sum(memory) >= 600*GiB && count() <= 6"}}, 0},
		{job.Gang{Parts: []job.Part{{Name: "a", Count: 1000, CPUs: 2}}}, 1000},
		{job.Gang{Parts: []job.Part{{Name: "a", Nodes: 101}}, Together: []string{"distinct(site)"}}, 0},
		{job.Gang{Parts: []job.Part{{Name: "a", Nodes: 30, GPUs: 1}, {Name: "b", Nodes: 1}}, Together: []string{"same(site)"}}, 0},
	} {
		if got, text := solve(&c.gang, "speed", pool); len(got) != c.size || text == ErrGaveUp.Error() {
			t.Errorf("%v: got %.100s", c.gang, text)
		}
	}
}
