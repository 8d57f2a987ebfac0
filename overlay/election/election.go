// Package election decides who leads a grid, which grid a node joins, and when grids split and merge.
// It is pure: signed facts and the time come in, and acting on the answer is left to the caller.
package election

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
)

// The terms of a score. Each class of fact outweighs all that follow it together, by more than the margin.
const (
	pinned      = 1000
	perReach    = 250
	onMains     = 120
	perDoubling = 4 // of cores; half as much for memory
	perUptime   = 6 // for each of uptimeSteps passed
)

var uptimeSteps = []time.Duration{10 * time.Minute, time.Hour, 8 * time.Hour, 24 * time.Hour, 7 * 24 * time.Hour}

// Uptime rounds down to the steps that count, so that a card seldom changes.
func Uptime(up time.Duration) time.Duration {
	var reached time.Duration
	for _, step := range uptimeSteps {
		if up >= step {
			reached = step
		}
	}
	return reached
}

// standing is the part of a score that says whether a node can do the work well at all.
func standing(c *wire.Card) float64 {
	var s float64
	if c.Pin == wire.Pin_PIN_SUPER {
		s += pinned
	}
	// A node that no peer has tried to dial has the benefit of the doubt.
	switch c.GetContact().GetReach() {
	case wire.Reach_REACH_OPEN, wire.Reach_REACH_UNKNOWN:
		s += 2 * perReach
	case wire.Reach_REACH_PARTIAL:
		s += perReach
	}
	if !c.OnBattery {
		s += onMains
	}
	return s
}

// Score says how fit a node is to be super-peer.
func Score(c *wire.Card) float64 {
	doublings := func(n float64) float64 { return math.Log2(1 + min(max(n, 0), 1024)) }
	s := standing(c) + perDoubling*doublings(float64(c.Cpus)) + perDoubling/2*doublings(float64(c.Memory>>30))
	for _, step := range uptimeSteps {
		if c.UptimeSeconds >= int64(step.Seconds()) {
			s += perUptime
		}
	}
	return s
}

func fitter(a, b *wire.Card) int {
	return cmp.Or(cmp.Compare(Score(b), Score(a)), cmp.Compare(a.Contact.Peer(), b.Contact.Peer()))
}

// Rank orders the nodes that may lead, fittest first. Every member that has the same cards gets the same order.
func Rank(cards []*wire.Card) []*wire.Card {
	type scored struct {
		card  *wire.Card
		score float64
	}
	list := make([]scored, 0, len(cards))
	for _, c := range cards {
		if c.Pin != wire.Pin_PIN_MEMBER {
			list = append(list, scored{c, Score(c)})
		}
	}
	slices.SortFunc(list, func(a, b scored) int {
		if a.score != b.score {
			return cmp.Compare(b.score, a.score)
		}
		return bytes.Compare(a.card.Contact.GetId(), b.card.Contact.GetId())
	})
	ranked := make([]*wire.Card, len(list))
	for i, s := range list {
		ranked[i] = s.card
	}
	return ranked
}

// A challenger takes over once it has led by the margin for the whole hold.
const (
	margin = 12
	// hold is for a lead in capacity or uptime, which is no emergency.
	hold = 10 * time.Minute
	// urgentHold is for a lead in reachability or power. It lets a newcomer's reachability be tested first.
	urgentHold = 15 * time.Second
)

// Challenge follows whether a super-peer should hand over to its standby.
type Challenge struct {
	by    peer.ID
	since time.Duration
}

// Open reports whether a standby led by the margin when Due was last called.
func (c *Challenge) Open() bool { return c.by != "" }

// Due reports whether to hand over now. The standby may be nil, and now is a monotonic time.
func (c *Challenge) Due(now time.Duration, super, standby *wire.Card) bool {
	if standby == nil || Score(standby) < Score(super)+margin {
		*c = Challenge{}
		return false
	}
	if c.by != standby.Contact.Peer() {
		*c = Challenge{standby.Contact.Peer(), now}
	}
	switch {
	case standby.Pin == wire.Pin_PIN_SUPER && super.Pin != wire.Pin_PIN_SUPER:
		return true
	case standing(standby) > standing(super) && standby.Contact.Reach != wire.Reach_REACH_UNKNOWN:
		return now-c.since >= urgentHold
	}
	return now-c.since >= hold
}
