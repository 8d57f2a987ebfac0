package gang

import (
	"testing"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// Whatever the constraint, a placement has each part's members, on nodes of their own where it asks for that.
func FuzzConstraint(f *testing.F) {
	for _, text := range []string{"same(site) && min(speed) > 1", "distinct(site, a) && b.memory >= 2 * a.memory", "latency() <= 5*ms", "count(b) == 2", "40*GiB < sum(memory)", "avg(a.speed / 0) <= 1"} {
		f.Add(text, 1)
		f.Add(text, 0)
	}
	pool := Pool{Nodes: []Node{node("p", "x", 4, 16, 1, 3), node("q", "x", 4, 16, 0, 2), node("r", "y", 2, 64, 1, 1), node("s", "y", 8, 256, 0, 1)}}
	f.Fuzz(func(t *testing.T, text string, count int) {
		r, err := Compile(&job.Gang{Parts: []job.Part{{Name: "a", Nodes: 2}, {Name: "b", Count: count % 4}}, Together: []string{text}}, &wire.Needs{Rank: "speed"})
		if err != nil {
			return
		}
		p, err := r.Solve(pool)
		if err == nil && (len(p) < 3 || count%4 > 0 && len(p) != 2+count%4 || p[1].Part != 0 || p[2].Part != 1 || p[0].Node == p[1].Node || p[2].Node == p[0].Node) {
			t.Fatalf("the placement is %v", p)
		}
	})
}
