package batch

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

// MinMin places next the task that can end soonest, on the machine where it would.
// In all greedy policies a tie goes to the first class, and then to the first machine.
func MinMin(p *Problem, _ Budget) Plan { return minMinByTiers(p, [][]int{p.placeable()}) }

// QoSMinMin runs Min-Min on the classes that the fewest machines are eligible for, then on the next fewest, and so on.
func QoSMinMin(p *Problem, _ Budget) Plan { return minMinByTiers(p, p.tiers()) }

// betterMinMin is the better of QoSMinMin and MinMin.
func betterMinMin(p *Problem) Plan {
	tiers := p.tiers()
	guided := minMinByTiers(p, tiers)
	if len(tiers) > 1 {
		return better(guided, MinMin(p, Budget{}))
	}
	return guided
}

// better is a, unless b ends sooner.
func better(a, b Plan) Plan {
	if b.Makespan < a.Makespan {
		return b
	}
	return a
}

// tiers groups the classes by how many machines are eligible, fewest first.
func (p *Problem) tiers() [][]int {
	tiers := make([][]int, len(p.Ready)+1)
	for _, c := range p.placeable() {
		n := p.Classes[c].eligible()
		tiers[n] = append(tiers[n], c)
	}
	return slices.DeleteFunc(tiers, func(tier []int) bool { return len(tier) == 0 })
}

// minMinByTiers relies on this: the task that can end soonest is the shortest one left for some machine.
// So each machine sorts the classes once, and a step only compares the heads of the machines' lists.
func minMinByTiers(p *Problem, tiers [][]int) Plan {
	d := newDraft(p)
	for _, tier := range tiers {
		lists := p.shortestFirst(tier)
		head := func(m int) bid {
			list := lists[m]
			for len(list) > 0 && d.left[list[0]] == 0 {
				list = list[1:]
			}
			if lists[m] = list; len(list) == 0 {
				return bid{end: never}
			}
			return bid{d.end[m] + p.Classes[list[0]].Seconds[m], list[0], int32(m)}
		}
		heads := make(bids, len(lists))
		for m := range heads {
			heads[m] = head(m)
		}
		for heads.order(); len(heads) > 0 && heads[0].end < never; heads.sink(0) {
			class, m := int(heads[0].class), int(heads[0].machine)
			if d.left[class] > 0 {
				d.place(class, m)
			}
			heads[0] = head(m)
		}
	}
	return d.plan()
}

// shortestFirst lists, for each machine, those of the classes that it is eligible for.
// Sorting is most of Min-Min's work, so it deals the times into buckets by their leading bits, and compares only within one.
func (p *Problem) shortestFirst(classes []int) [][]int32 {
	n := len(classes)
	lists, all := make([][]int32, len(p.Ready)), make([]int32, len(p.Ready)*n)
	keys, starts := make([]uint64, n), make([]int32, 4*n+2)
	barred := math.Float64bits(never)
	for m := range lists {
		low, high := barred, uint64(0) // Zero has the first bucket to itself, or it would stretch the range.
		for i, c := range classes {
			key := math.Float64bits(math.Abs(p.Classes[c].Seconds[m]))
			if keys[i] = key; key > 0 && key < barred {
				low, high = min(low, key), max(high, key)
			}
		}
		shift := bits.Len64((high - min(low, high)) / uint64(4*n+1))
		bucket := func(key uint64) uint64 { return min(key, 1) + (max(key, low)-low)>>shift }
		clear(starts)
		for _, key := range keys {
			if key < barred {
				starts[bucket(key)]++
			}
		}
		total := int32(0)
		for b, size := range starts {
			starts[b], total = total, total+size
		}
		list := all[m*n:][:total]
		for i, key := range keys {
			if key < barred {
				b := bucket(key)
				list[starts[b]] = int32(i)
				starts[b]++
			}
		}
		from := int32(0)
		for _, to := range starts {
			if to-from > 1 {
				slices.SortFunc(list[from:to], func(a, b int32) int { return cmp.Or(cmp.Compare(keys[a], keys[b]), int(a-b)) })
			}
			from = to
		}
		for at, i := range list {
			list[at] = int32(classes[i])
		}
		lists[m] = list
	}
	return lists
}

// bid says when a task of a class would end on a machine.
type bid struct {
	end            float64
	class, machine int32
}

func (a bid) before(b bid) bool {
	if a.end != b.end {
		return a.end < b.end
	}
	return a.class < b.class || a.class == b.class && a.machine < b.machine
}

// bids is a heap, soonest first. Through container/heap a step of Min-Min would cost twice as much.
type bids []bid

func (h bids) order() {
	for i := len(h)/2 - 1; i >= 0; i-- {
		h.sink(i)
	}
}

func (h bids) sink(i int) {
	moved := h[i]
	for child := 2*i + 1; child < len(h); child = 2*i + 1 {
		if child+1 < len(h) && h[child+1].before(h[child]) {
			child++
		}
		if !h[child].before(moved) {
			break
		}
		h[i], i = h[child], child
	}
	h[i] = moved
}
