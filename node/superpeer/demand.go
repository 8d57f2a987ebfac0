package superpeer

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/sched"
)

// maxUnseen is how many offers an owner may leave unread before it gets no more.
const maxUnseen = 1 << 15

const maxUrgency = 1e12

type class struct {
	*wire.Class
	query *discovery.Query
	owner *member
	line  *line
	*progress
	// options were worked out on a roster.
	options   []sched.Option
	weighedOn *roster
	// heard is when it was first planned.
	heard *time.Duration
}

// progress outlives the messages that update a class.
type progress struct {
	// arrival orders the classes of all owners by when they were first seen.
	arrival uint64
	// served is when it was last granted anything, or first planned.
	served *time.Duration
	offloading
}

// line is what an owner's classes share if they have the same needs and refuse the same workers.
// Without it, a thousand jobs of one task would cost a thousand times what one job of a thousand does.
type line struct {
	// options were worked out for a class and a roster.
	options    []sched.Option
	weighedFor *wire.Class
	weighedOn  *roster
	// matches are those of the same roster.
	matches []discovery.Match

	refusals map[*otherGrid]refusal
	sought   *time.Duration
}

type lineKey struct {
	query   *discovery.Query
	exclude string
}

type sentOffer struct {
	number, class uint64
	count         int64
}

func (c *Core) newClass(raw *wire.Class) *class {
	query, err := c.queries.Compile(raw.Needs)
	if err != nil || raw.Count <= 0 || !raw.Needs.GetResources().Valid() {
		return nil
	}
	raw.Count, raw.Urgency, raw.Within = min(raw.Count, 1<<30), sane(raw.Urgency, maxUrgency), sane(raw.Within, maxSeconds)
	return &class{Class: raw, query: query}
}

func (c *Core) setDemand(m *member, demand *wire.Demand) {
	m.unseen = slices.DeleteFunc(m.unseen, func(o sentOffer) bool { return o.number <= demand.OffersSeen })
	before, lines := make(map[uint64]*class, len(m.classes)), m.lines
	for _, old := range m.classes {
		before[old.Id] = old
	}
	m.classes, m.lines = nil, map[lineKey]*line{}
	unseen := map[uint64]int64{}
	for _, o := range m.unseen {
		unseen[o.class] += o.count
	}
	weight := 0
	for _, raw := range demand.Classes {
		if weight >= discovery.MaxDemand {
			break
		}
		if next := c.newClass(raw); next == nil {
			weight += discovery.Weight(raw.Needs, nil)
		} else {
			weight += discovery.Weight(raw.Needs, next.query)
			old := before[raw.Id]
			if old == nil {
				c.arrivals++
				old = &class{progress: &progress{arrival: c.arrivals}}
			}
			key := lineKey{next.query, string(bytes.Join(raw.Exclude, nil))}
			if next.line = cmp.Or(m.lines[key], lines[key]); next.line == nil {
				next.line = new(line)
			}
			next.owner, next.progress, m.lines[key] = m, old.progress, next.line
			if old.line == next.line && alike(old.Class, raw) {
				next.options, next.weighedOn = old.options, old.weighedOn
			}
			if count := unseen[raw.Id]; count > 0 {
				next.sent(count)
			}
			m.classes = append(m.classes, next)
		}
	}
	if len(demand.Declined) > 0 {
		declined := among(demand.Declined)
		for _, worker := range c.members {
			c.lapsed = append(c.lapsed, worker.unbook(func(p pending) bool { return p.asker == m.id && declined(p) })...)
		}
	}
}

// sent takes tasks that have been offered a worker off the class.
func (cl *class) sent(count int64) {
	if cl.Count, cl.Starved = cl.Count-count, false; cl.Wish != nil {
		cl.Wish.Out += count
	}
}

// waitingClasses lists those that have tasks, oldest first. In the order of the owners' ids, the last owner could wait for ever.
func (c *Core) waitingClasses() (classes []*class) {
	for _, m := range c.listed().members {
		for _, cl := range m.classes {
			if cl.Count > 0 && len(m.unseen) < maxUnseen {
				classes = append(classes, cl)
			}
		}
	}
	slices.SortFunc(classes, func(a, b *class) int { return cmp.Compare(a.arrival, b.arrival) })
	return classes
}

// waiting counts the members' tasks that have no allocation.
func (c *Core) waiting() (n int64) {
	for _, m := range c.listed().members {
		for _, cl := range m.classes {
			n += max(0, cl.Count)
		}
	}
	return n
}
