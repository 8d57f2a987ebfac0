package api

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/sandbox"
)

func (s *nodeService) Doctor(context.Context, *emptypb.Empty) (*apiv1.CheckList, error) {
	contact := s.Host.Contact()
	free, err := s.Store.Free()
	return &apiv1.CheckList{Checks: []*apiv1.Check{
		s.checkNetwork(), checkReach(contact), checkRelay(contact, len(s.Host.Paths())), checkClock(s.Host.ClockSkews()),
		checkSandbox(sandbox.Tier(s.Worker.Status().Ad.Sandbox)), checkDisk(free),
	}}, err
}

// A verdict makes the outcomes of one check.
type verdict string

func (v verdict) ok(format string, args ...any) *apiv1.Check {
	return &apiv1.Check{Name: string(v), State: "ok", Detail: fmt.Sprintf(format, args...)}
}

func (v verdict) warning(detail, remedy string) *apiv1.Check {
	return &apiv1.Check{Name: string(v), State: "warning", Detail: detail, Remedy: remedy}
}

func (v verdict) failed(detail, remedy string) *apiv1.Check {
	return &apiv1.Check{Name: string(v), State: "failed", Detail: detail, Remedy: remedy}
}

func (s *nodeService) checkNetwork() *apiv1.Check {
	const v verdict = "network"
	place := s.Member.Place()
	switch _, revoked := s.Host.Lineage(); {
	case revoked != nil:
		return v.failed(revoked.Error(), "join again with `peergrid up --join TOKEN`, from a new --dir if the node itself was revoked")
	case place.Lonely:
		return v.failed("none of the nodes that this one knows answers",
			"check this machine's connection and that another node is up; if their addresses have changed, run `up --join` with a new invite")
	case place.Super == nil:
		return v.failed("this node has no super-peer", "start a node of this site without --role member")
	}
	return v.ok("in the grid of %s; peers connected: %d", place.Super.Name, len(s.Host.Paths()))
}

func checkReach(c *wire.Contact) *apiv1.Check {
	const v verdict = "reachability"
	const remedy = "a member needs no more; for this node to lead or relay, open its port for TCP and UDP, and use --announce or --port-map behind a router"
	switch c.Reach {
	case wire.Reach_REACH_OPEN:
		return v.ok("peers can dial this node")
	case wire.Reach_REACH_PARTIAL:
		return v.warning("only some peers can dial this node", remedy)
	case wire.Reach_REACH_CLOSED:
		return v.warning("peers cannot dial this node: a NAT or firewall is in the way", remedy)
	}
	return v.warning("no peer has tried to dial this node yet", "have another node join, and run this again")
}

func checkRelay(c *wire.Contact, peers int) *apiv1.Check {
	const v verdict = "relay"
	const remedy = "keep a second node up that the others can dial"
	switch n := len(c.Relays); {
	case c.Reach == wire.Reach_REACH_OPEN || peers == 0:
		return v.ok("none is needed; this node has slots on %d", n)
	case n == 0:
		return v.failed("no node relays for this one, so those that cannot dial it cannot use it", "start a node that the others can dial")
	case n == 1:
		return v.warning("one node relays for this one, and there is no spare", remedy)
	default:
		return v.ok("%d nodes relay for this one", n)
	}
}

// maxSkew is where a wrong clock starts to show in the times of tasks and the expiry of invites.
const maxSkew = 5 * time.Second

func checkClock(skews []time.Duration) *apiv1.Check {
	const v verdict = "clock"
	if len(skews) == 0 {
		return v.ok("there is no peer to compare with")
	}
	slices.Sort(skews)
	skew := skews[len(skews)/2]
	if skew.Abs() <= maxSkew {
		return v.ok("within %s of its peers'", max(skew.Abs().Round(time.Millisecond), time.Millisecond))
	}
	side := "behind"
	if skew < 0 {
		side = "ahead of"
	}
	return v.warning(fmt.Sprintf("this machine's clock is %s %s its peers'", skew.Abs().Round(time.Second), side),
		"turn on time synchronisation, as with `timedatectl set-ntp true`; work goes on, but invites may expire early or late")
}

func checkSandbox(lentIn sandbox.Tier) *apiv1.Check {
	const v verdict = "sandbox"
	if lentIn == "" {
		return v.ok("none is needed, since this node lends nothing")
	}
	switch tier, trouble := sandbox.Probe(); tier {
	case sandbox.None:
		return v.warning("there is none, so this node runs no native commands for others", trouble)
	case sandbox.Landlock:
		return v.warning("tasks are confined by Landlock and seccomp, without namespaces", trouble)
	}
	return v.ok("tasks are confined by namespaces and seccomp")
}

func checkDisk(free int64) *apiv1.Check {
	const v verdict = "disk"
	const remedy = "free some space, or delete old jobs with `peergrid rm`"
	detail := job.Size(free>>20<<20).String() + " is free"
	switch {
	case free < store.LendingReserve:
		return v.failed("only "+detail+", so this node takes no work", remedy)
	case free < int64(2*job.GiB):
		return v.warning("only "+detail, remedy)
	}
	return v.ok("%s", detail)
}
