package sched

import (
	"cmp"
	"container/heap"
	"math"
)

const (
	// maxDeferred bounds the tasks of a class that are pencilled in beyond the horizon in one round, and maxHolds
	// those on one worker that others are fitted around.
	maxDeferred, maxHolds = 256, 4
	maxTasks              = math.MaxInt
	// guessedSpan is the gap that a task of unknown length needs.
	guessedSpan = 3600
)

// minMin maps up to limit tasks of the classes: the task that can complete soonest goes next, to the worker on which it
// would. A task is left waiting when a busy worker would complete it sooner than any that has room. A wide one that
// waits has its place kept, and later tasks get only the gaps. It reports whether the round goes on.
func (r *round) minMin(classes []int, limit int, goOn func() bool) bool {
	if r.full() {
		return false
	}
	// Booking only makes a class's best choice worse, so one that is out of date sits too high, and is corrected at the top.
	byEnd := queue[*choices]{less: func(a, b *choices) bool { return cmp.Or(cmp.Compare(a.end, b.end), cmp.Compare(a.turn, b.turn)) < 0 }}
	for turn, c := range classes {
		if r.left[c] > 0 {
			q := &choices{class: c, turn: turn, end: math.Inf(1)}
			for _, o := range r.classes[c].Options {
				q.end = min(q.end, o.Setup+o.Seconds+o.Risk)
			}
			byEnd.list = append(byEnd.list, q)
		}
	}
	heap.Init(&byEnd)
	for limit > 0 && byEnd.Len() > 0 && !r.full() {
		switch q := byEnd.list[0]; {
		case r.left[q.class] == 0 || !r.settle(q):
			heap.Pop(&byEnd)
		case q.end != q.list[0].end:
			q.end = q.list[0].end
			heap.Fix(&byEnd, 0)
		default:
			if limit--; !q.list[0].room {
				q.deferred++
			}
			if r.take(q.class, q.list[0]); !goOn() {
				return false
			}
		}
	}
	return true
}

// choice is an option as last weighed.
type choice struct {
	*Option
	start, end float64
	room       bool
}

// choices are a class's, best first. They too are corrected only at the top, and are not listed before the class has a turn.
type choices struct {
	queue[choice]
	class, turn        int
	end                float64
	withRoom, deferred int
}

func (r *round) weigh(c int, o *Option) choice {
	class, span := &r.classes[c], o.Seconds
	if class.Guessed {
		span = max(span, guessedSpan)
	}
	start := r.workers[o.Worker].startAmongHolds(class.Need, span, class.Firm)
	at := choice{o, start, start + o.Setup + o.Seconds + o.Risk, start <= o.Horizon}
	if r.Blind {
		at.end = start
	}
	if class.Within > 0 && at.end > class.Within {
		at.end, at.room = math.Inf(1), false
	}
	at.room = at.room && (o.Seconds*maxGrant > o.Horizon*float64(r.workers[o.Worker].capacity.CPUs) || r.granted[[2]int{c, o.Worker}] < maxGrant)
	return at
}

func (r *round) list(q *choices) {
	options, impatient := r.classes[q.class].Options, r.classes[q.class].Guessed
	q.list = make([]choice, len(options))
	for i := range options {
		q.list[i], impatient = r.weigh(q.class, &options[i]), impatient || options[i].Rank != options[0].Rank
		if q.list[i].room {
			q.withRoom++
		}
	}
	q.less = func(a, b choice) bool {
		switch {
		case impatient && a.room != b.room: // A worker is not waited for because it is preferred, or on a guess.
			return a.room
		case a.room && a.Rank != b.Rank:
			return a.Rank > b.Rank
		}
		return a.end < b.end || a.end == b.end && a.Worker < b.Worker
	}
	heap.Init(&q.queue)
}

// settle brings the best choice up to date, and reports whether the class has anything to gain from taking it.
func (r *round) settle(q *choices) bool {
	if q.less == nil {
		r.list(q)
	}
	wide := r.classes[q.class].wide()
	for q.withRoom > 0 || wide && q.Len() > 0 && q.deferred < maxDeferred {
		stale := q.list[0]
		fresh := r.weigh(q.class, stale.Option)
		if stale.room && !fresh.room {
			q.withRoom--
		}
		switch {
		case !fresh.room && (q.deferred >= maxDeferred || math.IsInf(fresh.end, 1) || len(r.workers[fresh.Worker].holds) >= maxHolds):
			heap.Pop(&q.queue)
		case fresh != stale:
			q.list[0] = fresh
			heap.Fix(&q.queue, 0)
		default:
			return true
		}
	}
	return false
}

// queue is a heap that only shrinks.
type queue[T any] struct {
	list []T
	less func(a, b T) bool
}

func (q *queue[T]) Len() int           { return len(q.list) }
func (q *queue[T]) Less(i, j int) bool { return q.less(q.list[i], q.list[j]) }
func (q *queue[T]) Swap(i, j int)      { q.list[i], q.list[j] = q.list[j], q.list[i] }
func (q *queue[T]) Push(x any)         { q.list = append(q.list, x.(T)) }
func (q *queue[T]) Pop() any {
	q.list = q.list[:len(q.list)-1]
	return nil
}
