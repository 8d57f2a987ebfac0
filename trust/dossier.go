package trust

import (
	"cmp"
	"slices"
	"time"
)

const (
	// A worker's results are audited and released once batchResults or batchBytes of them wait, or fewBatch have for batchAge.
	batchResults, batchBytes = 128, 2 << 20
	fewBatch, batchAge       = 16, 10 * time.Minute
	// After its first audit in a job, a worker's last few results are audited with odds of their number in lateBatch.
	lateBatch = 32
	// A worker gets no more tasks while so many of its results wait: if it is a novice, and until it is proven.
	noviceBacklog, unprovenBacklog = 4, 24
)

// Dossier holds one worker's results in one job until they are picked for a check or can stand without one.
// The pick is made after the result has come, so the worker cannot know of it. T stands for a result.
type Dossier[T comparable] struct {
	// held is in order of draw.
	held  []entry[T]
	bytes int
	// Results are numbered as they come. Those up to due are being audited, and checked is the last that was picked.
	last, due, checked int
	since              time.Duration
	// audited says that it has had an audit at the end of its work, and ending that the present one is such.
	audited, ending bool
	// Open lists the results that are being checked.
	Open []T
	// Suspect has every result checked.
	Suspect bool
}

type entry[T any] struct {
	result       T
	draw         float64
	number, size int
}

// Add takes a result. The draw is secret, and uniform from 0 to 1.
func (d *Dossier[T]) Add(result T, size int, draw float64, now time.Duration) {
	if len(d.held) == 0 {
		d.since = now
	}
	d.last, d.bytes = d.last+1, d.bytes+size
	at, _ := slices.BinarySearchFunc(d.held, draw, func(e entry[T], draw float64) int { return cmp.Compare(e.draw, draw) })
	d.held = slices.Insert(d.held, at, entry[T]{result, draw, d.last, size})
}

// Len counts the results held.
func (d *Dossier[T]) Len() int { return len(d.held) }

// Full reports whether the worker should wait for its checks.
func (d *Dossier[T]) Full(s Scrutiny) bool {
	switch n := len(d.held) + len(d.Open); {
	case s.Hasty:
		return false
	case s.Novice:
		return n >= noviceBacklog
	case s.Owed > 0:
		return n >= unprovenBacklog
	default:
		return n >= 4*batchResults || d.bytes >= 2*batchBytes
	}
}

// Pick moves the results that are to be checked now to Open, and returns them. Ending says that the worker has no more to do.
func (d *Dossier[T]) Pick(s Scrutiny, ending bool, now time.Duration) (picked []T) {
	take := func(at int) {
		e := d.held[at]
		d.held, d.bytes, d.checked = slices.Delete(d.held, at, at+1), d.bytes-e.size, max(d.checked, e.number)
		d.Open, picked = append(d.Open, e.result), append(picked, e.result)
	}
	n := len(d.held)
	if n == 0 {
		return nil
	}
	// An audit checks the latest result: a worker that has turned bad has spoilt that one, whenever it began.
	if ripe := n >= batchResults || d.bytes >= batchBytes || n >= fewBatch && now-d.since >= batchAge; !s.Hasty && d.due < d.last && (ending || ripe && d.due == 0) {
		d.due = d.last
		latest := slices.IndexFunc(d.held, func(e entry[T]) bool { return e.number == d.last })
		if d.checked < d.last && latest >= 0 && (!d.audited || d.held[latest].draw*lateBatch < float64(n)) {
			take(latest)
		}
		d.audited, d.ending = d.audited || ending, ending
	}
	owed := s.Owed
	if s.Novice && !ending {
		owed = min(owed, 1) // Most cheats fail the first.
	}
	// Few at a time, so that checking stops when the alarm does.
	for len(d.held) > 0 && (len(d.Open) < owed || s.Owed == 0 && d.wanted(s) && (s.Hasty || len(d.Open) < max(2, n/8))) {
		take(0)
	}
	return picked
}

func (d *Dossier[T]) wanted(s Scrutiny) bool { return d.Suspect && !s.Hasty || d.held[0].draw < s.Rate }

// Checked notes that the check of a result has ended.
func (d *Dossier[T]) Checked(result T) {
	d.Open = slices.DeleteFunc(d.Open, func(other T) bool { return other == result })
}

// Release takes out the results that can stand unchecked. Call it after Pick. At the end of a job they wait until it
// is quiet, with no check open: one that fails raises the alarm for all.
func (d *Dossier[T]) Release(s Scrutiny, quiet bool, now time.Duration) []T {
	if s.Hasty {
		return d.Drain()
	}
	if d.ending && !quiet && len(d.held) < batchResults && d.bytes < batchBytes {
		return nil
	}
	if d.due == 0 || len(d.Open) > 0 || s.Owed > 0 || len(d.held) > 0 && d.wanted(s) {
		return nil
	}
	released := d.remove(d.due)
	d.due, d.since = 0, now
	return released
}

// Drain takes out every result held.
func (d *Dossier[T]) Drain() []T { return d.remove(d.last) }

func (d *Dossier[T]) remove(upTo int) (removed []T) {
	d.held = slices.DeleteFunc(d.held, func(e entry[T]) bool {
		if e.number <= upTo {
			removed, d.bytes = append(removed, e.result), d.bytes-e.size
		}
		return e.number <= upTo
	})
	return removed
}
