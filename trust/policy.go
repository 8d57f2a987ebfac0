package trust

import (
	"cmp"
	"math"
)

// Policy decides whose results are checked, and what a check shows. It learns from the verdicts that it is told of.
type Policy[ID comparable] interface {
	// Scrutiny says how a worker's results are to be checked now.
	Scrutiny(worker ID) Scrutiny
	// Judge says what the runs of a task show.
	Judge(votes []Vote[ID], rule Rule) Verdict
	// Learn takes a verdict that is decided, and returns the workers that it convicts.
	Learn(votes []Vote[ID], v Verdict) []ID
}

// Scrutiny is how closely a worker is watched.
type Scrutiny struct {
	// Owed is how many of its results must be confirmed before any other stands. A Novice has had none confirmed.
	Owed   int
	Novice bool
	// Rate is the share of its other results that is checked.
	Rate float64
	// Hasty lets a result that is not picked stand at once, with no audit.
	Hasty bool
}

// Proven reports whether the worker may check others.
func (s Scrutiny) Proven() bool { return s.Owed == 0 && !s.Hasty }

const (
	// quota is the confirmed results that prove a worker, and each unit of evidence against it takes redress more.
	quota, redress = 6, 4
	// leastRate is the share that is checked however long a worker has been honest.
	leastRate = 0.005
	// vigilance turns the share of checks that catch a cheat into the share of results that is checked. That is at most
	// alarmRate times the uncertainty about the worker, so that a stream of new identities does not have everybody checked for ever.
	vigilance, alarmRate = 30, 2.2
	// The alarm remembers about alarmSpan checks.
	alarmSpan = 200
)

// Alarm counts recent checks of workers that had passed one before, and the cheats that those caught. A cheat that fails
// its first check shows only that first checks work. One caught later shows that others may have slipped through.
type Alarm struct{ Checks, Catches float64 }

func (a *Alarm) note(honesty Evidence, caught bool) {
	if honesty.Good < 0.5 {
		return
	}
	if a.Checks, a.Catches = a.Checks*(1-1.0/alarmSpan)+1, a.Catches*(1-1.0/alarmSpan); caught {
		a.Catches++
	}
}

// Adaptive is the product's policy. It checks fewer results as belief grows, and more while checks catch cheats.
type Adaptive[ID cmp.Ordered] struct{ *Book[ID] }

// Scrutiny implements Policy.
func (p Adaptive[ID]) Scrutiny(worker ID) Scrutiny {
	r := p.Rate(worker)
	if r.Ruling == Pinned {
		return Scrutiny{}
	}
	own, all := r.Evidence[Honesty], r.sum(Honesty)
	// Advice can stand for all checks but the first. Ageing must not undo a proof at once.
	owed := max(quota+redress*all.Bad-all.Good, 1-own.Good) - 0.25
	o, alarm := all.Opinion(0), vigilance*p.Alarm.Catches/max(1, p.Alarm.Checks)
	return Scrutiny{
		Owed: int(max(0, math.Ceil(owed))), Novice: own.Good < 0.25,
		Rate: max(leastRate, o.Uncertainty*o.Uncertainty/4+o.Disbelief, min(alarmRate*o.Uncertainty, alarm)),
	}
}

// Judge implements Policy.
func (Adaptive[ID]) Judge(votes []Vote[ID], rule Rule) Verdict { return judge(votes, rule) }

// Learn implements Policy. Only a first run earns credit: it was made before anyone knew whether it would be checked.
func (p Adaptive[ID]) Learn(votes []Vote[ID], v Verdict) (convicted []ID) {
	won := votes[v.Winner]
	for i, vote := range votes {
		r := p.Rate(vote.Worker)
		switch right := vote.Digest == won.Digest; {
		case vote.Mixed || v.Irreproducible:
		case vote.Failed && !won.Failed:
			p.Observe(vote.Worker, Reliability, Evidence{Bad: 1})
		case won.Failed:
		case right && i == 0:
			p.Alarm.note(r.Evidence[Honesty], false)
			p.Observe(vote.Worker, Honesty, Evidence{Good: credit(votes)})
		case right || vote.Rank == Member || r.Caught():
		case v.Proof:
			p.Alarm.note(r.Evidence[Honesty], true)
			p.Convict(vote.Worker)
			convicted = append(convicted, vote.Worker)
		default:
			// It was outvoted by guests who are no better known.
			p.Observe(vote.Worker, Honesty, Evidence{Bad: 1})
		}
	}
	return convicted
}

// credit is what the first vote earns from the best node that agrees with it. Guests who may be one person cannot prove each other.
func credit[ID comparable](votes []Vote[ID]) (best float64) {
	for _, v := range votes[1:] {
		if v.Worker != votes[0].Worker && v.Digest == votes[0].Digest {
			best = max(best, [...]float64{Related: 0, Unrelated: 0.5, Proven: 1, Member: 1}[v.Rank])
		}
	}
	return best
}

// BOINC is that system's adaptive replication, as a yardstick for experiments. A host's results are replicated until it has
// ten valid ones in a row, and then one in that count is. Any two hosts that agree decide, and an invalid result resets the count.
type BOINC[ID comparable] map[ID]int

// Scrutiny implements Policy.
func (b BOINC[ID]) Scrutiny(worker ID) Scrutiny {
	if b[worker] < 10 {
		return Scrutiny{Rate: 1, Hasty: true}
	}
	return Scrutiny{Rate: 1 / float64(b[worker]), Hasty: true}
}

// Judge implements Policy.
func (BOINC[ID]) Judge(votes []Vote[ID], _ Rule) Verdict {
	for i, v := range votes {
		if workers(votes, func(other Vote[ID]) bool { return other.Digest == v.Digest }) >= 2 {
			return Verdict{Decided: true, Winner: i}
		}
	}
	return Verdict{Need: Related}
}

// Learn implements Policy.
func (b BOINC[ID]) Learn(votes []Vote[ID], v Verdict) []ID {
	for _, vote := range votes {
		if b[vote.Worker]++; vote.Digest != votes[v.Winner].Digest {
			b[vote.Worker] = 0
		}
	}
	return nil
}
