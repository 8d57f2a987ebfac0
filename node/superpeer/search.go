package superpeer

import (
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
)

const (
	// A search waits this long for the DHT to name grids that are not yet known. Dead peers can make it take seconds.
	searchLookup = 300 * time.Millisecond
	// One that has all the entries that it wants, and answers from two thirds of the grids, waits for each of
	// the others only one and a half round trips, or searchPatience.
	searchPatience = 150 * time.Millisecond
	// Among fewGrids all are asked. That costs little, and their summaries may be a moment behind.
	fewGrids = 8
)

// Answer is this grid's to a search.
func (c *Core) Answer(now time.Duration, q *discovery.Query, ask *wire.Search) *wire.Searched {
	asker := discovery.Asker{Owner: peer.ID(ask.Owner), Trust: ask.Trust, Observed: ask.Observed, FreeCPUs: func(id peer.ID) int32 {
		return max(0, c.index.Ad(id).GetLends().GetCpus()-cores(c.members[id].load.GetRunning()))
	}}
	count, matches := c.index.Search(q, asker, cmp.Or(int(ask.Limit), c.index.Len()))
	answer := &wire.Searched{Nodes: int32(c.index.Len()), Matches: int32(count), Summaries: []*wire.Signed{c.Summary(now).Signed}}
	if ask.Explain {
		answer.Analysis = c.index.Analyse(q, asker)
	}
	for _, match := range matches {
		m := c.members[match.ID]
		e := &wire.Entry{Card: m.signedCard, Ad: m.signedAd, Super: []byte(c.cfg.Key.ID), Rank: match.Rank, FreeCpus: match.FreeCPUs, Free: m.unbooked(match.Ad)}
		if m != c.self() {
			e.RttSeconds = m.rtt.Seconds()
		}
		answer.Entries = append(answer.Entries, e)
	}
	if ask.Outlook {
		c.foresee(now, ask, answer.Entries)
	}
	if ask.Trips && count > 0 {
		for _, g := range c.known {
			if g.alive() && g.rtt > 0 {
				answer.Trips = append(answer.Trips, &wire.Trip{From: []byte(c.cfg.Key.ID), To: []byte(g.id), Seconds: g.rtt.Seconds()})
			}
		}
	}
	return answer
}

// unbooked is what a worker lends, less all that it has or will soon get.
func (m *member) unbooked(ad *wire.Ad) *wire.Resources {
	left := ad.GetLends().Amount()
	left.Disk = discovery.Disk(ad)
	for _, b := range m.bookings() {
		n, each := int64(b.Count), b.Resources.Amount()
		left.CPUs, left.Memory, left.Disk, left.GPUs = left.CPUs-n*each.CPUs, left.Memory-n*each.Memory, left.Disk-n*each.Disk, left.GPUs-n*each.GPUs
	}
	return &wire.Resources{Cpus: int32(max(0, left.CPUs)), Memory: max(0, left.Memory), Disk: max(0, left.Disk), Gpus: int32(max(0, left.GPUs))}
}

// Stamp changes when the answer to a query may have: with this grid's ads and load, and with the other grids' summaries.
func (c *Core) Stamp(now time.Duration, q *discovery.Query) uint64 {
	stamp := c.index.Changes
	add := func(s *discovery.Summary) {
		hash := fnv.New64a()
		hash.Write(binary.AppendUvarint(slices.Clone(s.Signed.Signer), s.Version.GetSeq()))
		stamp += hash.Sum64()
	}
	add(c.Summary(now))
	for _, g := range c.known {
		if g.alive() && q.MayHold(g.Summary.Summary) {
			add(g.Summary)
		}
	}
	return stamp
}

// Search is one search of the whole network, under way. Its driver asks the grids that Next names, looks up Shard
// in the DHT meanwhile, and takes the Result once the time is Due.
type Search struct {
	// Onward is the question for the other grids.
	Onward *wire.Search
	// Shard, unless it is "", is a key in the DHT. The known grids are asked at once, and this finds those that gossip has missed.
	Shard string

	core    *Core
	query   *discovery.Query
	started time.Duration
	looking bool
	total   *wire.Searched

	// asked holds the super-peers, and heirs are those to ask next in place of one that leads no more.
	asked map[peer.ID]*question
	heirs []*wire.Contact
	// open counts the questions with no outcome yet, and grids says which of those asked about have answered.
	open, answered int
	grids          map[string]bool
}

type question struct {
	grid string
	// overdue is when an answer is no longer likely; 0 once there is an outcome.
	overdue time.Duration
}

// StartSearch answers for this grid, and prepares to ask the others.
func (c *Core) StartSearch(now time.Duration, q *discovery.Query, ask *wire.Search) *Search {
	s := &Search{Onward: proto.CloneOf(ask), core: c, query: q, started: now, total: c.Answer(now, q, ask), asked: map[peer.ID]*question{}, grids: map[string]bool{c.grid: true}}
	s.Onward.WholeNetwork, s.Onward.After, s.total.Stamp = false, 0, c.Stamp(now, q)
	if ask.After == 0 && !s.satisfied() {
		bucket := discovery.EveryGrid
		if !ask.Explain {
			bucket = rarest(q.Buckets())
		}
		shards := c.Shards(bucket)
		s.Shard, s.looking = shards[c.random.IntN(len(shards))], true
	}
	return s
}

func (s *Search) satisfied() bool { return s.Onward.Any && s.total.Matches > 0 }

// Next names the super-peers to ask now. Call it at the start, and after each outcome.
func (s *Search) Next(now time.Duration) (next []*wire.Contact) {
	if s.satisfied() {
		return nil
	}
	next, s.heirs = s.heirs, nil
	for _, g := range s.core.known {
		// Counts by clause need every grid, also those that cannot match.
		if s.asked[g.id] == nil && g.alive() && (s.Onward.Explain || len(s.core.known) <= fewGrids || s.query.MayHold(g.Summary.Summary)) {
			s.asked[g.id] = &question{g.Grid, now + max(searchPatience, g.rtt*3/2)}
			if next = append(next, g.Super.Contact); !s.grids[g.Grid] {
				s.grids[g.Grid] = false // It is listed as yet to answer.
			}
		}
	}
	s.open += len(next)
	return next
}

// Looked notes that the DHT has told what it has.
func (s *Search) Looked() { s.looking = false }

// Answered takes a super-peer's answer, which is nil if there was none. It may come after the Result, and then only tells who is alive.
func (s *Search) Answered(now time.Duration, id peer.ID, answer *wire.Searched) {
	asked := s.asked[id]
	s.open, asked.overdue = s.open-1, 0
	if answer == nil || answer.NotSuper {
		if heir := s.core.Unanswered(id, answer != nil, answer.GetItsSuper()); heir != nil && s.asked[heir.Peer()] == nil && now-s.started < GridTimeout+time.Second {
			s.asked[heir.Peer()], s.heirs = &question{asked.grid, now + searchPatience}, append(s.heirs, heir)
		} else if answer.GetItsSuper() != nil && answer.ItsSuper.Author() != s.formerLeader(asked.grid, id) {
			s.grids[asked.grid] = true // Its members are in a grid that is asked anyway.
		}
		return
	}
	s.answered, s.grids[asked.grid] = s.answered+1, true
	total := s.total
	total.Nodes, total.Matches, total.MatchMs = total.Nodes+answer.Nodes, total.Matches+answer.Matches, max(total.MatchMs, answer.MatchMs)
	total.Entries, total.Trips = append(total.Entries, answer.Entries...), append(total.Trips, answer.Trips...)
	if s.Onward.Limit <= 0 {
		total.Summaries = append(total.Summaries, answer.Summaries...)
	}
	discovery.AddAnalysis(total.Analysis, answer.Analysis)
}

// formerLeader is another super-peer that was asked about the same grid, or "". A standby may still follow a dead one.
func (s *Search) formerLeader(grid string, standby peer.ID) peer.ID {
	for _, g := range s.core.known {
		if g.Grid == grid && g.id != standby && s.asked[g.id] != nil {
			return g.id
		}
	}
	return ""
}

// Due is when to take the Result, if nothing else happens by then.
func (s *Search) Due() (due time.Duration) {
	limit := int(s.Onward.Limit)
	full := limit > 0 && len(s.total.Entries) >= limit && !s.Onward.Explain && 3*(s.answered+1) >= 2*(len(s.asked)+1) && len(s.asked) > 2
	switch {
	case s.satisfied():
		return 0
	case s.open > 0 && !full:
		return s.started + 2*GridTimeout
	case s.looking && full:
		due = s.started + searchPatience
	case s.looking:
		due = s.started + searchLookup
	}
	for _, q := range s.asked {
		due = max(due, q.overdue)
	}
	return due
}

// Result puts the answers together, and counts the grids that gave none.
func (s *Search) Result() *wire.Searched {
	total := s.total
	s.total = new(wire.Searched)
	for _, answered := range s.grids {
		if !answered && (!s.Onward.Any || total.Matches == 0) {
			total.SilentGrids++
		}
	}
	// A node that is changing grids may be listed by both.
	seen := make(map[peer.ID]bool, len(total.Entries))
	total.Entries = slices.DeleteFunc(total.Entries, func(e *wire.Entry) bool {
		twice := seen[e.GetCard().Author()]
		if seen[e.GetCard().Author()] = true; twice {
			total.Matches--
		}
		return twice
	})
	slices.SortFunc(total.Entries, func(a, b *wire.Entry) int {
		return cmp.Or(cmp.Compare(b.Rank, a.Rank), cmp.Compare(a.GetCard().Author(), b.GetCard().Author()))
	})
	if limit := int(s.Onward.Limit); limit != 0 {
		total.Entries = total.Entries[:min(len(total.Entries), max(0, limit))]
	}
	return total
}
