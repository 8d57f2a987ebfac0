package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/testnet/scenario"
	"github.com/peergrid/peergrid/trust"
)

// Gossip is a model: a report reaches all of a grid at once, by way of its super-peer, and is read when an opinion is needed.

const (
	repeatEvery = 2 * time.Minute
	maxSubjects = 1024
	// judgeEvery is how often a node thinks about its super-peer.
	judgeEvery = 5 * time.Second
)

// topic holds the last report of each node that has published in a grid.
type topic struct {
	reports []*report
	version int
}

type report struct {
	author   peer.ID
	evidence map[peer.ID]trust.Evidence
	version  int
}

// opinions is a node's book.
type opinions struct {
	life *life
	book *trust.Book[peer.ID]
	// told is what it last published; nil if there is news.
	told       map[peer.ID]trust.Evidence
	publishing *timer
	// read is the version of the topic that it has caught up with.
	topic *topic
	read  int
}

func (l *life) startOpinions() *opinions {
	if l.opinions == nil {
		o := &opinions{life: l, book: trust.NewBook(l.id)}
		for id, e := range l.evidence {
			o.book.Observe(id, e)
		}
		l.opinions, o.publishing = o, l.newTimer(o.publish)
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
			o.book.Hear(r.author, r.evidence)
		}
	}
	o.read = o.topic.version
}

func (o *opinions) rate(id peer.ID) trust.Opinion {
	o.catchUp()
	return o.book.Rate(id).Opinion
}

func (o *opinions) Trust(id peer.ID) float64 { return o.rate(id).Expected() }

func (o *opinions) Ratings() (list []*wire.Rating) {
	o.catchUp()
	ratings := o.book.Ratings()
	for _, id := range sortedKeys(ratings) {
		list = append(list, &wire.Rating{Node: []byte(id), Trust: ratings[id].Expected()})
	}
	return list
}

func (o *opinions) Observe(subject peer.ID, _ string, e trust.Evidence) {
	if subject != o.life.id {
		o.book.Observe(subject, e)
		o.told = nil
		o.publishing.by(o.life.now + o.book.ReportGap())
	}
}

func falsified(lies scenario.Lies, evidence map[peer.ID]trust.Evidence) map[peer.ID]trust.Evidence {
	report, told := new(wire.Report), maps.Clone(evidence)
	for id, e := range evidence {
		report.Evidence = append(report.Evidence, &wire.Evidence{Subject: []byte(id), Good: e.Good, Bad: e.Bad})
	}
	lies.Report(report)
	for _, e := range report.Evidence {
		told[peer.ID(e.Subject)] = trust.Evidence{Good: e.Good, Bad: e.Bad}
	}
	return told
}

func (o *opinions) publish() {
	l, news := o.life, o.told == nil
	if news {
		l.evidence = o.book.Own()
		if o.told = l.evidence; l.Lies.Opinions {
			o.told = falsified(l.Lies, l.evidence)
		}
	}
	if len(o.told) == 0 {
		return
	}
	o.publishing.set(l.now + repeatEvery)
	hub := l.hub()
	if hub == nil || len(hub.links) < 2 {
		return
	}
	l.countGossip(len(hub.links)-1, min(len(o.told), maxSubjects))
	topic := &hub.topic
	at := slices.IndexFunc(topic.reports, func(r *report) bool { return r.author == l.id })
	if at < 0 {
		at, topic.reports = len(topic.reports), append(topic.reports, nil)
	} else if !news {
		return
	}
	topic.version++
	topic.reports[at] = &report{l.id, o.told, topic.version}
	// Only bad news of the super-peer can make a member leave it.
	if o.told[hub.life.id].Bad+l.evidence[hub.life.id].Bad > 0 {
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
