package worker

import (
	"container/list"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

// lease pins many blobs as one: a job's shared inputs, or the outputs kept for it. Using it costs the same however many they are.
// While nothing uses it, the cache may break it to make room.
type lease struct {
	pinned []*cached
	users  int
	broken bool
	// place and since are set while it has no users.
	place *list.Element
	since time.Time
	// key is set if it is of outputs, which take bytes.
	key   *keptKey
	bytes int64
}

type keptKey struct {
	owner peer.ID
	job   string
}

// lease makes room for blobs. The lease has one user.
func (c *cache) lease(owner peer.ID, blobs []*wire.Blob) (*lease, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pinned, err := c.admitLocked(owner, blobs)
	if err != nil {
		return nil, err
	}
	return &lease{pinned: pinned, users: 1}, nil
}

// use adds a user, and reports whether the lease still stands.
func (c *cache) use(l *lease) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.useLocked(l)
}

func (c *cache) useLocked(l *lease) bool {
	if l == nil || l.broken {
		return false
	}
	if l.users++; l.place != nil {
		c.resting.Remove(l.place)
		l.place = nil
	}
	return true
}

// rest takes a user away.
func (c *cache) rest(l *lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l.users--; l.users == 0 && !l.broken {
		l.place, l.since = c.resting.PushBack(l), time.Now()
		c.squeezeLocked()
	}
}

// end leaves a lease's blobs to be evicted like any others.
func (c *cache) end(l *lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endLocked(l)
}

func (c *cache) endLocked(l *lease) {
	if !c.useLocked(l) {
		return
	}
	if c.unpinLocked(l.pinned); l.key != nil {
		c.keptBytes -= l.bytes
		delete(c.kept, *l.key)
	}
	l.pinned, l.broken = nil, true
}

// breakLocked ends the resting leases that match, oldest first.
func (c *cache) breakLocked(match func(*lease) bool) {
	for at := c.resting.Front(); at != nil; {
		l := at.Value.(*lease)
		if at = at.Next(); match(l) {
			c.endLocked(l)
		}
	}
}

// keep takes a task's outputs from a shelf, and reports whether it had room. What is kept takes at most half the cache, so
// that it is seldom in the way of inputs, and only what has been kept for long gives way to more.
func (c *cache) keep(key keptKey, from store.Shelf, blobs []*wire.Blob) bool {
	l := c.reserve(key, blobs)
	if l == nil {
		return false
	}
	defer c.rest(l)
	batch := c.shelf(key.owner).Batch()
	for _, b := range blobs {
		if batch.Link(from, b) != nil {
			return false
		}
	}
	return true
}

func (c *cache) reserve(key keptKey, blobs []*wire.Blob) *lease {
	c.mu.Lock()
	defer c.mu.Unlock()
	var size int64
	for _, b := range blobs {
		size += c.blocks(b)
	}
	full := func() bool { return c.keptBytes+size > c.limit/2 }
	if full() {
		c.breakLocked(func(l *lease) bool { return l.key != nil && *l.key != key && time.Since(l.since) > cacheLife && full() })
	}
	if full() {
		return nil
	}
	pinned := c.pinLocked(key.owner, blobs)
	over := func(*cached) bool { return c.used > c.limit }
	if c.evictLocked(over); over(nil) {
		c.unpinLocked(pinned)
		c.evictLocked(over)
		return nil
	}
	l := c.kept[key]
	if !c.useLocked(l) {
		l = &lease{key: &key, users: 1}
		c.kept[key] = l
	}
	l.pinned, l.bytes, c.keptBytes = append(l.pinned, pinned...), l.bytes+size, c.keptBytes+size
	return l
}

// release deletes the outputs kept for a job, but for those in use.
func (c *cache) release(key keptKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.kept[key]; l != nil {
		pinned := l.pinned
		c.endLocked(l)
		for _, e := range pinned {
			if e.pins == 0 && c.entries[e.path] == e {
				c.removeLocked(e)
			}
		}
	}
}
