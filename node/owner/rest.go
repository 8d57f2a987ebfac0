package owner

// Rest is how many of the next calls of Tick would only count, if nothing else happens.
// A simulator leaves them out, and calls Skip.
func (c *Core) Rest() int {
	if c.fickle || len(c.reservations) > 0 || !c.gangsRest() || !c.wishesRest() {
		return 0
	}
	rest := idleTicks
	if len(c.tails) > 0 {
		rest = min(rest, max(0, c.reviewIn))
	}
	for _, w := range c.workers {
		switch {
		case !w.wanted || w.linked && len(w.tries) > 0:
		case len(w.tries)+len(w.offers) > 0 || w.recovering:
			return 0
		default:
			rest = min(rest, max(0, idleTicks-1-w.ticks))
		}
	}
	return rest
}

// Skip stands for that many calls of Tick, at most Rest.
func (c *Core) Skip(ticks int) {
	c.reviewIn -= ticks
	for _, w := range c.workers {
		if w.ticks += ticks; w.linked && len(w.tries) > 0 {
			w.ticks = 0
		}
	}
}
