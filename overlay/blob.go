package overlay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

// Blobs move in pieces, each a chunk of a large blob or a run of small ones, and each checked as it arrives. A fetch has one
// origin, which sends a piece itself or refers the asker to peers that it has already been asked by.

const (
	blobProtocol = "/peergrid/blob/1"
	// KeptShelf, followed by a node's id, names the shelf that this node's grants of hashes are for.
	KeptShelf = "kept/"
	// MaxHashes bounds the hashes in one grant.
	MaxHashes = 20_000
	maxGrant  = 40 * MaxHashes
	// A piece has at most maxSpans, and moves through buffers of blockSize. A blob that fits in one is small.
	maxSpans, blockSize = 2000, 128 << 10
)

// ErrNotServed means that the holder answered, and will not send the files.
var ErrNotServed = errors.New("the files were refused")

// ErrTransfer means that several tries in a row brought next to nothing from the holder.
var ErrTransfer = errors.New("transfer failed")

// Shelf is a shelf as transfers use it.
type Shelf struct {
	store.Shelf
	// Pace, if set, caps the bytes per second sent from it and fetched to it. Its burst must be at least PaceBurst.
	Pace *rate.Limiter
	// Covers, if set, narrows a grant for the shelf to some of its blobs.
	Covers func(hash []byte) bool
	// Share has a fetch to a scratch shelf draw on the peers that fetch the same, and serve them until its context ends.
	// They need a grant from the same signer for the same files.
	Share bool
}

// transfers is what a host's fetches and the streams that it serves have in common.
type transfers struct {
	// extraLanes counts the lanes beyond each fetch's first.
	extraLanes atomic.Int32

	mu sync.Mutex
	// claims has the blobs being fetched, by where they will lie, and offers those that are passed on.
	claims map[string]*arrival
	offers map[offerKey]*arrival
	// crowds has, by shelf, who has been asking for what.
	crowds map[string]*crowd
}

// Grant lets a peer fetch from one of this node's shelves.
func (h *Host) Grant(to peer.ID, shelf string, life time.Duration) *wire.Signed {
	return h.Key.Sign(&wire.Grant{Peer: []byte(to), Shelf: shelf, ExpiresUnix: time.Now().Add(life).Unix()})
}

// GrantKept lets a peer fetch up to MaxHashes blobs that others keep for this node.
func (h *Host) GrantKept(to peer.ID, hashes [][]byte, life time.Duration) *wire.Signed {
	return h.Key.Sign(&wire.Grant{Peer: []byte(to), Hashes: hashes, ExpiresUnix: time.Now().Add(life).Unix()})
}

// permit is a grant that has been checked.
type permit struct {
	signer peer.ID
	shelf  string
	// hashes is nil if it is for a whole shelf.
	hashes  map[string]bool
	expires time.Time
}

var errNoGrant = errors.New("no valid grant for them")

func openGrant(signed *wire.Signed, bearer peer.ID) (*permit, error) {
	if len(signed.GetPayload()) > maxGrant {
		return nil, errNoGrant
	}
	var grant wire.Grant
	signer, err := signed.Open(&grant)
	if err != nil || peer.ID(grant.Peer) != bearer || len(grant.Hashes) > MaxHashes {
		return nil, errNoGrant
	}
	p := &permit{signer: signer, shelf: grant.Shelf, expires: time.Unix(grant.ExpiresUnix, 0)}
	if len(grant.Hashes) > 0 {
		p.shelf, p.hashes = KeptShelf+signer.String(), make(map[string]bool, len(grant.Hashes))
		for _, hash := range grant.Hashes {
			p.hashes[string(hash)] = true
		}
	}
	return p, nil
}

func (p *permit) covers(hash []byte) bool { return p.hashes == nil || p.hashes[string(hash)] }

// granted finds the shelf of this node's that a permit opens. Another node's opens only what is kept for that node.
func (h *Host) granted(p *permit) (Shelf, error) {
	if p.signer != h.ID() && p.hashes == nil {
		return Shelf{}, errNoGrant
	}
	shelf, ok := h.shelves(p.shelf)
	if !ok {
		return Shelf{}, errNoGrant
	}
	if p.hashes != nil {
		shelf.Covers = p.covers
	}
	return shelf, nil
}

// Fetch puts on the shelf those of the blobs that it lacks, checking each against its hash. If the origin lacks some or sends
// them wrong, it gets the rest and returns ErrNotServed or store.ErrCorrupt. A later fetch goes on from where a broken one stopped.
func (h *Host) Fetch(ctx context.Context, origin *wire.Contact, grant *wire.Signed, blobs []*wire.Blob, shelf Shelf) error {
	if blobs = shelf.Missing(blobs); len(blobs) == 0 {
		return nil
	}
	if slices.ContainsFunc(blobs, func(b *wire.Blob) bool { return b.Size <= 0 }) {
		return store.ErrCorrupt // An empty blob is carried.
	}
	p, err := openGrant(grant, h.ID())
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotServed, err)
	}
	if origin.Peer() == h.ID() {
		return h.linkOwn(p, blobs, shelf)
	}
	var spoilt error
	for len(blobs) > 0 {
		f := &fetch{host: h, origin: origin, grant: grant, permit: p, progress: &progress{shelf: shelf, ended: make(chan struct{}), changed: make(chan struct{})}}
		mine, others := f.claim(ctx, blobs)
		if err := f.run(ctx, mine); err != nil {
			return err
		}
		if blobs = nil; spoilt == nil {
			spoilt = f.spoilt
		}
		// What another fetch is getting is fetched here only if that one fails.
		for _, a := range others {
			select {
			case <-a.ended:
				blobs = append(blobs, a.blob)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		blobs = shelf.Missing(blobs)
	}
	return spoilt
}

var errLacking = fmt.Errorf("%w: they are no longer there", ErrNotServed)

// linkOwn is a fetch from the node itself.
func (h *Host) linkOwn(p *permit, blobs []*wire.Blob, to Shelf) error {
	from, err := h.granted(p)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotServed, err)
	}
	var lacking error
	batch := to.Batch()
	for _, b := range blobs {
		if from.Covers != nil && !from.Covers(b.Hash) || !from.Has(b) {
			lacking = errLacking
		} else if err := batch.Link(from.Shelf, b); err != nil {
			return err
		}
	}
	return errors.Join(lacking, batch.Commit())
}
