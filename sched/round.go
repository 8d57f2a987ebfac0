package sched

import (
	"cmp"
	"iter"
	"slices"
)

// Class is a number of like tasks.
type Class struct {
	Count int
	Need  Resources
	// Options are the workers that qualify.
	Options []Option
	// Guessed says that nothing is known of the run time, so that a task cannot be fitted into a gap.
	Guessed bool
	// Firm tasks cannot be evicted, and so keep out of what is reserved.
	Firm bool
	// Within, unless 0, rules out the workers that would complete a task later.
	Within float64

	// Classes are served by Level, highest first. Within a level their owners share, and within an owner's share
	// Priority comes first, and then Urgency.
	Level, Owner, Priority int
	Urgency                float64
	// Favour is how much larger than the others' its owner's share is, from 0 to 1.
	Favour float64
	// Starved says that the class has waited too long. One task of it then goes before the others of its priority,
	// because Min-Min alone would keep a long or wide task waiting for as long as small ones come.
	Starved bool
}

// Option is what it would cost to run a class on one worker.
type Option struct {
	// Worker indexes the timelines.
	Worker int
	// Rank is the owner's preference. It comes before completion time among workers that have room.
	Rank float64
	// Liking is the worker's preference. It starts first the classes that it likes best.
	Liking float64
	// Setup is the delay before the first task: the round trip and the transfer of shared input.
	Setup float64
	// Seconds is each task's own transfer and run time.
	Seconds float64
	// Risk is the time that a task is expected to lose because the worker leaves.
	Risk float64
	// Horizon is how far ahead a start may be committed. It should cover the time needed to send more.
	Horizon float64
}

// Grant commits tasks of a class to a worker.
type Grant struct{ Class, Worker, Count int }

// However short tasks claim to be, maxGrant bounds a grant and maxRound a round. What is left goes in the next.
const maxGrant, maxRound = 2048, 1 << 18

// Map runs one round: it maps waiting tasks to workers, and returns those that start within their horizon, at most one
// grant for each class and worker, in the order that they are to start. It gets the classes oldest first, and uses the timelines up.
// Use has what each owner has had so far, as Resources.Weight counts it; the next task is always that of the owner with least.
func (m *Mapping) Map(workers []*Timeline, classes []Class, use []float64) []Grant {
	r := &round{Mapping: m, workers: workers, classes: classes, use: slices.Clone(use), left: make([]int, len(classes)), granted: map[[2]int]int{}}
	var order []int
	seen := map[*Option]bool{} // Like classes share their options.
	for c, class := range classes {
		if class.Count <= 0 || len(class.Options) == 0 {
			continue
		}
		if order, r.left[c] = append(order, c), class.Count; !seen[&class.Options[0]] {
			seen[&class.Options[0]] = true
			for _, o := range class.Options {
				r.horizon, r.likings = max(r.horizon, o.Horizon), r.likings || o.Liking != 0
			}
		}
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := &classes[i], &classes[j]
		return cmp.Or(cmp.Compare(b.Level, a.Level), cmp.Compare(a.Owner, b.Owner), cmp.Compare(b.Priority, a.Priority))
	})
	for level := range runs(order, func(c int) int { return classes[c].Level }) {
		r.favourites(level)
		r.share(slices.Collect(runs(level, func(c int) int { return classes[c].Owner })))
	}
	for i, g := range r.grants {
		r.grants[i].Count = r.granted[[2]int{g.Class, g.Worker}]
	}
	return r.grants
}

type round struct {
	*Mapping
	workers []*Timeline
	classes []Class
	use     []float64
	left    []int
	granted map[[2]int]int // by class and worker
	grants  []Grant
	// horizon is the farthest of any option, and the first filled workers have no room within it.
	horizon float64
	filled  int
	// taken counts the tasks mapped.
	taken int
	// planned is the seconds that the policy has been given.
	planned float64
	// likings says that some worker has any.
	likings bool
}

// runs splits a list wherever the key changes.
func runs[K comparable](list []int, key func(int) K) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		for n := 0; len(list) > 0; list = list[n:] {
			for n = 1; n < len(list) && key(list[n]) == key(list[0]); {
				n++
			}
			if !yield(list[:n]) {
				return
			}
		}
	}
}

// full reports whether the round has had its tasks, or no worker can start anything within any horizon.
// One that cannot never can again in the round.
func (r *round) full() bool {
	for r.filled < len(r.workers) && r.workers[r.filled].Start(OneCore) > r.horizon {
		r.filled++
	}
	return r.filled == len(r.workers) || r.taken >= maxRound
}

// favourites fills each worker that likes some of the classes better than others with those.
func (r *round) favourites(classes []int) {
	if !r.likings {
		return
	}
	type liked struct {
		class int
		*Option
	}
	byWorker := make([][]liked, len(r.workers))
	for _, c := range classes {
		for i, o := range r.classes[c].Options {
			byWorker[o.Worker] = append(byWorker[o.Worker], liked{c, &r.classes[c].Options[i]})
		}
	}
	for _, all := range byWorker {
		slices.SortStableFunc(all, func(a, b liked) int { return cmp.Compare(b.Liking, a.Liking) })
		for _, l := range all {
			for at := r.weigh(l.class, l.Option); l.Liking > all[len(all)-1].Liking && r.left[l.class] > 0 && at.room && !r.full(); at = r.weigh(l.class, l.Option) {
				r.take(l.class, at)
			}
		}
	}
}

// share lets the owners take turns, each with its own classes.
func (r *round) share(owners [][]int) {
	if len(owners) == 1 {
		r.serve(owners[0], func() bool { return true })
		return
	}
	type turn struct {
		owner, oldest int
		// half is half of what one of its tasks weighs. Counting it keeps large tasks from overshooting a share.
		half float64
		next func() (struct{}, bool)
	}
	var turns []turn
	for _, classes := range owners {
		next, stop := iter.Pull(func(yield func(struct{}) bool) { r.serve(classes, func() bool { return yield(struct{}{}) }) })
		defer stop()
		first := &r.classes[classes[0]]
		weight := first.Need.Weight(r.workers[first.Options[0].Worker].capacity, first.Options[0].Seconds)
		turns = append(turns, turn{first.Owner, slices.Min(classes), weight / 2 / (1 + first.Favour), next})
	}
	for len(turns) > 0 && !r.full() {
		least := 0
		for i, t := range turns {
			if l := turns[least]; cmp.Or(cmp.Compare(r.use[t.owner]+t.half, r.use[l.owner]+l.half), cmp.Compare(t.oldest, l.oldest)) < 0 {
				least = i
			}
		}
		if _, more := turns[least].next(); !more {
			turns = slices.Delete(turns, least, least+1)
		}
	}
}

// serve maps one owner's classes, which are in order of priority. It calls goOn after each task, and ends if that says no.
func (r *round) serve(classes []int, goOn func() bool) {
	constraint := func(c int) int { return len(r.classes[c].Options) }
	for equals := range runs(classes, func(c int) int { return r.classes[c].Priority }) {
		if r.Policy == nil {
			for i := range equals {
				if !r.minMin(equals[i:i+1], maxTasks, goOn) {
					return
				}
			}
			continue
		}
		slices.SortStableFunc(equals, func(a, b int) int {
			return cmp.Or(cmp.Compare(r.classes[b].Urgency, r.classes[a].Urgency), cmp.Compare(constraint(a), constraint(b)))
		})
		for i, c := range equals {
			if r.classes[c].Starved && !r.minMin(equals[i:i+1], 1, goOn) {
				return
			}
		}
		for tier := range runs(equals, func(c int) float64 { return r.classes[c].Urgency }) {
			if r.full() || !r.follow(tier, goOn) {
				return
			}
			for group := range runs(tier, constraint) {
				if !r.minMin(group, maxTasks, goOn) {
					return
				}
			}
		}
	}
}

// take maps a task of a class to a worker. Without room there now, the task is only pencilled in.
func (r *round) take(c int, at choice) {
	class, worker := &r.classes[c], r.workers[at.Worker]
	if pair := [2]int{c, at.Worker}; at.room {
		if r.granted[pair]++; r.granted[pair] == 1 {
			r.grants = append(r.grants, Grant{Class: c, Worker: at.Worker})
		}
	}
	if !at.room && (class.wide() || len(worker.holds) > 0) {
		worker.Hold(Hold{Need: class.Need, From: at.start, Until: at.start + at.Seconds})
	} else {
		worker.bookAt(at.start, class.Need, at.Seconds)
	}
	r.left[c], r.taken = r.left[c]-1, r.taken+1
	r.use[class.Owner] += class.Need.Weight(worker.capacity, at.Seconds) / (1 + class.Favour)
}

// wide reports whether smaller tasks could keep the class's from ever finding room.
func (c *Class) wide() bool { return c.Need != OneCore }
