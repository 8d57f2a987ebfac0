package superpeer

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const (
	// ExchangeEvery is how often a super-peer trades load with its partners. A member's news brings that forward, to ExchangeGap.
	ExchangeEvery, ExchangeGap = 2 * time.Second, 100 * time.Millisecond
	// GridTimeout is how long another super-peer has to answer.
	GridTimeout = 3 * time.Second
	// An exchange passes on PassedOn third grids' summaries, and a seeker gets MaxDirections.
	PassedOn, MaxDirections = 3, 32

	lookupTimeout = 30 * time.Second
)

func (s *Service) directions(pick func(*term) []*discovery.Summary) *wire.Directions {
	d := &wire.Directions{Super: s.node.Super()}
	_ = s.with(func(t *term) { // A mere member only names its super-peer.
		summaries := pick(t)
		d.Super = summaries[0].Card
		for _, summary := range summaries {
			d.Summaries = append(d.Summaries, summary.Signed)
		}
	})
	return d
}

func (s *Service) serveSeek(_ context.Context, _ peer.ID, ask *wire.Seek) (*wire.Directions, error) {
	return s.directions(func(t *term) []*discovery.Summary { return t.Directions(s.now(), ask.Site, MaxDirections) }), nil
}

func (s *Service) serveExchange(ctx context.Context, from peer.ID, ask *wire.Exchange) (*wire.Directions, error) {
	summary, err := discovery.OpenSummary(ask.Summary)
	if err != nil || ask.Summary.Author() != from {
		return nil, wire.ErrSignature
	}
	// If this grid dissolves into the caller's, the answer must not make the caller do the same.
	_ = s.withFor(ctx, from, 0, func(t *term) {
		s.hearLocked(t, summary)
		if t.Resigned {
			s.flushLocked(t)
		}
	})
	return s.directions(func(t *term) []*discovery.Summary { return t.PassOn(s.now(), summary.Super.Site) }), nil
}

func (s *Service) hearLocked(t *term, summary *discovery.Summary) {
	id := summary.Signed.Author()
	t.Hear(s.now(), summary, s.host.RTT(id), s.node.Shuns(id))
	s.node.Met(summary.Super.Contact)
}

// hearOf takes summaries at second hand, checking only those that are news.
func (s *Service) hearOf(t *term, summaries []*wire.Signed) {
	s.during(t, func() {
		for _, signed := range summaries[:min(len(summaries), PassedOn)] {
			if t.Stale(signed) {
				continue
			}
			if summary, err := discovery.OpenSummary(signed); err == nil {
				t.HearOf(s.now(), summary)
			}
		}
	})
}

// Meet exchanges load with a node that is said to lead a grid.
func (s *Service) Meet(super *wire.Contact) {
	_ = s.with(func(t *term) { s.meetLocked(t, super) })
}

func (s *Service) meetLocked(t *term, super *wire.Contact) {
	if id := super.Peer(); id != s.host.ID() && !t.calling[id] {
		t.calling[id] = true
		go s.exchange(t, super, t.Summary(s.now()).Signed)
	}
}

func (s *Service) exchange(t *term, to *wire.Contact, own *wire.Signed) {
	ctx, cancel := context.WithTimeout(t.ctx, GridTimeout)
	defer cancel()
	var answer wire.Directions
	err := s.host.Call(ctx, to, exchangeProtocol, &wire.Exchange{Summary: own}, &answer)
	var summary *discovery.Summary
	if err == nil && len(answer.Summaries) > 0 && answer.Summaries[0].Author() == to.Peer() {
		summary, err = discovery.OpenSummary(answer.Summaries[0])
		s.hearOf(t, answer.Summaries[1:])
	}
	s.during(t, func() {
		delete(t.calling, to.Peer())
		if err == nil && summary != nil {
			s.hearLocked(t, summary)
			return
		}
		if next := t.Unanswered(to.Peer(), err == nil, answer.Super); next != nil {
			s.node.Met(next)
		}
	})
}

func (s *Service) exchangeLoop(t *term) {
	tick := time.NewTicker(ExchangeEvery)
	defer tick.Stop()
	for {
		s.during(t, func() {
			for _, partner := range t.Partners() {
				s.meetLocked(t, partner.Super.Contact)
			}
		})
		overlay.Sleep(t.ctx, ExchangeGap)
		select {
		case <-t.ctx.Done():
			return
		case <-tick.C:
		case <-t.announce:
		}
	}
}

// publishLoop keeps the grid listed in the DHT, and learns of the other grids there.
func (s *Service) publishLoop(t *term) {
	for listing := new(Listing); overlay.Sleep(t.ctx, listing.Pause()); {
		var own *discovery.Summary
		var publish, look bool
		s.during(t, func() {
			own = t.Summary(s.now())
			publish, look = listing.Due(s.now(), t.Core)
		})
		if publish {
			ctx, cancel := context.WithTimeout(t.ctx, 2*lookupTimeout)
			if err := s.directory.Publish(ctx, own); err == nil {
				listing.Published(s.now(), own)
			} else {
				s.log.Debug("not listed in the DHT", "error", err)
			}
			cancel()
		}
		if look {
			s.lookUp(t.ctx, t, discovery.EveryGrid, lookupTimeout)
		}
	}
}

// rarest picks the bucket by which to find the grids that may be in all. Any one finds those, and the last is the likeliest to be rare.
func rarest(buckets []string) string {
	if len(buckets) == 0 {
		return discovery.EveryGrid
	}
	return buckets[len(buckets)-1]
}

// lookUp learns from the DHT of the grids in a bucket.
func (s *Service) lookUp(ctx context.Context, t *term, bucket string, timeout time.Duration) {
	// What one shard tells may show that there are more.
	for done := []string(nil); ctx.Err() == nil; {
		var shards []string
		s.during(t, func() { shards = t.Shards(bucket) })
		at := slices.IndexFunc(shards, func(shard string) bool { return !slices.Contains(done, shard) })
		if at < 0 {
			return
		}
		s.lookUpShard(ctx, t, shards[at], timeout)
		done = append(done, shards[at])
	}
}

func (s *Service) lookUpShard(ctx context.Context, t *term, shard string, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	s.directory.Find(ctx, shard, func(id peer.ID) bool { return !s.Accounts(id) }, func(found *discovery.Summary) {
		s.during(t, func() { t.HearOf(s.now(), found) })
	})
}

func (s *Service) offload(t *term, o *Offload) {
	if o.To == nil {
		s.lookUp(t.ctx, t, o.Bucket, lookupTimeout)
		return
	}
	ctx, cancel := context.WithTimeout(t.ctx, GridTimeout)
	defer cancel()
	answer := new(wire.Offloaded)
	err := s.host.Call(ctx, o.To, offloadProtocol, o.Ask, answer)
	s.during(t, func() {
		if err != nil {
			t.Failed(o.To.Peer(), false)
		}
		t.Offloaded(s.now(), o, answer)
	})
	s.announceOffload(true, o.To.Peer(), answer)
	s.hearOf(t, []*wire.Signed{answer.Summary})
}

func (s *Service) serveOffload(ctx context.Context, from peer.ID, ask *wire.Offload) (answer *wire.Offloaded, err error) {
	err = s.withFor(ctx, from, 0, func(t *term) {
		s.flushLocked(t)
		answer = t.TakeInFrom(s.now(), from, ask)
	})
	s.announceOffload(false, from, answer)
	return answer, err
}
