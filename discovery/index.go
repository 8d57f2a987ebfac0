package discovery

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/trust"
)

// Index holds the ads of one grid, or of a file. The zero value is empty. It is not for concurrent use.
type Index struct {
	// rows are in order of id, so that answers do not depend on the order of a map.
	rows []Candidate
	// fixed says that the rows look the same to every asker.
	fixed bool
	// Changes counts the ads put and removed.
	Changes uint64

	// These are made when they are needed, and dropped at a change.
	table  *expr.Table
	digest []*wire.Facts
}

// Fixed makes an index of candidates that never change, in their order and with every column built.
func Fixed(rows []Candidate) *Index {
	x := &Index{rows: rows, fixed: true}
	x.columns().Build(Language)
	return x
}

func (x *Index) find(id peer.ID) (int, bool) {
	return slices.BinarySearchFunc(x.rows, id, func(c Candidate, id peer.ID) int { return cmp.Compare(c.ID, id) })
}

func (x *Index) changed() { x.table, x.digest, x.Changes = nil, nil, x.Changes+1 }

// Put adds a node's ad, unless a later one is there.
func (x *Index) Put(id peer.ID, ad *wire.Ad) bool {
	at, found := x.find(id)
	if !found {
		x.rows = slices.Insert(x.rows, at, Candidate{ID: id})
	} else if !ad.Version.After(x.rows[at].Ad.Version) {
		return false
	}
	x.rows[at].Ad = ad
	x.changed()
	return true
}

// Remove drops a node's ad.
func (x *Index) Remove(id peer.ID) {
	if at, found := x.find(id); found {
		x.rows = slices.Delete(x.rows, at, at+1)
		x.changed()
	}
}

// Ad is a node's ad, or nil.
func (x *Index) Ad(id peer.ID) *wire.Ad {
	if at, found := x.find(id); found {
		return x.rows[at].Ad
	}
	return nil
}

// Len is the number of ads.
func (x *Index) Len() int { return len(x.rows) }

func (x *Index) columns() *expr.Table {
	if x.table == nil {
		x.table = expr.NewTable(len(x.rows), func(row int, attribute string) any { return x.rows[row].Value(attribute) })
	}
	return x.table
}

// Asker is whoever a query is answered for.
type Asker struct {
	// Owner, if set, wants to run tasks, so a match must also be willing to serve it.
	Owner    peer.ID
	Trust    []*wire.Rating
	Observed []*wire.Observed
	// FreeCPUs, if set, tells how many of a node's cores are idle.
	FreeCPUs func(peer.ID) int32
}

// showTo puts in the rows what depends on the asker and the moment.
func (x *Index) showTo(a Asker) {
	if x.fixed {
		return
	}
	for i := range x.rows {
		c := &x.rows[i]
		if c.Trust, c.Seen = trust.Unknown(c.Ad.Guest), nil; a.FreeCPUs != nil {
			c.FreeCPUs = a.FreeCPUs(c.ID)
		}
	}
	for _, r := range a.Trust {
		if at, found := x.find(peer.ID(r.Node)); found {
			x.rows[at].Trust = r.Trust
		}
	}
	for _, o := range a.Observed {
		if at, found := x.find(peer.ID(o.Node)); found {
			x.rows[at].Seen = o.Record
		}
	}
	if x.table != nil {
		x.table.Forget(subjective...)
		x.table.Forget(passing...)
	}
}

// filter removes the rows that fail a clause.
func (x *Index) filter(cl *clause, rows expr.Set) {
	if cl.Expr != nil {
		cl.Filter(x.columns(), rows)
		return
	}
	for row := range rows.Rows() {
		if !cl.pass(&x.rows[row]) {
			rows.Remove(row)
		}
	}
}

// Match is a node that meets a query. Rank is the job's liking for the node, and Liking the node's for the job.
type Match struct {
	Candidate
	Rank, Liking float64
}

// Matches lists the nodes that meet the query, best rank first.
func (x *Index) Matches(q *Query, a Asker) []Match {
	_, matches := x.Search(q, a, len(x.rows))
	return matches
}

// Search counts the nodes that meet the query, and lists up to limit of them, best rank first.
func (x *Index) Search(q *Query, a Asker, limit int) (count int, matches []Match) {
	x.showTo(a)
	rows := expr.All(len(x.rows))
	// Simple tests go first, and leave fewer rows to the others.
	for _, simple := range []bool{true, false} {
		for _, cl := range q.clauses {
			if (cl.atom != nil) == simple {
				x.filter(cl, rows)
			}
		}
	}
	if a.Owner != "" {
		for row := range rows.Rows() {
			if c := &x.rows[row]; q.Refusal(c.ID, a.Owner, c.Ad) != "" {
				rows.Remove(row)
			}
		}
	}
	count = rows.Len()
	limit = min(limit, count)
	if limit <= 0 {
		return count, nil
	}
	matches = make([]Match, 0, limit)
	take := func(row int, rank float64) {
		m := Match{Candidate: x.rows[row], Rank: rank}
		if a.Owner != "" {
			m.Liking = q.Liking(a.Owner, m.Ad)
		}
		matches = append(matches, m)
	}
	if q.rank != nil {
		for _, r := range x.best(q.rank, rows, limit) {
			take(r.row, r.rank)
		}
		return count, matches
	}
	for row := range rows.Rows() {
		if take(row, 0); len(matches) == limit {
			break
		}
	}
	return count, matches
}

type ranked struct {
	row  int
	rank float64
}

func bestFirst(a, b ranked) int {
	switch {
	case a.rank > b.rank:
		return -1
	case a.rank < b.rank:
		return 1
	}
	return a.row - b.row
}

// podium is a heap with the worst on top. It is filled and read as a slice.
type podium struct {
	heap.Interface
	places []ranked
}

func (p *podium) Len() int           { return len(p.places) }
func (p *podium) Less(i, j int) bool { return bestFirst(p.places[i], p.places[j]) > 0 }
func (p *podium) Swap(i, j int)      { p.places[i], p.places[j] = p.places[j], p.places[i] }

func (x *Index) best(rank *expr.Expr, rows expr.Set, limit int) []ranked {
	p := &podium{places: make([]ranked, 0, limit)}
	rank.Each(x.columns(), rows, func(row int, value float64) {
		if value = finite(value); len(p.places) < limit {
			if p.places = append(p.places, ranked{row, value}); len(p.places) == limit {
				heap.Init(p)
			}
		} else if value > p.places[0].rank {
			p.places[0] = ranked{row, value}
			heap.Fix(p, 0)
		}
	})
	slices.SortFunc(p.places, bestFirst)
	return p.places
}
