package trust

import (
	"maps"
	"math"
	"time"
)

const (
	// memory caps the evidence about a node, so that recent outcomes can outweigh a long past.
	memory = 1000
	// maxSay caps the weight of any adviser, and with it their advice: at 0.9, to 18 outcomes.
	maxSay = 0.9
	// maxAdvisers bounds the reports kept.
	maxAdvisers = 512
)

// Book is one node's evidence and the advice that it has heard. ID identifies nodes.
type Book[ID comparable] struct {
	self   ID
	own    map[ID]Evidence
	advice map[ID]map[ID]Evidence // by adviser, then subject
	// advisers is in order of arrival, so that sums are the same from run to run.
	advisers []ID
}

// NewBook starts a book with no evidence.
func NewBook[ID comparable](self ID) *Book[ID] {
	return &Book[ID]{self: self, own: map[ID]Evidence{}, advice: map[ID]map[ID]Evidence{}}
}

// Observe records first-hand evidence.
func (b *Book[ID]) Observe(subject ID, e Evidence) {
	if subject == b.self {
		return
	}
	sum := b.own[subject].Plus(e)
	if total := sum.Good + sum.Bad; total > memory {
		sum = Evidence{sum.Good * memory / total, sum.Bad * memory / total}
	}
	b.own[subject] = sum
}

// Own is the first-hand evidence, which is all that a node may report: hearsay would count twice.
func (b *Book[ID]) Own() map[ID]Evidence { return maps.Clone(b.own) }

// ReportGap is how long news waits before it is reported. All of a grid hears every report in full, so a long one is rarer.
func (b *Book[ID]) ReportGap() time.Duration {
	return min(max(time.Duration(len(b.own))*250*time.Millisecond, time.Second), 2*time.Minute)
}

// Hear replaces an adviser's report. What it says of itself, and impossible counts, are dropped.
// It reports whether there was room for the adviser.
func (b *Book[ID]) Hear(adviser ID, report map[ID]Evidence) bool {
	if adviser == b.self || b.advice[adviser] == nil && len(b.advice) >= maxAdvisers {
		return false
	}
	kept := map[ID]Evidence{}
	for subject, e := range report {
		if subject != adviser && e.Good >= 0 && e.Bad >= 0 && !math.IsInf(e.Good+e.Bad, 0) {
			kept[subject] = e
		}
	}
	if b.advice[adviser] == nil {
		b.advisers = append(b.advisers, adviser)
	}
	b.advice[adviser] = kept
	return true
}

// Rating is an opinion with its sources.
type Rating struct {
	Opinion
	Own      Evidence
	Advisers int
}

// Rate fuses first-hand evidence with advice, each piece discounted by first-hand trust in its adviser.
// A node is sure of itself.
func (b *Book[ID]) Rate(subject ID) Rating {
	if subject == b.self {
		return Rating{Opinion: Opinion{Belief: 1, BaseRate: BaseRate}}
	}
	r := Rating{Own: b.own[subject]}
	sum := r.Own
	for _, adviser := range b.advisers {
		if e, ok := b.advice[adviser][subject]; ok {
			say := min(maxSay, b.own[adviser].Opinion().Expected())
			sum = sum.Plus(e.Opinion().Discount(say).Evidence())
			r.Advisers++
		}
	}
	r.Opinion = sum.Opinion()
	return r
}

// Ratings rates this node and every node of which anything is known.
func (b *Book[ID]) Ratings() map[ID]Rating {
	ratings := map[ID]Rating{b.self: b.Rate(b.self)}
	rate := func(report map[ID]Evidence) {
		for subject := range report {
			if _, ok := ratings[subject]; !ok {
				ratings[subject] = b.Rate(subject)
			}
		}
	}
	rate(b.own)
	for _, report := range b.advice {
		rate(report)
	}
	return ratings
}
