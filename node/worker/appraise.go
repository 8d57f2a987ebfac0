package worker

import (
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
)

// tally adds a task that has run, or failed to, to the worker's own record.
func (s *Service) tally(a *Attempt, result *wire.Result) {
	if r := s.given.Record; r != nil && !a.dropped {
		r.Add(result.Ran(), max(0, s.now()-a.Batch.arrived-time.Duration(result.WallNanos)).Seconds())
	}
}

// The availability forgets over availabilityMemory, and is stored at least every saveEvery. What is advertised
// changes at most every appraiseEvery.
const availabilityMemory, saveEvery, appraiseEvery = 7 * 24 * time.Hour, 30 * time.Minute, time.Minute

// Appraise puts the surcharge and the record in the ad that the worker is about to be given. Call it every few seconds.
func (s *Service) Appraise(ad *wire.Ad, favours map[peer.ID]float64) {
	s.do(func() {
		s.core.Favour(favours)
		g, now := s.given, time.Now()
		if g.Record == nil {
			g.Record, g.UntilUnixNano = &wire.Record{Success: 1, Availability: 1}, now.UnixNano()
		}
		// A long gap is time in which the node was off or asleep.
		gap, usable := max(0, now.Sub(time.Unix(0, g.UntilUnixNano))), 0.0
		if gap < appraiseEvery && !s.core.ad.Paused && s.core.ad.Closed == "" {
			usable = 1
		}
		g.SpanSeconds, g.UntilUnixNano = min(g.SpanSeconds+gap.Seconds(), availabilityMemory.Seconds()), now.UnixNano()
		g.Record.Availability += (usable - g.Record.Availability) * min(1, gap.Seconds()/max(g.SpanSeconds, 1))
		s.givenUnsaved = s.givenUnsaved || !now.Truncate(saveEvery).Equal(now.Add(-gap).Truncate(saveEvery))
		lent := s.core.ad.Lends.Amount().CPUs
		busy := float64(lent-s.core.free.CPUs) / float64(max(1, lent))
		s.pressure.Observe(busy*usable, gap)
		if s.shown == nil || now.Sub(s.shownAt) > appraiseEvery {
			r, hundredths := g.Record, func(x float64) float64 { return math.Round(100*x) / 100 }
			s.shown, s.shownAt = &wire.Record{Success: hundredths(r.Success), Availability: hundredths(r.Availability)}, now
			if r.Response > 0.005 {
				s.shown.Response = hundredths(math.Exp2(math.Round(2*math.Log2(r.Response)) / 2))
			}
		}
		if ad.Record = proto.CloneOf(s.shown); ad.Tariff != nil {
			ad.Tariff.Surcharge = s.pressure.Surcharge
		}
	})
}
