package worker

import (
	"math"

	"github.com/libp2p/go-libp2p/core/peer"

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
