package gang

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
)

// Node is one that a gang may use.
type Node struct {
	discovery.Candidate
	// Free is the room for members.
	Free *wire.Resources
	// Super is its super-peer, and RTT the seconds of a round trip to that; 0 if unknown.
	Super peer.ID
	RTT   float64
}

// Pool is what there is to pick from.
type Pool struct {
	Nodes []Node
	// Trips are the round trips between super-peers.
	Trips []*wire.Trip
	// Owner, if set, wants to run the gang, so nodes must be willing to serve it.
	Owner peer.ID
}

// Member is a part's member on a node. Both are indexes, into Request.Parts and Pool.Nodes.
type Member struct {
	Part, Node int
	Rank       float64
}

// Placement is a gang's members, in the order of their parts.
type Placement []Member

// Rank is the mean of the members'.
func (p Placement) Rank() (rank float64) {
	for _, m := range p {
		rank += m.Rank
	}
	return rank / float64(len(p))
}

// better compares the mean rank of gangs of one size. For sets it compares rank by rank, best first, and then prefers the smaller.
func (p Placement) better(other Placement, open bool) bool {
	if other == nil || !open {
		return other == nil || p.Rank() > other.Rank()
	}
	for i := range min(len(p), len(other)) {
		if p[i].Rank != other[i].Rank {
			return p[i].Rank > other[i].Rank
		}
	}
	return len(p) < len(other)
}

// ErrGaveUp means that no placement was found, and that there may be one.
var ErrGaveUp = errors.New("no set of nodes was found, but there are too many ways to try them all; narrow the parts' requirements")

// Solve picks nodes for the gang, best rank first. If there are none, the error says what stands in the way.
// The same pool always gives the same answer.
func (r *Request) Solve(pool Pool) (Placement, error) {
	sets, err := r.Sets(pool, 1)
	if err != nil {
		return nil, err
	}
	return sets[0], nil
}

// Sets gives up to limit placements, each on nodes that no earlier one has. The error is why there is not even one.
func (r *Request) Sets(pool Pool, limit int) (sets []Placement, _ error) {
	for p := r.survey(pool); len(sets) < limit; {
		best, sure := p.solve(r.constraints)
		switch {
		case best == nil && sets != nil:
			return sets, nil
		case best == nil && sure:
			return nil, p.obstacle()
		case best == nil:
			return nil, ErrGaveUp
		}
		sets = append(sets, best)
		for i := range p.fit {
			p.fit[i] = slices.DeleteFunc(p.fit[i], func(node int) bool { return slices.ContainsFunc(best, func(m Member) bool { return m.Node == node }) })
		}
	}
	return sets, nil
}

// obstacle says why there is no placement.
func (p *problem) obstacle() error {
	for i, part := range p.Parts {
		if room := p.room(i, p.fit[i], p.free); room < max(1, part.Size()) {
			return fmt.Errorf("the part %s needs room for %d, and the nodes that meet its needs have room for %d", part.Name, max(1, part.Size()), room)
		}
	}
	if best, _ := p.solve(nil); best == nil {
		return errors.New("each part has enough nodes, but not all parts at once")
	}
	var texts, culprits []string
	for _, c := range p.constraints {
		if slices.Contains(texts, c.text) {
			continue
		}
		texts = append(texts, c.text)
		if best, _ := p.solve(slices.DeleteFunc(slices.Clone(p.constraints), func(other *constraint) bool { return other.text == c.text })); best != nil {
			culprits = append(culprits, c.text)
		}
	}
	if culprits == nil {
		return fmt.Errorf("no set of nodes meets all of %s", strings.Join(texts, ", "))
	}
	return fmt.Errorf("no set of nodes meets the constraints; there is one without %s", strings.Join(culprits, ", or without "))
}

type amount = struct{ CPUs, Memory, Disk, GPUs int64 }

// problem is a request with all that it asks of a pool's nodes worked out.
type problem struct {
	*Request
	Pool
	free []amount
	// fit lists the nodes that each part could use, and ranks has each part's rank of every node.
	fit   [][]int
	ranks [][]float64
	// left and right have each constraint's value for every node, or NaN. Text is replaced by a number of the same order.
	left, right map[*constraint][]float64
	trips       map[[2]peer.ID]float64
}

func (r *Request) survey(pool Pool) *problem {
	p := &problem{Request: r, Pool: pool, left: map[*constraint][]float64{}, right: map[*constraint][]float64{}, trips: map[[2]peer.ID]float64{}}
	for _, n := range pool.Nodes {
		p.free = append(p.free, n.Free.Amount())
	}
	useful := make([]bool, len(pool.Nodes))
	for i, part := range r.Parts {
		p.fit, p.ranks = append(p.fit, nil), append(p.ranks, make([]float64, len(pool.Nodes)))
		for at, n := range pool.Nodes {
			if p.holds(i, p.free[at]) > 0 && (pool.Owner == "" || part.query.Refusal(n.ID, pool.Owner, n.Ad) == "") && part.query.Match(n.Candidate) {
				p.fit[i], p.ranks[i][at], useful[at] = append(p.fit[i], at), part.query.Rank(n.Candidate), true
			}
		}
	}
	for _, c := range r.constraints {
		p.left[c], p.right[c] = c.read(pool.Nodes, useful)
	}
	for _, trip := range pool.Trips {
		from, to := peer.ID(trip.From), peer.ID(trip.To)
		key := [2]peer.ID{min(from, to), max(from, to)}
		p.trips[key] = max(p.trips[key], trip.Seconds)
	}
	return p
}

// read evaluates a constraint's sides for the useful nodes. For a test or a total it gives the weights.
func (c *constraint) read(nodes []Node, useful []bool) (left, right []float64) {
	values, texts := make([]any, 2*len(nodes)), []string(nil)
	for at := range nodes {
		if values[at] = 1.0; useful[at] && c.value != nil {
			values[at] = c.value.Value(nodes[at].Value)
		}
		if values[len(nodes)+at] = values[at]; useful[at] && c.other != nil && c.other != c.value {
			values[len(nodes)+at] = c.other.Value(nodes[at].Value)
		}
	}
	for _, value := range values {
		if text, ok := value.(string); ok {
			texts = append(texts, text)
		}
	}
	slices.Sort(texts)
	numbers := make([]float64, len(values))
	for i, value := range values {
		switch value := value.(type) {
		case float64:
			numbers[i] = value
		case string:
			at, _ := slices.BinarySearch(texts, value)
			numbers[i] = float64(at)
		case bool:
			if value {
				numbers[i] = 1
			}
		default:
			numbers[i] = math.NaN()
		}
		if c.weigh != nil && !math.IsNaN(numbers[i]) {
			numbers[i] = c.weigh(numbers[i])
		}
	}
	return numbers[:len(nodes)], numbers[len(nodes):]
}

// holds is how many of a part's members fit in what is free on a node.
func (p *problem) holds(part int, free amount) int {
	need, most := p.Parts[part].Needs.Resources, int64(max(1, p.Parts[part].Count))
	for _, pair := range [...][2]int64{{free.CPUs, int64(need.Cpus)}, {free.Memory, need.Memory}, {free.Disk, need.Disk}, {free.GPUs, int64(need.Gpus)}} {
		if pair[1] > 0 {
			most = min(most, pair[0]/pair[1])
		}
	}
	return int(most)
}

func (p *problem) room(part int, nodes []int, free []amount) (members int) {
	for _, node := range nodes {
		members += p.holds(part, free[node])
	}
	return members
}

// apart is the round trip between two nodes by way of their super-peers, which a direct one seldom exceeds.
// It is infinite if a leg has not been measured.
func (p *problem) apart(i, j int) (seconds float64) {
	if i == j {
		return 0
	}
	a, b, unknown := &p.Nodes[i], &p.Nodes[j], math.Inf(1)
	for _, n := range [...]*Node{a, b} {
		if n.ID != n.Super || n.ID == "" {
			seconds += cmp.Or(n.RTT, unknown)
		}
	}
	if a.Super != b.Super {
		seconds += cmp.Or(p.trips[[2]peer.ID{min(a.Super, b.Super), max(a.Super, b.Super)}], unknown)
	}
	return seconds
}

// solve finds the best placement under some constraints, and reports whether it looked everywhere.
func (p *problem) solve(constraints []*constraint) (best Placement, sure bool) {
	s := newSearch(p, constraints)
	for _, domains := range s.groups() {
		s.run(domains)
	}
	slices.SortStableFunc(s.best, func(a, b Member) int { return a.Part - b.Part })
	return s.best, s.steps > 0
}
