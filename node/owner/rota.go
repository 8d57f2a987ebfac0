package owner

import (
	"slices"
	"time"

	"github.com/peergrid/peergrid/discovery"
)

// The first queues keep up to fixedWeight of a demand. A turn of the others lasts long enough for other grids to be asked.
const fixedWeight, turnLength = discovery.MaxDemand * 3 / 4, 2 * time.Second

// rota has queues take turns when there are more than a demand holds, so that those which nothing matches hold up no others.
type rota struct {
	// skip counts the queues that have had their turn, and listed those that have it now, since then.
	skip, listed int
	since        time.Duration
}

// pick chooses the queues of a demand, from those that wait in order.
func (r *rota) pick(waiting []*queue) []*queue {
	fixed, weight := 0, 0
	for ; fixed < len(waiting) && (fixed == 0 || weight+waiting[fixed].job.weight <= fixedWeight); fixed++ {
		weight += waiting[fixed].job.weight
	}
	picked, rest := slices.Clone(waiting[:fixed]), waiting[fixed:]
	for r.listed = 0; r.listed < len(rest) && weight < discovery.MaxDemand; r.listed++ {
		q := rest[(r.skip+r.listed)%len(rest)]
		picked, weight = append(picked, q), weight+q.job.weight
	}
	if r.listed == len(rest) {
		r.skip, r.listed = 0, 0
		return waiting
	}
	return picked
}

// advance reports whether it has become the turn of other queues.
func (r *rota) advance(now time.Duration) bool {
	if r.listed > 0 && now-r.since < turnLength {
		return false
	}
	r.skip, r.since = r.skip+r.listed, now
	return r.listed > 0
}
