package trust

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Aspect is what an opinion is about.
type Aspect int

// The aspects. Evidence of one says nothing of another, so that serving well buys no voice.
const (
	// Honesty is whether its results are right.
	Honesty Aspect = iota
	// Reliability is whether it runs the tasks that others can.
	Reliability
	// Leading is whether its allocations, as a super-peer, keep to the demand.
	Leading
	// Advice is whether its reports agree with what this node finds. It is worked out, and never reported.
	Advice
)

func (a Aspect) String() string { return [...]string{"honesty", "reliability", "leading", "advice"}[a] }

const (
	// memory caps the evidence about a node, so that recent outcomes can outweigh a long past.
	memory = 1000
	// HalfLife is how fast evidence ages.
	HalfLife = 7 * 24 * time.Hour
	// lie is the weight of a forged result. It shuts a node out for two half-lives.
	lie = 8
	// maxRecords bounds the nodes that a book has evidence of.
	maxRecords = 4096
)

// Record is first-hand evidence of a node, by aspect.
type Record struct {
	Guest    bool
	Evidence [Advice]Evidence
}

// Weight is how much the record says.
func (r Record) Weight() (w float64) {
	for _, e := range r.Evidence {
		w += e.Good + memory*e.Bad
	}
	return w
}

func (r Record) caught() bool { return shutsOut(r.Evidence[Honesty]) }

func shutsOut(honesty Evidence) bool { return honesty.Bad > honesty.Good+priorWeight }

// Ruling is the user's own word on a node, which goes before all evidence.
type Ruling int

// The rulings.
const (
	Unruled Ruling = iota
	Pinned
	Blocked
)

// Book is one node's evidence and the advice that it has heard. ID identifies nodes.
type Book[ID cmp.Ordered] struct {
	self    ID
	own     map[ID]Record
	rulings map[ID]Ruling
	// advisers is in order of their last report, so that sums are the same from run to run.
	advisers []*adviser[ID]
	// hearsay is the advice as far as it has been weighed, and nil after a change. Whole says that no subject is missing.
	hearsay map[ID]hearsay
	whole   bool
	// Alarm is how often checks have caught cheats of late.
	Alarm Alarm
}

// NewBook starts a book with no evidence.
func NewBook[ID cmp.Ordered](self ID) *Book[ID] {
	return &Book[ID]{self: self, own: map[ID]Record{}, rulings: map[ID]Ruling{}}
}

// Put replaces the record of a node.
func (b *Book[ID]) Put(subject ID, r Record) {
	old, known := b.own[subject]
	if subject == b.self {
		return
	}
	if !known && len(b.own) >= maxRecords {
		// Anyone can make more guests, so they go first.
		ids := slices.SortedFunc(maps.Keys(b.own), func(x, y ID) int {
			return cmp.Or(cmp.Compare(keep(b.own[x]), keep(b.own[y])), cmp.Compare(x, y))
		})
		for _, id := range ids[:maxRecords/8] {
			delete(b.own, id)
		}
		for _, a := range b.advisers {
			b.recount(a)
		}
	}
	b.own[subject] = r
	was, is := old.findings(), r.findings()
	if known && was == is && old.Guest == r.Guest && old.caught() == r.caught() {
		return
	}
	b.hearsay = nil
	for _, a := range b.advisers {
		if told, ok := a.report[subject]; ok {
			a.count(told, was, -1)
			a.count(told, is, 1)
		}
	}
}

// keep orders records by what it would cost to lose them. A cheat that is forgotten is only a newcomer.
func keep(r Record) float64 {
	if !r.Guest {
		return 2 * memory
	}
	return r.Evidence[Honesty].Good + min(1, r.Evidence[Honesty].Bad)
}

// Meet notes what a node's certificate says.
func (b *Book[ID]) Meet(subject ID, guest bool) {
	r := b.own[subject]
	r.Guest = guest
	b.Put(subject, r)
}

// Observe records first-hand evidence.
func (b *Book[ID]) Observe(subject ID, a Aspect, e Evidence) {
	r := b.own[subject]
	r.Evidence[a] = r.Evidence[a].Plus(e).atMost(memory)
	b.Put(subject, r)
}

// Convict records a forged result. It costs the node all its credit, or it could save up for a lie.
func (b *Book[ID]) Convict(subject ID) {
	r := b.own[subject]
	r.Evidence[Honesty] = Evidence{Bad: r.Evidence[Honesty].Bad + lie}
	b.Put(subject, r)
}

// Pardon withdraws the evidence of forgery against a node.
func (b *Book[ID]) Pardon(subject ID) {
	if r, ok := b.own[subject]; ok {
		r.Evidence[Honesty].Bad = 0
		b.Put(subject, r)
	}
}

// Age lets time pass.
func (b *Book[ID]) Age(d time.Duration) {
	halfLives := max(0, d.Hours()/HalfLife.Hours())
	age := func(records map[ID]Record) {
		for id, r := range records {
			for a, e := range r.Evidence {
				r.Evidence[a] = e.Aged(halfLives)
			}
			records[id] = r
		}
	}
	age(b.own)
	for _, a := range b.advisers {
		age(a.report)
		b.recount(a)
	}
	b.hearsay = nil
}

// Rule sets the user's word on a node.
func (b *Book[ID]) Rule(subject ID, r Ruling) {
	if b.rulings[subject], b.hearsay = r, nil; r == Unruled {
		delete(b.rulings, subject)
	}
}

// Rulings lists the nodes that are pinned or blocked.
func (b *Book[ID]) Rulings() map[ID]Ruling { return maps.Clone(b.rulings) }

// Own is the first-hand evidence, which is all that a node may report: hearsay would count twice.
func (b *Book[ID]) Own() map[ID]Record { return maps.Clone(b.own) }

// ReportGap is how long news waits after a report on so many nodes. All of a grid hears every report in full, so a long one is rarer.
func ReportGap(subjects int) time.Duration {
	return min(max(time.Duration(subjects)*250*time.Millisecond, time.Second), 2*time.Minute)
}

// Rating is all that a book makes of a node.
type Rating struct {
	// Record is the first-hand evidence, and Advised what advice adds.
	Record
	Advised  [Advice]Evidence
	Advisers int
	Ruling   Ruling
}

// Rate gathers what is known of a node. A node is sure of itself.
func (b *Book[ID]) Rate(subject ID) Rating {
	own, met := b.own[subject]
	r := Rating{Record: own, Ruling: b.rulings[subject]}
	if subject == b.self {
		r.Ruling = Pinned
	} else if h := b.heard(subject); h.advisers > 0 {
		if r.Advised, r.Advisers = h.evidence, h.advisers; !met {
			r.Guest = h.guest
		}
	}
	return r
}

// Known lists this node and every node of which anything is known, in order.
func (b *Book[ID]) Known() []ID {
	ids := slices.AppendSeq(slices.AppendSeq(append(b.advised(), b.self), maps.Keys(b.own)), maps.Keys(b.rulings))
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (r Rating) sum(a Aspect) Evidence { return r.Evidence[a].Plus(r.Advised[a]) }

// Opinion fuses first-hand evidence with advice. A member is taken to be honest, and a guest has to show it.
func (r Rating) Opinion(a Aspect) Opinion {
	rate := BaseRate
	if a == Honesty {
		rate = Unknown(r.Guest) / BaseRate
	}
	switch r.Ruling {
	case Pinned:
		return Opinion{Belief: 1, BaseRate: rate}
	case Blocked:
		return Opinion{Disbelief: 1, BaseRate: rate}
	}
	return r.sum(a).Opinion(rate)
}

// Trust is the chance that the node runs a task, and that the result is right.
func (r Rating) Trust() float64 {
	return r.Opinion(Honesty).Expected() * r.Opinion(Reliability).Expected()
}

// Caught reports whether this node has itself found the other forging results. No praise makes up for that.
func (r Rating) Caught() bool { return r.Ruling == Unruled && r.caught() }

// Refused reports whether the node is to get no tasks.
func (r Rating) Refused() bool {
	return r.Ruling == Blocked || r.Caught() || r.Ruling == Unruled && r.Guest && shutsOut(r.sum(Honesty))
}

// Misleads reports whether the node is to be left, if it is the super-peer.
func (r Rating) Misleads() bool {
	const most = 0.7
	return r.Opinion(Leading).Disbelief > most || r.Ruling == Unruled && r.Evidence[Reliability].Opinion(0).Disbelief > most
}
