package owner

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
)

// The super-peer offers a slot the moment that it is free, to the tasks that it knows of. The task that follows the one
// which freed it has not been fed by then, so a flow's critical path would lose its slot at every step.

const (
	// longTask is how long a task runs before it is worth holding up an offer for its successor.
	longTask = 200 * time.Millisecond
	// justNow is how long a result, or the feeding of a task, is taken to be news to the super-peer.
	justNow = 100 * time.Millisecond
)

// feeder has the step of the last long task that each worker ended.
type feeder struct{ lastLong map[peer.ID]longEnd }

type longEnd struct {
	flow    string
	urgency float64
	at      time.Time
}

// noteLong takes a result of a step from a worker.
func (c *Core) noteLong(wall time.Time, from peer.ID, j *Job, result *wire.Result) {
	if last := c.lastLong[from]; result.WallNanos >= int64(longTask) && (j.Urgency > last.urgency || wall.Sub(last.at) > justNow) {
		put(&c.lastLong, from, longEnd{flowOf(j.Record.Id), j.Urgency, wall})
	}
}

// Overtaking finds a flow whose step is offered the worker of a more urgent one. Ended says that a long task of that
// one has just ended there. Otherwise one still runs, as far as the owner knows.
func (c *Core) Overtaking(wall time.Time, offers []*wire.Offer) (flow string, ended bool) {
	for _, o := range offers {
		q, w := c.queues[o.Class], c.workers[o.Worker.Peer()]
		if q == nil || w == nil || !q.job.held {
			continue
		}
		own := flowOf(q.job.Record.Id)
		if last := c.lastLong[w.id]; last.flow == own && last.urgency > q.job.Urgency && wall.Sub(last.at) < justNow {
			return own, true
		}
		for _, t := range w.tries {
			if t.job.Urgency > q.job.Urgency && !t.started.IsZero() && wall.Sub(t.started) >= longTask && flowOf(t.id.Job) == own {
				flow = own
			}
		}
	}
	return flow, false
}

// Redirect gives offers for a flow's steps to more urgent ones with the same needs, if these have only just been fed.
func (c *Core) Redirect(wall time.Time, offers []*wire.Offer) {
	for _, o := range offers {
		q := c.queues[o.Class]
		if q == nil || !q.job.held || q != q.job.queues[0] {
			continue
		}
		line := c.lines[q.job.line]
		for _, other := range line[:min(len(line), perLine)] {
			j := other.job
			if j.Urgency > q.job.Urgency && !j.ended && other == j.queues[0] && other.waiting() > 0 && wall.Sub(j.fedAt) < justNow &&
				flowOf(j.Record.Id) == flowOf(q.job.Record.Id) && !slices.ContainsFunc(offers, func(o *wire.Offer) bool { return o.Class == other.id }) {
				o.Class = other.id
				break
			}
		}
	}
}

// Overtaking is Core's.
func (s *Service) Overtaking(offers []*wire.Offer) (flow string, ended bool) {
	s.do(func() { flow, ended = s.core.Overtaking(time.Now(), offers) })
	return flow, ended
}

// Redirect is Core's.
func (s *Service) Redirect(offers []*wire.Offer) {
	s.do(func() { s.core.Redirect(time.Now(), offers) })
}
