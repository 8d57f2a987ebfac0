package owner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

// reservation is resources that the owner has, or wants, on one worker for a time.
type reservation struct {
	*wire.Reservation
	// worker has it, or is being asked to; the candidates come next.
	worker     *worker
	candidates []Site
	// asked says that it has been on the worker's present link.
	asked, seeking bool
	// ticks counts those in which the worker has not confirmed it, or without one, those since the last search.
	ticks, searches int
	confirmed       bool
	refusals        []string
	// answer, if set, is waiting to hear of the first booking. If there is none, the reservation is dropped.
	answer func(refusal string)
	jobs   []*Job
}

func (c *Core) reservation(id string) *reservation {
	if at := slices.IndexFunc(c.reservations, func(r *reservation) bool { return r.Id == id }); at >= 0 {
		return c.reservations[at]
	}
	return nil
}

// Reserve looks for a worker to book a reservation, and calls answer once one has, or with the reason that none will.
// One that was stored is taken up again with no answer.
func (c *Core) Reserve(stored *wire.Reservation, answer func(refusal string)) {
	r := &reservation{Reservation: stored, answer: answer}
	if c.reservations = append(c.reservations, r); stored.With != nil {
		r.worker = c.want(stored.With)
	} else {
		c.rebook(r)
	}
	// After a restart the jobs are there first.
	for _, j := range slices.SortedFunc(maps.Values(c.jobs), func(a, b *Job) int { return cmp.Compare(a.queues[0].id, b.queues[0].id) }) {
		if j.Spec.Reservation == r.Id {
			c.enter(j)
		}
	}
}

// enter puts a job inside its reservation, if that still stands.
func (c *Core) enter(j *Job) {
	if r := c.reservation(j.Spec.Reservation); r != nil && j.inside == nil {
		j.inside, r.jobs, c.stale = r, append(r.jobs, j), true
		slices.SortStableFunc(r.jobs, func(a, b *Job) int { return cmp.Compare(b.Spec.Priority, a.Spec.Priority) })
	}
}

// Reservations lists those that have been booked at some time.
func (c *Core) Reservations() *wire.Reservations {
	all := new(wire.Reservations)
	for _, r := range c.reservations {
		if r.answer == nil {
			all.List = append(all.List, proto.CloneOf(r.Reservation))
		}
	}
	return all
}

// Release ends a reservation, and reports whether there was one. What is left of its jobs waits like any other work.
func (c *Core) Release(id string) bool {
	r := c.reservation(id)
	if r == nil {
		return false
	}
	c.reservations, c.effects.Reservations = slices.DeleteFunc(c.reservations, func(other *reservation) bool { return other == r }), true
	c.leave(r)
	for _, j := range r.jobs {
		if j.inside = nil; !j.ended {
			j.tell("reservation %s has ended, so the tasks that are left wait for any worker", id)
			for _, q := range j.queues {
				c.list(q)
			}
		}
	}
	return true
}

// leave takes a reservation off its worker. One that is not linked lists it when it is, and is told then.
func (c *Core) leave(r *reservation) {
	if w := r.worker; w != nil && w.linked {
		out := c.to(w)
		out.Release, out.Reserve = append(out.Release, r.Id), slices.DeleteFunc(out.Reserve, func(ask *wire.Reserve) bool { return ask.Id == r.Id })
	}
	r.worker, r.asked, r.confirmed, r.ticks = nil, false, false, 0
}

func (c *Core) announce(r *reservation, format string, args ...any) {
	r.Notice, c.effects.Reservations = fmt.Sprintf(format, args...), true
	for _, j := range r.jobs {
		j.tell("reservation %s: %s", r.Id, r.Notice)
	}
}

// passOver gives up on a reservation's worker.
func (c *Core) passOver(r *reservation, why string) {
	if r.With != nil {
		r.With = nil
		c.announce(r, "lost on %s, since %s; looking for another worker", r.Name, why)
	}
	r.refusals = append(r.refusals, r.Name+": "+why)
	c.leave(r)
	c.rebook(r)
}

// rebook turns to the next candidate, or looks for some.
func (c *Core) rebook(r *reservation) {
	const maxTold = 5
	for ; len(r.candidates) > 0 && r.worker == nil; r.candidates = r.candidates[1:] {
		r.worker, r.Name = c.wantSite(r.candidates[0]), r.candidates[0].Name
	}
	switch {
	case r.worker != nil || r.seeking:
	case r.searches == 0:
		c.seekWorker(r)
	case r.answer != nil:
		c.Release(r.Id)
		r.answer(strings.Join(r.refusals[:min(len(r.refusals), maxTold)], "; "))
	}
}

func (c *Core) seekWorker(r *reservation) {
	r.seeking, r.searches, r.refusals = true, r.searches+1, nil
	c.effects.Seek = append(c.effects.Seek, &Seek{Needs: r.Needs, found: func(sites []Site, why string) {
		if r.seeking, r.ticks = false, 0; c.reservation(r.Id) == r && r.worker == nil {
			if r.candidates = sites; len(sites) == 0 {
				r.refusals = []string{why}
			}
			c.rebook(r)
		}
	}})
}

// heldBy squares the reservations that a worker lists on a new link with the owner's.
func (c *Core) heldBy(w *worker, ids []string) {
	for _, id := range ids {
		if r := c.reservation(id); r != nil && r.worker == nil {
			r.worker, r.Name, r.ticks = w, w.name, 0
		} else if r == nil || r.worker != w {
			c.to(w).Release = append(c.to(w).Release, id)
		}
	}
	for _, r := range c.reservations {
		if r.worker == w {
			r.asked, r.confirmed = false, false
		}
	}
}

func (c *Core) reserved(from peer.ID, answer *wire.Reserved) {
	r := c.reservation(answer.Id)
	switch {
	case r == nil || r.worker == nil || r.worker.id != from:
		return
	case answer.Refusal != "":
		c.passOver(r, answer.Refusal[:min(len(answer.Refusal), wire.MaxReason)])
		return
	case r.With == nil && r.answer == nil:
		c.announce(r, "booked again, on %s", r.Name)
	case r.answer != nil:
		defer r.answer("")
	}
	r.With, r.confirmed, r.ticks, r.searches, r.candidates, r.answer, c.effects.Reservations = r.worker.contact, true, 0, 0, nil, nil, true
}

func (c *Core) tickReservations(now time.Duration) {
	const longestPause = 120 // ticks
	for _, r := range slices.Clone(c.reservations) {
		switch r.ticks++; {
		case c.wall(now).UnixNano() >= r.UntilUnixNano:
			if c.Release(r.Id); r.answer != nil {
				r.answer("its time has passed")
			}
		case r.worker == nil:
			if !r.seeking && r.ticks >= min(4*r.searches, longestPause) {
				c.seekWorker(r)
			}
		case r.worker.linked && r.confirmed:
			r.ticks, r.worker.ticks = 0, 0
		case r.ticks >= lostTicks:
			c.passOver(r, "it cannot be reached")
		}
	}
}

// fill asks for a reservation on a new link, and once it has begun keeps it supplied with its jobs' tasks.
func (c *Core) fill(now time.Duration, r *reservation) {
	w, wall := r.worker, c.wall(now)
	if w == nil || !w.linked {
		return
	}
	from := time.Unix(0, r.FromUnixNano).Sub(wall)
	if !r.asked {
		ask := &wire.Reserve{Id: r.Id, Needs: r.Needs, From: from.Seconds(), Until: time.Unix(0, r.UntilUnixNano).Sub(wall).Seconds()}
		r.asked, c.to(w).Reserve = true, append(c.to(w).Reserve, ask)
	}
	if r.jobs = slices.DeleteFunc(r.jobs, func(j *Job) bool { return j.ended }); !r.confirmed || from > 0 {
		return
	}
	var whole sched.Resources = r.Needs.Resources.Amount()
	// used is the share of the reservation that the tasks sent will fill for a while.
	used, perTask := 0.0, func(j *Job) float64 {
		return sched.Resources(j.terms.Needs.Resources.Amount()).Weight(whole, cmp.Or(j.expected(w), 1)+0.001) / float64(whole.CPUs)
	}
	for _, j := range r.jobs {
		used += float64(j.out) * perTask(j)
	}
	for _, j := range r.jobs {
		for _, q := range j.queues {
			count := min(q.waiting(), int((1+1e-9-used)/perTask(j)))
			if count > 0 && q.direct() && c.accepts(now, q, w) && c.admits(w, j) {
				as := &wire.Assignment{Reservation: r.Id, Seconds: j.expected(w)}
				c.send(w, j, j.terms, as, false, count, func() *task { return c.nextTask(w, offer{queue: q}) })
				used += float64(len(as.Tasks)) * perTask(j)
			}
		}
	}
}
