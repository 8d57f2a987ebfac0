// Package trust turns outcomes into opinions, by subjective logic.
// It decides how much a node is trusted; carrying reports and acting on opinions is left to others.
package trust

// priorWeight is how many observations the base rate is worth.
const priorWeight = 2

// BaseRate is the trust in a node of which nothing is known.
const BaseRate = 0.5

// Evidence counts good and bad outcomes.
type Evidence struct{ Good, Bad float64 }

// Plus adds independent evidence. That is cumulative fusion of the two opinions.
func (e Evidence) Plus(other Evidence) Evidence {
	return Evidence{e.Good + other.Good, e.Bad + other.Bad}
}

// Opinion is the opinion that the evidence supports.
func (e Evidence) Opinion() Opinion {
	total := e.Good + e.Bad + priorWeight
	return Opinion{e.Good / total, e.Bad / total, priorWeight / total, BaseRate}
}

// Opinion is a binomial opinion. Belief, Disbelief and Uncertainty sum to 1.
type Opinion struct{ Belief, Disbelief, Uncertainty, BaseRate float64 }

// Expected is the probability of a good outcome: what users see as trust.
func (o Opinion) Expected() float64 { return o.Belief + o.BaseRate*o.Uncertainty }

// Discount is the opinion as heard from an adviser who is right with probability p.
func (o Opinion) Discount(p float64) Opinion {
	return Opinion{p * o.Belief, p * o.Disbelief, 1 - p*(o.Belief+o.Disbelief), o.BaseRate}
}

// Evidence is what would support the opinion, which must have some uncertainty.
func (o Opinion) Evidence() Evidence {
	return Evidence{priorWeight * o.Belief / o.Uncertainty, priorWeight * o.Disbelief / o.Uncertainty}
}

// Distrusted reports whether there is real evidence, and most of it is bad.
func (o Opinion) Distrusted() bool { return o.Disbelief > 0.7 }
