package member

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/superpeer"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/election"
)

const (
	// SurveyTimeout bounds a survey.
	SurveyTimeout = 2 * time.Second
	// After the first grid answers a search, nearer ones cannot be far behind.
	searchGrace = 150 * time.Millisecond
	maxAsked    = 96
	// Most surveys end with the first few calls, so they go out in waves of this many.
	wave = 4
	// maxNamed bounds the grids that are asked at once because another named them. A site may have hundreds.
	maxNamed = 6
)

// Directions is a node's answer to a seeker, with its signatures checked. It has only From if there was none.
type Directions struct {
	From  peer.ID
	Super *wire.Card
	// Grids starts with the node's own, if it leads one.
	Grids []*discovery.Summary
}

// Call is a node to ask for directions after a delay, unless the survey has found a grid by then.
type Call struct {
	To    *wire.Contact
	After time.Duration
}

// Survey asks the nodes remembered, then the super-peers that they name.
type Survey struct {
	site string
	// asked has the delay of each call made.
	asked map[peer.ID]time.Duration
	named int
	calls []Call
	// open are the grids that answered for themselves, and heard all that were spoken of.
	open  []election.Grid
	heard []*discovery.Summary
}

func newSurvey(self *wire.Card, known []*wire.Contact) *Survey {
	s := &Survey{site: self.Site, asked: map[peer.ID]time.Duration{self.Contact.Peer(): 0}}
	for i, contact := range known {
		s.ask(contact, time.Duration(i/wave)*retryEvery)
	}
	return s
}

func (s *Survey) ask(to *wire.Contact, after time.Duration) bool {
	// A node that is named is asked at once, even if its turn among those remembered is still to come.
	if delay, asked := s.asked[to.Peer()]; asked && (delay == 0 || after > 0) || !asked && len(s.asked) >= maxAsked {
		return false
	}
	s.asked[to.Peer()], s.calls = after, append(s.calls, Call{to, after})
	return true
}

// Calls takes the calls that are to be started.
func (s *Survey) Calls() (calls []Call) {
	calls, s.calls = s.calls, nil
	return calls
}

// Found reports whether a grid of the site has answered.
func (s *Survey) Found() bool { return len(s.open) > 0 }

// Hear takes an answer. It returns how much longer the survey should last at most.
func (s *Survey) Hear(d Directions, rtt time.Duration) time.Duration {
	left := SurveyTimeout
	if d.Super != nil {
		s.ask(d.Super.Contact, 0)
	}
	s.heard = append(s.heard, d.Grids...)
	var roomy, full []*wire.Contact
	for _, grid := range d.Grids {
		switch {
		case grid.Super.Site != s.site:
		case grid.Signed.Author() == d.From:
			s.open, left = append(s.open, superpeer.AsGrid(grid, rtt)), searchGrace+2*rtt
		case grid.Members < grid.MaxMembers:
			roomy = append(roomy, grid.Super.Contact)
		default:
			full = append(full, grid.Super.Contact)
		}
	}
	for _, contact := range append(roomy, full...) {
		if s.ask(contact, time.Duration(s.named/maxNamed)*(searchGrace+2*rtt)) {
			s.named++
		}
	}
	return left
}

// Remember puts a node first in the list of those to find the network again by, and reports whether it was news.
func Remember(list []*wire.Contact, c *wire.Contact) (_ []*wire.Contact, news bool) {
	const maxPeers = 64
	at := slices.IndexFunc(list, func(known *wire.Contact) bool { return known == c || string(known.Id) == string(c.Id) })
	if news = at < 0 || !sameContact(list[at], c); at < 0 {
		list = append(list[:min(len(list), maxPeers-1)], nil)
		at = len(list) - 1
	}
	copy(list[1:], list[:at])
	list[0] = c
	return list, news
}

const (
	// ScoutEvery is how often a super-peer looks for nodes to scout, and ScoutTimeout how long each has to answer.
	ScoutEvery, ScoutTimeout = 500 * time.Millisecond, 2 * quickDial
	scoutWidth               = 4
)

// Scout has a super-peer look up the nodes that it remembers and that are in no grid that it knows.
// That is how the halves of a partition, and nodes that restarted apart, find each other. The zero value is ready.
type Scout struct{ visits map[peer.ID]*visit }

type visit struct {
	contact     *wire.Contact
	first, next time.Duration
}

// Due picks those of the missing nodes to ask now, and says how long it is until another is due.
func (s *Scout) Due(now time.Duration, missing []*wire.Contact) (ask []*wire.Contact, wait time.Duration) {
	before := s.visits
	s.visits, wait = map[peer.ID]*visit{}, overlay.LongestBackoff
	for _, c := range missing {
		v := before[c.Peer()]
		if v == nil || !sameContact(c, v.contact) {
			v = &visit{c, now, now}
		}
		if s.visits[c.Peer()] = v; len(ask) < scoutWidth && now >= v.next {
			ask, v.next = append(ask, c), now+overlay.Backoff(now-v.first, time.Second)
		}
		wait = min(wait, max(v.next-now, ScoutEvery))
	}
	return ask, wait
}

func sameContact(a, b *wire.Contact) bool { return a == b || proto.Equal(a, b) }
