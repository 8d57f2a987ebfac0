package superpeer

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay/election"
)

const (
	maxOthers = 4096
	// A grid that fails this many calls in a row is left out, until a later summary of it turns up.
	maxFailures = 2
)

// otherGrid is what a super-peer knows of another.
type otherGrid struct {
	*discovery.Summary
	heard    time.Duration
	rtt      time.Duration
	failures int
	// asked counts the offloads under way, and served is when one last got anything.
	asked  int
	served *time.Duration
}

func (g *otherGrid) id() peer.ID { return g.Signed.Author() }

// Summary describes the grid. It is signed anew when it changes, and now and then to show that the grid lives.
func (c *Core) Summary(now time.Duration) *discovery.Summary {
	s := &wire.Summary{
		Grid: c.grid, Epoch: c.epoch, Card: c.self().signedCard, Waiting: c.Waiting(),
		Members: int32(len(c.members)), MaxMembers: int32(c.cfg.MaxMembers), Buckets: c.index.Buckets(), Speed: 1,
	}
	var speeds float64
	for _, m := range c.sorted() {
		ad := c.index.Ad(m.id)
		lent := ad.GetLends().GetCpus()
		s.Cpus += lent
		s.BusyCpus += min(lent, cores(m.load.GetRunning()))
		if ad.GetClosed() == "" {
			s.SpareCpus += max(0, lent-cores(m.bookings()))
		}
		speeds += float64(lent) * ad.GetSpeed()
	}
	if s.Cpus > 0 {
		s.Speed = speeds / float64(s.Cpus)
	}
	s.SpareCpus = int32(min(int(s.SpareCpus), c.intakeLeft()))
	if candidates := c.view.GetCandidates(); len(candidates) > 0 {
		s.Standby = candidates[0]
	}
	if c.summary != nil {
		s.Version = c.summary.Version
	}
	if c.summary == nil || now-c.signed > time.Minute || !proto.Equal(s, c.summary.Summary) {
		s.Version = c.cfg.Versions.Next()
		c.summary, c.signed = &discovery.Summary{Summary: s, Signed: c.cfg.Key.Sign(s), Super: c.self().card}, now
	}
	return c.summary
}

// Knows reports whether the super-peer is this one, or one known to be alive.
func (c *Core) Knows(id peer.ID) bool {
	return id == c.cfg.Key.ID || c.others[id] != nil && c.others[id].failures < maxFailures
}

// Has reports whether the node is a member.
func (c *Core) Has(id peer.ID) bool { return c.members[id] != nil }

// Stale reports whether a summary, not yet checked, says nothing new.
func (c *Core) Stale(signed *wire.Signed) bool {
	var s wire.Summary
	known := c.others[signed.Author()]
	return signed.Author() == c.cfg.Key.ID || proto.Unmarshal(signed.GetPayload(), &s) != nil || known != nil && !s.Version.After(known.Version)
}

// HearOf takes a summary that came by way of the DHT or a third grid.
func (c *Core) HearOf(now time.Duration, s *discovery.Summary) {
	id := s.Signed.Author()
	if c.Stale(s.Signed) || c.Has(id) && c.others[id] == nil || c.others[id] == nil && len(c.others) >= maxOthers {
		return
	}
	if c.others[id] == nil {
		c.others[id] = new(otherGrid)
	}
	g := c.others[id]
	g.Summary, g.heard, g.failures, c.replan = s, now, 0, true
	if s.Grid == c.grid && s.Epoch < c.epoch {
		g.failures = maxFailures // This grid's last super-peer is taken for dead until it speaks for itself.
	}
}

// Hear takes a summary straight from its super-peer, and dissolves this grid into that one if it should.
// A super-peer that the node shuns is never merged into.
func (c *Core) Hear(now time.Duration, s *discovery.Summary, rtt time.Duration, shunned bool) {
	c.HearOf(now, s)
	g := c.others[s.Signed.Author()]
	if g == nil {
		return
	}
	g.heard, g.rtt, g.failures = now, rtt, 0
	if !shunned && election.MergeInto(AsGrid(c.Summary(now), 0), AsGrid(g.Summary, rtt)) {
		c.resign(&wire.Move{To: g.Card, Grid: g.Grid, Epoch: g.Epoch})
	} else if g.Grid == c.grid && (c.epoch > g.Epoch || c.epoch == g.Epoch && c.cfg.Key.ID > g.id()) {
		// If the halves of a partition have grown too large to reunite, the one that broke away is a grid of its own.
		if shunned || !election.MergeInto(AsGrid(g.Summary, rtt), AsGrid(c.Summary(now), 0)) {
			c.grid, c.epoch, c.regroup = wire.NewID(c.random.IntN, gridIDLength), 1, true
		}
	}
}

// AsGrid is a summary as the election reads it.
func AsGrid(s *discovery.Summary, rtt time.Duration) election.Grid {
	return election.Grid{ID: s.Grid, Super: s.Super, Members: int(s.Members), MaxMembers: int(s.MaxMembers), RTT: rtt}
}

// Failed notes that a super-peer did not answer, or, if sure, that it said it leads no grid.
func (c *Core) Failed(id peer.ID, sure bool) {
	if g := c.others[id]; g != nil {
		if g.failures++; sure {
			g.failures = maxFailures
		}
	}
}

func (c *Core) alive() []*otherGrid {
	var list []*otherGrid
	for _, id := range slices.Sorted(maps.Keys(c.others)) {
		if c.Knows(id) {
			list = append(list, c.others[id])
		}
	}
	return list
}

// Others lists the grids that may hold a match for the query, or all of them if it is nil.
func (c *Core) Others(q *discovery.Query) []*discovery.Summary {
	var list []*discovery.Summary
	for _, g := range c.alive() {
		if q == nil || q.MayMatch(g.Buckets) {
			list = append(list, g.Summary)
		}
	}
	return list
}

// Sample draws up to n other grids, those of the given site first.
func (c *Core) Sample(site string, n int) []*discovery.Summary {
	list := c.Others(nil)
	c.random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	elsewhere := func(s *discovery.Summary) int {
		if s.Super.Site == site {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(list, func(a, b *discovery.Summary) int { return cmp.Compare(elsewhere(a), elsewhere(b)) })
	return list[:min(n, len(list))]
}

// Partners picks the grids to exchange load with next: about log N of them, those heard from longest ago first,
// and one of the own site, in case the two should merge.
func (c *Core) Partners() []*discovery.Summary {
	grids := c.alive()
	slices.SortStableFunc(grids, func(a, b *otherGrid) int { return cmp.Compare(a.heard, b.heard) })
	var partners []*discovery.Summary
	for _, g := range grids[:min(len(grids), bits.Len(uint(len(grids)))+1)] {
		partners = append(partners, g.Summary)
	}
	if near := c.Sample(c.self().card.Site, 1); len(near) > 0 && !slices.Contains(partners, near[0]) {
		partners = append(partners, near[0])
	}
	return partners
}
