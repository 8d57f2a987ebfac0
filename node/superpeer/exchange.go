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
	exchangeEvery = 2 * time.Second
	// gridTimeout is how long another super-peer has to answer.
	gridTimeout = 3 * time.Second
	// An exchange passes on a few third grids' summaries, and directions more.
	passedOn, maxDirections = 3, 32

	lookupEvery, lookupTimeout = time.Minute, 30 * time.Second
)

func (s *Service) directions(site string, others int) *wire.Directions {
	d := &wire.Directions{Super: s.node.Super()}
	_ = s.with(func(t *term) { // A mere member only names its super-peer.
		own := t.Summary(s.now())
		d.Super, d.Summaries = own.Card, []*wire.Signed{own.Signed}
		for _, other := range t.Sample(site, others) {
			d.Summaries = append(d.Summaries, other.Signed)
		}
	})
	return d
}

func (s *Service) serveSeek(_ context.Context, _ peer.ID, ask *wire.Seek) (*wire.Directions, error) {
	return s.directions(ask.Site, maxDirections), nil
}

func (s *Service) serveExchange(_ context.Context, from peer.ID, ask *wire.Exchange) (*wire.Directions, error) {
	summary, err := discovery.OpenSummary(ask.Summary)
	if err != nil || ask.Summary.Author() != from {
		return nil, wire.ErrSignature
	}
	// If this grid dissolves into the caller's, the answer must not make the caller do the same.
	_ = s.with(func(t *term) {
		s.hearLocked(t, summary)
		if t.Resigned {
			s.flushLocked(t)
		}
	})
	return s.directions(summary.Super.Site, passedOn), nil
}

func (s *Service) hearLocked(t *term, summary *discovery.Summary) {
	id := summary.Signed.Author()
	t.Hear(s.now(), summary, s.host.RTT(id), s.node.Shuns(id))
	s.node.Met(summary.Super.Contact)
}

// hearOf takes summaries at second hand, checking only those that are news.
func (s *Service) hearOf(t *term, summaries []*wire.Signed) {
	s.during(t, func() {
		for _, signed := range summaries[:min(len(summaries), maxDirections)] {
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
	ctx, cancel := context.WithTimeout(t.ctx, gridTimeout)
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
		t.Failed(to.Peer(), err == nil)
		// The grid may live on under the super-peer that this node now follows, or under its standby.
		next := answer.Super
		if known := t.others[to.Peer()]; err != nil && known != nil {
			next = known.Standby
		}
		if card, err := wire.OpenCard(next); err == nil && next.Author() != to.Peer() && t.others[next.Author()] == nil && !t.Has(next.Author()) {
			s.node.Met(card.Contact)
		}
	})
}

func (s *Service) exchangeLoop(t *term) {
	tick := time.NewTicker(exchangeEvery)
	defer tick.Stop()
	for {
		s.during(t, func() {
			for _, partner := range t.Partners() {
				s.meetLocked(t, partner.Super.Contact)
			}
		})
		overlay.Sleep(t.ctx, firstPause)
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
	var listed []string
	var published, looked time.Time
	// A young grid's members, and so its buckets and its DHT neighbours, are still arriving.
	for pause := time.Second; overlay.Sleep(t.ctx, pause); pause = min(2*pause, 16*time.Second) {
		var own *discovery.Summary
		if !s.during(t, func() { own = t.Summary(s.now()) }) {
			return
		}
		young := pause < 16*time.Second
		if young || !slices.Equal(listed, own.Buckets) || time.Since(published) > discovery.RecordLife/3 {
			ctx, cancel := context.WithTimeout(t.ctx, 2*lookupTimeout)
			if err := s.directory.Publish(ctx, own); err == nil {
				listed, published = own.Buckets, time.Now()
			} else {
				s.log.Debug("not listed in the DHT", "error", err)
			}
			cancel()
		}
		if young || time.Since(looked) > lookupEvery {
			s.lookUp(t.ctx, t, nil, lookupTimeout)
			looked = time.Now()
		}
	}
}

// lookUp learns from the DHT of grids that may be in all the buckets. Any one of them finds those, and the last is the likeliest to be rare.
func (s *Service) lookUp(ctx context.Context, t *term, buckets []string, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	bucket := discovery.EveryGrid
	if len(buckets) > 0 {
		bucket = buckets[len(buckets)-1]
	}
	s.directory.Find(ctx, bucket, func(id peer.ID) bool { return !s.Accounts(id) }, func(found *discovery.Summary) {
		s.during(t, func() { t.HearOf(s.now(), found) })
	})
}

func (s *Service) offload(t *term, o *Offload) {
	if o.To == nil {
		s.lookUp(t.ctx, t, o.Buckets, lookupTimeout)
		return
	}
	ctx, cancel := context.WithTimeout(t.ctx, gridTimeout)
	defer cancel()
	answer := new(wire.Offloaded)
	err := s.host.Call(ctx, o.To, offloadProtocol, o.Ask, answer)
	s.during(t, func() {
		if err != nil {
			t.Failed(o.To.Peer(), false)
		}
		t.Offloaded(s.now(), o, answer)
	})
	s.hearOf(t, []*wire.Signed{answer.Summary})
}

func (s *Service) serveOffload(_ context.Context, _ peer.ID, ask *wire.Offload) (answer *wire.Offloaded, err error) {
	err = s.with(func(t *term) {
		s.flushLocked(t)
		answer = t.TakeIn(s.now(), ask)
	})
	return answer, err
}
