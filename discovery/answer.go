package discovery

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
)

// Listing is a node in the answer to a search, with its own signatures checked.
type Listing struct {
	Candidate
	Card   *wire.Card
	Entry  *wire.Entry
	Rank   float64
	Degree ontology.Degree
}

// Open checks the answer to the query, and lists its nodes. A super-peer only passes on what its members have signed,
// so an entry that its node did not sign, or whose ad does not match, is dropped, also from the count. Ranks are worked out anew.
func (q *Query) Open(answer *wire.Searched, trust func(id peer.ID, guest bool) float64) (listings []Listing) {
	for _, e := range answer.Entries {
		card, badCard := wire.OpenCard(e.Card)
		ad, id, badAd := OpenAd(e.Ad)
		l := Listing{Candidate: Candidate{ID: id, Ad: ad, FreeCPUs: e.FreeCpus}, Card: card, Entry: e}
		if badCard != nil || badAd != nil || id != e.Card.Author() {
			answer.Matches--
			continue
		}
		// The asker's opinions may have moved since it sent them.
		if l.Trust = trust(id, ad.Guest); slices.ContainsFunc(q.clauses, func(cl *clause) bool { return !cl.uses(subjective) && !cl.holds(&l.Candidate) }) {
			answer.Matches--
			continue
		}
		l.Rank, l.Degree = q.Rank(l.Candidate), q.Degree(l.Candidate)
		listings = append(listings, l)
	}
	answer.Matches = max(answer.Matches, int32(len(listings)))
	return listings
}
