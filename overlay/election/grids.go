package election

import (
	"cmp"
	"slices"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
)

// Grid is what a node knows of a grid.
type Grid struct {
	ID    string
	Super *wire.Card
	// Members counts the super-peer too.
	Members, MaxMembers int
	// RTT is the round trip to the super-peer.
	RTT time.Duration
}

// Choose orders the grids of a site as a node should try them: those with room, nearest first, then the full ones.
// Joining a full grid makes it split.
func Choose(site string, grids []Grid) []Grid {
	grids = slices.DeleteFunc(slices.Clone(grids), func(g Grid) bool { return g.Super.Site != site })
	slices.SortFunc(grids, func(a, b Grid) int {
		return cmp.Or(compareBool(a.Members >= a.MaxMembers, b.Members >= b.MaxMembers), cmp.Compare(a.RTT, b.RTT), fitter(a.Super, b.Super))
	})
	return grids
}

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// MergeInto reports whether mine should dissolve into other. Given the same facts, at most one of two grids does.
// The two halves of a partitioned grid reunite if they fit. Other grids merge only if that leaves
// a quarter free, so that a split is not undone at once.
func MergeInto(mine, other Grid) bool {
	limit := min(mine.MaxMembers, other.MaxMembers)
	if mine.ID != other.ID {
		limit -= limit / 4
	}
	if mine.Super.Site != other.Super.Site || mine.Super.Pin == wire.Pin_PIN_SUPER || mine.Members+other.Members > limit {
		return false
	}
	// Size comes before capacity, so that the fewest members move.
	return cmp.Or(cmp.Compare(standing(mine.Super), standing(other.Super)), cmp.Compare(mine.Members, other.Members), fitter(other.Super, mine.Super)) < 0
}

// Member is a member as its super-peer sees it.
type Member struct {
	Card *wire.Card
	RTT  time.Duration
}

// Split picks the members that leave a grid of more than limit nodes, with their new super-peer first:
// the half farthest from the present one, which is not among members. It returns nil if the grid stays whole.
func Split(members []Member, limit int) []*wire.Card {
	if len(members)+1 <= limit {
		return nil
	}
	members = slices.Clone(members)
	slices.SortFunc(members, func(a, b Member) int { return cmp.Or(cmp.Compare(b.RTT, a.RTT), fitter(a.Card, b.Card)) })
	cards := make([]*wire.Card, len(members))
	for i, m := range members {
		cards[i] = m.Card
	}
	half := (len(members) + 1) / 2
	all, far := Rank(cards), Rank(cards[:half])
	if len(all) == 0 {
		return nil
	}
	leader := all[0]
	if len(far) > 0 && standing(far[0]) >= standing(leader) {
		leader = far[0]
	}
	others := slices.DeleteFunc(cards, func(c *wire.Card) bool { return c == leader })
	return append([]*wire.Card{leader}, others[:half-1]...)
}
