package election

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
	"github.com/peergrid/peergrid/internal/wire"
)

func card(id string, cpus int32, reach wire.Reach) *wire.Card {
	return &wire.Card{Contact: &wire.Contact{Id: []byte(id), Reach: reach}, Cpus: cpus}
}

func anyCards(t *rapid.T, n int) (cards []*wire.Card) {
	for i := range n {
		c := card(fmt.Sprint(i), rapid.Int32().Draw(t, "cpus"), wire.Reach(rapid.IntRange(0, 3).Draw(t, "reach")))
		c.Memory, c.UptimeSeconds = rapid.Int64().Draw(t, "memory"), rapid.Int64().Draw(t, "uptime")
		c.Pin, c.OnBattery = wire.Pin(rapid.IntRange(0, 2).Draw(t, "pin")), rapid.Bool().Draw(t, "battery")
		cards = append(cards, c)
	}
	return cards
}

func TestEveryMemberRanksAlike(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		cards := anyCards(t, 8)
		ranked := Rank(cards)
		if !slices.Equal(ranked, Rank(rapid.Permutation(cards).Draw(t, "order"))) {
			t.Fatal("the order of the cards changed the ranking")
		}
		for _, c := range cards {
			if slices.Contains(ranked, c) == (c.Pin == wire.Pin_PIN_MEMBER) {
				t.Fatalf("wrong about whether %v may lead", c)
			}
		}
		// No claim of capacity or uptime makes up for a pin, reachability or power.
		for i := 1; i < len(ranked); i++ {
			if standing(ranked[i]) > standing(ranked[i-1]) {
				t.Fatalf("%v is ahead of %v", ranked[i-1], ranked[i])
			}
		}
	})
}

func TestWhenASuperPeerHandsOver(t *testing.T) {
	const open, closed, never = wire.Reach_REACH_OPEN, wire.Reach_REACH_CLOSED, time.Hour
	pin := card("b", 1, closed)
	pin.Pin = wire.Pin_PIN_SUPER
	for name, c := range map[string]struct {
		super, standby *wire.Card
		want           time.Duration
	}{
		"no standby":          {card("a", 4, open), nil, never},
		"a little larger":     {card("a", 4, open), card("b", 8, open), never},
		"much larger":         {card("a", 2, open), card("b", 64, open), hold},
		"larger, unreachable": {card("a", 2, open), card("b", 64, closed), never},
		"reachable":           {card("a", 64, closed), card("b", 2, open), urgentHold},
		"untested":            {card("a", 64, closed), card("b", 2, wire.Reach_REACH_UNKNOWN), hold},
		"pinned":              {card("a", 64, open), pin, 0},
	} {
		var challenge Challenge
		var waited time.Duration
		for waited < never && !challenge.Due(time.Hour+waited, c.super, c.standby) {
			waited += time.Second
		}
		if waited != c.want {
			t.Errorf("%s: handed over after %s, want %s", name, waited, c.want)
		}
	}
	var challenge Challenge
	super, standby := card("a", 2, open), card("b", 64, open)
	if challenge.Due(0, super, standby) || challenge.Due(1, super, nil) || challenge.Due(hold, super, standby) {
		t.Error("a lead that was interrupted counted from its first start")
	}
}

func TestUptimeRoundsDownWithoutChangingTheScore(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		up := time.Duration(rapid.IntRange(0, 1e6).Draw(t, "seconds")) * time.Second
		score := func(d time.Duration) float64 { return Score(&wire.Card{UptimeSeconds: int64(d.Seconds())}) }
		if got := Uptime(up); got > up || score(got) != score(up) {
			t.Fatalf("%s became %s", up, got)
		}
	})
}

func TestChoosePrefersRoomThenNearness(t *testing.T) {
	grid := func(id, site string, members int, rtt time.Duration) Grid {
		super := card(id, 1, 0)
		super.Site = site
		return Grid{id, super, members, 8, rtt}
	}
	var got []string
	for _, g := range Choose("lab", []Grid{grid("full", "lab", 8, 1), grid("far", "lab", 1, 9), grid("other", "", 1, 0), grid("near", "lab", 7, 2)}) {
		got = append(got, g.ID)
	}
	if want := []string{"near", "far", "full"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAtMostOneOfTwoGridsDissolves(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var grids []Grid
		for _, c := range anyCards(t, 2) {
			c.Site = rapid.SampledFrom([]string{"", "", "", "lab"}).Draw(t, "site")
			grids = append(grids, Grid{ID: rapid.StringMatching("[xy]").Draw(t, "id"), Super: c, Members: rapid.IntRange(1, 10).Draw(t, "members"), MaxMembers: 16})
		}
		a, b := grids[0], grids[1]
		limit := map[bool]int{true: 16, false: 12}[a.ID == b.ID]
		want := a.Super.Site == b.Super.Site && a.Members+b.Members <= limit && (a.Super.Pin != wire.Pin_PIN_SUPER || b.Super.Pin != wire.Pin_PIN_SUPER)
		if ab, ba := MergeInto(a, b), MergeInto(b, a); ab && ba || (ab || ba) != want {
			t.Fatalf("merges are %v and %v; one is wanted: %v", ab, ba, want)
		}
	})
}

func TestSplitMakesTwoHalves(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(2, 9).Draw(t, "limit")
		cards := anyCards(t, limit)
		var members []Member
		for _, c := range cards {
			members = append(members, Member{c, time.Duration(rapid.IntRange(0, 5).Draw(t, "rtt"))})
		}
		if Split(members[1:], limit) != nil {
			t.Fatal("a grid at its limit split")
		}
		leaving, ranked := Split(members, limit), Rank(cards)
		if len(ranked) == 0 {
			if leaving != nil {
				t.Fatal("split with nobody to lead")
			}
			return
		}
		distinct := map[*wire.Card]bool{}
		for _, c := range leaving {
			distinct[c] = true
		}
		if len(distinct) != (limit+1)/2 || len(leaving) != len(distinct) || leaving[0].Pin == wire.Pin_PIN_MEMBER || standing(leaving[0]) < standing(ranked[0]) {
			t.Fatalf("of %v, these leave: %v", cards, leaving)
		}
	})
}
