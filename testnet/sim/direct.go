package sim

import (
	"slices"
	"time"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// seekTime is what a search for a gang's workers takes.
const seekTime = 100 * time.Millisecond

// seek stands in for the search for a gang's workers. It draws them from the nodes that are up, in any grid.
func (o *submitter) seek(seeks []*owner.Seek) {
	l := o.life
	for _, s := range seeks {
		l.after(seekTime, func() {
			var sites []owner.Site
			need := s.Needs.Resources
			for _, i := range l.random.Perm(len(l.machines)) {
				m := l.machines[i]
				if m.life == nil || m.life.session == nil || m.Guest || slices.Contains(s.Exclude, m.id) {
					continue
				}
				for room := m.life.lends(); room.Cpus >= need.Cpus && room.Memory >= need.Memory && len(sites) < s.Spec.Count(); {
					room.Cpus, room.Memory = room.Cpus-need.Cpus, room.Memory-need.Memory
					sites = append(sites, owner.Site{Contact: m.life.contact, Name: m.Name, Speed: m.Speed})
				}
			}
			o.do(func() { o.Found(l.now, s, sites, "too few nodes are up") })
		})
	}
}

func gangUp(spec *job.Spec, j scenario.Job) {
	if j.Gang {
		spec.Gang = &job.Gang{Parts: []job.Part{{Name: job.DefaultPart, Count: j.Tasks}}}
	}
}

// refuses asks the owner's grid for quotes, as a node does before it takes a job with a deadline, and reports whether they fall short.
func (l *life) refuses(index int, spec *job.Spec) bool {
	hub := l.hub()
	if spec.Deadline == 0 || hub == nil {
		return false
	}
	ask := &wire.Search{Needs: discovery.NeedsOf(spec), Owner: []byte(l.id), Outlook: true, Limit: owner.MaxQuoted}
	var sites []owner.Site
	for _, e := range hub.Answer(l.now, must(discovery.Compile(ask.Needs)), ask).Entries {
		m := l.byID[e.Card.Author()]
		sites = append(sites, owner.Site{Contact: &wire.Contact{Id: e.Card.Signer}, Speed: m.Speed, Record: &wire.Record{Success: 1, Availability: 1}, Outlook: e.Outlook})
	}
	quotes, _ := owner.Quotes(l.id, wall(l.now), spec, sites)
	if owner.Admit(spec, quotes) == nil {
		return false
	}
	l.ended, l.refused = l.ended+1, append(l.refused, index)
	return true
}
