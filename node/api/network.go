package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
)

// listing is a node in the answer to a search, with its own signatures checked.
type listing struct {
	*wire.Entry
	id   peer.ID
	card *wire.Card
	ad   *wire.Ad
}

// search asks the whole network. An entry that its node did not sign is dropped.
func (p Parts) search(ctx context.Context, ask *wire.Search) (*wire.Searched, []listing, error) {
	query, err := discovery.Compile(ask.Needs)
	if err != nil {
		return nil, nil, invalid(err)
	}
	if ask.WholeNetwork = true; query.UsesTrust() {
		ask.Trust = p.Opinions.Ratings()
	}
	answer, err := p.Member.Search(ctx, ask)
	if err != nil {
		return nil, nil, err
	}
	var listings []listing
	for _, e := range answer.Entries {
		card, badCard := wire.OpenCard(e.Card)
		ad, id, badAd := discovery.OpenAd(e.Ad)
		if badCard == nil && badAd == nil && id == e.Card.Author() {
			listings = append(listings, listing{e, id, card, ad})
		}
	}
	return answer, listings, nil
}

func (p Parts) everyNode(ctx context.Context) ([]listing, error) {
	_, listings, err := p.search(ctx, new(wire.Search))
	return listings, err
}

// pick finds the one node with a name or id.
func pick(listings []listing, ref string) (listing, error) {
	named := slices.DeleteFunc(slices.Clone(listings), func(l listing) bool { return l.card.Name != ref && l.id.String() != ref })
	switch len(named) {
	case 0:
		return listing{}, connect.NewError(connect.CodeNotFound, fmt.Errorf("no node that is up is called %q: see `peergrid nodes`", ref))
	case 1:
		return named[0], nil
	}
	return listing{}, invalid(fmt.Errorf("%d nodes are called %q: give an id from `peergrid nodes --json`", len(named), ref))
}

func idText(raw []byte) string {
	if len(raw) == 0 {
		return ""
	}
	return peer.ID(raw).String()
}

func role(id, super peer.ID) string {
	if id == super {
		return "super"
	}
	return "member"
}

func reachText(r wire.Reach) string { return strings.ToLower(strings.TrimPrefix(r.String(), "REACH_")) }

func (p Parts) describe(l listing) *apiv1.Node {
	lends, state := l.ad.Lends, "available"
	if l.ad.Closed != "" || l.ad.Paused || lends.GetCpus() == 0 {
		state = "paused"
	} else if l.FreeCpus == 0 {
		state = "busy"
	}
	return &apiv1.Node{
		Id: l.id.String(), Name: l.ad.Name, Role: role(l.id, peer.ID(l.Super)), SuperPeer: idText(l.Super), State: state, Site: l.ad.Site,
		Os: l.ad.Os, Arch: l.ad.Arch, Cpus: lends.GetCpus(), Memory: lends.GetMemory(), Disk: discovery.Disk(l.ad), Speed: l.ad.Speed,
		Labels: l.ad.Labels, Software: l.ad.Software, Sandbox: l.ad.Sandbox, Trust: p.Opinions.Trust(l.id), Rank: l.Rank, FreeCpus: l.FreeCpus,
		Reach: reachText(l.card.Contact.Reach), Invite: idText(l.card.Invite), Keeper: l.card.Keeper,
		Runtimes: l.ad.Runtimes, Shares: discovery.ShareNames(l.ad), Network: l.ad.Network, Gpus: lends.GetGpus(), GpuMemory: l.ad.Gpu.GetMemory(),
		GpuName: l.ad.Gpu.GetName(), GpuDriver: l.ad.Gpu.GetDriver(), GpuCompute: l.ad.Gpu.GetCompute(),
	}
}

func (s *nodeService) Find(ctx context.Context, req *apiv1.FindRequest) (*apiv1.Found, error) {
	if req.Limit < 0 {
		return nil, invalid(fmt.Errorf("the limit %d is negative", req.Limit))
	}
	answer, listings, err := s.search(ctx, &wire.Search{Needs: &wire.Needs{Require: req.Require, Rank: req.Rank}, Limit: req.Limit})
	if err != nil {
		return nil, err
	}
	found := &apiv1.Found{Matches: answer.Matches, MatchMs: answer.MatchMs, SilentGrids: answer.SilentGrids}
	for _, l := range listings {
		found.Nodes = append(found.Nodes, s.describe(l))
	}
	slices.SortStableFunc(found.Nodes, func(a, b *apiv1.Node) int { return cmp.Or(cmp.Compare(b.Rank, a.Rank), cmp.Compare(a.Name, b.Name)) })
	return found, nil
}

func (s *nodeService) Grids(ctx context.Context, _ *emptypb.Empty) (*apiv1.GridList, error) {
	answer, listings, err := s.search(ctx, new(wire.Search))
	if err != nil {
		return nil, err
	}
	members := map[peer.ID][]string{}
	for _, l := range listings {
		members[peer.ID(l.Super)] = append(members[peer.ID(l.Super)], l.card.Name)
	}
	list := &apiv1.GridList{SilentGrids: answer.SilentGrids}
	for _, signed := range answer.Summaries {
		summary, err := discovery.OpenSummary(signed)
		if err != nil {
			continue
		}
		grid := &apiv1.Grid{
			Id: summary.Grid, Epoch: summary.Epoch, Site: summary.Super.Site, SuperPeer: signed.Author().String(), SuperPeerName: summary.Super.Name,
			Members: slices.Sorted(slices.Values(members[signed.Author()])), Cpus: summary.Cpus, BusyCpus: summary.BusyCpus, Waiting: summary.Waiting,
		}
		if standby, err := wire.OpenCard(summary.Standby); err == nil {
			grid.Standby, grid.StandbyName = summary.Standby.Author().String(), standby.Name
		}
		list.Grids = append(list.Grids, grid)
	}
	slices.SortFunc(list.Grids, func(a, b *apiv1.Grid) int {
		return cmp.Or(cmp.Compare(a.Site, b.Site), cmp.Compare(a.SuperPeerName, b.SuperPeerName))
	})
	return list, nil
}
