package overlay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

const (
	// A stream that gets no byte for stallTimeout is resumed, on another path if there is one. The origin gets
	// maxResumes tries in a row that bring less than minWindow.
	stallTimeout = 6 * time.Second
	maxResumes   = 4
	// After maxRounds of referrals for one piece, the origin must send it.
	maxRounds = 2

	// A referred peer has grace to begin. It must then keep up a slowShare of the best rate seen or, until the origin's is known, leastRate.
	grace                = 2 * time.Second
	slowShare, leastRate = 1.0 / 8, 256 << 10
	// What a worker keeps can be made again, so its holder must keep up leastKeptRate, and gets fewer tries.
	leastKeptRate, keptResumes = 1 << 10, 1
	// A peer that fails is left alone for benchFor, and twice as long each time.
	benchFor = 5 * time.Second
)

// want is a chunk, and how far it has got.
type want struct {
	*arrival
	chunk *wire.Span
	got   int64
	check *wire.ChunkCheck
	// mixed says that a referred peer sent some of it.
	mixed, settled bool
}

// standing is what a fetch has seen of a peer.
type standing struct {
	// rate is the bytes per second on one stream, 0 if unknown. window is where the last stream's had got to.
	rate   float64
	window int64
	busy   int
	// It is not asked before benched.
	benched  time.Time
	failures int
}

func (f *fetch) standingLocked(id peer.ID) *standing {
	if f.standings[id] == nil {
		f.standings[id] = &standing{window: minWindow / int64(f.lanes)}
	}
	return f.standings[id]
}

// floorLocked is the rate that a referred peer must keep up.
func (f *fetch) floorLocked() float64 {
	if f.standingLocked(f.origin.Peer()).rate == 0 {
		return leastRate
	}
	var best float64
	for _, s := range f.standings {
		best = max(best, s.rate)
	}
	return best * slowShare
}

func (f *fetch) avoided() (ids [][]byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, s := range f.standings {
		if time.Now().Before(s.benched) && len(ids) < maxAvoided {
			ids = append(ids, []byte(id))
		}
	}
	return ids
}

// choose takes the referral that should be quickest, if any is worth asking.
func (f *fetch) choose(referrals []*wire.Contact) (best *wire.Contact, rest []*wire.Contact) {
	f.mu.Lock()
	defer f.mu.Unlock()
	rest = slices.DeleteFunc(referrals, func(c *wire.Contact) bool {
		return c.Peer() == f.host.ID() || c.Peer() == f.origin.Peer() || time.Now().Before(f.standingLocked(c.Peer()).benched)
	})
	if len(rest) == 0 {
		return nil, nil
	}
	unknown := f.floorLocked() / slowShare
	share := func(c *wire.Contact) float64 {
		s := f.standings[c.Peer()]
		return cmp.Or(s.rate, unknown) / float64(s.busy+1)
	}
	slices.SortStableFunc(rest, func(a, b *wire.Contact) int { return cmp.Compare(share(b), share(a)) })
	return rest[0], rest[1:]
}

// lane gets one piece after another.
type lane struct {
	*fetch
	ctx    context.Context
	batch  *store.Batch
	buffer []byte
	// It keeps a stream to the origin, and to the last peer that it was referred to.
	toOrigin, toPeer tap
}

// diskError is a failure on this side.
type diskError struct{ error }

func (l *lane) run() error {
	defer l.toOrigin.close()
	defer l.toPeer.close()
	for piece := l.nextPiece(); piece != nil; piece = l.nextPiece() {
		if err := l.get(piece); err != nil {
			return errors.Join(err, l.batch.Commit())
		}
	}
	return l.batch.Commit()
}

func (l *lane) settle(w *want, good bool) error {
	w.settled = true
	if err := w.settle(w.chunk, good, l.batch); err != nil {
		return diskError{err}
	}
	return nil
}

func (l *lane) get(piece []*want) error {
	var size int64
	for _, w := range piece {
		if size += w.chunk.Length; w.small() {
			continue
		}
		part, err := w.partial()
		if err == nil && part.Inherited(w.chunk) {
			err = l.settle(w, true)
		}
		if err != nil {
			return err
		}
	}
	if need := int(min(size, blockSize)); len(l.buffer) < need {
		l.buffer = make([]byte, need)
	}
	resumes := maxResumes
	if l.permit.hashes != nil {
		resumes = keptResumes
	}
	var referrals []*wire.Contact
	for rounds, failures := 0, 0; l.ctx.Err() == nil; {
		if piece = slices.DeleteFunc(piece, func(w *want) bool { return w.settled }); len(piece) == 0 {
			return nil
		}
		var from *wire.Contact
		var got int64
		var err error
		if from, referrals = l.choose(referrals); from != nil {
			_, _, err = l.try(&l.toPeer, from, piece, &wire.Fetch{Referred: true})
		} else {
			ask := new(wire.Fetch)
			if l.shelf.Share && size >= MinShared && rounds < maxRounds {
				ask.Sharer, ask.Avoid = l.host.Contact(), l.avoided()
			}
			if referrals, got, err = l.try(&l.toOrigin, l.origin, piece, ask); len(referrals) > 0 {
				rounds++
			}
		}
		if got >= minWindow {
			failures = 0
		}
		switch disk, onDisk := errors.AsType[diskError](err); {
		case onDisk:
			return disk.error
		case err == nil || from != nil:
		case errors.Is(err, ErrNotServed):
			return err
		case failures == resumes || !Sleep(l.ctx, time.Duration(failures)*time.Second):
			return fmt.Errorf("%w: %w", ErrTransfer, err)
		default:
			failures++
		}
	}
	return l.ctx.Err()
}

// try asks one peer for what is left of a piece, and notes how it did.
func (l *lane) try(t *tap, from *wire.Contact, piece []*want, ask *wire.Fetch) (referrals []*wire.Contact, got int64, err error) {
	l.mu.Lock()
	s := l.standingLocked(from.Peer())
	s.busy++
	terms := tapTerms{shelf: l.shelf, window: s.window, leastWindow: minWindow / int64(l.lanes)}
	if ask.Referred {
		terms.grace, terms.floor = grace+4*l.host.RTT(from.Peer()), l.floorLocked()
	} else if l.permit.hashes != nil {
		terms.grace, terms.floor = longestWait+stallTimeout, leastKeptRate
	}
	l.mu.Unlock()

	for _, w := range piece {
		if w.small() {
			w.got = 0 // The buffer has been used since.
		}
		c := w.chunk
		ask.Spans = append(ask.Spans, &wire.Span{Hash: c.Hash, Size: c.Size, Offset: c.Offset + w.got, Length: c.Length - w.got})
	}
	referrals, err = t.ask(l.ctx, l.host, from, l.grant, ask, terms)
	began, whole := time.Now(), true
	for i := 0; err == nil && len(referrals) == 0 && i < len(piece); i++ {
		err = l.receive(t, piece[i], ask.Referred)
		whole = whole && piece[i].settled
	}
	if err != nil {
		t.close()
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	s.busy, s.window = s.busy-1, t.window
	seconds := max(time.Since(began).Seconds(), 1e-6)
	if rate := float64(t.got) / seconds; t.got >= minWindow {
		s.rate = (cmp.Or(s.rate, rate) + rate) / 2
	}
	// One that is slow, but not enough to be cut off, would cost as much again with each piece.
	if ask.Referred && (err != nil || !whole || seconds > grace.Seconds()/4+float64(t.got)/terms.floor) {
		s.benched, s.failures = time.Now().Add(benchFor<<min(s.failures, 10)), s.failures+1
	}
	return referrals, t.got, err
}

// receive reads the rest of a chunk. One that a referred peer spoils is left to be asked for again.
func (l *lane) receive(t *tap, w *want, referred bool) error {
	if _, err := t.fill(l.buffer[:1]); err != nil {
		return err
	} else if l.buffer[0] == 0 && referred {
		return nil
	} else if l.buffer[0] == 0 {
		l.spoil(errLacking)
		return l.settle(w, false)
	}
	if w.got == 0 {
		w.check, w.mixed = w.blob.CheckChunk(w.chunk.Offset), false
	}
	for w.mixed = w.mixed || referred; w.got < w.chunk.Length; {
		n, err := t.fill(l.buffer[:min(int64(len(l.buffer)), w.chunk.Length-w.got)])
		if w.check.Write(l.buffer[:n]); !w.small() {
			if _, err := w.part.WriteAt(l.buffer[:n], w.chunk.Offset+w.got); err != nil {
				return diskError{err}
			}
		}
		if w.got += int64(n); err != nil {
			return err
		}
	}
	switch {
	case w.check.Passed():
	case w.mixed:
		w.got = 0
		return nil
	default:
		l.spoil(store.ErrCorrupt)
		return l.settle(w, false)
	}
	if w.small() {
		if err := l.batch.Put(w.blob, l.buffer[:w.got]); err != nil {
			return diskError{err}
		}
	}
	return l.settle(w, true)
}
