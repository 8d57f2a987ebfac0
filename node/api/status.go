package api

import (
	"context"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/sandbox"
	"github.com/peergrid/peergrid/overlay"
)

type nodeService struct{ Parts }

func (s *nodeService) Status(context.Context, *emptypb.Empty) (*apiv1.NodeStatus, error) {
	place, contact := s.Member.Place(), s.Host.Contact()
	lent := s.Worker.Status()
	ad := lent.Ad
	super := place.Super.GetContact()
	status := &apiv1.NodeStatus{
		Id: s.Host.ID().String(), Name: ad.Name, Role: role(s.Host.ID(), super.Peer()), SuperPeer: idText(super.GetId()), State: "ready",
		Site: ad.Site, Grid: place.Grid, Standby: idText(place.Standby.GetContact().GetId()), Network: s.Host.Network().String(),
		Admin: s.Host.Admin(), Reach: reachText(contact.Reach), Addresses: overlay.Addresses(contact),
		Cpus: ad.Lends.Cpus, Memory: ad.Lends.Memory, Disk: ad.Lends.Disk, Sandbox: ad.Sandbox, Pid: int32(os.Getpid()),
		Gpus: ad.Lends.Gpus, Runtimes: ad.Runtimes, Shares: discovery.ShareNames(ad), Paused: ad.Paused, Drained: ad.Draining, Metrics: s.Operator.MetricsAddress(),
		Notes:      s.Volunteer.Notes(),
		GivenTasks: lent.Given.Tasks, GivenCpuSeconds: lent.Given.CpuSeconds, GivenCoreSeconds: lent.Given.CoreSeconds,
	}
	for _, w := range lent.Work {
		status.Running += int32(w.Tasks)
		status.Work = append(status.Work, &apiv1.Work{Owner: w.Owner.String(), OwnerName: w.OwnerName, Job: w.Job, Tasks: int32(w.Tasks), Frozen: w.Frozen})
	}
	if len(lent.Work) == 0 {
		status.Idle = whyIdle(ad, super != nil)
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		status.Version = info.Main.Version
	}
	for _, path := range s.Host.Paths() {
		status.Connections = append(status.Connections, &apiv1.Connection{Id: path.Peer.String(), Address: path.Address, Relayed: path.Relayed})
	}
	switch _, revoked := s.Host.Lineage(); {
	case revoked != nil:
		status.State, status.Notes = "revoked", append(status.Notes, revoked.Error())
	case super == nil:
		status.State = "seeking"
	case place.Lonely:
		status.State, status.Notes = "alone", append(status.Notes, "none of the nodes that this one knows answers; it keeps trying")
	}
	if ad.Draining {
		status.Notes = append(status.Notes, "this node is drained, and takes no new tasks until `peergrid resume`")
	} else if ad.Closed != "" && ad.Lends.Cpus > 0 {
		status.Notes = append(status.Notes, "this node runs only its own jobs, because "+ad.Closed)
	}
	if ad.Sandbox == string(sandbox.None) && !slices.Contains(ad.Runtimes, discovery.Native) {
		status.Notes = append(status.Notes, "there is no sandbox here, so other nodes can run only "+strings.Join(ad.Runtimes, " and ")+" tasks")
	}
	if err := s.Owner.Trouble(); err != nil {
		status.Notes = append(status.Notes, "results wait with their workers, because "+err.Error())
	}
	return status, nil
}

func whyIdle(ad *wire.Ad, inGrid bool) string {
	switch {
	case ad.Lends.Cpus == 0:
		return "it lends nothing"
	case ad.Paused:
		return "it is paused"
	case ad.Draining:
		return "it is drained"
	case ad.Closed != "":
		return ad.Closed
	case !inGrid:
		return "it has no super-peer"
	case len(ad.Serves) > 0:
		return "none of the nodes that it serves has work for it"
	}
	return "no node has work for it"
}

func (s *nodeService) Pause(ctx context.Context, _ *emptypb.Empty) (*apiv1.NodeStatus, error) {
	return s.setPaused(ctx, true, "paused")
}

func (s *nodeService) Resume(ctx context.Context, _ *emptypb.Empty) (*apiv1.NodeStatus, error) {
	if err := s.Operator.SetDrained(false); err != nil {
		return nil, err
	}
	return s.setPaused(ctx, false, "resumed")
}

func (s *nodeService) setPaused(ctx context.Context, paused bool, event string) (*apiv1.NodeStatus, error) {
	if err := s.Volunteer.SetPaused(paused); err != nil {
		return nil, err
	}
	s.Operator.Log(event, "node."+event)
	return s.Status(ctx, nil)
}

func (s *nodeService) Down(context.Context, *emptypb.Empty) (*emptypb.Empty, error) {
	s.Stop()
	return new(emptypb.Empty), nil
}
