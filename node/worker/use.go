package worker

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

// useEvery is how often a load says what each owner has had.
const useEvery = 15 * time.Second

// use is the cores that an owner's tasks hold, and their fading mean at a moment. Fair shares rest on it, and since
// workers keep it, it outlives a super-peer.
type use struct {
	cores, mean float64
	at          time.Duration
}

func (u *use) advance(now time.Duration) {
	u.mean, u.at = u.cores+(u.mean-u.cores)*math.Exp(-float64(now-u.at)/float64(sched.UseMemory)), now
}

// charge counts an attempt in, with sign 1, or out, with -1.
func (c *Core) charge(now time.Duration, a *Attempt, sign float64) {
	u := c.uses[a.Batch.Job.key.owner]
	if u == nil {
		u = new(use)
		c.uses[a.Batch.Job.key.owner] = u
	}
	if sign > 0 {
		a.cores = a.Batch.Job.need.Cores(c.ad.Lends.Amount())
	}
	u.advance(now)
	u.cores += sign * a.cores
}

func (c *Core) recentUse(now time.Duration) (list []*wire.Use) {
	const least = 0.001
	maps.DeleteFunc(c.uses, func(_ peer.ID, u *use) bool {
		u.advance(now)
		return u.mean+u.cores < least
	})
	for id, favour := range c.favours {
		if favour > 0.01 && c.uses[id] == nil && len(c.uses) < wire.MaxUses {
			c.uses[id] = &use{at: now}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(c.uses)) {
		list = append(list, &wire.Use{Owner: []byte(id), Cores: c.uses[id].mean, Favour: c.favours[id]})
	}
	c.useDue = now + useEvery
	return list
}
