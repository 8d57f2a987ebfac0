package trust

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

const (
	// The reports kept, of members and of guests apart: guests cannot crowd members out.
	maxMemberAdvisers, maxGuestAdvisers = 128, 32
	// memberCredit is the evidence for a member's advice that its invite stands for. A guest starts with none.
	memberCredit = 8
	// maxSay caps the belief in an adviser, and with it the advice: at 0.9, to 18 outcomes. Under maxGuestSay all guests
	// together can raise doubt, and cannot shut a node out.
	maxSay, maxGuestSay = 0.9, 0.45
	// maxAdvice caps what all advisers together add to an opinion, so that first-hand evidence wins in the end.
	maxAdvice = 50
	// A report that this node's findings contradict costs its adviser as much as this many that they bear out.
	contradiction = 4
	// firm is the evidence that it takes for a finding.
	firm = 3
)

// blameBudget is the blame, by aspect, that an adviser can lay on nodes that this one has no findings about. More is spread
// thinner, so one who accuses everybody shuts nobody out, and is then found out.
var blameBudget = [Advice]float64{Honesty: 4 * lie, Reliability: 8, Leading: memory}

type adviser[ID cmp.Ordered] struct {
	id     ID
	guest  bool
	report map[ID]Record
	// subjects is the report's, in order.
	subjects []ID
}

// hearsay is the advice on one node.
type hearsay struct {
	evidence [Advice]Evidence
	advisers int
	guest    bool
	// byGuests are guests' opinions of its honesty.
	byGuests []Opinion
}

// findings says for each aspect whether the evidence is firmly good, 1, or firmly bad, -1.
func (r Record) findings() (f [Advice]int8) {
	for a, e := range r.Evidence {
		if e.Good >= firm+4*e.Bad {
			f[a] = 1
		} else if e.Bad >= firm+e.Good {
			f[a] = -1
		}
	}
	return f
}

// Hear replaces an adviser's report. What it says of itself, and impossible counts, are dropped. If the book is full,
// it forgets the adviser of that kind who has been silent longest.
func (b *Book[ID]) Hear(from ID, guest bool, report map[ID]Record) {
	if from == b.self {
		return
	}
	next := &adviser[ID]{id: from, guest: guest, report: map[ID]Record{}}
	for subject, r := range report {
		impossible := func(e Evidence) bool { return !(e.Good >= 0 && e.Bad >= 0) || math.IsInf(e.Good+e.Bad, 0) }
		if subject != from && subject != b.self && !slices.ContainsFunc(r.Evidence[:], impossible) {
			for a, e := range r.Evidence {
				r.Evidence[a] = e.atMost(memory)
			}
			next.report[subject] = r
		}
	}
	next.subjects = slices.Sorted(maps.Keys(next.report))
	b.Forget(from)
	alike := slices.DeleteFunc(slices.Clone(b.advisers), func(a *adviser[ID]) bool { return a.guest != guest })
	if len(alike) >= maxMemberAdvisers || guest && len(alike) >= maxGuestAdvisers {
		b.Forget(alike[0].id)
	}
	b.advisers, b.hearsay = append(b.advisers, next), nil
}

// Forget drops an adviser's report.
func (b *Book[ID]) Forget(id ID) {
	b.advisers, b.hearsay = slices.DeleteFunc(b.advisers, func(a *adviser[ID]) bool { return a.id == id }), nil
}

// Advisers lists those whose reports are kept.
func (b *Book[ID]) Advisers() (ids []ID) {
	for _, a := range b.advisers {
		ids = append(ids, a.id)
	}
	return ids
}

// weight is what an adviser's report is worth.
type weight struct {
	// evidence is for the quality of its advice, and say is what follows from that.
	evidence Evidence
	say      float64
	// thinning scales its blame on nodes that there are no findings about.
	thinning [Advice]float64
}

// weigh holds a report against this node's findings. It starts afresh each time, so nothing counts twice.
func (b *Book[ID]) weigh(a *adviser[ID]) (w weight) {
	var blame [Advice]float64
	for _, subject := range a.subjects {
		r := a.report[subject]
		told, found := r.findings(), b.own[subject].findings()
		for aspect, e := range r.Evidence {
			switch {
			case found[aspect] == 0:
				blame[aspect] += max(0, e.Bad-e.Good)
			case told[aspect] == found[aspect]:
				w.evidence.Good++
			case told[aspect] != 0:
				w.evidence.Bad += contradiction
			}
		}
	}
	for aspect, total := range blame {
		w.thinning[aspect] = blameBudget[aspect] / max(total, blameBudget[aspect])
	}
	limit := maxGuestSay
	if !a.guest {
		w.evidence.Good, limit = w.evidence.Good+memberCredit, maxSay
	}
	switch r := (Rating{Record: b.own[a.id], Ruling: b.rulings[a.id]}); {
	case r.Ruling == Pinned:
		w.say = limit
	case !r.Refused():
		w.say = min(limit, w.evidence.Opinion(0).Belief)
	}
	return w
}

// heard weighs all advice. Members are independent, so theirs adds up. Guests may all be one person, so theirs is averaged,
// and they are heard only on the honesty of other guests.
func (b *Book[ID]) heard() map[ID]*hearsay {
	if b.hearsay != nil {
		return b.hearsay
	}
	b.hearsay = map[ID]*hearsay{}
	for _, a := range b.advisers {
		w := b.weigh(a)
		for _, subject := range a.subjects {
			r := a.report[subject]
			own, met := b.own[subject]
			if w.say == 0 || a.guest && !own.Guest {
				continue
			}
			h := b.hearsay[subject]
			if h == nil {
				h = new(hearsay)
				b.hearsay[subject] = h
			}
			h.advisers, h.guest = h.advisers+1, h.guest || r.Guest
			for aspect, e := range r.Evidence {
				if e.Bad > e.Good && own.findings()[aspect] == 0 {
					e = e.Times(w.thinning[aspect])
				}
				switch o := e.Opinion(0).Discount(w.say); {
				case Aspect(aspect) == Honesty && (met && !own.Guest || !met && !r.Guest):
				case !a.guest:
					h.evidence[aspect] = h.evidence[aspect].Plus(o.Evidence())
				case Aspect(aspect) == Honesty:
					h.byGuests = append(h.byGuests, o)
				}
			}
		}
	}
	for _, h := range b.hearsay {
		if len(h.byGuests) > 0 {
			h.evidence[Honesty], h.byGuests = Cumulative(h.evidence[Honesty].Opinion(0), Average(h.byGuests...)).Evidence(), nil
		}
		for aspect, e := range h.evidence {
			h.evidence[aspect] = e.atMost(maxAdvice)
		}
	}
	return b.hearsay
}

// AdviceOf is the evidence for the quality of a node's advice.
func (b *Book[ID]) AdviceOf(id ID) Evidence {
	if at := slices.IndexFunc(b.advisers, func(a *adviser[ID]) bool { return a.id == id }); at >= 0 {
		return b.weigh(b.advisers[at]).evidence
	}
	return Evidence{}
}

// Testimony is what one adviser reports of a node.
type Testimony[ID any] struct {
	Adviser ID
	// ByGuest says that the adviser is one, and Say is what its report is discounted by.
	ByGuest bool
	Say     float64
	Record
}

// Testimonies lists the reports on a node, the weightiest first.
func (b *Book[ID]) Testimonies(subject ID) (list []Testimony[ID]) {
	for _, a := range b.advisers {
		if r, ok := a.report[subject]; ok {
			list = append(list, Testimony[ID]{a.id, a.guest, b.weigh(a).say, r})
		}
	}
	slices.SortStableFunc(list, func(x, y Testimony[ID]) int { return cmp.Compare(y.Say, x.Say) })
	return list
}
