package api

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"iter"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
)

// ask searches the whole network. Each node that it lists has had its own signatures checked.
func (p Parts) ask(ctx context.Context, ask *wire.Search) (*wire.Searched, []discovery.Listing, error) {
	query, err := discovery.Compile(ask.Needs)
	if err != nil {
		return nil, nil, invalid(err)
	}
	if ask.WholeNetwork = true; query.UsesTrust() {
		ask.Trust, ask.Observed = p.Opinions.Ratings(), p.Owner.Observed()
	}
	answer, err := p.Member.Search(ctx, ask)
	if err != nil {
		return nil, nil, err
	}
	listings := query.Open(answer, p.Opinions.TrustAs)
	ids := make([]peer.ID, len(listings))
	for i := range listings {
		ids[i] = listings[i].ID
	}
	for i, seen := range p.Owner.Seen(ids) {
		if l := &listings[i]; seen != nil {
			l.Seen = seen
			l.Rank = query.Rank(l.Candidate)
		}
	}
	return answer, listings, nil
}

func (p Parts) everyNode(ctx context.Context) ([]discovery.Listing, error) {
	_, listings, err := p.ask(ctx, new(wire.Search))
	return listings, err
}

// asID reads the id of a node or an invite. Some short names, such as 11, would decode as ids too.
func asID(ref string) (peer.ID, bool) {
	id, err := peer.Decode(ref)
	return id, err == nil && len(id) >= sha256.Size
}

// naming tells the nodes that ref stands for. An id is never taken for a name, since a node can call itself by another's id.
func naming(ref string) func(id peer.ID, name string) bool {
	if wanted, ok := asID(ref); ok {
		return func(id peer.ID, _ string) bool { return id == wanted }
	}
	return func(_ peer.ID, name string) bool { return name == ref }
}

// pick finds the one node with a name or id.
func pick(listings []discovery.Listing, ref string) (discovery.Listing, error) {
	is := naming(ref)
	named := slices.DeleteFunc(slices.Clone(listings), func(l discovery.Listing) bool { return !is(l.ID, l.Card.Name) })
	switch len(named) {
	case 0:
		return discovery.Listing{}, connect.NewError(connect.CodeNotFound, fmt.Errorf("no node that is up is called %q: see `peergrid nodes`", ref))
	case 1:
		return named[0], nil
	}
	return discovery.Listing{}, invalid(fmt.Errorf("%d nodes are called %q: give an id from `peergrid nodes --json`", len(named), ref))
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

// gridsOf describes each grid whose summary in an answer is signed, and gives that summary with it.
func gridsOf(answer *wire.Searched) iter.Seq2[*apiv1.Grid, *discovery.Summary] {
	return func(yield func(*apiv1.Grid, *discovery.Summary) bool) {
		for _, signed := range answer.Summaries {
			summary, err := discovery.OpenSummary(signed)
			if err != nil {
				continue
			}
			grid := &apiv1.Grid{
				Id: summary.Grid, Epoch: summary.Epoch, Site: summary.Super.Site, SuperPeer: signed.Author().String(), SuperPeerName: summary.Super.Name,
				Cpus: summary.Cpus, BusyCpus: summary.BusyCpus, Waiting: summary.Waiting,
			}
			if standby, err := wire.OpenCard(summary.Standby); err == nil {
				grid.Standby, grid.StandbyName = summary.Standby.Author().String(), standby.Name
			}
			if !yield(grid, summary) {
				return
			}
		}
	}
}

func (s *nodeService) Grids(ctx context.Context, _ *emptypb.Empty) (*apiv1.GridList, error) {
	answer, listings, err := s.ask(ctx, new(wire.Search))
	if err != nil {
		return nil, err
	}
	members := map[string][]string{}
	for _, l := range listings {
		super := idText(l.Entry.Super)
		members[super] = append(members[super], l.Card.Name)
	}
	list := &apiv1.GridList{SilentGrids: answer.SilentGrids}
	for grid := range gridsOf(answer) {
		grid.Members = slices.Sorted(slices.Values(members[grid.SuperPeer]))
		list.Grids = append(list.Grids, grid)
	}
	slices.SortFunc(list.Grids, func(a, b *apiv1.Grid) int {
		return cmp.Or(cmp.Compare(a.Site, b.Site), cmp.Compare(a.SuperPeerName, b.SuperPeerName))
	})
	return list, nil
}
