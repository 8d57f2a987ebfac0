package gang

import (
	"cmp"
	"math"
	"slices"

	"github.com/peergrid/peergrid/job"
)

// A search looks at up to searchSteps nodes for a first placement, and then at improveSteps for a better one.
const searchSteps, improveSteps = 30_000_000, 2_000_000

// rule is a constraint with its values for the pool.
type rule struct {
	*constraint
	left, right []float64
}

// search tries members in order of rank, depth first. Each pick narrows the domains, which list the nodes left for each part.
type search struct {
	*problem
	all, pairs, totals []rule
	// order has the parts with the least choice first, and one of open size last.
	order []int
	open  bool

	free []amount
	// on says which parts each node has members of, and sums how far each total has got.
	on     []parts
	sums   []float64
	picked Placement
	placed []int

	steps int
	best  Placement
	// bestRanks sums its members' ranks.
	bestRanks float64
	// settled ends the search of a group.
	settled bool
}

func newSearch(p *problem, constraints []*constraint) *search {
	s := &search{problem: p, free: slices.Clone(p.free), on: make([]parts, len(p.Nodes)), placed: make([]int, len(p.Parts)), steps: searchSteps}
	for _, c := range constraints {
		r := rule{c, p.left[c], p.right[c]}
		switch s.all = append(s.all, r); c.form {
		case total:
			s.totals, s.sums = append(s.totals, r), append(s.sums, 0)
		case pair, latency:
			s.pairs = append(s.pairs, r)
		}
	}
	choice := make([]int, len(p.Parts))
	for i, part := range p.Parts {
		if s.order, choice[i] = append(s.order, i), len(p.fit[i]); part.Size() == 0 {
			s.open, choice[i] = true, math.MaxInt
		}
	}
	slices.SortStableFunc(s.order, func(a, b int) int { return cmp.Compare(choice[a], choice[b]) })
	return s
}

// groups gives the domains to start from: one for each value of what all members must have the same.
func (s *search) groups() (groups [][][]int) {
	// Of nodes that rank alike, those that bring the most come first.
	brings := make([]float64, len(s.Nodes))
	if at := slices.IndexFunc(s.totals, func(r rule) bool { return r.bound > 0 && r.value != nil }); at >= 0 {
		brings = s.totals[at].left
	}
	same := make([]float64, len(s.Nodes))
	if at := slices.IndexFunc(s.pairs, func(r rule) bool { return r.function == "same" && r.on == 1<<len(s.Parts)-1 }); at >= 0 {
		same = s.pairs[at].left
	}
	known := map[float64]int{}
	for _, part := range s.order {
		nodes := slices.DeleteFunc(slices.Clone(s.fit[part]), func(node int) bool {
			return slices.ContainsFunc(s.all, func(r rule) bool {
				return r.on.has(part) && (math.IsNaN(r.left[node]) || r.form == each && r.left[node] < 0) || r.against.has(part) && math.IsNaN(r.right[node])
			})
		})
		slices.SortFunc(nodes, func(a, b int) int {
			return cmp.Or(cmp.Compare(s.ranks[part][b], s.ranks[part][a]), cmp.Compare(brings[b], brings[a]), a-b)
		})
		for _, node := range nodes {
			at, ok := known[same[node]]
			if !ok {
				at, groups = len(groups), append(groups, make([][]int, len(s.Parts)))
				known[same[node]] = at
			}
			groups[at][part] = append(groups[at][part], node)
		}
	}
	return groups
}

func (s *search) run(domains [][]int) {
	// Parts that want nodes to themselves may have enough each, and too few between them.
	wanted, nodes := 0, map[int]bool{}
	for part, domain := range domains {
		if wanted += s.Parts[part].Nodes; s.Parts[part].Nodes > 0 {
			for _, node := range domain {
				nodes[node] = true
			}
		}
	}
	if s.settled = false; len(nodes) >= wanted {
		s.place(0, domains)
	}
}

// left is how many more members a part takes: just so many, or, if its size is open, at most.
func (s *search) left(part int) int {
	if size := s.Parts[part].Size(); size > 0 {
		return size - s.placed[part]
	}
	most := job.MaxMembers - len(s.picked)
	for i, r := range s.totals {
		if r.function == "count" && r.on.has(part) && r.weigh(1) < 0 {
			most = int(max(0, min(float64(most), s.sums[i]-r.bound)))
		}
	}
	return most
}

func (s *search) met() bool {
	for i, r := range s.totals {
		if !compare(r.op, s.sums[i], r.bound) {
			return false
		}
	}
	return true
}

// place fills the parts from the given one of the order on.
func (s *search) place(turn int, domains [][]int) {
	for turn < len(s.order) && s.Parts[s.order[turn]].Size() > 0 && s.left(s.order[turn]) == 0 {
		turn++
	}
	if turn == len(s.order) || s.Parts[s.order[turn]].Size() == 0 && s.placed[s.order[turn]] > 0 {
		if s.met() {
			s.keep()
			return
		}
		if turn == len(s.order) {
			return
		}
	}
	part := s.order[turn]
	if s.left(part) == 0 || !s.roomy(turn, domains) {
		return
	}
	// What the members after the next could add at best.
	restRank, rest := 0.0, make([]float64, len(s.totals))
	for _, later := range s.order[turn:] {
		members := s.left(later)
		if later == part {
			members--
		} else {
			restRank += float64(members) * s.ranks[later][domains[later][0]]
		}
		for i, r := range s.totals {
			if r.on.has(later) {
				rest[i] += s.mostFrom(r, later, domains[later], members)
			}
		}
	}
	soFar := 0.0
	s.steps -= len(s.picked) + s.Parts[part].Size()
	for _, m := range s.picked {
		soFar += m.Rank
	}
	for at, node := range domains[part] {
		if s.steps--; s.steps <= 0 || s.settled {
			return
		}
		if !s.open && s.best != nil && soFar+float64(s.left(part))*s.ranks[part][node]+restRank <= s.bestRanks+1e-9 {
			return
		}
		undo, hopeful := s.pick(part, node), true
		for i, r := range s.totals {
			hopeful = hopeful && compare(r.op, s.sums[i]+rest[i], r.bound)
		}
		if hopeful {
			s.place(turn, s.narrow(turn, domains, at))
		}
		undo()
	}
}

// roomy reports whether each part that is not yet full has room, and enough different values where it needs those.
func (s *search) roomy(turn int, domains [][]int) bool {
	for _, part := range s.order[turn:] {
		wanted := max(1, s.Parts[part].Size()-s.placed[part])
		if s.room(part, domains[part][:min(wanted, len(domains[part]))], s.free) < wanted {
			return false
		}
		for _, r := range s.pairs {
			if r.function != "distinct" || !r.on.has(part) {
				continue
			}
			values := map[float64]bool{}
			for i := 0; i < len(domains[part]) && len(values) < wanted; i++ {
				values[r.left[domains[part][i]]] = true
				s.steps--
			}
			if len(values) < wanted {
				return false
			}
		}
	}
	return true
}

// mostFrom bounds what so many members of a part can add to a total.
func (s *search) mostFrom(r rule, part int, domain []int, members int) (most float64) {
	if members <= 0 {
		return 0
	}
	s.steps -= len(domain)
	// Only a member that must have a node to itself has to add a negative weight.
	floor := 0.0
	if s.Parts[part].Nodes > 0 {
		floor = math.Inf(-1)
	}
	// The greatest weights so far, least first.
	var top []float64
	for _, node := range domain {
		if weight := r.left[node]; weight > floor && (len(top) < members || weight > top[0]) {
			at, _ := slices.BinarySearch(top, weight)
			if top = slices.Insert(top, at, weight); len(top) > members {
				top = top[1:]
			}
		}
	}
	for _, weight := range top {
		most += weight
	}
	return most
}

func (s *search) pick(part, node int) (undo func()) {
	free, on, sums, need := s.free[node], s.on[node], slices.Clone(s.sums), s.Parts[part].Needs.Resources.Amount()
	for i, r := range s.totals {
		if r.on.has(part) && r.on&on == 0 { // A node counts once.
			s.sums[i] += r.left[node]
		}
	}
	s.free[node] = amount{free.CPUs - need.CPUs, free.Memory - need.Memory, free.Disk - need.Disk, free.GPUs - need.GPUs}
	s.on[node], s.picked = on|1<<part, append(s.picked, Member{part, node, s.ranks[part][node]})
	s.placed[part]++
	return func() {
		s.free[node], s.on[node], s.sums, s.picked = free, on, sums, s.picked[:len(s.picked)-1]
		s.placed[part]--
	}
}

// narrow gives the domains that are left after the node at some place in the current part's has been picked.
// A part's members are alike, so each is sought only from the last one's place on.
func (s *search) narrow(turn int, domains [][]int, at int) [][]int {
	part := s.order[turn]
	node, next := domains[part][at], slices.Clone(domains)
	next[part] = domains[part][at:]
	for _, later := range s.order[turn:] {
		if s.left(later) == 0 {
			next[later] = nil
			continue
		}
		shares := s.Parts[part].Count > 0 && s.Parts[later].Count > 0 && s.holds(later, s.free[node]) > 0
		if later == part && len(s.pairs) == 0 {
			if !shares {
				next[part] = next[part][1:]
			}
			continue
		}
		s.steps -= len(next[later])
		next[later] = slices.DeleteFunc(slices.Clone(next[later]), func(other int) bool {
			return other == node && !shares || !s.agree(part, node, later, other) || !s.agree(later, other, part, node)
		})
	}
	return next
}

// agree reports whether one member, on the left of the constraints between members, goes with another on their right.
func (s *search) agree(part, node, otherPart, other int) bool {
	for i := range s.pairs {
		switch r := &s.pairs[i]; {
		case !r.on.has(part) || !r.against.has(otherPart):
		case r.form == latency:
			if !compare(r.op, s.apart(node, other), r.bound) {
				return false
			}
		case !compare(r.op, r.left[node], r.right[other]):
			return false
		}
	}
	return true
}

// keep takes note of a placement that meets everything.
func (s *search) keep() {
	found := slices.Clone(s.picked)
	if s.open {
		found, s.settled = s.trim(found), true
	}
	if found.better(s.best, s.open) {
		if s.best == nil && !s.open {
			s.steps = min(s.steps, improveSteps)
		}
		s.best, s.bestRanks = found, found.Rank()*float64(len(found))
	}
}

// trim drops the members of the open part that the totals can do without, the worst first.
func (s *search) trim(found Placement) Placement {
	open, whole := s.order[len(s.order)-1], s.sums
	defer func() { s.sums = whole }()
	for at, members := len(found)-1, s.placed[open]; at >= 0 && found[at].Part == open && members > 1; at-- {
		with := s.sums
		s.sums = slices.Clone(with)
		for i, r := range s.totals {
			if r.on.has(open) {
				s.sums[i] -= r.left[found[at].Node]
			}
		}
		if s.met() {
			found, members = slices.Delete(found, at, at+1), members-1
		} else {
			s.sums = with
		}
	}
	return found
}
