package superpeer

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/sched"
	"github.com/peergrid/peergrid/trust"
)

const (
	// horizon, plus a few round trips, is how much work a worker is given ahead. More would spare the
	// super-peer little, and would commit tasks that another worker could have started sooner.
	horizon = 250 * time.Millisecond
	// taskOverhead is the least that a task holds a core for.
	taskOverhead = 0.0005
	// thrift is the share of a task's time that it is worth to run it one security level lower, so that nodes of a high
	// level are kept for work that needs them.
	thrift = 0.1
	// Assumed transfer speeds in bytes per second, within a grid and between grids.
	nearBandwidth, farBandwidth = 50e6, 10e6
)

// among tells the matches that are of the listed workers.
func (r *roster) among(ids [][]byte) func(discovery.Match) bool {
	listed := map[peer.ID]bool{}
	for _, id := range ids {
		if at, works := r.at[peer.ID(id)]; works {
			listed[r.workers[at].id] = true
		}
	}
	return func(m discovery.Match) bool { return listed[m.ID] }
}

// runSeconds is a task's run time at the given speed.
func (cl *class) runSeconds(speed float64) float64 {
	if seconds := sane(cl.Seconds, maxSeconds); seconds > 0 {
		return seconds/speed + taskOverhead
	}
	return sched.UnknownSeconds / speed
}

// cost is the time before the first task can start, and the time of each.
func (cl *class) cost(rtt time.Duration, bandwidth, speed float64, cached bool) (setup, each float64) {
	setup = rtt.Seconds()
	if !cached {
		setup += float64(max(0, cl.SharedBytes)) / bandwidth
	}
	return setup, float64(max(0, cl.TaskBytes))/bandwidth + cl.runSeconds(speed)
}

// The levels at which classes are served.
const (
	copies = iota
	bestEffort
	controlled
	guaranteed
	// promised is guaranteed work with a deadline. It is served in the order that it was admitted, as its quotes assumed.
	promised
)

func (cl *class) level() int {
	switch {
	case cl.Within > 0:
		return copies
	case cl.Needs.Qos == job.Guaranteed && cl.Wish != nil && cl.Wish.Due != nil:
		return promised
	case cl.Needs.Qos == job.Guaranteed:
		return guaranteed
	case cl.Needs.Qos == job.Controlled:
		return controlled
	}
	return bestEffort
}

// A class is starved once it has had nothing for as long as one of its tasks takes, within these bounds.
// It also gains a point of priority for each longestPatience.
const leastPatience, longestPatience = time.Second, 10 * time.Minute

// describe is a class as the scheduler takes it.
func (cl *class) describe(options []sched.Option) sched.Class {
	return sched.Class{
		Count: int(cl.Count), Need: cl.Needs.Resources.Amount(), Options: options, Guessed: !(cl.Seconds > 0), Within: cl.Within,
		Level: cl.level(), Firm: cl.level() > bestEffort, Priority: int(cl.Needs.Priority), Urgency: cl.Urgency,
	}
}

// weigh describes a member's class to the scheduler.
func (c *Core) weigh(now time.Duration, b *roster, cl *class) sched.Class {
	if l := cl.line; cl.weighedOn != b {
		if l.weighedOn != b || len(cl.Trust)+len(l.weighedFor.Trust) > 0 {
			l.matches, l.weighedFor = c.matches(cl.owner.id, cl), nil
		}
		if l.weighedFor == nil || !alike(l.weighedFor, cl.Class) {
			l.options, l.weighedFor, l.weighedOn = c.options(b, cl.owner.id, cl.owner.rtt, cl, l.matches), cl.Class, b
		}
		cl.options, cl.weighedOn = l.options, b
	}
	if cl.served == nil {
		cl.served = &now
	}
	weighed, waited := cl.describe(cl.options), now-*cl.served
	weighed.Count -= cl.held(now)
	if weighed.Level == promised {
		weighed.Priority, weighed.Urgency = 0, -float64(cl.Wish.SubmittedUnixNano)
		return weighed
	}
	weighed.Priority += int(waited / longestPatience)
	// The steps of a flow keep to the order of their critical path.
	overdue := waited > longestPatience || cl.Urgency == 0 && waited > leastPatience && waited.Seconds() > cl.runSeconds(1)
	weighed.Starved = cl.Starved && weighed.Guessed || overdue
	return weighed
}

// alike reports whether two classes of a line are sure to have the same options.
func alike(a, b *wire.Class) bool {
	plain := func(c *wire.Class) bool { return len(c.Avoid)+len(c.Cached)+len(c.Trust)+len(c.Paces) == 0 }
	return a == b || plain(a) && plain(b) && a.Seconds == b.Seconds && a.SharedBytes == b.SharedBytes && a.TaskBytes == b.TaskBytes
}

// matches finds the workers that qualify for a class.
func (c *Core) matches(owner peer.ID, cl *class) []discovery.Match {
	return slices.DeleteFunc(c.index.Matches(cl.query, discovery.Asker{Owner: owner, Trust: cl.Trust, Observed: cl.Observed}), c.listed().among(cl.Exclude))
}

// options says what a class would take on each of its matches. The owner is rtt away.
func (c *Core) options(b *roster, owner peer.ID, rtt time.Duration, cl *class, matches []discovery.Match) []sched.Option {
	avoided, cached := b.among(cl.Avoid), b.among(cl.Cached)
	if len(cl.Avoid) > 0 && slices.ContainsFunc(matches, func(m discovery.Match) bool { return !avoided(m) }) {
		matches = slices.DeleteFunc(slices.Clone(matches), avoided)
	}
	bandwidth, owners := nearBandwidth, c.index.Ad(owner).GetBandwidth()
	if c.members[owner] == nil {
		bandwidth = farBandwidth
	}
	paces := make(map[peer.ID]float64, len(cl.Paces))
	for _, p := range cl.Paces {
		paces[peer.ID(p.Worker)] = sane(p.Seconds, maxSeconds)
	}
	risks := make([]float64, len(b.uptimes))
	for i, uptime := range b.uptimes {
		risks[i] = sched.Risk(uptime.Seconds(), cl.runSeconds(b.speeds/float64(len(b.workers))))
	}
	options := make([]sched.Option, 0, len(matches))
	for _, m := range matches {
		at, speed := b.at[m.ID], m.Ad.Speed
		worker := b.workers[at]
		if measured := paces[m.ID]; measured > 0 && cl.Seconds > 0 {
			speed = max(sane(cl.Seconds, maxSeconds)/measured, 1e-6)
		}
		trip := rtt + worker.rtt
		o := sched.Option{Worker: at, Rank: m.Rank, Liking: m.Liking, Horizon: reach(trip)}
		o.Setup, o.Seconds = cl.cost(trip, linkSpeed(bandwidth, m.Ad.Bandwidth, owners), speed, cached(m))
		if m.ID == owner {
			o.Setup, o.Seconds = 0, cl.runSeconds(speed)
		}
		// However short tasks claim to be, a worker is booked for no more than its load could show.
		o.Seconds = max(o.Seconds, o.Horizon*float64(b.capacity[at].CPUs)/maxBooked)
		o.Risk = o.Seconds * risks[b.uptimeOf[at]]
		// What counts here is the level that the worker could have for a trusting owner.
		o.Risk -= thrift * o.Seconds * float64(trust.Top-trust.LevelOf(1, m.Ad.Sandbox, m.Ad.Guest))
		options = append(options, o)
	}
	return options
}

// linkSpeed is the lesser of the speeds measured at its two ends. An end that has none is taken to have the usual one.
func linkSpeed(usual float64, a, b int64) float64 {
	measured := func(speed int64) float64 { return cmp.Or(float64(max(0, speed)), usual) }
	return min(measured(a), measured(b))
}

// reach is the horizon, in seconds, of a worker that is a given round trip from the owner.
func reach(trip time.Duration) float64 { return (horizon + 4*trip).Seconds() }
