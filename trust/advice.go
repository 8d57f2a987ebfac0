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
	// accuracy is how the report agrees with this node's findings, and blame what it lays on nodes that there are none about.
	accuracy Evidence
	blame    [Advice]float64
	// weight is up to date while the book has hearsay.
	weight
}

// count adds what the adviser says of one node to its totals, given the findings about that node. A sign of -1 takes it out.
func (a *adviser[ID]) count(r Record, found [Advice]int8, sign float64) {
	// Sums of multiples of a grain are exact, and so the same in any order.
	const grain = 1.0 / (1 << 20)
	told := r.findings()
	for aspect, e := range r.Evidence {
		switch {
		case found[aspect] == 0:
			a.blame[aspect] += sign * grain * math.Floor(max(0, e.Bad-e.Good)/grain)
		case told[aspect] == found[aspect]:
			a.accuracy.Good += sign
		case told[aspect] != 0:
			a.accuracy.Bad += sign * contradiction
		}
	}
}

func (b *Book[ID]) recount(a *adviser[ID]) {
	a.accuracy, a.blame = Evidence{}, [Advice]float64{}
	for subject, r := range a.report {
		a.count(r, b.own[subject].findings(), 1)
	}
}

// hearsay is the advice on one node.
type hearsay struct {
	evidence [Advice]Evidence
	advisers int
	guest    bool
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
	next := &adviser[ID]{id: from, guest: guest, report: maps.Clone(report)}
	impossible := func(e Evidence) bool { return !(e.Good >= 0 && e.Bad >= 0) || math.IsInf(e.Good+e.Bad, 0) }
	for subject, told := range report {
		r := told
		for a, e := range r.Evidence {
			r.Evidence[a] = e.atMost(memory)
		}
		if subject == from || subject == b.self || slices.ContainsFunc(told.Evidence[:], impossible) {
			delete(next.report, subject)
		} else if next.count(r, b.own[subject].findings(), 1); r != told {
			next.report[subject] = r
		}
	}
	b.Forget(from)
	alike, oldest := 0, from
	for _, a := range slices.Backward(b.advisers) {
		if a.guest == guest {
			alike, oldest = alike+1, a.id
		}
	}
	if alike >= maxMemberAdvisers || guest && alike >= maxGuestAdvisers {
		b.Forget(oldest)
	}
	b.advisers = append(b.advisers, next)
}

// Forget drops an adviser's report.
func (b *Book[ID]) Forget(id ID) {
	b.advisers, b.hearsay = slices.DeleteFunc(b.advisers, func(a *adviser[ID]) bool { return a.id == id }), nil
}

// Advisers lists those whose reports are kept.
func (b *Book[ID]) Advisers() []ID {
	ids := make([]ID, len(b.advisers))
	for i, a := range b.advisers {
		ids[i] = a.id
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

func (b *Book[ID]) weigh(a *adviser[ID]) weight {
	w := weight{evidence: a.accuracy}
	for aspect, total := range a.blame {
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

// heard is the advice on a node. Members are independent, so theirs adds up. Guests may all be one person, so theirs is
// averaged, and they are heard only on the honesty of other guests.
func (b *Book[ID]) heard(subject ID) hearsay {
	h, known := b.hearsay[subject]
	if known || len(b.advisers) == 0 {
		return h
	}
	if b.hearsay == nil {
		b.hearsay, b.whole = map[ID]hearsay{}, false
		for _, a := range b.advisers {
			a.weight = b.weigh(a)
		}
	}
	own, met := b.own[subject]
	found := own.findings()
	var byGuests []Opinion
	for _, a := range b.advisers {
		r, told := a.report[subject]
		if !told || a.say == 0 || a.guest && !own.Guest {
			continue
		}
		h.advisers, h.guest = h.advisers+1, h.guest || r.Guest
		for aspect, e := range r.Evidence {
			if e.Bad > e.Good && found[aspect] == 0 {
				e = e.Times(a.thinning[aspect])
			}
			switch o := e.Opinion(0).Discount(a.say); {
			case Aspect(aspect) == Honesty && (met && !own.Guest || !met && !r.Guest):
			case !a.guest:
				h.evidence[aspect] = h.evidence[aspect].Plus(o.Evidence())
			case Aspect(aspect) == Honesty:
				byGuests = append(byGuests, o)
			}
		}
	}
	if len(byGuests) > 0 {
		h.evidence[Honesty] = Cumulative(h.evidence[Honesty].Opinion(0), Average(byGuests...)).Evidence()
	}
	for aspect, e := range h.evidence {
		h.evidence[aspect] = e.atMost(maxAdvice)
	}
	b.hearsay[subject] = h
	return h
}

// advised lists the nodes on which there is advice that counts.
func (b *Book[ID]) advised() (ids []ID) {
	if b.hearsay == nil || !b.whole {
		for _, a := range b.advisers {
			for subject := range a.report {
				b.heard(subject)
			}
		}
		b.whole = true
	}
	for subject, h := range b.hearsay {
		if h.advisers > 0 {
			ids = append(ids, subject)
		}
	}
	return ids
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
