package superpeer

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const (
	// searchWidth is how many grids are asked at once.
	searchWidth = 256
	// A search that follows another is held for up to longestWatch, and looks for a change every watchEvery.
	// Among many grids something always has changed, and each search costs more, so it looks less often.
	longestWatch, watchEvery, watchPerGrid = 3 * time.Second, 100 * time.Millisecond, 10 * time.Millisecond
)

func (s *Service) serveSearch(ctx context.Context, from peer.ID, ask *wire.Search) (_ *wire.Searched, err error) {
	var query *discovery.Query
	late := s.host.InTurn(ctx, from, func() time.Duration {
		start := time.Now()
		query, err = discovery.Compile(ask.Needs)
		return time.Since(start)
	})
	if err = cmp.Or(late, err); err != nil {
		return nil, err
	}
	if ask.After != 0 {
		s.awaitChange(ctx, from, query, ask.After)
	}
	var current *term
	var search *Search
	var answer *wire.Searched
	var least time.Duration
	if ask.WholeNetwork && !ask.Any {
		least = farCost
	}
	err = s.withFor(ctx, from, least, func(t *term) {
		start := time.Now()
		if ask.WholeNetwork {
			current, search = t, t.StartSearch(s.now(), query, ask)
			answer = search.total
		} else {
			answer = t.Answer(s.now(), query, ask)
		}
		answer.MatchMs = float64(time.Since(start)) / float64(time.Millisecond)
	})
	switch {
	case errors.Is(err, errNotSuper) && !ask.WholeNetwork:
		return &wire.Searched{NotSuper: true, ItsSuper: s.node.Super()}, nil
	case search != nil:
		return s.finishSearch(ctx, current, search)
	}
	return answer, err
}

func (s *Service) awaitChange(ctx context.Context, from peer.ID, q *discovery.Query, stamp uint64) {
	ctx, cancel := context.WithTimeout(ctx, longestWatch)
	defer cancel()
	var grids time.Duration
	_ = s.with(func(t *term) { grids = time.Duration(len(t.known)) }) // The search itself tells if there is no term.
	for same := true; same && overlay.Sleep(ctx, max(watchEvery, grids*watchPerGrid)); {
		same = false
		_ = s.withFor(ctx, from, 0, func(t *term) { same = t.Stamp(s.now(), q) == stamp })
	}
}

// finishSearch drives a search. The calls outlast it, so that a grid that never answers is noticed.
func (s *Service) finishSearch(ctx context.Context, t *term, search *Search) (result *wire.Searched, _ error) {
	news, turns := make(chan struct{}, 1), make(chan struct{}, searchWidth)
	if search.Shard != "" {
		go func() {
			s.lookUpShard(t.ctx, t, search.Shard, searchLookup*2/3)
			s.during(t, search.Looked)
			overlay.Signal(news)
		}()
	}
	ask := func(super *wire.Contact) {
		turns <- struct{}{}
		defer func() { <-turns }()
		ctx, cancel := context.WithTimeout(t.ctx, GridTimeout)
		defer cancel()
		answer := new(wire.Searched)
		if s.host.Call(ctx, super, SearchProtocol, search.Onward, answer) != nil {
			answer = nil
		}
		s.during(t, func() { search.Answered(s.now(), super.Peer(), answer) })
		overlay.Signal(news)
	}
	for {
		var wait time.Duration
		leading := s.during(t, func() {
			for _, super := range search.Next(s.now()) {
				go ask(super)
			}
			if wait = search.Due() - s.now(); wait <= 0 {
				result = search.Result()
			}
		})
		if !leading {
			return nil, errNotSuper
		}
		if result != nil {
			return result, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-news:
		case <-time.After(wait):
		}
	}
}
