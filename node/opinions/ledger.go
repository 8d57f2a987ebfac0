package opinions

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/admission"
	"github.com/peergrid/peergrid/trust"
)

const (
	// MaxSubjects bounds a report, and maxName a name in it.
	MaxSubjects, maxName = 512, 64
	maxNames             = 16 << 10
)

// Ledger is a trust.Book with the nodes' names, in the forms that peers and the store use. It does no I/O,
// so the simulator uses it as it is. It is safe for concurrent use once its fields are set.
type Ledger struct {
	// Changed is called, under the lock, when there is new evidence. It is urgent if others should hear of it at once.
	Changed func(urgent bool)
	// For experiments: Random replaces the secret draws, and Policy the adaptive one.
	Random func() float64
	Policy trust.Policy[peer.ID]

	self     peer.ID
	standing func(peer.ID) (overlay.Standing, bool)

	mu    sync.Mutex
	book  *trust.Book[peer.ID]
	names map[peer.ID]string
}

// NewLedger starts with no evidence. Standing describes a connected node; without it, all are members.
func NewLedger(self peer.ID, standing func(peer.ID) (overlay.Standing, bool)) *Ledger {
	if standing == nil {
		standing = func(peer.ID) (overlay.Standing, bool) {
			return overlay.Standing{Rights: admission.Rights{MaySubmit: true}}, true
		}
	}
	book := trust.NewBook(self)
	return &Ledger{
		Changed: func(bool) {}, Random: rand.Float64, Policy: trust.Adaptive[peer.ID]{Book: book},
		self: self, standing: standing, book: book, names: map[peer.ID]string{},
	}
}

func (l *Ledger) name(id peer.ID, name string) {
	if name == "" || len(name) > maxName || l.names[id] == name {
		return
	}
	if len(l.names) >= maxNames {
		known := l.book.Known()
		maps.DeleteFunc(l.names, func(id peer.ID, _ string) bool {
			_, kept := slices.BinarySearch(known, id)
			return !kept
		})
		if len(l.names) > maxNames/2 {
			clear(l.names)
		}
	}
	l.names[id] = name
}

// Meet notes a node that has just linked, and says what its certificate shows.
func (l *Ledger) Meet(id peer.ID, name string) overlay.Standing {
	standing, known := l.standing(id)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.name(id, name); known {
		l.book.Meet(id, standing.Guest)
	}
	return standing
}

// Observe records whether a node ran a task that could be run. The name may be empty.
func (l *Ledger) Observe(subject peer.ID, name string, e trust.Evidence) {
	l.observe(subject, name, trust.Reliability, e)
}

// Led records whether a super-peer's allocation kept to the demand.
func (l *Ledger) Led(super peer.ID, e trust.Evidence) { l.observe(super, "", trust.Leading, e) }

func (l *Ledger) observe(subject peer.ID, name string, a trust.Aspect, e trust.Evidence) {
	if subject == l.self {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.book.Observe(subject, a, e)
	l.name(subject, name)
	l.Changed(a == trust.Leading && e.Bad > 0)
}

// Draw is a secret number, uniform from 0 to 1.
func (l *Ledger) Draw() float64 { return l.Random() }

// Scrutiny implements trust.Policy.
func (l *Ledger) Scrutiny(worker peer.ID) trust.Scrutiny {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.Policy.Scrutiny(worker)
}

// Judge implements trust.Policy.
func (l *Ledger) Judge(votes []trust.Vote[peer.ID], rule trust.Rule) trust.Verdict {
	return l.Policy.Judge(votes, rule)
}

// Learn implements trust.Policy.
func (l *Ledger) Learn(votes []trust.Vote[peer.ID], v trust.Verdict) []peer.ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	convicted := l.Policy.Learn(votes, v)
	l.Changed(len(convicted) > 0)
	return convicted
}

// Pardon withdraws the evidence that a node forged results.
func (l *Ledger) Pardon(id peer.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.book.Pardon(id)
	l.Changed(true)
}

// Caught lists the nodes that this one has found forging results, and still holds it against.
func (l *Ledger) Caught() []peer.ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(l.book.Known(), func(id peer.ID) bool { return !l.book.Rate(id).Caught() })
}

// Age lets time pass.
func (l *Ledger) Age(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.book.Age(d)
}

// Rate gathers what is known of a node.
func (l *Ledger) Rate(id peer.ID) trust.Rating {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.book.Rate(id)
}

// Trust is from 0 to 1. A node of which nothing is known is taken for a member.
func (l *Ledger) Trust(id peer.ID) float64 { return l.Rate(id).Trust() }

// TrustAs is Trust in a node whose ad says whether it is a guest.
func (l *Ledger) TrustAs(id peer.ID, guest bool) float64 {
	r := l.Rate(id)
	r.Guest = r.Guest || guest
	return r.Trust()
}

// Ratings is the trust in every node known, as a super-peer is told it.
func (l *Ledger) Ratings() (ratings []*wire.Rating) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range l.book.Known() {
		ratings = append(ratings, &wire.Rating{Node: []byte(id), Trust: l.book.Rate(id).Trust()})
	}
	return ratings
}

// Entry is all that is known of a node.
type Entry struct {
	ID   peer.ID
	Name string
	trust.Rating
	Proven bool
	// Advice is the evidence for the quality of its reports.
	Advice trust.Evidence
}

func (l *Ledger) entry(id peer.ID) Entry {
	return Entry{id, l.names[id], l.book.Rate(id), l.Policy.Scrutiny(id).Proven(), l.book.AdviceOf(id)}
}

// All lists the other nodes of which anything is known, most trusted first.
func (l *Ledger) All() (all []Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range l.book.Known() {
		if id != l.self {
			all = append(all, l.entry(id))
		}
	}
	slices.SortStableFunc(all, func(a, b Entry) int { return cmp.Compare(b.Trust(), a.Trust()) })
	return all
}

// Testimony is what one adviser reports of a node.
type Testimony struct {
	trust.Testimony[peer.ID]
	Name string
}

// Explain is a node's entry with the advice behind it.
func (l *Ledger) Explain(id peer.ID) (e Entry, advice []Testimony) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range l.book.Testimonies(id) {
		advice = append(advice, Testimony{t, l.names[t.Adviser]})
	}
	return l.entry(id), advice
}

func recordOf(e *wire.Evidence) trust.Record {
	return trust.Record{Guest: e.Guest, Evidence: [trust.Advice]trust.Evidence{
		trust.Honesty: {Good: e.Honest, Bad: e.Forged}, trust.Reliability: {Good: e.Good, Bad: e.Bad}, trust.Leading: {Good: e.Led, Bad: e.Misled},
	}}
}

// evidence is the first-hand evidence, the weightiest first.
func (l *Ledger) evidence() (list []*wire.Evidence) {
	own := l.book.Own()
	ids := slices.Sorted(maps.Keys(own))
	slices.SortStableFunc(ids, func(a, b peer.ID) int { return cmp.Compare(own[b].Weight(), own[a].Weight()) })
	for _, id := range ids {
		r := own[id]
		honesty, reliability, leading := r.Evidence[trust.Honesty], r.Evidence[trust.Reliability], r.Evidence[trust.Leading]
		list = append(list, &wire.Evidence{
			Subject: []byte(id), Name: l.names[id], Guest: r.Guest, Honest: honesty.Good, Forged: honesty.Bad,
			Good: reliability.Good, Bad: reliability.Bad, Led: leading.Good, Misled: leading.Bad,
		})
	}
	return list
}

// Report is what the node has to tell others.
func (l *Ledger) Report() *wire.Report {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := l.evidence()
	return &wire.Report{Name: l.names[l.self], Evidence: list[:min(len(list), MaxSubjects)]}
}

// Hear replaces an author's report, and returns the authors whose reports are now kept.
func (l *Ledger) Hear(author peer.ID, guest bool, report *wire.Report) []peer.ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	records := make(map[peer.ID]trust.Record, len(report.Evidence))
	for _, e := range report.Evidence {
		id := peer.ID(e.Subject)
		if records[id] = recordOf(e); !guest && l.names[id] == "" {
			l.name(id, e.Name)
		}
	}
	l.book.Hear(author, guest, records)
	l.name(author, report.Name)
	return l.book.Advisers()
}

// Forget drops an author's report.
func (l *Ledger) Forget(author peer.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.book.Forget(author)
}

// Save is all that outlasts a restart. Advice does not: it is asked for again.
func (l *Ledger) Save() *wire.Book {
	l.mu.Lock()
	defer l.mu.Unlock()
	stored := &wire.Book{Evidence: l.evidence()}
	for id, ruling := range l.book.Rulings() {
		if ruling == trust.Pinned {
			stored.Pinned = append(stored.Pinned, []byte(id))
		} else {
			stored.Blocked = append(stored.Blocked, []byte(id))
		}
	}
	stored.Checks, stored.Catches = l.book.Alarm.Checks, l.book.Alarm.Catches
	return stored
}

// Restore takes what Save gave.
func (l *Ledger) Restore(stored *wire.Book) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range stored.GetEvidence() {
		l.book.Put(peer.ID(e.Subject), recordOf(e))
		l.name(peer.ID(e.Subject), e.Name)
	}
	for ruling, ids := range map[trust.Ruling][][]byte{trust.Pinned: stored.GetPinned(), trust.Blocked: stored.GetBlocked()} {
		for _, id := range ids {
			l.book.Rule(peer.ID(id), ruling)
		}
	}
	l.book.Alarm = trust.Alarm{Checks: stored.GetChecks(), Catches: stored.GetCatches()}
}

// Rule sets the user's word on a node. Taking it back also withdraws the evidence of forgery, for a fresh start.
func (l *Ledger) Rule(id peer.ID, name string, guest bool, ruling trust.Ruling) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.book.Meet(id, guest)
	l.name(id, name)
	if l.book.Rule(id, ruling); ruling == trust.Unruled {
		l.book.Pardon(id)
	}
	l.Changed(true)
}
