package dag

import (
	"cmp"
	"container/heap"
	"math"
	"slices"
	"sort"
)

var never = math.Inf(1)

// Problem is a graph of tasks, and machines that run one task at a time. Transfers do not hinder one another.
type Problem struct {
	// seconds is by task, then machine.
	seconds  [][]float64
	machines int
	*graph
}

// NewProblem takes each task's time on each machine: +Inf where that is not eligible, which must not be everywhere.
// The only error is a *CycleError.
func NewProblem(seconds [][]float64, edges []Edge) (*Problem, error) {
	g, err := link(len(seconds), edges)
	if err != nil {
		return nil, err
	}
	p := &Problem{seconds: seconds, graph: g}
	if len(seconds) > 0 {
		p.machines = len(seconds[0])
	}
	return p, nil
}

// Schedule says where and when each task runs.
type Schedule struct {
	Slots    []Slot
	Makespan float64
}

// Slot is one task's place in a schedule.
type Slot struct {
	Machine    int
	Start, End float64
}

// HEFT is the list scheduler of Topcuoglu, Hariri and Wu. It takes tasks by falling upward rank, at their mean times,
// and puts each where it ends soonest, in an idle stretch if one fits. Ties go to the first task and the first machine.
func HEFT(p *Problem) Schedule { return newLister(p).list(p.heftKeys(), nil) }

func (p *Problem) heftKeys() []float64 {
	means := make([]float64, len(p.seconds))
	for t, times := range p.seconds {
		eligible := 0.0
		for _, s := range times {
			if s < never {
				means[t], eligible = means[t]+s, eligible+1
			}
		}
		means[t] /= eligible
	}
	keys := p.upward(means)
	for t, rank := range keys {
		// The last bits are dropped, so that ranks which differ only by rounding tie.
		keys[t] = -math.Float64frombits((math.Float64bits(rank) + 1<<7) &^ (1<<8 - 1))
	}
	return keys
}

// lister makes list schedules of one problem, one after another.
type lister struct {
	*Problem
	// idle has each machine's idle stretches in order. The last never ends.
	idle [][]stretch
	// shortest is the least time that any task takes. A shorter stretch is not worth keeping.
	shortest float64
	waits    []int
	ready    readyTasks
	arrival  []float64
}

type stretch struct{ from, to float64 }

func newLister(p *Problem) *lister {
	l := &lister{Problem: p, idle: make([][]stretch, p.machines), shortest: never, waits: make([]int, len(p.seconds)), arrival: make([]float64, p.machines)}
	for _, times := range p.seconds {
		l.shortest = min(l.shortest, slices.Min(times))
	}
	return l
}

// list places next the task with the least key among those whose parents are placed. It goes where it ends soonest,
// unless pins gives it a machine.
func (l *lister) list(keys []float64, pins []int) Schedule {
	s := Schedule{Slots: make([]Slot, len(keys))}
	for m := range l.idle {
		l.idle[m] = append(l.idle[m][:0], stretch{0, never})
	}
	l.ready.keys = keys
	for t, parents := range l.in {
		if l.waits[t] = len(parents); len(parents) == 0 {
			l.ready.tasks = append(l.ready.tasks, t)
		}
	}
	for heap.Init(&l.ready); l.ready.Len() > 0; {
		t, first, last := l.ready.take(), 0, l.machines-1
		if pins != nil && pins[t] >= 0 {
			first, last = pins[t], pins[t]
		}
		l.arrivals(t, s.Slots)
		best, within := Slot{End: never}, 0
		for m := first; m <= last; m++ {
			if start, i := l.fit(m, l.seconds[t][m], best.End); i >= 0 {
				best, within = Slot{m, start, start + l.seconds[t][m]}, i
			}
		}
		l.book(best, within)
		s.Slots[t], s.Makespan = best, max(s.Makespan, best.End)
		for _, e := range l.out[t] {
			if l.waits[e.To]--; l.waits[e.To] == 0 {
				l.ready.add(e.To)
			}
		}
	}
	return s
}

// arrivals works out when a task's data can be on each machine. That is the same for all but the one that sends the last of it.
func (l *lister) arrivals(t int, slots []Slot) {
	latest, sender, there := 0.0, 0, 0.0
	for _, e := range l.in[t] {
		if parent := slots[e.From]; parent.End+e.Seconds > latest {
			latest, sender = parent.End+e.Seconds, parent.Machine
		}
	}
	for _, e := range l.in[t] {
		if parent := slots[e.From]; parent.Machine == sender {
			there = max(there, parent.End)
		} else {
			there = max(there, parent.End+e.Seconds)
		}
	}
	for m := range l.arrival {
		l.arrival[m] = latest
	}
	l.arrival[sender] = there
}

// fit gives the first start on a machine for a task of so many seconds, and the stretch that has it.
// That is -1 if the task cannot end before beat.
func (l *lister) fit(m int, seconds, beat float64) (start float64, within int) {
	idle, soonest := l.idle[m], l.arrival[m]+seconds
	if soonest >= beat {
		return 0, -1
	}
	for i := sort.Search(len(idle), func(i int) bool { return idle[i].to >= soonest }); ; i++ {
		if start = max(idle[i].from, l.arrival[m]); start+seconds >= beat {
			return 0, -1
		} else if start+seconds <= idle[i].to {
			return start, i
		}
	}
}

func (l *lister) book(s Slot, within int) {
	idle, rest := l.idle[s.Machine], make([]stretch, 0, 2)
	for _, part := range [2]stretch{{idle[within].from, s.Start}, {s.End, idle[within].to}} {
		if part.from+l.shortest <= part.to {
			rest = append(rest, part)
		}
	}
	l.idle[s.Machine] = slices.Replace(idle, within, within+1, rest...)
}

// readyTasks is a heap, the least key first.
type readyTasks struct {
	tasks []int
	keys  []float64
}

func (h *readyTasks) Len() int      { return len(h.tasks) }
func (h *readyTasks) Swap(i, j int) { h.tasks[i], h.tasks[j] = h.tasks[j], h.tasks[i] }
func (h *readyTasks) Push(t any)    { h.tasks = append(h.tasks, t.(int)) }
func (h *readyTasks) Pop() any {
	h.tasks = h.tasks[:len(h.tasks)-1]
	return nil
}

func (h *readyTasks) Less(i, j int) bool {
	a, b := h.tasks[i], h.tasks[j]
	return cmp.Or(cmp.Compare(h.keys[a], h.keys[b]), a-b) < 0
}

func (h *readyTasks) add(t int) { heap.Push(h, t) }

func (h *readyTasks) take() int {
	t := h.tasks[0]
	heap.Pop(h)
	return t
}
