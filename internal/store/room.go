package store

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/shirou/gopsutil/v4/disk"
)

// Badger maps its files into memory, so on a full disk a write kills the process instead of failing.
// As free space falls, a node stops lending at LendingReserve, and taking jobs and files at Reserve.
// Only at recordReserve does it stop writing records, so that a job can still be cancelled, and at deleteReserve deleting them.
const (
	Reserve        = 128 << 20
	LendingReserve = 2 * Reserve
	recordReserve  = Reserve / 2
	deleteReserve  = Reserve / 8
)

// ErrDiskFull means that free space is down to Reserve.
var ErrDiskFull = errors.New("the disk is nearly full")

// Free is the space left on the store's disk.
func (e *engine) Free() (int64, error) {
	usage, err := disk.Usage(e.dir)
	if err != nil {
		return 0, err
	}
	if usage.Free < Reserve {
		e.fullAt.Store(new(time.Now()))
	}
	return int64(usage.Free), nil
}

// WasFullSince reports whether any look at the disk since then has found it down to the Reserve.
func (s *Store) WasFullSince(then time.Time) bool {
	at := s.fullAt.Load()
	return at != nil && !at.Before(then)
}

// Room fails with ErrDiskFull unless size bytes can be written without touching the Reserve.
func (s *Store) Room(size int64) error { return s.room(min(size, math.MaxInt64-Reserve) + Reserve) }

func (e *engine) room(need int64) error {
	free, err := e.Free()
	if err == nil && free < need {
		return fmt.Errorf("%w (%d MiB free at %s): free some space", ErrDiskFull, free>>20, e.dir)
	}
	return err
}
