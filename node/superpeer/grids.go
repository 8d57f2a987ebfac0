package superpeer

import (
	"bytes"
	"cmp"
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
	// Any member can make up summaries, so when there are maxOthers, those go that have not answered for themselves.
	maxOthers = 4096
	// A grid that fails this many calls in a row is left out, until a later summary of it turns up.
	maxFailures = 2
)

// otherGrid is what a super-peer knows of another.
type otherGrid struct {
	*discovery.Summary
	id peer.ID
	// heard is when there was last news of it, and met when that came from the grid itself.
	heard, met time.Duration
	// changed is when it was first heard of, or last came to hold other kinds of node.
	changed  time.Duration
	rtt      time.Duration
	failures int
	// asked counts the offloads under way, and served is when one last got anything.
	asked  int
	served *time.Duration
	// taken counts the cores that it has granted since its summary.
	taken int
}

func (g *otherGrid) alive() bool { return g.failures < maxFailures }

// Summary describes the grid. It is signed anew when it changes, and now and then to show that the grid lives.
func (c *Core) Summary(now time.Duration) *discovery.Summary {
	if age := now - c.signed; c.summary != nil && (c.summed && age <= time.Minute || age < c.cfg.LoadEvery) {
		return c.summary
	}
	c.summed = true
	s := &wire.Summary{
		Grid: c.grid, Epoch: c.epoch, Card: c.self().signedCard, Waiting: c.waiting(),
		Members: int32(len(c.members)), MaxMembers: int32(c.cfg.MaxMembers), Buckets: c.listed().allBuckets(), Speed: 1,
		ShardBits: discovery.ShardBits(len(c.known)), Digest: c.index.Digest(),
	}
	s.Helpers = c.helpers(now)
	var speeds float64
	for _, m := range c.listed().workers {
		ad := c.index.Ad(m.id)
		lent := ad.GetLends().GetCpus()
		s.Cpus += lent
		s.BusyCpus += min(lent, cores(m.load.GetRunning()))
		if ad.GetClosed() == "" && !ad.GetDraining() {
			s.SpareCpus += max(0, lent-m.booked())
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
	return id == c.cfg.Key.ID || c.others[id] != nil && c.others[id].alive()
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
func (c *Core) HearOf(now time.Duration, s *discovery.Summary) { c.hearOf(now, s) }

// hearOf returns what is known of the summary's grid, or nil.
func (c *Core) hearOf(now time.Duration, s *discovery.Summary) *otherGrid {
	g := c.others[peer.ID(s.Signed.Signer)]
	switch {
	case g == nil:
		id := s.Signed.Author()
		if len(c.others) >= maxOthers {
			c.forget(func(g *otherGrid) bool { return !g.alive() || g.met == 0 })
		}
		if c.Has(id) || len(c.others) >= maxOthers {
			return nil
		}
		g = &otherGrid{id: id}
		c.others[id], c.known, c.bySite[s.Super.Site] = g, append(c.known, g), append(c.bySite[s.Super.Site], g)
	case g.Summary == s || !s.Version.After(g.Version):
		return g
	case g.Super.Site != s.Super.Site:
		c.unlist(g)
		c.bySite[s.Super.Site] = append(c.bySite[s.Super.Site], g)
	}
	if g.Summary == nil || !slices.Equal(g.Buckets, s.Buckets) || !slices.EqualFunc(g.Digest, s.Digest, sameFacts) {
		g.changed = now
	}
	c.replan = c.replan || s.SpareCpus > 0 || !g.alive()
	g.Summary, g.heard, g.failures, g.taken = s, now, 0, 0
	if s.Grid == c.grid && s.Epoch < c.epoch {
		g.failures = maxFailures // This grid's last super-peer is taken for dead until it speaks for itself.
	}
	return g
}

func sameFacts(a, b *wire.Facts) bool {
	return a.Column == b.Column && slices.Equal(a.Values, b.Values)
}

func (c *Core) unlist(g *otherGrid) {
	site := g.Super.Site
	if c.bySite[site] = slices.DeleteFunc(c.bySite[site], func(other *otherGrid) bool { return other == g }); len(c.bySite[site]) == 0 {
		delete(c.bySite, site)
	}
}

func (c *Core) forget(match func(*otherGrid) bool) {
	c.known = slices.DeleteFunc(c.known, func(g *otherGrid) bool {
		if !match(g) {
			return false
		}
		delete(c.others, g.id)
		c.unlist(g)
		return true
	})
}

const helpedLately, maxHelpers = 15 * time.Second, 16

// helpers lists the super-peers whose grids have just taken this one's tasks, for the map of the network.
func (c *Core) helpers(now time.Duration) (ids [][]byte) {
	for _, g := range c.known {
		if g.served != nil && now-*g.served < helpedLately && len(ids) < maxHelpers {
			ids = append(ids, []byte(g.id))
		}
	}
	slices.SortFunc(ids, bytes.Compare)
	return ids
}

// Hear takes a summary straight from its super-peer, and dissolves this grid into that one if it should.
// A super-peer that the node shuns is never merged into.
func (c *Core) Hear(now time.Duration, s *discovery.Summary, rtt time.Duration, shunned bool) {
	g := c.hearOf(now, s)
	if g == nil {
		return
	}
	c.replan = c.replan || !g.alive()
	g.heard, g.met, g.rtt, g.failures = now, now, rtt, 0
	if g.Super.Site != c.Summary(now).Super.Site {
		return
	}
	if !shunned && election.MergeInto(AsGrid(c.Summary(now), 0), AsGrid(g.Summary, rtt)) {
		c.resign(&wire.Move{To: g.Card, Grid: g.Grid, Epoch: g.Epoch})
	} else if g.Grid == c.grid && (c.epoch > g.Epoch || c.epoch == g.Epoch && c.cfg.Key.ID > g.id) {
		// If the halves of a partition have grown too large to reunite, the one that broke away is a grid of its own.
		if shunned || !election.MergeInto(AsGrid(g.Summary, rtt), AsGrid(c.Summary(now), 0)) {
			c.grid, c.epoch, c.regroup, c.summed = wire.NewID(c.random.IntN, gridIDLength), 1, true, false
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

// Unanswered notes an exchange that failed, or that was answered by a node that now follows itsSuper.
// The grid may live on under that one or under its standby, and if that is news, it is returned to be looked up.
func (c *Core) Unanswered(id peer.ID, answered bool, itsSuper *wire.Signed) *wire.Contact {
	c.Failed(id, answered)
	next := itsSuper
	if known := c.others[id]; !answered && known != nil {
		next = known.Standby
	}
	if card, err := wire.OpenCard(next); err == nil && next.Author() != id && c.others[next.Author()] == nil && !c.Has(next.Author()) {
		return card.Contact
	}
	return nil
}

// Shards lists the keys in the DHT under which the grids in a bucket are. Grids that have heard of different numbers
// of others may shard it differently, and their summaries say how.
func (c *Core) Shards(bucket string) (keys []string) {
	used := []uint32{discovery.ShardBits(len(c.known))}
	for _, g := range c.known {
		if g.alive() && !slices.Contains(used, g.ShardBits) {
			used = append(used, g.ShardBits)
		}
	}
	for _, bits := range used {
		for prefix := range uint32(1) << bits {
			keys = append(keys, discovery.Shard{Bits: bits, Prefix: prefix}.Of(bucket))
		}
	}
	return keys
}

// sample draws other grids, those of the given site first, until the list has n.
func (c *Core) sample(list []*discovery.Summary, site string, n int) []*discovery.Summary {
	for _, from := range [][]*otherGrid{c.bySite[site], c.known} {
		for i := 0; i < len(from) && len(list) < n; i++ {
			j := i + c.random.IntN(len(from)-i)
			if from[i], from[j] = from[j], from[i]; from[i].alive() && !slices.Contains(list, from[i].Summary) {
				list = append(list, from[i].Summary)
			}
		}
	}
	return list
}

// Directions is this grid's summary, and then those of up to n others, those of the given site first.
func (c *Core) Directions(now time.Duration, site string, n int) []*discovery.Summary {
	return c.sample(append(make([]*discovery.Summary, 0, n+1), c.Summary(now)), site, n+1)
}

// newsFor is how long a change in a grid is passed on ahead of other summaries. That is some rounds more than it needs to reach all.
const newsFor = 6 * ExchangeEvery

// PassOn is the answer to an exchange: this grid's summary, then those of a few others. Searches go wrong while
// a grid or the kinds of its nodes are not known, so such news comes first.
func (c *Core) PassOn(now time.Duration, site string) []*discovery.Summary {
	list, seen := append(make([]*discovery.Summary, 0, PassedOn+1), c.Summary(now)), 0
	for _, g := range c.known {
		if now-g.changed >= newsFor || !g.alive() {
			continue
		}
		// One place is left for a grid of the caller's site.
		if seen++; len(list) < PassedOn {
			list = append(list, g.Summary)
		} else if at := 1 + c.random.IntN(seen); at < PassedOn {
			list[at] = g.Summary
		}
	}
	return c.sample(list, site, PassedOn+1)
}

// Partners picks the grids to exchange load with next: two and half of log N, those met longest ago first,
// and one of the own site, in case the two should merge. Going round keeps the connections open that a search needs.
func (c *Core) Partners() []*discovery.Summary {
	n := bits.Len(uint(len(c.known)))/2 + 2
	oldest := make([]*otherGrid, 0, n+1)
	for _, g := range c.known {
		if g.alive() && (len(oldest) < n || g.met < oldest[n-1].met) {
			at, _ := slices.BinarySearchFunc(oldest, g.met, func(other *otherGrid, met time.Duration) int { return cmp.Compare(other.met, met) })
			oldest = slices.Insert(oldest[:min(len(oldest), n-1)], at, g)
		}
	}
	partners := make([]*discovery.Summary, 0, n+1)
	for _, g := range oldest {
		partners = append(partners, g.Summary)
	}
	return c.sample(partners, c.self().card.Site, len(partners)+1)
}

// Listing paces a grid's dealings with the DHT. The zero value is that of a new grid.
type Listing struct {
	pause             time.Duration
	listed            []string
	shardBits         uint32
	published, looked time.Duration
}

// settledPause is reached by doubling: a young grid's members, and so its buckets and its DHT neighbours, are still arriving.
const settledPause = 16 * time.Second

// Pause is how long to wait before the next call of Due.
func (l *Listing) Pause() time.Duration {
	l.pause = min(max(2*l.pause, time.Second), settledPause)
	return l.pause
}

// Due says whether to publish the grid's summary, and whether to look for other grids. The answer to a look lists
// every grid, so with more grids it is rarer; exchanges spread the news too.
func (l *Listing) Due(now time.Duration, c *Core) (publish, look bool) {
	young := l.pause < settledPause
	if look = young || now-l.looked > time.Minute*time.Duration(1+len(c.known)/16); look {
		l.looked = now
	}
	return young || now-l.published > discovery.RecordLife/3 || !slices.Equal(l.listed, c.listed().allBuckets()) || l.shardBits != discovery.ShardBits(len(c.known)), look
}

// Published notes that the summary is in the DHT.
func (l *Listing) Published(now time.Duration, own *discovery.Summary) {
	l.listed, l.shardBits, l.published = own.Buckets, own.ShardBits, now
}
