package batch

import "slices"

// MCT takes the tasks in the order given, and places each where it would end soonest.
func MCT(p *Problem, _ Budget) Plan {
	d := newDraft(p)
	for _, c := range p.placeable() {
		for q := d.queue(c); d.left[c] > 0; {
			d.place(c, int(q.soonest(d.end).machine))
		}
	}
	return d.plan()
}

// MaxMin places next the task whose soonest end is the latest.
func MaxMin(p *Problem, _ Budget) Plan {
	return byUrgency(p, func(q *queue, end []float64) urgency {
		best := q.soonest(end)
		return urgency{best.end, best.machine, best.machine}
	}, func(q *queue, end []float64, machine int) float64 { return end[machine] + q.seconds[machine] })
}

// Sufferage places next the task that would lose the most if it got its second best machine. It weighs all again after each.
func Sufferage(p *Problem, _ Budget) Plan {
	return byUrgency(p, func(q *queue, end []float64) urgency {
		best, second := q.soonest(end), q.second(end)
		return urgency{second.end - best.end, best.machine, second.machine}
	}, func(*queue, []float64, int) float64 { return never })
}

// urgency is a class's claim to go next. It stands until a task is placed on one of the two machines that it rests on.
type urgency struct {
	value       float64
	best, other int32
}

// stale as the best machine says that a value is only a ceiling.
const stale = -1

// byUrgency places the most urgent task on its best machine, again and again. When a task is placed on a machine that a claim
// rests on, ceiling bounds the claim, which is weighed again only if it might then win.
func byUrgency(p *Problem, weigh func(*queue, []float64) urgency, ceiling func(q *queue, end []float64, machine int) float64) Plan {
	type claim struct {
		urgency
		class int32
		queue *queue
	}
	d := newDraft(p)
	var claims []claim
	for _, c := range p.placeable() {
		q := d.queue(c)
		claims = append(claims, claim{weigh(q, d.end), int32(c), q})
	}
	for top, last := 0, int32(len(p.Ready)); len(claims) > 0; {
		// The last winner, or its neighbour, is likely to be hard to beat.
		top = min(top, len(claims)-1)
		claims[top].urgency = weigh(claims[top].queue, d.end)
		most := claims[top].value
		for i := range claims {
			c := &claims[i]
			if c.best == last || c.other == last {
				c.value, c.best = ceiling(c.queue, d.end, int(last)), stale
			}
			if c.value < most {
				continue
			}
			if c.best == stale {
				c.urgency = weigh(c.queue, d.end)
			}
			if c.value > most || c.value == most && i < top {
				top, most = i, c.value
			}
		}
		class := int(claims[top].class)
		last = claims[top].best
		if d.place(class, int(last)); d.left[class] == 0 {
			claims = slices.Delete(claims, top, top+1)
		}
	}
	return d.plan()
}

// queue orders the eligible machines of one class by when a task would end there. Placing tasks only makes a machine
// later, so a bid that is out of date sits too high in the heap, and is put right when it is looked at.
type queue struct {
	seconds []float64
	heap    bids
}

func (d *draft) queue(class int) *queue {
	q := &queue{d.Classes[class].Seconds, make(bids, 0, len(d.end))}
	for m, s := range q.seconds {
		if s < never {
			q.heap = append(q.heap, bid{end: d.end[m] + s, machine: int32(m)})
		}
	}
	q.heap.order()
	return q
}

// settle gives the soonest bid at or below a place in the heap.
func (q *queue) settle(i int, end []float64) bid {
	for {
		b := &q.heap[i]
		now := end[b.machine] + q.seconds[b.machine]
		if now == b.end {
			return *b
		}
		b.end = now
		q.heap.sink(i)
	}
}

func (q *queue) soonest(end []float64) bid { return q.settle(0, end) }

// second must follow soonest. With one eligible machine, it never ends.
func (q *queue) second(end []float64) bid {
	second := bid{end: never, machine: q.heap[0].machine}
	for i := 1; i < min(3, len(q.heap)); i++ {
		if q.heap[i].before(second) {
			if b := q.settle(i, end); b.before(second) {
				second = b
			}
		}
	}
	return second
}
