package node

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const (
	choreEvery = 5 * time.Second
	// A super-peer starves its member if, starvedChecks times in a row, it has made no offer for starvedAfter
	// although the workers of its grid that fit were idle.
	starvedAfter, starvedChecks = 30 * time.Second, 4
)

// chores watches what no event tells of.
func (n *Node) chores(ctx context.Context) {
	for starved := 0; overlay.Sleep(ctx, choreEvery); {
		if err := n.claim.renew(); err != nil {
			n.cfg.Log.Warn("cannot renew the hold on the directory", "error", err)
		}
		n.volunteer.observe(len(n.parts.Worker.Status().Work) > 0)
		n.lend()
		n.findCheckers(ctx)
		super := n.parts.Member.Super().Author()
		if starved++; super == "" || !n.passedOver(ctx, super) {
			starved = 0
		}
		switch {
		case super == "":
		case n.parts.Opinions.Rate(super).Misleads():
			n.parts.Member.Shun(super, "this node distrusts it")
		case starved >= starvedChecks:
			n.parts.Member.Shun(super, "it leaves this node's tasks waiting beside idle workers")
		}
	}
}

// passedOver reports whether the node's demand has long gone unserved while a worker could take it.
func (n *Node) passedOver(ctx context.Context, super peer.ID) bool {
	class, since := n.parts.Owner.Unserved()
	if super == n.ID() || class == nil || since < starvedAfter {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, choreEvery)
	defer cancel()
	found, err := n.parts.Member.Search(ctx, &wire.Search{Needs: class.Needs, Owner: []byte(n.ID()), Trust: class.Trust})
	refused := wire.PeerIDs(slices.Concat(class.Exclude, class.Avoid))
	fit := slices.DeleteFunc(found.GetEntries(), func(e *wire.Entry) bool { return slices.Contains(refused, e.GetAd().Author()) })
	// While any of them is busy, Min-Min may be saving the task for that one.
	return err == nil && len(fit) > 0 && !slices.ContainsFunc(fit, func(e *wire.Entry) bool {
		ad, _, err := discovery.OpenAd(e.Ad)
		return err != nil || e.FreeCpus < ad.GetLends().GetCpus()
	})
}

// findCheckers tells the owner of the jobs that no member could run. Their checks need not wait for one.
func (n *Node) findCheckers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, choreEvery)
	defer cancel()
	for _, job := range n.parts.Owner.Stranded() {
		found, err := n.parts.Member.Search(ctx, &wire.Search{
			Needs: job.Needs, Owner: []byte(n.ID()), Trust: n.parts.Opinions.Ratings(), WholeNetwork: true, Explain: true, Limit: int32(len(job.Refused)) + 1,
		})
		usable := func(e *wire.Entry) bool { return !slices.Contains(job.Refused, e.GetAd().Author()) }
		if err == nil && found.SilentGrids == 0 && !slices.ContainsFunc(found.Entries, usable) {
			n.parts.Owner.NoMember(job.Job)
		}
	}
}
