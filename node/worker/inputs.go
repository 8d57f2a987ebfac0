package worker

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const (
	// maxFetches bounds a job's fetches from its owner, and a batch's from holders.
	maxFetches = 4
	// A holder that cannot be reached within reachTimeout is left to the owner to try.
	reachTimeout = 3 * time.Second
)

// needsFetch reports whether the batch has any inputs that did not come with it.
func (b *Batch) needsFetch() bool {
	absent := func(f *wire.File) bool { return !f.Blob.Carried() }
	return len(b.Job.Terms.Inputs) > 0 || slices.ContainsFunc(b.queued, func(a *Attempt) bool {
		return a.Task.Checkpoint != nil || slices.ContainsFunc(a.Task.Inputs, absent)
	})
}

// order is the inputs of one batch, besides the shared ones.
type order struct {
	*yard
	batch *Batch
	// parcels come from the owner, and held from other workers.
	parcels []parcel
	held    []*wire.Blob
}

// parcel is blobs that one grant covers.
type parcel struct {
	grant *wire.Signed
	blobs []*wire.Blob
	share bool
}

// fetchLocked gets a batch's inputs into the cache, and holds them there until the batch is released.
func (s *Service) fetchLocked(b *Batch) {
	o := &order{yard: s.yardLocked(b.Job), batch: b}
	var own []*wire.Blob
	for _, a := range b.queued {
		for _, blob := range wire.BlobsOf(a.Task.Inputs) {
			if blob.Held() {
				o.held = append(o.held, blob)
			} else {
				own = append(own, blob)
			}
		}
		if a.Task.Checkpoint != nil {
			o.parcels = append(o.parcels, parcel{a.Task.CheckpointGrant, a.Task.Checkpoint.Blobs(), false})
		}
	}
	o.parcels = append(o.parcels, parcelsOf(b.Grant, own)...)
	o.users.Add(1)
	s.tasks.Go(func() {
		defer o.users.Done()
		release, lost, err := o.fetch()
		s.do(func() {
			if b.active > 0 {
				s.pins[b] = release
			} else {
				release()
			}
			s.core.lack(s.now(), b, lost)
			s.core.Fetched(s.now(), b, err, onDisk(err) && !s.diskFull())
		})
	})
}

// parcelsOf parts the large blobs, which other tasks may well need too, from the small.
func parcelsOf(grant *wire.Signed, blobs []*wire.Blob) []parcel {
	small, large := parcel{grant: grant}, parcel{grant: grant, share: true}
	for _, b := range blobs {
		if b.Size < overlay.MinShared {
			small.blobs = append(small.blobs, b)
		} else {
			large.blobs = append(large.blobs, b)
		}
	}
	return []parcel{small, large}
}

func onDisk(err error) bool {
	_, ok := errors.AsType[*fs.PathError](err)
	return ok || errors.Is(err, store.ErrDiskFull)
}

func (y *yard) get(from *wire.Contact, p parcel) error {
	return y.service.host.Fetch(y.ctx, from, p.grant, p.blobs, overlay.Shelf{Shelf: y.inputs, Pace: y.service.pace, Share: p.share})
}

// fetch returns the function that lets go of the inputs, and the held ones that it could not get.
func (o *order) fetch() (release func(), lost []*wire.Blob, err error) {
	cache, all := o.service.cache, slices.Clone(o.held)
	for _, p := range o.parcels {
		all = append(all, p.blobs...)
	}
	unpin, err := cache.pin(o.batch.Job.key.owner, all)
	if err != nil {
		return func() {}, nil, err
	}
	shared, err := o.fetchShared()
	if err != nil {
		return unpin, nil, err
	}
	release = func() {
		unpin()
		cache.rest(shared)
	}
	if err = o.fetchOwn(); err == nil {
		lost, err = o.fetchHeld()
	}
	return release, lost, err
}

// fetchShared gets the inputs that all of the job's tasks need. For every batch but the first, that is one look at their lease.
func (o *order) fetchShared() (*lease, error) {
	o.sharing.Lock()
	defer o.sharing.Unlock()
	cache, j := o.service.cache, o.batch.Job
	if cache.use(o.shared) {
		return o.shared, nil
	}
	blobs := wire.BlobsOf(j.Terms.Inputs)
	l, err := cache.lease(j.key.owner, blobs)
	if err != nil {
		return nil, err
	}
	if err := o.get(o.batch.Owner, parcel{o.batch.Grant, blobs, true}); err != nil {
		cache.end(l)
		return nil, err
	}
	o.shared = l
	return l, nil
}

func (o *order) fetchOwn() (err error) {
	o.turns <- struct{}{}
	defer func() { <-o.turns }()
	for i := 0; i < len(o.parcels) && err == nil; i++ {
		err = o.get(o.batch.Owner, o.parcels[i])
	}
	return err
}

// fetchHeld asks the holders, several at once. An error is this node's own.
func (o *order) fetchHeld() (lost []*wire.Blob, failure error) {
	missing := o.inputs.Missing(o.held)
	var fetches sync.WaitGroup
	var failed sync.Once
	turns, byHash := make(chan struct{}, maxFetches), wire.IndexBlobs(missing)
	for _, source := range o.batch.Sources.GetSources() {
		blobs := source.Among(byHash)
		if len(blobs) == 0 {
			continue
		}
		turns <- struct{}{}
		fetches.Go(func() {
			defer func() { <-turns }()
			ctx, cancel := context.WithTimeout(o.ctx, reachTimeout)
			defer cancel()
			if source.Holder.Peer().Validate() != nil || o.service.host.Connect(ctx, source.Holder) != nil {
				return
			}
			for _, p := range parcelsOf(source.Grant, blobs) {
				if err := o.get(source.Holder, p); onDisk(err) {
					failed.Do(func() { failure = err })
				} else if err != nil && !errors.Is(err, overlay.ErrNotServed) && !errors.Is(err, store.ErrCorrupt) {
					return
				}
			}
		})
	}
	if fetches.Wait(); failure != nil {
		return nil, failure
	}
	return o.inputs.Missing(missing), nil
}

// lack gives back the tasks of a batch that need blobs which their holders did not supply.
func (c *Core) lack(now time.Duration, b *Batch, lost []*wire.Blob) {
	if len(lost) == 0 {
		return
	}
	byHash := wire.IndexBlobs(lost)
	b.queued = slices.DeleteFunc(b.queued, func(a *Attempt) bool {
		lacking := new(wire.Whereabouts)
		for _, blob := range wire.BlobsOf(a.Task.Inputs) {
			if byHash[string(blob.Hash)] != nil {
				lacking.Lost = append(lacking.Lost, blob.Hash)
			}
		}
		if len(lacking.Lost) > 0 {
			c.finish(now, a, &wire.Result{Outcome: wire.Outcome_OUTCOME_RETURNED, Whereabouts: lacking})
		}
		return len(lacking.Lost) > 0
	})
}
