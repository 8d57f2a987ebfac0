package store

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

const (
	// restAfter is how long Badger stays open without being used.
	restAfter = 20 * time.Second
	// openRoom is what opening takes. It is below the Reserve, so that a tight disk can still be read and cleared.
	openRoom = Reserve / 4
	// unmapEvery is how often a store in use lets go of the pages that it has read and written.
	unmapEvery = 3 * time.Second
)

// engine is Badger, open only while it is in use. An open one wakes forty times a second to look for work,
// which would be most of what an idle node costs.
type engine struct {
	dir string
	// fullAt is when the free space was last seen below the Reserve.
	fullAt atomic.Pointer[time.Time]

	mu         sync.Mutex
	db         *badger.DB // nil at rest
	users      int
	usedAt     time.Time
	unmappedAt time.Time
	timer      *time.Timer
	closed     bool
	// idle is signalled when the last user is done.
	idle sync.Cond

	// dropping holds up writes, which Badger would refuse during a drop.
	dropping sync.RWMutex
}

func (e *engine) acquire() (*badger.DB, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, badger.ErrDBClosed
	}
	if e.db == nil {
		if err := e.room(openRoom); err != nil {
			return nil, err
		}
		db, err := badger.Open(badger.DefaultOptions(e.dir).WithLogger(nil).WithSyncWrites(true).
			WithMemTableSize(4 << 20).WithNumMemtables(2).WithBaseTableSize(1 << 20).WithNumLevelZeroTables(2).
			WithValueLogFileSize(32 << 20).WithValueThreshold(128 << 10).
			WithCompression(options.None).WithBlockCacheSize(0).WithNumCompactors(2).
			WithDetectConflicts(false).WithMetricsEnabled(false))
		if err != nil {
			return nil, fmt.Errorf("opening the store in %s: %w", e.dir, err)
		}
		e.db, e.timer = db, time.AfterFunc(restAfter, e.rest)
	}
	if time.Since(e.unmappedAt) > unmapEvery {
		e.unmappedAt = time.Now()
		go e.with(unmapTables) //nolint:errcheck // It only saves memory.
	}
	e.users++
	return e.db, nil
}

func (e *engine) with(use func(*badger.DB) error) error {
	db, err := e.acquire()
	if err != nil {
		return err
	}
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.users, e.usedAt = e.users-1, time.Now(); e.users == 0 {
			e.idle.Broadcast()
		}
	}()
	return use(db)
}

func (e *engine) view(f func(*badger.Txn) error) error {
	return e.with(func(db *badger.DB) error { return db.View(f) })
}

func (e *engine) update(f func(*badger.Txn) error) error {
	e.dropping.RLock()
	defer e.dropping.RUnlock()
	return e.with(func(db *badger.DB) error { return db.Update(f) })
}

// drop rewrites the tables that hold keys with the prefix. Deleting those would only add markers, and free
// nothing until about as much again had been written.
func (e *engine) drop(prefix string) error {
	if err := e.room(openRoom); err != nil {
		return err
	}
	return e.with(func(db *badger.DB) error {
		e.dropping.Lock()
		defer e.dropping.Unlock()
		return db.DropPrefix([]byte(prefix))
	})
}

// collectLocked frees the space of large values that were replaced or deleted. It lets go of mu meanwhile, and counts as no use.
func (e *engine) collectLocked() {
	db := e.db
	if db == nil || e.closed {
		return
	}
	e.users++
	e.mu.Unlock()
	for more := true; more && e.room(Reserve) == nil; {
		e.dropping.RLock() // It writes the live values again.
		more = db.RunValueLogGC(0.5) == nil
		e.dropping.RUnlock()
	}
	e.mu.Lock()
	if e.users--; e.users == 0 {
		e.idle.Broadcast()
	}
}

func (e *engine) rest() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.collectLocked()
	switch left := restAfter - time.Since(e.usedAt); {
	case e.db == nil || e.closed:
	case e.users > 0 || left > 0 || e.room(Reserve) != nil:
		e.timer.Reset(max(left, time.Second))
	default:
		_ = e.db.Close() // Every write was synced, and the next opening replays what this did not finish.
		e.db = nil
	}
}

// Close waits for the calls under way, and closes the store.
func (e *engine) Close() (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.closed, e.idle.L = true, &e.mu; e.users > 0; {
		e.idle.Wait()
	}
	if e.db != nil {
		e.timer.Stop()
		// Closing writes a table. Without room for it, the log that is already on disk will do.
		if err = e.room(openRoom); err == nil {
			err = e.db.Close()
		}
		e.db = nil
	}
	return err
}
