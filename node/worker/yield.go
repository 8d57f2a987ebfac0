package worker

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

// When the volunteer wants the machine back, tasks are frozen at once, in case that is brief. They are sent
// elsewhere when they have been frozen for as long as their work would take to redo, within these bounds.
const leastFrozen, mostFrozen = 10 * time.Second, 10 * time.Minute

func (c *Core) refusal(j *Job) string { return j.query.Refusal(c.self, j.key.owner, c.ad) }

// newestFirst lists the running attempts.
func (c *Core) newestFirst() []*Attempt {
	return slices.SortedFunc(maps.Keys(c.running), func(a, b *Attempt) int {
		return cmp.Or(cmp.Compare(b.since, a.since), cmp.Compare(b.ID.Job, a.ID.Job), cmp.Compare(b.ID.Task, a.ID.Task), cmp.Compare(b.ID.Number, a.ID.Number))
	})
}

// SetAd changes what the worker lends and to whom. What no longer may run is given back, frozen or evicted.
func (c *Core) SetAd(now time.Duration, ad *wire.Ad) {
	c.free, c.ad, c.loadChanged = c.free.Minus(c.ad.Lends.Amount()).Plus(ad.Lends.Amount()), ad, true
	c.reviewCalendar(now)
	for _, o := range c.owners {
		c.quote(o)
	}
	for _, b := range c.queue {
		if why := cmp.Or(c.refusal(b.Job), b.Job.query.Unmet(ad)); why != "" {
			c.giveBack(now, b, wire.Outcome_OUTCOME_RETURNED, why)
		}
	}
	for _, j := range c.jobs {
		if refused := c.mustStop(j); refused && j.frozen == 0 {
			j.frozen, c.effects.Freeze = now, append(c.effects.Freeze, j)
		} else if !refused && j.frozen != 0 {
			j.frozen, c.effects.Thaw = 0, append(c.effects.Thaw, j)
		}
	}
	// A running task may itself be what has taken the free space.
	unchanged := proto.CloneOf(ad)
	unchanged.FreeDisk = nil
	var room sched.Resources = ad.Lends.Amount()
	for _, a := range slices.Backward(c.newestFirst()) {
		if j := a.Batch.Job; j.need.Fits(room) && j.query.Unmet(unchanged) == "" {
			room = room.Minus(j.need)
		} else {
			c.evict(a, "its volunteer no longer lends what the task needs")
		}
	}
}

func (c *Core) evict(a *Attempt, why string) {
	if a.evicted == "" {
		a.evicted, c.effects.Evict = why, append(c.effects.Evict, a)
	}
}

// evictFrozen evicts a job's tasks together, since they can only be thawed together to save their state.
func (c *Core) evictFrozen(now time.Duration) {
	due := map[*Job]bool{}
	// The oldest comes last, and decides.
	for _, a := range c.newestFirst() {
		j, redo := a.Batch.Job, a.Batch.Job.frozen-a.since
		if j.Terms.Checkpoint != "" {
			redo = 0
		}
		due[j] = j.frozen != 0 && now-j.frozen > min(max(redo, leastFrozen), mostFrozen)
	}
	for a := range c.running {
		if due[a.Batch.Job] {
			c.evict(a, c.refusal(a.Batch.Job))
		}
	}
}

// Withdraw gives back all that is queued, and evicts all that runs.
func (c *Core) Withdraw(now time.Duration) {
	const why = "it is shutting down"
	for _, b := range c.queue {
		c.giveBack(now, b, wire.Outcome_OUTCOME_RETURNED, why)
	}
	for _, a := range c.newestFirst() {
		c.evict(a, why)
	}
}

// Work is one job's running tasks.
type Work struct {
	Owner          peer.ID
	OwnerName, Job string
	Tasks          int
	Frozen         bool
}

// Work lists whose tasks run here.
func (c *Core) Work() (work []Work) {
	at := map[*Job]int{}
	for _, a := range slices.Backward(c.newestFirst()) {
		j := a.Batch.Job
		if _, ok := at[j]; !ok {
			at[j], work = len(work), append(work, Work{j.key.owner, a.owner.name, j.key.id, 0, j.frozen != 0})
		}
		work[at[j]].Tasks++
	}
	return work
}

// mustStop reports whether a job's running tasks may not go on. Draining alone lets them.
func (c *Core) mustStop(j *Job) bool {
	ad := c.ad
	if ad.Draining {
		ad = proto.CloneOf(ad)
		ad.Draining = false
	}
	return j.query.Refusal(c.self, j.key.owner, ad) != ""
}
