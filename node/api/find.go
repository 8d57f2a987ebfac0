package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/discovery/gang"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

func (s *nodeService) Find(ctx context.Context, req *apiv1.FindRequest) (*apiv1.Found, error) {
	if req.Limit < 0 {
		return nil, invalid(fmt.Errorf("the limit %d is negative", req.Limit))
	}
	needs := &wire.Needs{Require: req.Require, Rank: req.Rank, Ontology: req.Ontology}
	if req.Gang != "" {
		return s.findGang(ctx, req, needs)
	}
	ask := &wire.Search{Needs: needs, Limit: req.Limit, After: req.After, Explain: req.Why}
	answer, listings, err := s.ask(ctx, ask)
	if err != nil {
		return nil, err
	}
	found := &apiv1.Found{Matches: answer.Matches, MatchMs: answer.MatchMs, SilentGrids: answer.SilentGrids, Stamp: answer.Stamp}
	for _, l := range listings {
		found.Nodes = append(found.Nodes, describeNode(l))
	}
	slices.SortStableFunc(found.Nodes, func(a, b *apiv1.Node) int { return cmp.Or(cmp.Compare(b.Rank, a.Rank), cmp.Compare(a.Name, b.Name)) })
	if req.Why {
		found.Why = Explain(answer)
	}
	return found, nil
}

func (s *nodeService) findGang(ctx context.Context, req *apiv1.FindRequest, needs *wire.Needs) (*apiv1.Found, error) {
	g := new(job.Gang)
	if err := json.Unmarshal([]byte(req.Gang), g); err != nil {
		return nil, invalid(fmt.Errorf("bad gang: %w", err))
	}
	return s.findSets(ctx, g, needs, "", max(1, int(req.Limit)))
}

// survey asks the network for the nodes that a gang could use, in order of their names.
func (p Parts) survey(ctx context.Context, g *job.Gang, needs *wire.Needs) (*gang.Request, *wire.Searched, []discovery.Listing, error) {
	request, err := gang.Compile(g, needs)
	if err != nil {
		return nil, nil, nil, invalid(err)
	}
	answer, listings, err := p.ask(ctx, request.Search())
	slices.SortStableFunc(listings, func(a, b discovery.Listing) int { return cmp.Compare(a.Ad.Name, b.Ad.Name) })
	return request, answer, listings, err
}

// PlaceGang picks a node for each member of a gang that this node owns, in the order of its parts. It prefers nodes
// that have room now. Needs are the job's. If there is no way, the error says why.
func (p Parts) PlaceGang(ctx context.Context, g *job.Gang, needs *wire.Needs, exclude []peer.ID) ([]gang.Seat, error) {
	request, answer, listings, err := p.survey(ctx, g, needs)
	if err != nil {
		return nil, err
	}
	return request.Seats(answer, slices.DeleteFunc(listings, func(l discovery.Listing) bool { return slices.Contains(exclude, l.ID) }), p.Host.ID())
}

// findSets looks for nodes that could hold a gang if they were idle. If there are none, the answer's Why has the cause.
func (p Parts) findSets(ctx context.Context, g *job.Gang, needs *wire.Needs, owner peer.ID, limit int) (*apiv1.Found, error) {
	request, answer, listings, err := p.survey(ctx, g, needs)
	if err != nil {
		return nil, err
	}
	pool, start := gang.PoolOf(answer, listings), time.Now()
	pool.Owner = owner
	placements, none := request.Sets(pool, limit)
	found := &apiv1.Found{Matches: int32(len(placements)), MatchMs: answer.MatchMs + time.Since(start).Seconds()*1000, SilentGrids: answer.SilentGrids}
	if none != nil {
		found.Why = &apiv1.Explanation{Summary: none.Error()}
	}
	for _, placement := range placements {
		set := &apiv1.NodeSet{Rank: placement.Rank()}
		for _, m := range placement {
			listings[m.Node].Rank = m.Rank
			set.Members = append(set.Members, &apiv1.Seat{Part: request.Parts[m.Part].Name, Node: describeNode(listings[m.Node])})
		}
		found.Sets = append(found.Sets, set)
	}
	return found, nil
}
