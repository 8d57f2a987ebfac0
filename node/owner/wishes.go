package owner

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/sched"
)

const (
	// A guarantee allows for tasks that take a twentieth longer than their estimate, and a second more.
	guaranteeShare, guaranteeSlack = 1.05, 1.0
	// chooseTicks is how often a job that is picky about its workers looks at the network again while its tasks wait.
	chooseTicks = 20
	// MaxQuoted bounds the workers that a quote rests on.
	MaxQuoted = 1024
)

// Quote is how a job would fare at one service level.
type Quote struct {
	Level string
	sched.Outlook
	// Met says that it is within the job's deadline and budget. Otherwise it is the nearest offer.
	Met bool
	// Guessed says that nothing is known of the tasks' run time, so that the figures only compare.
	Guessed bool
}

func (j *Job) deadline() time.Time {
	return time.Unix(0, j.Record.SubmittedUnixNano).Add(time.Duration(j.Spec.Deadline))
}

// wish is what the job wants at a date. A deadline that has passed no longer counts.
func (j *Job) wish(wall time.Time) sched.Wish {
	utility, _ := job.ParseUtility(j.Spec.Optimize) // The spec has been validated.
	w := sched.Wish{Utility: utility, Deadline: math.Inf(1), Budget: math.Inf(1)}
	if due := j.deadline().Sub(wall).Seconds(); j.Spec.Deadline > 0 && due > 0 {
		w.Deadline = due
	}
	if j.Spec.Budget != nil {
		w.Budget = float64(j.left()) / nanocredits
	}
	return w
}

// quote works out how a number of the job's tasks would fare on some of the sites, of which there must be one.
func (j *Job) quote(self peer.ID, wall time.Time, sites []Site, level string, tasks int) Quote {
	q, wish, qos := Quote{Level: level, Guessed: j.seconds == 0}, j.wish(wall), strings.TrimPrefix(level, job.BestEffort)
	atHome := slices.ContainsFunc(sites, func(s Site) bool { return s.Outlook.Home })
	var vendors []sched.Vendor
	var from []int
	for i, s := range sites {
		o, id := s.Outlook, s.Contact.Peer()
		run := cmp.Or(j.seconds, sched.UnknownSeconds) * math.Exp(j.lag(id)) / s.Speed
		v := sched.Vendor{Ready: slices.Clone(o.Ready), Seconds: run + 0.001, Success: s.Record.Success, Availability: s.Record.Availability}
		if id != self {
			v.Cost = charge(j.priceOn(id, s.Tariff, qos, 0, run), j.cpusOf(0)*run) / nanocredits
		}
		// Another grid gives only what its own members leave.
		wait := o.FirmBacklog + o.Backlog
		switch {
		case level == job.Guaranteed && o.Home:
			v.Ready, v.Seconds, wait = slices.Clone(o.FirmReady), guaranteeShare*v.Seconds, guaranteeSlack
		case level == job.Guaranteed && atHome:
			continue
		case level == job.Controlled && o.Home:
			wait = o.FirmBacklog
		case o.Home:
			// It shares with its rivals for as long as either has tasks.
			wait = o.FirmBacklog + min(o.Backlog, float64(o.Rivals)*run*float64(tasks)/float64(len(sites)*len(o.Ready)))
		}
		for slot := range v.Ready {
			v.Ready[slot] += wait + s.Record.Response
		}
		vendors, from = append(vendors, v), append(from, i)
	}
	if q.Guessed {
		// Only what is free is sure to fit a budget of nothing.
		if wish.Deadline = math.Inf(1); wish.Budget > 0 {
			wish.Budget = math.Inf(1)
		}
	}
	q.Outlook = wish.Choose(vendors, tasks)
	q.Met, q.Vendors = wish.Meets(q.Outlook), slices.Clone(q.Vendors)
	for i, vendor := range q.Vendors {
		q.Vendors[i] = from[vendor]
	}
	return q
}

// quotable drops the sites of which a super-peer has said nothing that makes sense.
func quotable(sites []Site) []Site {
	sound := func(times ...float64) bool {
		return len(times) > 0 && !slices.ContainsFunc(times, func(t float64) bool { return !(t >= 0 && t < 1e12) })
	}
	return slices.DeleteFunc(slices.Clone(sites), func(s Site) bool {
		o := s.Outlook
		return o == nil || o.Rivals < 0 || !sound(o.Ready...) || !sound(o.FirmReady...) || !sound(o.Backlog, o.FirmBacklog)
	})
}

// Quotes says how a job that is submitted now would fare at each service level, best effort first. There are none if no site is.
func Quotes(self peer.ID, wall time.Time, spec *job.Spec, sites []Site) (quotes []Quote, among []Site) {
	j := &Job{Record: &wire.JobRecord{SubmittedUnixNano: wall.UnixNano()}, Spec: spec, pace: pace{seconds: time.Duration(spec.Estimate).Seconds()}}
	if among = quotable(sites); len(among) > 0 {
		for _, level := range []string{job.BestEffort, job.Controlled, job.Guaranteed} {
			quotes = append(quotes, j.quote(self, wall, among, level, spec.Count()))
		}
	}
	return quotes, among
}

// Admit refuses a job whose deadline or budget its quotes do not meet, and names the nearest offer.
func Admit(spec *job.Spec, quotes []Quote) error {
	level := cmp.Or(spec.QoS, job.BestEffort)
	at := slices.IndexFunc(quotes, func(q Quote) bool { return q.Level == level })
	switch {
	case level == job.Guaranteed && spec.Deadline > 0 && spec.Estimate == 0:
		return &BadJobError{errors.New("a deadline can be guaranteed only with --estimate, the time that one task takes")}
	case at < 0 && spec.Deadline > 0:
		return errors.New("the deadline cannot be met, since no node that is up can run the job")
	case at < 0 || quotes[at].Met:
		return nil
	}
	offer := func(q Quote) string {
		if q.Guessed {
			return "for nothing, since no node that fits lends for free"
		}
		finish := time.Duration(q.Finish * float64(time.Second))
		return fmt.Sprintf("in %s for %.4g credits", job.Duration(finish.Truncate(time.Second)+time.Second), q.Cost)
	}
	q, missed := quotes[at], "deadline"
	if q.Guessed {
		return errors.New("the job cannot be run " + offer(q))
	}
	if spec.Budget != nil && q.Cost > *spec.Budget {
		missed = "budget"
	}
	text := fmt.Sprintf("the %s cannot be met: the nearest offer is to finish %s", missed, offer(q))
	if other := slices.IndexFunc(quotes, func(q Quote) bool { return q.Met }); other >= 0 {
		text += fmt.Sprintf(", or with --qos %s %s", quotes[other].Level, offer(quotes[other]))
	}
	return errors.New(text)
}

// choice is the workers that a job with wishes passes over.
type choice struct {
	// picky says that it may pass any over, and chosen that it has looked.
	picky, chosen, choosing, late bool
	chooseIn                      int
	passed                        []peer.ID
	// dearest is the most that one of the others costs for a task of a second at speed 1.
	dearest float64
}

func (j *Job) wishful() bool { return j.Spec.Wishes != job.Wishes{} }

// startWishes takes up a job that is being added.
func (c *Core) startWishes(j *Job) {
	if j.wishful() {
		j.picky = (j.wish(time.Time{}).Picky() || j.Spec.Budget != nil) && j.gang == nil
		c.wishful = append(c.wishful, j)
		c.shop(j)
	}
}

// shop asks the network what the job's waiting tasks would cost where.
func (c *Core) shop(j *Job) {
	if !j.picky || j.choosing {
		return
	}
	j.choosing, j.chooseIn = true, chooseTicks
	c.effects.Seek = append(c.effects.Seek, &Seek{Needs: j.terms.Needs, Outlook: true, found: func(sites []Site, _ string) {
		j.choosing, j.chosen, j.passed, j.dearest = false, true, nil, math.Inf(1)
		gone := c.shutOut(c.lastNow)
		sites = slices.DeleteFunc(quotable(sites), func(s Site) bool { return slices.Contains(gone, s.Contact.Peer()) })
		if waiting := int(j.Record.Tasks-j.Record.Done-j.Record.Failed) - j.out; len(sites) > 0 {
			q := j.quote(c.self, c.wall(c.lastNow), sites, cmp.Or(j.Spec.QoS, job.BestEffort), max(1, waiting))
			j.dearest = 0
			for i, s := range sites {
				if id := s.Contact.Peer(); !slices.Contains(q.Vendors, i) {
					j.passed = append(j.passed, id)
				} else if id != c.self {
					j.dearest = max(j.dearest, j.priceOn(id, s.Tariff, j.terms.Needs.Qos, 0, j.seconds/s.Speed)/s.Speed)
				}
			}
		}
		for _, q := range j.queues {
			if !j.ended {
				c.list(q)
			}
		}
	}})
}

// passesOver reports whether a worker asks clearly more than any that the job has chosen, as one that has just come may.
// It is then left out until the job has looked again.
func (j *Job) passesOver(w *worker, price float64) bool {
	if !j.picky || j.inside != nil || price/w.speed <= 2*j.dearest {
		return false
	}
	j.passed, j.chooseIn = append(j.passed, w.id), 0
	return true
}

// tickWishes stops the jobs whose budgets run out, and has the picky ones look again.
func (c *Core) tickWishes(now time.Duration) {
	c.wishful = slices.DeleteFunc(c.wishful, func(j *Job) bool { return j.ended })
	for _, j := range c.wishful {
		if j.Spec.Deadline > 0 && !j.late && c.wall(now).After(j.deadline()) {
			j.late, c.stale = true, true
			j.tell("the deadline has passed; the job goes on")
		}
		if j.chooseIn--; j.Record.Done+j.Record.Failed < j.Record.Tasks && c.broke(j, true) {
			c.stopBroke(c.wall(now), j)
		} else if j.chooseIn <= 0 && slices.ContainsFunc(j.queues, func(q *queue) bool { return q.waiting() > 0 }) {
			c.shop(j)
		}
	}
}

// describeWish says in a class what its job competes by, and which workers it passes over.
func (c *Core) describeWish(now time.Duration, q *queue, class *wire.Class) {
	j := q.job
	if !j.wishful() {
		return
	}
	wish := j.wish(c.wall(now))
	class.Wish = &wire.Wish{Optimize: j.Spec.Optimize, Value: j.Spec.Value, Out: int64(j.out), AnyLevel: j.Spec.QoS == "" && j.Spec.Deadline > 0, SubmittedUnixNano: j.Record.SubmittedUnixNano}
	if j.Spec.Deadline > 0 {
		class.Wish.Due = new(j.deadline().Sub(c.wall(now)).Seconds())
	}
	if j.Spec.Budget != nil {
		class.Wish.Budget = &wish.Budget
	}
	// A check needs another worker than the first run had, whatever that costs.
	if q.kind == (queueKind{}) {
		class.Exclude = append(class.Exclude, wire.RawIDs(j.passed)...)
	}
}

func (c *Core) stopBroke(wall time.Time, j *Job) {
	c.stop(wall, j, "its budget of %g credits is spent; `peergrid retry --budget` raises it", *j.Spec.Budget)
}

// wishesRest reports whether no job's wishes need the ticks, other than to tell that a deadline has passed.
func (c *Core) wishesRest() bool {
	return !slices.ContainsFunc(c.wishful, func(j *Job) bool { return j.picky || j.Spec.Budget != nil })
}
