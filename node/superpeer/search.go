package superpeer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const (
	// A search waits this long for the DHT to name grids that are not yet known. Dead peers can make it take seconds.
	searchLookup = 300 * time.Millisecond
	// searchWidth is how many grids are asked at once.
	searchWidth = 16
)

func (s *Service) serveSearch(ctx context.Context, _ peer.ID, ask *wire.Search) (*wire.Searched, error) {
	start := time.Now()
	query, err := discovery.Compile(ask.Needs)
	if err != nil {
		return nil, err
	}
	var current *term
	var answer *wire.Searched
	if err := s.with(func(t *term) { current, answer = t, t.answer(s.now(), query, ask) }); err != nil {
		return nil, err
	}
	answer.MatchMs = float64(time.Since(start)) / float64(time.Millisecond)
	if ask.WholeNetwork && (!ask.Any || answer.Matches == 0) {
		// Counts by clause need every grid, also those that cannot match.
		buckets := query.Buckets()
		if ask.Explain {
			query, buckets = nil, nil
		}
		s.lookUp(ctx, current, rarest(buckets), searchLookup)
		var grids []*discovery.Summary
		s.during(current, func() { grids = current.Others(query) })
		s.searchGrids(ctx, current, grids, ask, answer)
	}
	return answer, nil
}

// searchGrids adds the other grids' answers to this one's.
func (s *Service) searchGrids(ctx context.Context, t *term, grids []*discovery.Summary, ask *wire.Search, total *wire.Searched) {
	ask = proto.CloneOf(ask)
	ask.WholeNetwork = false
	answers := make([]*wire.Searched, len(grids))
	var calls sync.WaitGroup
	turns := make(chan struct{}, searchWidth)
	for i, grid := range grids {
		turns <- struct{}{}
		calls.Go(func() {
			defer func() { <-turns }()
			ctx, cancel := context.WithTimeout(ctx, GridTimeout)
			defer cancel()
			answers[i] = new(wire.Searched)
			if err := s.host.Call(ctx, grid.Super.Contact, SearchProtocol, ask, answers[i]); err != nil {
				var refused *overlay.RefusedError
				gone := errors.As(err, &refused)
				s.during(t, func() { t.Failed(grid.Signed.Author(), gone) })
				if !gone {
					answers[i].SilentGrids = 1
				}
			}
		})
	}
	calls.Wait()
	for _, answer := range answers {
		total.Nodes += answer.Nodes
		total.Matches += answer.Matches
		total.SilentGrids += answer.SilentGrids
		total.MatchMs = max(total.MatchMs, answer.MatchMs)
		total.Entries = append(total.Entries, answer.Entries...)
		total.Summaries = append(total.Summaries, answer.Summaries...)
		discovery.AddCounts(total.Clauses, answer.Clauses)
	}
	// A node that is changing grids may be listed by both.
	seen := map[peer.ID]bool{}
	total.Entries = slices.DeleteFunc(total.Entries, func(e *wire.Entry) bool {
		twice := seen[e.GetCard().Author()]
		if seen[e.GetCard().Author()] = true; twice {
			total.Matches--
		}
		return twice
	})
	slices.SortStableFunc(total.Entries, func(a, b *wire.Entry) int { return cmp.Compare(b.Rank, a.Rank) })
	total.Entries = firstOf(total.Entries, ask.Limit)
}

// answer is for this grid alone.
func (c *Core) answer(now time.Duration, q *discovery.Query, ask *wire.Search) *wire.Searched {
	asker := discovery.Asker{Owner: peer.ID(ask.Owner), Trust: ask.Trust}
	matches := c.index.Matches(q, asker)
	answer := &wire.Searched{Nodes: int32(c.index.Len()), Matches: int32(len(matches)), Summaries: []*wire.Signed{c.Summary(now).Signed}}
	if ask.Explain {
		answer.Clauses = c.index.Count(q, asker)
	}
	for _, match := range firstOf(matches, ask.Limit) {
		m := c.members[match.ID]
		answer.Entries = append(answer.Entries, &wire.Entry{
			Card: m.signedCard, Ad: m.signedAd, Super: []byte(c.cfg.Key.ID), Rank: match.Rank,
			FreeCpus: max(0, match.Ad.GetLends().GetCpus()-cores(m.load.GetRunning())),
		})
	}
	return answer
}

func firstOf[T any](list []T, limit int32) []T {
	if limit == 0 {
		return list
	}
	return list[:min(len(list), max(0, int(limit)))]
}
