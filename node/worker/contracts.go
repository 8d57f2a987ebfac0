package worker

import (
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/sched"
)

// quote tells an owner what the worker asks.
func (c *Core) quote(o *owner) {
	if c.ad.Tariff != nil && o.connected {
		o.reply().Tariff, o.reply().Cpus = c.ad.Tariff, c.ad.Lends.Cpus
	}
}

// sign takes the contract that an assignment may bring, and says why the batch cannot run under its job's, if it cannot.
// A price that was agreed stands for the job, however busy the worker gets, unless its volunteer raises the floor above it.
func (c *Core) sign(o *owner, b *Batch, offered *wire.Signed) string {
	j := b.Job
	if c.ad.Tariff == nil || j.key.owner == c.self {
		return ""
	}
	if offered != nil {
		j.contract = new(wire.Contract)
		by, err := offered.Open(j.contract)
		if k := j.contract; err != nil || by != j.key.owner || peer.ID(k.Owner) != by || peer.ID(k.Worker) != c.self || k.Job != j.key.id {
			j.contract = nil
		}
	}
	switch k := j.contract; {
	case k == nil:
		return "there is no contract for the job"
	case !(k.Price >= 0.999*sched.Tariff{Floor: c.ad.Tariff.Floor}.Price(k.Qos, 0, 0)):
		return "its price has risen"
	case b.firm && k.Qos == "" || (b.evicts || b.inside != nil) && k.Qos != job.Guaranteed:
		return "the contract is for a lower service level"
	case offered != nil:
		o.reply().Contracts = append(o.reply().Contracts, c.Key.Sign(k))
	}
	return ""
}

// Favour says how much larger a share each owner is to have, from 0 to 1.
func (c *Core) Favour(favours map[peer.ID]float64) {
	for id, favour := range favours {
		if math.Abs(favour-c.favours[id]) > 0.02 {
			c.favours, c.useDue, c.loadChanged = favours, 0, true
			return
		}
	}
}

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
