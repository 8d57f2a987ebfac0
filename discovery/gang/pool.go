package gang

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
)

// PoolOf is the nodes of an answer to Request.Search, in their order, each with all that it lends as its room.
func PoolOf(answer *wire.Searched, listings []discovery.Listing) Pool {
	pool := Pool{Trips: answer.Trips}
	for _, l := range listings {
		pool.Nodes = append(pool.Nodes, Node{Candidate: l.Candidate, Free: l.Ad.Lends, Super: peer.ID(l.Entry.Super), RTT: l.Entry.RttSeconds})
	}
	return pool
}

// Seat is where a member is to run.
type Seat struct {
	Part *Part
	discovery.Listing
}

// Seats places a gang for its owner: in the room that is free now if it can, and otherwise where it would fit later.
func (r *Request) Seats(answer *wire.Searched, listings []discovery.Listing, owner peer.ID) (seats []Seat, _ error) {
	now, later := PoolOf(answer, listings), PoolOf(answer, listings)
	now.Owner, later.Owner = owner, owner
	for i, l := range listings {
		now.Nodes[i].Free = l.Entry.Free
	}
	placement, _ := r.survey(now).solve(r.constraints)
	if placement == nil {
		var err error
		if placement, err = r.Solve(later); err != nil {
			return nil, err
		}
	}
	for _, m := range placement {
		seats = append(seats, Seat{&r.Parts[m.Part], listings[m.Node]})
	}
	return seats, nil
}
