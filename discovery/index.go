package discovery

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/trust"
)

// Index holds the ads of one grid. The zero value is empty.
type Index struct {
	ids []peer.ID // sorted, so that answers do not depend on the order of a map
	ads map[peer.ID]*wire.Ad
}

// Put adds a node's ad, unless a later one is there.
func (x *Index) Put(id peer.ID, ad *wire.Ad) bool {
	at, found := slices.BinarySearch(x.ids, id)
	if found && !ad.Version.After(x.ads[id].Version) {
		return false
	}
	if !found {
		x.ids = slices.Insert(x.ids, at, id)
	}
	if x.ads == nil {
		x.ads = map[peer.ID]*wire.Ad{}
	}
	x.ads[id] = ad
	return true
}

// Remove drops a node's ad.
func (x *Index) Remove(id peer.ID) {
	if at, found := slices.BinarySearch(x.ids, id); found {
		x.ids = slices.Delete(x.ids, at, at+1)
		delete(x.ads, id)
	}
}

// Ad is a node's ad, or nil.
func (x *Index) Ad(id peer.ID) *wire.Ad { return x.ads[id] }

// Asker is whoever a query is answered for.
type Asker struct {
	// Owner, if set, wants to run tasks, so a match must also be willing to serve it.
	Owner peer.ID
	Trust []*wire.Rating
}

func (a Asker) refusedBy(q *Query, id peer.ID, ad *wire.Ad) string {
	if a.Owner == "" {
		return ""
	}
	return q.Refusal(id, a.Owner, ad)
}

func (x *Index) candidates(a Asker) iter.Seq2[peer.ID, Candidate] {
	opinions := make(map[peer.ID]float64, len(a.Trust))
	for _, r := range a.Trust {
		opinions[peer.ID(r.Node)] = r.Trust
	}
	return func(yield func(peer.ID, Candidate) bool) {
		for _, id := range x.ids {
			opinion, ok := opinions[id]
			if !ok {
				opinion = trust.BaseRate
			}
			if !yield(id, Candidate{x.ads[id], opinion}) {
				return
			}
		}
	}
}

// Match is a node that meets a query.
type Match struct {
	ID   peer.ID
	Ad   *wire.Ad
	Rank float64
}

// Matches lists the nodes that meet the query, best rank first.
func (x *Index) Matches(q *Query, a Asker) []Match {
	var matches []Match
	for id, c := range x.candidates(a) {
		if a.refusedBy(q, id, c.Ad) == "" && q.Match(c) {
			matches = append(matches, Match{id, c.Ad, q.Rank(c)})
		}
	}
	slices.SortStableFunc(matches, func(a, b Match) int { return cmp.Compare(b.Rank, a.Rank) })
	return matches
}

// Len is the number of ads.
func (x *Index) Len() int { return len(x.ids) }

const maxValues = 5

// Count says, clause by clause, how many nodes pass and what is on offer. The last count is of the nodes that are willing,
// with the reasons of those that fit and are not.
func (x *Index) Count(q *Query, a Asker) []*wire.ClauseCount {
	counts := make([]*wire.ClauseCount, len(q.clauses))
	for i, cl := range q.clauses {
		counts[i] = &wire.ClauseCount{Text: cl.text}
		if len(cl.uses) == 1 {
			counts[i].Attribute = cl.uses[0]
		}
	}
	willing := &wire.ClauseCount{Text: "is willing to run this job"}
	for id, c := range x.candidates(a) {
		for i, cl := range q.clauses {
			if cl.pass(c) {
				counts[i].Passed++
			}
			if value, ok := c.ResolveName(counts[i].Attribute); ok {
				offer(counts[i], value)
			}
		}
		if why := a.refusedBy(q, id, c.Ad); why == "" {
			willing.Passed++
		} else if q.Match(c) {
			offer(willing, c.Ad.Name+": "+why)
		}
	}
	return append(counts, willing)
}

func offer(count *wire.ClauseCount, value any) {
	switch value := value.(type) {
	case float64:
		if count.Least == nil {
			count.Least, count.Most = new(value), new(value)
		}
		*count.Least, *count.Most = min(*count.Least, value), max(*count.Most, value)
	case string:
		if len(count.Values) < maxValues && !slices.Contains(count.Values, value) {
			count.Values = append(count.Values, value)
		}
	case []string:
		for _, item := range value {
			offer(count, item)
		}
	case map[string]string:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if strings.Contains(count.Text, key) {
				offer(count, key+"="+value[key])
			}
		}
	}
}

// AddCounts adds another grid's counts for the same query to total.
func AddCounts(total, other []*wire.ClauseCount) {
	for i, count := range other[:min(len(total), len(other))] {
		total[i].Passed += count.Passed
		if count.Least != nil && count.Most != nil {
			offer(total[i], *count.Least)
			offer(total[i], *count.Most)
		}
		for _, value := range count.Values {
			offer(total[i], value)
		}
	}
}

// Nearest says what is on offer for a clause, or returns "".
func Nearest(count *wire.ClauseCount) string {
	show := func(n float64) string {
		if strings.HasSuffix(count.Attribute, "memory") || count.Attribute == "disk" {
			return job.Size(n).String()
		}
		return fmt.Sprintf("%.4g", n)
	}
	switch {
	case len(count.Values) > 0:
		return fmt.Sprintf("on offer: %q", count.Values)
	case count.Least == nil:
		return ""
	case strings.Contains(count.Text, count.Attribute+" <"), strings.Contains(count.Text, "> "+count.Attribute), strings.Contains(count.Text, ">= "+count.Attribute):
		return "the least on offer is " + show(count.GetLeast())
	}
	return "the most on offer is " + show(count.GetMost())
}
