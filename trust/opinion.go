// Package trust turns outcomes into opinions, by subjective logic, and decides from them which results to check and what
// a check shows. It is pure: carrying reports, running checks and acting on verdicts are left to others.
package trust

import "math"

// priorWeight is how many observations the base rate is worth.
const priorWeight = 2

// BaseRate is the trust in a member of which nothing is known.
const BaseRate = 0.5

// Evidence counts good and bad outcomes.
type Evidence struct{ Good, Bad float64 }

// Plus adds independent evidence. That is cumulative fusion of the two opinions.
func (e Evidence) Plus(other Evidence) Evidence {
	return Evidence{e.Good + other.Good, e.Bad + other.Bad}
}

// Times weighs the evidence.
func (e Evidence) Times(k float64) Evidence { return Evidence{k * e.Good, k * e.Bad} }

// Aged is what is left of the evidence after so many half-lives.
func (e Evidence) Aged(halfLives float64) Evidence { return e.Times(math.Exp2(-halfLives)) }

// atMost scales the evidence down to a total weight.
func (e Evidence) atMost(weight float64) Evidence {
	if total := e.Good + e.Bad; total > weight {
		return e.Times(weight / total)
	}
	return e
}

// Opinion is the opinion that the evidence supports.
func (e Evidence) Opinion(baseRate float64) Opinion {
	total := e.Good + e.Bad + priorWeight
	return Opinion{e.Good / total, e.Bad / total, priorWeight / total, baseRate}
}

// Opinion is a binomial opinion. Belief, Disbelief and Uncertainty sum to 1.
type Opinion struct{ Belief, Disbelief, Uncertainty, BaseRate float64 }

// Expected is the probability of a good outcome.
func (o Opinion) Expected() float64 { return o.Belief + o.BaseRate*o.Uncertainty }

// Evidence is what would support the opinion, which must have some uncertainty.
func (o Opinion) Evidence() Evidence {
	return Evidence{o.Belief, o.Disbelief}.Times(priorWeight / o.Uncertainty)
}

// Discount is the opinion as heard from an adviser who is right with probability p. A chain of advisers discounts in turn.
// A Book takes the belief in the adviser for p: with the expected value, a stranger would have a voice.
func (o Opinion) Discount(p float64) Opinion {
	return Opinion{p * o.Belief, p * o.Disbelief, 1 - p*(o.Belief+o.Disbelief), o.BaseRate}
}

// Cumulative fuses the opinions of independent sources: their evidence adds up.
func Cumulative(opinions ...Opinion) Opinion { return fuse(opinions, 1) }

// Average fuses the opinions of sources that may all be one: their evidence is averaged. It cannot be folded pair by pair.
func Average(opinions ...Opinion) Opinion { return fuse(opinions, 1/float64(len(opinions))) }

// fuse weighs each opinion's evidence. Those without uncertainty have infinitely much, so they alone count, and equally.
// The base rates are weighed by the evidence behind them.
func fuse(opinions []Opinion, weight float64) Opinion {
	var sum Evidence
	var certain Opinion
	var rate, plainRate, dogmas float64
	for _, o := range opinions {
		if plainRate += o.BaseRate / float64(len(opinions)); o.Uncertainty == 0 {
			certain, dogmas = Opinion{certain.Belief + o.Belief, certain.Disbelief + o.Disbelief, 0, certain.BaseRate + o.BaseRate}, dogmas+1
			continue
		}
		e := o.Evidence()
		sum, rate = sum.Plus(e), rate+o.BaseRate*(e.Good+e.Bad)
	}
	switch total := sum.Good + sum.Bad; {
	case dogmas > 0:
		return Opinion{certain.Belief / dogmas, certain.Disbelief / dogmas, 0, certain.BaseRate / dogmas}
	case total > 0:
		return sum.Times(weight).Opinion(rate / total)
	}
	return Opinion{Uncertainty: 1, BaseRate: plainRate}
}
