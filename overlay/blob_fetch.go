package overlay

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

const (
	// A fetch gets up to maxLanes pieces at once. A host has at most maxExtraLanes beyond one a fetch, which bounds its buffers.
	maxLanes, maxExtraLanes = 4, 64
	// Peers that share each take the pieces in their own order, within runs of shuffleRun, which bounds the open files.
	shuffleRun = 128
)

// fetch gets blobs from one origin.
type fetch struct {
	host   *Host
	origin *wire.Contact
	grant  *wire.Signed
	permit *permit
	*progress
	lanes int

	mu     sync.Mutex
	pieces [][]*want
	// spoilt is why some blobs cannot be had from the origin.
	spoilt    error
	standings map[peer.ID]*standing
}

// progress is what others may know of a fetch.
type progress struct {
	shelf Shelf
	// ended is closed when the fetch has.
	ended chan struct{}

	mu sync.Mutex
	// changed is closed when a chunk has arrived. It is nil once no more will.
	changed chan struct{}
}

// arrival is a blob that is being fetched, or was.
type arrival struct {
	*progress
	blob *wire.Blob

	// Under the progress's lock: part is set while a blob that is not small has begun, have says which chunks are here,
	// and left counts the rest. A spoilt one will not be finished.
	part   *store.Partial
	have   []bool
	left   int
	spoilt bool
}

func (a *arrival) small() bool { return a.blob.Size <= blockSize }

// holds reports whether a span is here. If it may yet come, there is a channel to wait on.
func (a *arrival) holds(s *wire.Span) (here bool, coming <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	size := a.blob.ChunkSize()
	if here = !slices.Contains(a.have[s.Offset/size:(s.Offset+s.Length-1)/size+1], false); here || a.spoilt {
		return here, nil
	}
	return false, a.changed
}

// open reads a span that is here.
func (a *arrival) open(s *wire.Span) (io.ReadCloser, error) {
	a.mu.Lock()
	part := a.part
	a.mu.Unlock()
	if part == nil {
		return a.shelf.OpenAt(a.blob, s.Offset)
	}
	return io.NopCloser(io.NewSectionReader(part, s.Offset, s.Length)), nil
}

// partial is where the blob's chunks go.
func (a *arrival) partial() (part *store.Partial, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.part == nil {
		if part, err = a.shelf.Partial(a.blob); err == nil {
			a.part = part
		}
	}
	return a.part, err
}

// settle notes that a chunk has arrived, or never will. The last to arrive puts the blob on the shelf.
func (a *arrival) settle(chunk *wire.Span, good bool, batch *store.Batch) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !good {
		a.spoilt = true
	} else if a.have[chunk.Offset/a.blob.ChunkSize()], a.left = true, a.left-1; a.left == 0 && a.part != nil {
		// A sync must not hold up the other lanes.
		part := a.part
		a.mu.Unlock()
		err = batch.Finish(part)
		a.mu.Lock()
		a.part = nil
	}
	close(a.changed)
	a.changed = make(chan struct{})
	return err
}

// awaited is a blob that another fetch is getting.
type awaited struct {
	blob  *wire.Blob
	ended <-chan struct{}
}

// claim takes on the blobs that no other fetch is getting for the shelf, and offers them to peers until ctx ends.
func (f *fetch) claim(ctx context.Context, blobs []*wire.Blob) (mine []*arrival, others []awaited) {
	t := &f.host.transfers
	signer, name := f.permit.signer, f.permit.shelf
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, b := range blobs {
		path := f.shelf.Path(b)
		if other := t.claims[path]; other != nil {
			others = append(others, awaited{b, other.ended})
			continue
		}
		chunks := int((b.Size-1)/b.ChunkSize() + 1)
		a := &arrival{progress: f.progress, blob: b, have: make([]bool, chunks), left: chunks}
		put(&t.claims, path, a)
		if mine = append(mine, a); f.shelf.Share {
			put(&t.offers, offerKey{signer, name, string(b.Hash)}, a)
		}
	}
	if f.shelf.Share {
		context.AfterFunc(ctx, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			for _, a := range mine {
				if key := (offerKey{signer, name, string(a.blob.Hash)}); t.offers[key] == a {
					delete(t.offers, key)
				}
			}
		})
	}
	return mine, others
}

// release ends the fetch. Unfinished blobs are left to be resumed.
func (f *fetch) release(mine []*arrival) (err error) {
	for _, a := range mine {
		if a.part != nil {
			err = errors.Join(err, a.part.Close(a.spoilt || len(a.have) == 1))
		}
	}
	f.progress.mu.Lock()
	close(f.changed)
	f.changed = nil
	f.progress.mu.Unlock()
	t := &f.host.transfers
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range mine {
		delete(t.claims, f.shelf.Path(a.blob))
	}
	close(f.ended)
	return err
}

// cut makes pieces of blobs. Peers that lack the same blobs make the same pieces.
func cut(blobs []*arrival) (pieces [][]*want) {
	var run []*want
	var size int64
	for _, a := range blobs {
		for _, chunk := range a.blob.Chunks() {
			w := &want{arrival: a, chunk: chunk}
			if a.blob.Size >= MinShared {
				pieces = append(pieces, []*want{w})
			} else if run, size = append(run, w), size+chunk.Length; size >= wire.MinChunk || len(run) == maxSpans {
				pieces, run, size = append(pieces, run), nil, 0
			}
		}
	}
	if len(run) > 0 {
		pieces = append(pieces, run)
	}
	return pieces
}

// run gets the blobs, and returns what kept it from trying them all.
func (f *fetch) run(parent context.Context, mine []*arrival) error {
	f.pieces, f.standings = cut(mine), map[peer.ID]*standing{}
	if f.shelf.Share {
		for run := range slices.Chunk(f.pieces, shuffleRun) {
			rand.Shuffle(len(run), func(i, j int) { run[i], run[j] = run[j], run[i] })
		}
	}
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	extra, want := &f.host.transfers.extraLanes, int32(min(max(len(f.pieces), 1), maxLanes)-1)
	f.lanes = 1 + int(min(want, max(0, maxExtraLanes+want-extra.Add(want))))
	defer extra.Add(-want)
	var lanes sync.WaitGroup
	for range f.lanes {
		lanes.Go(func() {
			if err := (&lane{fetch: f, ctx: ctx, batch: f.shelf.Batch()}).run(); err != nil {
				fail(err)
			}
		})
	}
	lanes.Wait()
	return errors.Join(context.Cause(ctx), f.release(mine))
}

func (f *fetch) nextPiece() (piece []*want) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.pieces) > 0 {
		piece, f.pieces = f.pieces[0], f.pieces[1:]
	}
	return piece
}

func (f *fetch) spoil(why error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.spoilt = why
}
