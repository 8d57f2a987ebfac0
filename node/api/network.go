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
	discovery.Listing
	id   peer.ID
	card *wire.Card
	ad   *wire.Ad
}

// search asks the whole network.
func (p Parts) search(ctx context.Context, ask *wire.Search) (*wire.Searched, []listing, error) {
	answer, opened, err := p.ask(ctx, ask)
	var listings []listing
	for _, l := range opened {
		listings = append(listings, listing{l, l.ID, l.Card, l.Ad})
	}
	return answer, listings, err
}

func (p Parts) ask(ctx context.Context, ask *wire.Search) (*wire.Searched, []discovery.Listing, error) {
	query, err := discovery.Compile(ask.Needs)
	if err != nil {
		return nil, nil, invalid(err)
	}
	observed := p.Owner.Observed()
	if ask.WholeNetwork = true; query.UsesTrust() {
		ask.Trust, ask.Observed = p.Opinions.Ratings(), observed
	}
	answer, err := p.Member.Search(ctx, ask)
	if err != nil {
		return nil, nil, err
	}
	listings := query.Open(answer, p.Opinions.TrustAs)
	for i := range listings {
		l := &listings[i]
		if at, found := slices.BinarySearchFunc(observed, l.ID, func(o *wire.Observed, id peer.ID) int { return cmp.Compare(peer.ID(o.Node), id) }); found {
			l.Seen = observed[at].Record
			l.Rank = query.Rank(l.Candidate)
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

func (p Parts) describe(l listing) *apiv1.Node { return describeNode(l.Listing) }

func describeNode(l discovery.Listing) *apiv1.Node {
	ad, lends := l.Ad, l.Ad.Lends
	n := &apiv1.Node{
		Id: l.ID.String(), Name: ad.Name, Role: role(l.ID, peer.ID(l.Entry.Super)), SuperPeer: idText(l.Entry.Super), State: l.State(), Site: ad.Site,
		Os: ad.Os, Distro: ad.Distro, Arch: ad.Arch, Microarch: ad.Microarch, Features: ad.Features, Machine: ad.Machine,
		Cpus: lends.GetCpus(), Memory: lends.GetMemory(), Disk: discovery.Disk(ad), Speed: ad.Speed, FreeCpus: l.FreeCPUs,
		Labels: ad.Labels, Software: ad.Software, Sandbox: ad.Sandbox, Trust: l.Trust, Level: int32(l.Level()), Guest: ad.Guest, Rank: l.Rank,
		Reach: reachText(l.Card.Contact.Reach), Invite: idText(l.Card.Invite), Keeper: l.Card.Keeper,
		Runtimes: ad.Runtimes, Shares: discovery.ShareNames(ad), Network: ad.Network, Gpus: lends.GetGpus(), GpuMemory: ad.Gpu.GetMemory(),
		GpuName: ad.Gpu.GetName(), GpuDriver: ad.Gpu.GetDriver(), GpuCompute: ad.Gpu.GetCompute(), Accept: ad.Policy.GetAccept(), Prefer: ad.Policy.GetPrefer(),
		Match: l.Degree.String(),
	}
	record := l.Record()
	n.Price, n.Response, n.Success, n.Availability = ad.Tariff.Price(), record.Response, record.Success, record.Availability
	if ad.Bandwidth > 0 {
		n.Bandwidth = &ad.Bandwidth
	}
	return n
}

func (s *nodeService) Grids(ctx context.Context, _ *emptypb.Empty) (*apiv1.GridList, error) {
	answer, listings, err := s.search(ctx, new(wire.Search))
	if err != nil {
		return nil, err
	}
	members := map[peer.ID][]string{}
	for _, l := range listings {
		members[peer.ID(l.Entry.Super)] = append(members[peer.ID(l.Entry.Super)], l.card.Name)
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
