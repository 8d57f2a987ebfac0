package sched

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
)

// Class is a number of like tasks.
type Class struct {
	Count int
	Need  Resources
	// Options are the workers that qualify.
	Options []Option
	// Starved says that the class has nothing running. One task of it then goes before all else,
	// because Min-Min alone would keep a long task waiting for as long as short ones come.
	Starved bool
}

// Option is what it would cost to run a class on one worker.
type Option struct {
	// Worker indexes the timelines.
	Worker int
	// Rank is the owner's preference. It comes before completion time among workers that have room.
	Rank float64
	// Setup is the delay before the first task: the round trip and the transfer of shared input.
	Setup float64
	// Seconds is each task's own transfer and run time.
	Seconds float64
	// Horizon is how far ahead a start may be committed. It should cover the time needed to send more.
	Horizon float64
}

// Grant commits tasks of a class to a worker.
type Grant struct{ Class, Worker, Count int }

// maxGrant bounds a grant, and so the work of a round, however short tasks claim to be.
const maxGrant = 2048

// MinMin maps waiting tasks to workers, and returns those that start within their horizon.
// Classes that few workers qualify for are mapped first. Among equally constrained classes, the task
// that can complete soonest goes next, to the worker on which it would. A task is left waiting when a
// busy worker would complete it sooner than any that has room. The timelines are used up.
func MinMin(workers []*Timeline, classes []Class) []Grant {
	r, order := newRound(workers, classes)
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(len(classes[a].Options), len(classes[b].Options)) })
	for _, c := range order {
		if classes[c].Starved {
			r.left[c] = 1
			r.mapTier([]int{c})
			r.left[c]--
		}
		r.left[c] += classes[c].Count
	}
	for len(order) > 0 {
		n := 1
		for n < len(order) && len(classes[order[n]].Options) == len(classes[order[0]].Options) {
			n++
		}
		r.mapTier(order[:n])
		order = order[n:]
	}
	return r.grants()
}

// FirstCome maps the classes in the order given, each task to the worker that would complete it soonest.
func FirstCome(workers []*Timeline, classes []Class) []Grant {
	r, order := newRound(workers, classes)
	for _, c := range order {
		r.left[c] = classes[c].Count
		r.mapTier([]int{c})
	}
	return r.grants()
}

// Mapping is a way to map tasks to workers. It gets the classes oldest first, may use the timelines up,
// and returns at most one grant for each class and worker.
type Mapping func(workers []*Timeline, classes []Class) []Grant

// Mappings names the mappings that experiments can choose from.
func Mappings() map[string]Mapping {
	return map[string]Mapping{"minmin": MinMin, "first-come": FirstCome}
}

// newRound also lists the classes that have tasks and somewhere to run them.
func newRound(workers []*Timeline, classes []Class) (r *round, order []int) {
	r = &round{workers: workers, classes: classes, left: make([]int, len(classes)), granted: map[[2]int]int{}}
	seen := map[*Option]bool{} // Like classes share their options.
	for c, class := range classes {
		if class.Count <= 0 || len(class.Options) == 0 {
			continue
		}
		if order = append(order, c); !seen[&class.Options[0]] {
			seen[&class.Options[0]] = true
			for _, o := range class.Options {
				r.horizon = max(r.horizon, o.Horizon)
			}
		}
	}
	return r, order
}

// full reports whether no worker can start anything within any horizon. One that cannot never can again in the round.
func (r *round) full() bool {
	for r.filled < len(r.workers) && r.workers[r.filled].Start(Resources{CPUs: 1}) > r.horizon {
		r.filled++
	}
	return r.filled == len(r.workers)
}

func (r *round) grants() (grants []Grant) {
	for _, pair := range slices.SortedFunc(maps.Keys(r.granted), func(a, b [2]int) int { return slices.Compare(a[:], b[:]) }) {
		grants = append(grants, Grant{pair[0], pair[1], r.granted[pair]})
	}
	return grants
}

type round struct {
	workers []*Timeline
	classes []Class
	left    []int
	granted map[[2]int]int // by class and worker
	// horizon is the farthest of any option, and the first filled workers have no room within it.
	horizon float64
	filled  int
}

// maxDeferred bounds the tasks of a class that are pencilled in beyond the horizon in one round.
const maxDeferred = 256

// mapTier runs Min-Min over equally constrained classes.
func (r *round) mapTier(tier []int) {
	if r.full() {
		return
	}
	var queues []*choices
	for _, c := range tier {
		if r.left[c] > 0 {
			queues = append(queues, r.choices(c))
		}
	}
	for {
		var best *choices
		for _, q := range queues {
			if r.left[q.class] > 0 && r.settle(q) && (best == nil || q.heap[0].end < best.heap[0].end) {
				best = q
			}
		}
		if best == nil {
			return
		}
		top := best.heap[0]
		if top.room {
			r.granted[[2]int{best.class, top.Worker}]++
		} else {
			best.deferred++
		}
		r.left[best.class]--
		r.workers[top.Worker].Book(r.classes[best.class].Need, top.Seconds)
	}
}

// choice is an option as last weighed. Booking only makes an option worse, so a stale choice
// sits too high in its heap and is corrected when it reaches the top.
type choice struct {
	Option
	end  float64
	room bool
}

type choices struct {
	class    int
	heap     []choice
	withRoom int
	deferred int
	// ranked says that the options differ in rank. A worker without room then drops out instead of being waited for.
	ranked bool
}

func (r *round) weigh(class int, o Option) choice {
	start := r.workers[o.Worker].Start(r.classes[class].Need)
	return choice{o, start + o.Setup + o.Seconds, start <= o.Horizon && r.granted[[2]int{class, o.Worker}] < maxGrant}
}

func (r *round) choices(class int) *choices {
	options := r.classes[class].Options
	q := &choices{class: class, heap: make([]choice, 0, len(options))}
	for _, o := range options {
		c := r.weigh(class, o)
		q.heap = append(q.heap, c)
		q.ranked = q.ranked || o.Rank != options[0].Rank
		if c.room {
			q.withRoom++
		}
	}
	heap.Init(q)
	return q
}

// settle brings the best choice up to date, and reports whether the class can still be granted anything.
func (r *round) settle(q *choices) bool {
	for q.withRoom > 0 {
		stale := q.heap[0]
		fresh := r.weigh(q.class, stale.Option)
		if stale.room && !fresh.room {
			q.withRoom--
		}
		switch {
		case !fresh.room && (q.ranked || q.deferred >= maxDeferred):
			heap.Pop(q)
		case fresh != stale:
			q.heap[0] = fresh
			heap.Fix(q, 0)
		default:
			return true
		}
	}
	return false
}

func (q *choices) Len() int      { return len(q.heap) }
func (q *choices) Swap(i, j int) { q.heap[i], q.heap[j] = q.heap[j], q.heap[i] }
func (q *choices) Push(x any)    { q.heap = append(q.heap, x.(choice)) }
func (q *choices) Pop() any {
	q.heap = q.heap[:len(q.heap)-1]
	return nil
}

func (q *choices) Less(i, j int) bool {
	a, b := q.heap[i], q.heap[j]
	return cmp.Or(cmp.Compare(b.Rank, a.Rank), cmp.Compare(a.end, b.end), cmp.Compare(a.Worker, b.Worker)) < 0
}
