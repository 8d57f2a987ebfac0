package worker

import (
	"container/list"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

const (
	// An input that no task needs stays for cacheLife, in case its owner's next job does.
	cacheLife = time.Hour
	maxIdle   = 100_000
	diskBlock = 4096
)

var errCacheFull = errors.New("the inputs of its other tasks fill the disk that it lends")

// cache holds inputs under a cap, and evicts those that have gone unused longest. Each owner has a shelf of its
// own, so that none can get another's file by naming its hash.
type cache struct {
	db  *store.Store
	dir string

	mu          sync.Mutex
	limit, used int64
	entries     map[string]*cached // by path
	idle        list.List          // of *cached, oldest first
	// resting has the leases that nothing is using, oldest first, and kept has those of outputs, which take keptBytes.
	resting   list.List
	kept      map[keptKey]*lease
	keptBytes int64
}

type cached struct {
	path string
	size int64
	pins int
	// place and since are set while it has no pins.
	place *list.Element
	since time.Time
}

func newCache(db *store.Store, dir string) *cache {
	return &cache{db: db, dir: dir, entries: map[string]*cached{}, kept: map[keptKey]*lease{}}
}

func (c *cache) shelf(owner peer.ID) store.Shelf {
	return c.db.Scratch(filepath.Join(c.dir, owner.String()))
}

func (c *cache) setLimit(limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limit = limit
	c.squeezeLocked()
}

func (c *cache) blocks(b *wire.Blob) int64 { return (min(b.Size, c.limit)/diskBlock + 1) * diskBlock }

func (c *cache) pinLocked(owner peer.ID, blobs []*wire.Blob) (pinned []*cached) {
	shelf := c.shelf(owner)
	for _, b := range blobs {
		if b.Carried() {
			continue
		}
		path := shelf.Path(b)
		e := c.entries[path]
		if e == nil {
			e = &cached{path: path}
			c.entries[path] = e
		}
		if e.place != nil {
			c.idle.Remove(e.place)
		}
		size := max(e.size, c.blocks(b))
		e.pins, e.place, e.size, c.used, pinned = e.pins+1, nil, size, c.used+size-e.size, append(pinned, e)
	}
	return pinned
}

func (c *cache) unpinLocked(pinned []*cached) {
	for _, e := range pinned {
		if e.pins--; e.pins == 0 {
			e.place, e.since = c.idle.PushBack(e), time.Now()
		}
	}
}

// admitLocked pins blobs if room can be made for them.
func (c *cache) admitLocked(owner peer.ID, blobs []*wire.Blob) ([]*cached, error) {
	pinned := c.pinLocked(owner, blobs)
	if c.squeezeLocked(); c.used > c.limit {
		c.unpinLocked(pinned)
		c.squeezeLocked()
		return nil, errCacheFull
	}
	return pinned, nil
}

// pin makes room for blobs, and keeps them from being evicted until unpin is called.
func (c *cache) pin(owner peer.ID, blobs []*wire.Blob) (unpin func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pinned, err := c.admitLocked(owner, blobs)
	if err != nil {
		return nil, err
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.unpinLocked(pinned)
		c.evictLocked(func(*cached) bool { return c.used > c.limit || c.idle.Len() > maxIdle })
	}, nil
}

// squeezeLocked gets under the cap if it can: by evicting what is idle, then shared inputs at rest, and last what is kept.
func (c *cache) squeezeLocked() {
	over := func() bool {
		c.evictLocked(func(*cached) bool { return c.used > c.limit })
		return c.used > c.limit
	}
	for kept := false; over() && c.resting.Len() > 0; kept = true {
		c.breakLocked(func(l *lease) bool { return (kept || l.key == nil) && over() })
	}
}

// expire evicts what has long gone unused, and all that is unused if the disk is getting full.
func (c *cache) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle.Len()+c.resting.Len() > 0 {
		tight := c.db.Room(4*store.Reserve) != nil
		c.breakLocked(func(l *lease) bool { return tight || time.Since(l.since) > Keep })
		c.evictLocked(func(e *cached) bool { return tight || time.Since(e.since) > cacheLife || c.idle.Len() > maxIdle })
	}
}

func (c *cache) evictLocked(while func(*cached) bool) {
	for c.idle.Len() > 0 && while(c.idle.Front().Value.(*cached)) {
		c.removeLocked(c.idle.Front().Value.(*cached))
	}
}

func (c *cache) removeLocked(e *cached) {
	c.idle.Remove(e.place)
	if os.Remove(e.path) != nil {
		os.Remove(e.path + store.PartSuffix)
	}
	delete(c.entries, e.path)
	c.used -= e.size
}

// maxCompiled bounds the WASI modules kept in compiled form.
const maxCompiled = 512 << 20

func (c *cache) compiled() string { return filepath.Join(c.dir, "compiled") }

// trimCompiled deletes the compiled modules once they take too much. Those in use are in memory.
func (c *cache) trimCompiled() {
	var files []string
	var total int64
	_ = filepath.Walk(c.compiled(), func(name string, info fs.FileInfo, err error) error { // There may be none.
		if err == nil && info.Mode().IsRegular() {
			files, total = append(files, name), total+info.Size()
		}
		return nil
	})
	for i := 0; total > maxCompiled && i < len(files); i++ {
		os.Remove(files[i])
	}
}
