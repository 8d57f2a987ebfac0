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
func MaxMin(p *Problem, _ Budget) Plan { return byUrgency(p, false) }

// Sufferage places next the task that would lose the most if it got its second best machine. It weighs all again after each.
func Sufferage(p *Problem, _ Budget) Plan { return byUrgency(p, true) }

// claim is a class's urgency as last weighed: when a task would end on the later of two machines, less base.
// As those machines fill, the same sum is a ceiling on it, so a claim is weighed again only if it might win.
type claim struct {
	base, onBest, onOther float64
	best, other           int32
	class                 int
}

func (c *claim) ceiling(end []float64) float64 {
	if other := end[c.other] + c.onOther; other >= end[c.best]+c.onBest {
		return other - c.base
	}
	return end[c.best] + c.onBest - c.base
}

// fewMachines is the most that are quicker to look through than to keep in order.
const fewMachines = 48

// twoSoonest looks through all machines.
func twoSoonest(seconds, end []float64) (best, second bid) {
	best.end, second.end = never, never
	for m, s := range seconds {
		if e := end[m] + s; e < best.end {
			best, second = bid{end: e, machine: int32(m)}, best
		} else if e < second.end {
			second = bid{end: e, machine: int32(m)}
		}
	}
	return best, second
}

// byUrgency places the most urgent task on its best machine, again and again.
func byUrgency(p *Problem, sufferage bool) Plan {
	d, queues := newDraft(p), make([]*queue, len(p.Classes))
	weigh := func(c *claim) (urgency float64) {
		var best, second bid
		seconds := p.Classes[c.class].Seconds
		if q := queues[c.class]; q == nil {
			best, second = twoSoonest(seconds, d.end)
		} else if best = q.soonest(d.end); sufferage {
			second = q.second(d.end)
		}
		c.best, c.onBest = best.machine, seconds[best.machine]
		if c.other, c.onOther = c.best, c.onBest; sufferage {
			if c.base, c.other, c.onOther = best.end, second.machine, seconds[second.machine]; second.end == never {
				c.onOther = never
			}
		}
		return c.ceiling(d.end)
	}
	var claims []claim
	for i, c := range p.placeable() {
		if claims = append(claims, claim{class: c}); len(d.end) > fewMachines {
			queues[c] = d.queue(c)
		}
		weigh(&claims[i])
	}
	for top := 0; len(claims) > 0; {
		top = min(top, len(claims)-1)
		most := weigh(&claims[top])
		for i := range claims {
			if u := claims[i].ceiling(d.end); u > most || u == most && i < top {
				if u = weigh(&claims[i]); u > most || u == most && i < top {
					top, most = i, u
				}
			}
		}
		class := claims[top].class
		if d.place(class, int(claims[top].best)); d.left[class] == 0 {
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
