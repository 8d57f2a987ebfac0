package overlay

import (
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
)

const (
	// MinShared is the smallest piece that is worth a connection to another peer.
	MinShared = 256 << 10
	// A referral names up to maxReferrals of the last maxListed peers that asked for the piece.
	maxReferrals, maxListed = 3, 32
	maxAvoided              = 64
	// An origin forgets who asked for a shelf's pieces after crowdLife without a question, or when there are maxPieces.
	crowdLife, maxPieces = 10 * time.Minute, 1 << 16
	maxContact           = 4 << 10

	// An asker that is kept waiting hears so every waitBeat.
	waitBeat = 500 * time.Millisecond
	// While a copy of a piece is on its way, another waits at least copyPause, and at most longestWait.
	copyPause, longestWait = time.Second, 30 * time.Second
	maxExtras              = 4
)

// crowd is the peers that share in fetching from one of the origin's shelves.
type crowd struct {
	timer *time.Timer

	mu       sync.Mutex
	contacts map[peer.ID]*wire.Contact
	pieces   map[pieceKey]*spread
	// extras counts the copies on their way that are not the first of their piece.
	extras int
	// The origin has sent them bytes in the second that began at since, last in the one before, and peak in its best.
	since             time.Time
	bytes, last, peak int
}

// pieceKey names a piece by the end of its first span, which resuming does not move.
type pieceKey struct {
	hash string
	end  int64
}

// spread is how far a piece has got.
type spread struct {
	// listed are those that have it or have been referred for it, in that order, and copies those that it is being sent to.
	listed, copies []peer.ID
	// copied is when the last copy began, and changed is closed when one ends.
	copied  time.Time
	changed chan struct{}
}

func (t *transfers) crowd(shelf string) *crowd {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.crowds[shelf]
	if c == nil {
		c = &crowd{contacts: map[peer.ID]*wire.Contact{}, pieces: map[pieceKey]*spread{}}
		c.timer = time.AfterFunc(crowdLife, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			delete(t.crowds, shelf)
		})
		put(&t.crowds, shelf, c)
	}
	c.timer.Reset(crowdLife)
	return c
}

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func (c *crowd) count(n int) {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.countLocked(n)
	}
}

func (c *crowd) countLocked(n int) {
	if elapsed := time.Since(c.since); elapsed >= time.Second {
		c.peak = max(c.peak, c.bytes)
		c.since, c.last, c.bytes = time.Now(), int(float64(c.bytes)/elapsed.Seconds()), 0
	}
	c.bytes += n
}

func (s *spread) list(id peer.ID) {
	if !slices.Contains(s.listed, id) {
		s.listed = append(s.listed[max(0, len(s.listed)+1-maxListed):], id)
	}
}

// referrals draws from those listed before the asker, so that no two wait for each other.
func (c *crowd) referrals(s *spread, asker peer.ID, useless func(peer.ID) bool) (referrals []*wire.Contact) {
	earlier := s.listed
	if at := slices.Index(earlier, asker); at >= 0 {
		earlier = earlier[:at]
	}
	for _, i := range rand.Perm(len(earlier)) {
		if len(referrals) < maxReferrals && !useless(earlier[i]) {
			referrals = append(referrals, c.contacts[earlier[i]])
		}
	}
	return referrals
}

// worthWaiting reports whether an asker should wait for the copies of a piece that are on their way. When they are slow, a few
// extra copies show whose fault that is. More go only while the origin has bandwidth to spare.
func (c *crowd) worthWaiting(s *spread, copies int) bool {
	c.countLocked(0)
	spare := max(c.last, c.bytes) < max(c.peak/2, leastKeptRate)
	return copies > 0 && (time.Since(s.copied) < copyPause || c.extras >= maxExtras && !spare)
}

// refer finds peers that the asker can get a piece from. If it returns none, send the piece and then call sent.
func (d *sender) refer(ask *wire.Fetch) (referrals []*wire.Contact, sent func(whole bool), err error) {
	h, asker, first := d.stream.host, d.stream.Peer, ask.Spans[0]
	if proto.Size(ask.Sharer) > maxContact {
		return nil, func(bool) {}, nil
	}
	avoid := append(wire.PeerIDs(ask.Avoid), asker)
	useless := func(id peer.ID) bool { return slices.Contains(avoid, id) || !h.Connected(id) }
	c, key := h.transfers.crowd(d.permit.shelf), pieceKey{string(first.Hash), first.Offset + first.Length}
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.crowd, c.contacts[asker] = c, ask.Sharer; len(c.pieces) == maxPieces {
		clear(c.pieces)
	}
	s := c.pieces[key]
	if s == nil {
		s = &spread{changed: make(chan struct{})}
		c.pieces[key] = s
	}
	for began := time.Now(); ; {
		if referrals = c.referrals(s, asker, useless); len(referrals) > 0 {
			s.list(asker)
			return referrals, nil, nil
		}
		if !c.worthWaiting(s, len(slices.DeleteFunc(slices.Clone(s.copies), useless))) || time.Since(began) > longestWait {
			break
		}
		changed := s.changed
		c.mu.Unlock()
		err := d.await(changed)
		if c.mu.Lock(); err != nil {
			return nil, nil, err
		}
	}
	extra := min(len(s.copies), 1)
	s.copies, s.copied, c.extras = append(s.copies, asker), time.Now(), c.extras+extra
	return nil, func(whole bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if s.copies = slices.DeleteFunc(s.copies, func(id peer.ID) bool { return id == asker }); whole {
			// It waits for nobody, so anybody may wait for it.
			s.listed = slices.DeleteFunc(s.listed, func(id peer.ID) bool { return id == asker })
			s.listed = slices.Insert(s.listed[:min(len(s.listed), maxListed-1)], 0, asker)
		}
		close(s.changed)
		s.changed, c.extras = make(chan struct{}), c.extras-extra
	}, nil
}

// offerKey names a blob as the grant that it was fetched under does.
type offerKey struct {
	signer      peer.ID
	shelf, hash string
}

// passOn serves a peer that was referred here, once the spans have arrived.
func (d *sender) passOn(spans []*wire.Span) error {
	t, offers := &d.stream.host.transfers, make([]*arrival, len(spans))
	for i, s := range spans {
		t.mu.Lock()
		a := t.offers[offerKey{d.permit.signer, d.permit.shelf, string(s.Hash)}]
		t.mu.Unlock()
		if a == nil || !d.permit.covers(s.Hash) || a.blob.Size != s.Size {
			continue
		}
		here, coming := a.holds(s)
		for ; coming != nil; here, coming = a.holds(s) {
			if err := d.await(coming); err != nil {
				return err
			}
		}
		if here {
			offers[i], d.shelf = a, a.shelf
		}
	}
	return d.send(spans, func(i int) (io.ReadCloser, error) {
		if offers[i] == nil {
			return nil, errLacking
		}
		return offers[i].open(spans[i])
	})
}
