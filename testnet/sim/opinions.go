package sim

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	ledger "github.com/peergrid/peergrid/node/opinions"
	"github.com/peergrid/peergrid/testnet/scenario"
	"github.com/peergrid/peergrid/trust"
)

// Gossip is a model: a report reaches all of a grid at once, by way of its super-peer, and is read when an opinion is needed.

// judgeEvery is how often a node thinks about its super-peer.
const judgeEvery = 5 * time.Second

// topic holds the last report of each node that has published in a grid.
type topic struct {
	reports []*report
	version int
}

type report struct {
	author *machine
	*wire.Report
	version int
}

// opinions is a node's ledger.
type opinions struct {
	*ledger.Ledger
	life *life
	// told is what it last published; nil if there is news.
	told       *wire.Report
	publishing *timer
	// read is the version of the topic that it has caught up with.
	topic *topic
	read  int
}

func (l *life) startOpinions() *opinions {
	if l.opinions == nil {
		o := &opinions{life: l, Ledger: newLedger(l.id, l.plan, l.random, func(id peer.ID) bool { return l.byID[id].Guest })}
		o.Restore(l.book)
		l.opinions, o.publishing = o, l.newTimer(o.publish)
		gap := ledger.UrgentGap
		o.Changed = func(urgent bool) {
			if o.told != nil {
				gap = trust.ReportGap(len(o.told.Evidence))
			}
			if o.told = nil; urgent {
				o.publishing.by(l.now + ledger.UrgentGap)
				l.after(ledger.UrgentGap, func() { l.renewCheats(o) })
			}
			o.publishing.by(l.now + gap)
		}
	}
	return l.opinions
}

// hub is the term of the node's super-peer, if the node can reach that.
func (l *life) hub() *term {
	if l.session == nil || l.session.link.doubt != nil {
		return nil
	}
	return l.session.link.peer.life.term
}

func (o *opinions) joined() {
	if o != nil {
		o.publishing.by(o.life.now)
	}
}

func (o *opinions) catchUp() {
	if o == nil {
		return
	}
	if hub := o.life.hub(); hub != nil && o.topic != &hub.topic {
		o.topic, o.read = &hub.topic, 0
	}
	if o.topic == nil || o.topic.version == o.read {
		return
	}
	for _, r := range o.topic.reports {
		if r.version > o.read {
			o.Hear(r.author.id, r.author.Guest, r.Report)
		}
	}
	o.read = o.topic.version
}

func (o *opinions) Rate(id peer.ID) trust.Rating {
	o.catchUp()
	return o.Ledger.Rate(id)
}

func (o *opinions) Trust(id peer.ID) float64 {
	o.catchUp()
	return o.TrustAs(id, o.life.byID[id].Guest)
}

func (o *opinions) Ratings() []*wire.Rating {
	o.catchUp()
	return o.Ledger.Ratings()
}

func (o *opinions) publish() {
	l, news := o.life, o.told == nil
	if news {
		l.book, o.told = o.Save(), o.Report()
		if l.Lies.Report(o.told); l.Lies.Invents() {
			o.told = invent(l.Lies, l.plan, func(node int) peer.ID { return l.machines[node].id })
		}
	}
	if len(o.told.Evidence) == 0 {
		return
	}
	o.publishing.set(l.now + ledger.RepeatEvery)
	hub := l.hub()
	if hub == nil || len(hub.links) < 2 {
		return
	}
	l.countGossip(len(hub.links)-1, len(o.told.Evidence))
	topic := &hub.topic
	at := slices.IndexFunc(topic.reports, func(r *report) bool { return r.author == l.machine })
	if at < 0 {
		at, topic.reports = len(topic.reports), append(topic.reports, nil)
	} else if !news {
		return
	}
	topic.version++
	topic.reports[at] = &report{l.machine, o.told, topic.version}
	// Only bad news of the super-peer can make a member leave it.
	if slices.ContainsFunc(o.told.Evidence, func(e *wire.Evidence) bool { return peer.ID(e.Subject) == hub.life.id && e.Bad+e.Misled > 0 }) {
		for _, id := range sortedKeys(hub.links) {
			member := hub.links[id].peer.life
			member.after(l.jitter(judgeEvery), member.judgeSuper)
		}
	}
}

// Trust is sampled from this many owners, about this many nodes of each group, and thinned to this many moments.
const maxJudges, maxJudged, maxMoments = 16, 64, 120

// trustLog follows the owners' trust in each group of machines.
type trustLog struct {
	judges  []*machine
	groups  map[string][]*machine
	every   time.Duration
	moments [][]scenario.TrustSample
}

func (w *world) startTrustLog() {
	w.trust = trustLog{groups: map[string][]*machine{}, every: time.Second}
	for _, j := range w.plan.Jobs {
		if m := w.machines[j.Owner]; len(w.trust.judges) < maxJudges && !m.Lies.Opinions && !slices.Contains(w.trust.judges, m) {
			w.trust.judges = append(w.trust.judges, m)
		}
	}
	for _, m := range w.machines {
		if m.CPUs > 0 && len(w.trust.groups[m.Group]) < maxJudged {
			w.trust.groups[m.Group] = append(w.trust.groups[m.Group], m)
		}
	}
	w.sampleTrust()
}

func (w *world) sampleTrust() {
	log := &w.trust
	var moment []scenario.TrustSample
	for _, group := range sortedKeys(log.groups) {
		var sum, n float64
		for _, judge := range log.judges {
			for _, m := range log.groups[group] {
				if judge.life != nil && m != judge {
					sum, n = sum+judge.life.startOpinions().Trust(m.id), n+1
				}
			}
		}
		if n > 0 {
			moment = append(moment, scenario.TrustSample{At: (w.now - w.formed).Seconds(), Group: group, Trust: sum / n})
		}
	}
	if log.moments = append(log.moments, moment); len(log.moments) > maxMoments {
		for i := range maxMoments/2 + 1 {
			log.moments[i] = log.moments[2*i]
		}
		log.moments, log.every = log.moments[:maxMoments/2+1], 2*log.every
	}
	w.schedule(w.now+log.every, nil, w.sampleTrust)
}
