package owner

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// Gangs and reservations span grids and outlast super-peers, so the owner deals with their workers directly.

// Seek is a search of the network for workers. Call Found with the answer.
type Seek struct {
	Needs *wire.Needs
	// Spec, for a gang, is the job to find a site for each task of, in order. Otherwise any that match are wanted, best first.
	Spec    *job.Spec
	Exclude []peer.ID
	// Outlook asks when each could start tasks.
	Outlook bool

	found func([]Site, string)
}

// Site is a worker that a search has found.
type Site struct {
	Contact *wire.Contact
	Name    string
	Speed   float64
	// The rest is for quotes.
	Tariff  *wire.Tariff
	Record  *wire.Record
	Outlook *wire.Outlook
}

// SiteOf is a node in the answer to a search.
func SiteOf(l discovery.Listing) Site {
	return Site{l.Card.Contact, l.Ad.Name, l.Ad.Speed, l.Ad.Tariff, l.Record(), l.Entry.Outlook}
}

// Found takes the answer to a search. If it has no sites, it says why.
func (c *Core) Found(now time.Duration, s *Seek, sites []Site, why string) {
	c.advance(now)
	s.found(sites, why)
}

// wantSite is want for a worker of which more is known.
func (c *Core) wantSite(s Site) *worker {
	w := c.want(s.Contact)
	if w != nil && w.name == "" {
		w.name = clipName(s.Name)
	}
	if w != nil && s.Speed >= 0.01 && s.Speed <= 100 {
		w.speed, c.fastest = s.Speed, max(c.fastest, s.Speed)
	}
	return w
}

// direct reports whether a queue's tasks go to their workers with no allocation.
func (q *queue) direct() bool {
	return (q.job.gang != nil || q.job.inside != nil) && q.kind == queueKind{}
}

// accepts reports whether the owner will have a queue's tasks run on a worker that no super-peer has offered.
func (c *Core) accepts(now time.Duration, q *queue, w *worker) bool {
	return !slices.Contains(q.job.barred(now), w.id) && (!q.job.terms.Needs.OnOwner || w.id == c.self) && c.approves(q, &wire.Offer{Worker: w.contact, Name: w.name, Speed: w.speed})
}

// dispatch sends what can now be sent directly.
func (c *Core) dispatch(now time.Duration) {
	for _, r := range c.reservations {
		c.fill(now, r)
	}
	c.advanceGangs(now)
}
