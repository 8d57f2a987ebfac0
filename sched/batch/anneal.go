package batch

import (
	"math"
	"math/rand/v2"
)

// Default takes the better of QoSMinMin and MinMin, and improves it by annealing. It is never worse than either.
func Default(p *Problem, b Budget) Plan { return improve(p, betterMinMin(p), b) }

// Anneal is simulated annealing from MCT's plan.
func Anneal(p *Problem, b Budget) Plan { return improve(p, MCT(p, b), b) }

// improve prices the machines, rounds the split that the prices give, and anneals from the better of that and start.
func improve(p *Problem, start Plan, b Budget) Plan {
	tasks, machines := 0, len(p.Ready)
	for _, at := range start.Placements {
		tasks += at.Count
	}
	budget := &meter{Budget: b, used: int64(4*len(p.Classes)*machines + 20*tasks)}
	// Setting up costs about as much again as start did, and cannot be cut short.
	if budget.share() > 0.4 || start.Makespan == 0 {
		return start
	}
	k := newMarket(p, start.Makespan)
	if start.Makespan <= k.longest {
		return start
	}
	k.settle(budget, 0.3+budget.share(), 10)
	if start = k.pack(better(start, k.round().plan()), budget); tasks <= fewTasks {
		var proven bool
		if start, proven = k.exhaust(start, budget, (1+budget.share())/2); proven {
			return start
		}
	}
	d := newDraft(p)
	for _, at := range start.Placements {
		d.placed[at.Class*machines+at.Machine] = int32(at.Count)
	}
	s := &search{market: k, budget: budget, random: rand.New(rand.NewPCG(b.Seed, 0)), placed: d.placed, best: start.Makespan}
	if d.placed = s.run(); d.placed != nil {
		start = better(start, d.plan())
	}
	return start
}

// search anneals a plan. The makespan alone is a poor guide, as nearly every move leaves it as it is. So the energy is
// what the tasks cost at the market's prices, plus a fine for each second by which a machine overruns a target
// that lies just below the best makespan so far.
type search struct {
	*market
	budget *meter
	random *rand.Rand

	// placed is the plan as the epoch began, laid out as in a draft, and movers are the tasks that may move in this epoch.
	placed   []int32
	movers   []mover
	options  []int32
	machines []machine

	best, target float64
	// late counts the machines that end no earlier than best. Most of those that overrun the target are in hot.
	late int
	hot  []int
	// typical is the machines' mean price.
	typical float64
}

type machine struct {
	end, fine float64
	tasks     int
	// moves are those open to the movers that are here.
	moves []move
}

// mover is a task that was at home as the epoch began, and may be on any of its options.
type mover struct {
	class, home, at int32
	options         []int32
}

// The settings of the search. Heat and reach are in units of the gap: the distance from the best plan to the relaxation,
// at the typical price. So they suit any scale, and shrink as the plan improves.
const (
	firstHeat, lastHeat = 0.12, 0.02
	// A task may go where it costs up to about this much more than on its cheapest machine.
	typicalReach = 0.8
	// An epoch moves at most maxMovers of a class from a machine, each among maxOptions others.
	maxMovers, maxOptions = 3, 10
	shortestEpoch         = 200_000 // steps
	// A fine is a multiple of the machine's price. It rises while the machine overruns, and slowly falls while it does not.
	firstFine, leastFine, mostFine = 0.6, 0.05, 100
	// patience is how many epochs may bring nothing before the fines start over.
	patience           = 12
	fineRise, fineFall = 1.03, 0.998
)

// run gives the best plan that it met, or nil if none beat the first.
func (s *search) run() (kept []int32) {
	s.machines = make([]machine, len(s.price))
	for m, price := range s.price {
		if s.Ready[m] < s.best {
			s.typical += price / float64(len(s.price))
		}
	}
	for m := range s.machines {
		s.machines[m].fine = firstFine * s.fineUnit(m)
	}
	for idle := 0; !s.over(); idle++ {
		if idle == patience { // Fines that have all grown high would hold the plan fast.
			idle = 0
			for m := range s.machines {
				s.machines[m].fine = firstFine * s.fineUnit(m)
			}
		}
		before := s.budget.used
		s.gather()
		if places := s.epoch(s.budget.used + max(shortestEpoch, 8*(s.budget.used-before))); places != nil {
			idle, kept = 0, append(kept[:0], s.placed...)
			s.shift(kept, places)
		}
		s.shift(s.placed, s.places(nil))
	}
	return kept
}

func (s *search) over() bool { return s.best <= s.bound()*(1+1e-9) || s.budget.share() >= 1 }

func (s *search) gap() float64 { return (s.best - s.relaxed) * s.typical }

// fineUnit is not zero even for a machine that the relaxation leaves idle.
func (s *search) fineUnit(m int) float64 { return max(s.price[m], s.typical/10) }

// places lists where the movers are.
func (s *search) places(list []int32) []int32 {
	for _, t := range s.movers {
		list = append(list, t.at)
	}
	return list
}

// shift takes the movers from their homes to the given places.
func (s *search) shift(placed, places []int32) {
	for i, t := range s.movers {
		row := placed[int(t.class)*len(s.machines):]
		row[t.home]--
		row[places[i]]++
	}
}

// gather begins an epoch. It draws each task's options afresh from the machines that are nearly its cheapest.
// Most tasks have none, which is what makes the search quick.
func (s *search) gather() {
	n := len(s.machines)
	s.movers, s.options, s.ceiling = s.movers[:0], s.options[:0], s.best*(1+1e-12)
	for m, old := range s.machines {
		s.machines[m] = machine{end: s.Ready[m], fine: old.fine, moves: old.moves[:0]}
	}
	reach := typicalReach * s.gap() * math.Exp(0.6*s.random.NormFloat64())
	if s.random.IntN(8) == 0 {
		reach *= min(float64(n), 8) // The best plan may need one task to go far.
	}
	var cheap []int32
	for _, c := range s.classes {
		seconds := s.Classes[c].Seconds
		limit := 1.01*s.cheapest(seconds) + reach // The prices are not exact.
		cheap = cheap[:0]
		for m, t := range seconds {
			if s.price[m]*t <= limit && s.Ready[m]+t < s.best {
				cheap = append(cheap, int32(m))
			}
		}
		for m, count := range s.placed[c*n:][:n] {
			if count > 0 {
				s.machines[m].end += float64(count) * seconds[m]
				s.machines[m].tasks += int(count)
				for range min(count, maxMovers) {
					s.enlist(int32(c), int32(m), cheap)
				}
			}
		}
	}
	s.budget.used += int64(len(s.classes)*n + 12*len(s.options))
	s.aim()
}

func (s *search) enlist(class, home int32, cheap []int32) {
	from := len(s.options)
	s.options = append(s.options, home)
	for i := 0; i < len(cheap) && len(s.options)-from <= maxOptions; i++ {
		j := i + s.random.IntN(len(cheap)-i)
		if cheap[i], cheap[j] = cheap[j], cheap[i]; cheap[i] != home {
			s.options = append(s.options, cheap[i])
		}
	}
	if len(s.options)-from > 1 {
		s.movers = append(s.movers, mover{class, home, home, s.options[from:]})
		s.offer(int32(len(s.movers) - 1))
	}
}

// epoch anneals until so many steps are used. If it beats the best plan, it gives the movers' places in the new one.
func (s *search) epoch(until int64) (places []int32) {
	n := len(s.machines)
	for s.budget.used < until && !s.over() {
		heat := s.gap() * firstHeat * math.Pow(lastHeat/firstHeat, s.budget.share())
		for range 1 + 64/n { // The clock is not read more often than it is worth.
			for range 8 * n {
				if s.try(s.pick(), heat*s.random.ExpFloat64()); s.late > 0 {
					continue
				}
				s.best, places = 0, s.places(places[:0])
				for _, m := range s.machines {
					if m.tasks > 0 {
						s.best = max(s.best, m.end)
					}
				}
				s.budget.used += int64(len(s.movers)/4 + n)
				s.aim()
			}
			for i := range s.machines {
				if m := &s.machines[i]; s.overruns(m) {
					m.fine = min(m.fine*fineRise, mostFine*s.fineUnit(i))
				} else {
					m.fine = max(m.fine*fineFall, leastFine*s.fineUnit(i))
				}
			}
			s.aim()
		}
	}
	return places
}

// pick draws a machine to move a task from. One time in five it is one that overruns.
func (s *search) pick() int {
	n := len(s.machines)
	m := s.random.IntN(n + n/4)
	if m < n || len(s.hot) == 0 {
		return m % n
	}
	i, last := s.random.IntN(len(s.hot)), len(s.hot)-1
	if m = s.hot[i]; !s.overruns(&s.machines[m]) {
		s.hot[i], s.hot = s.hot[last], s.hot[:last]
	}
	return m
}

// aim sets the target. It is further below the best makespan while evening the loads out would gain much.
func (s *search) aim() {
	worth := 0.0
	for m, price := range s.price {
		worth += price * (s.machines[m].end - s.Ready[m])
	}
	even := max(s.level(s.price, worth), s.longest)
	s.target, s.late, s.hot = s.best-max((s.best-s.bound())/20, (s.best-even)/5), 0, s.hot[:0]
	for i := range s.machines {
		m := &s.machines[i]
		if s.late += s.lateness(m); s.overruns(m) {
			s.hot = append(s.hot, i)
		}
	}
}

func (s *search) overruns(m *machine) bool { return m.tasks > 0 && m.end > s.target }

// lateness is 1 if the machine stands in the way of a new best plan. A gain too small to tell from rounding is none.
func (s *search) lateness(m *machine) int {
	if m.tasks > 0 && m.end >= s.best*(1-1e-10) {
		return 1
	}
	return 0
}
