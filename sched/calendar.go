package sched

import "math"

// Hold sets resources aside between two times.
type Hold struct {
	Need        Resources
	From, Until float64
	// Reserved says that it is an advance reservation, which tasks that can be evicted may use meanwhile.
	Reserved bool
}

// Calendar is the holds on one worker.
type Calendar []Hold

// Admits reports whether one more hold fits beside the others at every moment.
func (c Calendar) Admits(next Hold, capacity Resources) bool {
	return c.admits(next, func(float64) Resources { return capacity })
}

// admits is for room that only grows with time, so that it is tightest where a hold begins.
func (c Calendar) admits(next Hold, room func(at float64) Resources) bool {
	fits := func(at float64) bool {
		need := next.Need
		for _, h := range c {
			if h.From <= at && at < h.Until {
				need = need.Plus(h.Need)
			}
		}
		return need.Fits(room(at))
	}
	for _, h := range c {
		if next.From < h.From && h.From < next.Until && !fits(h.From) {
			return false
		}
	}
	return fits(next.From)
}

// Volunteers' machines stay up for a Weibull time of this shape and scale, as measured on SETI@home.
const upShape, upScale = 0.393, 2.964 * 3600

// Risk is the share of its run time that a task is expected to lose on a worker that has been up for the given time:
// the longer a machine has stayed, the less likely it is to go. A task that is cut off loses half on average.
func Risk(uptime, seconds float64) float64 {
	if seconds < 10 {
		return 0
	}
	hazard := math.Pow((uptime+seconds)/upScale, upShape) - math.Pow(uptime/upScale, upShape)
	return math.Expm1(min(hazard, 2)) / 2
}
