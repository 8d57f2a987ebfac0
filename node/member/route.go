package member

import (
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/superpeer"
	"github.com/peergrid/peergrid/overlay/election"
)

const (
	// quickDial, plus some round trips, is how long a node that should be there has to answer.
	quickDial = 1500 * time.Millisecond
	// patience is how long a successor has to notice what this node already has, and take over.
	patience   = 5 * time.Second
	retryEvery = 100 * time.Millisecond
)

// NotSuperError is the answer of a node that leads no grid.
type NotSuperError struct{ ItsSuper *wire.Signed }

func (*NotSuperError) Error() string { return "the node leads no grid" }

// Steps are what a Route does to the network, real or simulated. Each returns once it is done. S is a session.
type Steps[S any] interface {
	Card() *wire.Card
	Shuns(peer.ID) bool
	// RTT is 0 if unknown.
	RTT(peer.ID) time.Duration
	// Connected lists the nodes that there is a connection to.
	Connected() []peer.ID
	// Known lists the nodes remembered, most recent first.
	Known() []*wire.Contact

	// Register opens a session with a super-peer.
	Register(to *wire.Contact, limit time.Duration) (*S, error)
	// Lead makes this node a super-peer.
	Lead(grid string, epoch uint64, known []*discovery.Summary) error
	Ask(to *wire.Contact, limit time.Duration) Directions
	// Survey makes the survey's calls side by side, until all are answered or its time is up.
	Survey(*Survey)
	// Sleep reports whether the node is to go on.
	Sleep(time.Duration) bool
}

// View is a grid's view with its cards checked.
type View struct {
	*wire.View
	Leader     *wire.Card
	Successors []*wire.Card
}

const maxSuccessors = 8

// OpenView checks the cards in a view, and ranks the successors for itself.
func OpenView(view *wire.View, from peer.ID) (*View, error) {
	super, err := superpeer.OpenCard(from, view.GetSuper())
	if err != nil || len(view.Grid) > superpeer.MaxGridID {
		return nil, errors.New("the super-peer's view is malformed")
	}
	var cards []*wire.Card
	for _, signed := range view.Candidates[:min(len(view.Candidates), maxSuccessors)] {
		if card, err := superpeer.OpenCard(signed.Author(), signed); err == nil && card.Site == super.Site {
			cards = append(cards, card)
		}
	}
	return &View{view, super, election.Rank(cards)}, nil
}

// Leaders lists the nodes of the view that are worth remembering, the worthiest last.
func (v *View) Leaders() (list []*wire.Contact) {
	for i := range v.Successors {
		list = append(list, v.Successors[len(v.Successors)-1-i].Contact)
	}
	return append(list, v.Leader.Contact)
}

// Route decides whom a node turns to for a grid, and in what order.
type Route[S any] struct{ Steps[S] }

func (r Route[S]) self() peer.ID { return r.Card().Contact.Peer() }

func (r Route[S]) register(to *wire.Contact) (*S, error) {
	limit := quickDial + 8*r.RTT(to.Peer())
	if r.RTT(to.Peer()) == 0 {
		limit *= 2
	}
	return r.Register(to, limit)
}

// try is register for a caller that, without a session, looks further.
func (r Route[S]) try(to *wire.Contact) *S {
	s, _ := r.register(to)
	return s
}

// lead makes this node the super-peer, and its own first member.
func (r Route[S]) lead(grid string, epoch uint64, known []*discovery.Summary) *S {
	if r.Card().Pin == wire.Pin_PIN_MEMBER || r.Lead(grid, epoch, known) != nil {
		return nil
	}
	return r.try(r.Card().Contact)
}

// await joins a node that is about to lead in place of old. If it has gone to a third super-peer, so does this node.
func (r Route[S]) await(leader *wire.Contact, old peer.ID) *S {
	if r.Shuns(leader.Peer()) {
		return nil
	}
	for range patience / retryEvery {
		s, err := r.register(leader)
		var answer *NotSuperError
		if !errors.As(err, &answer) {
			return s
		}
		if its := answer.ItsSuper.Author(); its != "" && its != old && its != r.self() && !r.Shuns(its) {
			if card, err := wire.OpenCard(answer.ItsSuper); err == nil {
				return r.try(card.Contact)
			}
		}
		if !r.Sleep(retryEvery) {
			break
		}
	}
	return nil
}

func (r Route[S]) join(leader *wire.Card, old peer.ID, grid string, epoch uint64) *S {
	if leader.Contact.Peer() == r.self() {
		return r.lead(grid, epoch, nil)
	}
	return r.await(leader.Contact, old)
}

// Moved finds the session that follows an order to move. Like Lost and Search, it returns nil only once the node is stopping.
func (r Route[S]) Moved(old peer.ID, move *wire.Move) *S {
	if leader, err := wire.OpenCard(move.To); err == nil {
		if s := r.join(leader, old, move.Grid, move.Epoch); s != nil {
			return s
		}
	}
	return r.Search()
}

// Lost finds the session that follows a broken one. Gone says that the super-peer's process is known to be.
func (r Route[S]) Lost(last *View, gone bool) (s *S) {
	old := last.Leader.Contact.Peer()
	if r.Shuns(old) || old == r.self() {
		return r.Search()
	}
	if !gone {
		// It may be this node that was away, or only the path that broke.
		s = r.try(last.Leader.Contact)
	}
	for _, successor := range last.Successors {
		if s == nil && successor.Contact.Peer() == r.self() {
			s = r.overtaken(last)
		}
		if s == nil {
			s = r.join(successor, old, last.Grid, last.Epoch+1)
		}
	}
	if s == nil {
		return r.Search()
	}
	return s
}

// overtaken joins the super-peer that the other successors already follow, if it is a new one. That is so when
// this node slept through an election.
func (r Route[S]) overtaken(last *View) *S {
	old := last.Leader.Contact.Peer()
	for _, other := range last.Successors {
		id := other.Contact.Peer()
		if id == r.self() || !slices.Contains(r.Connected(), id) {
			continue
		}
		if its := r.Ask(other.Contact, searchGrace+2*r.RTT(id)).Super; its != nil && its.Contact.Peer() != old && its.Contact.Peer() != r.self() {
			return r.await(its.Contact, old)
		}
	}
	return nil
}

// Search joins the best grid of the node's site, or founds one.
func (r Route[S]) Search() *S {
	for pause := retryEvery; ; pause = min(2*pause, 2*time.Second) {
		card, known := r.Card(), r.Known()
		// A founder that may not lead has been in no grid, and knows only those who have called it.
		for _, id := range r.Connected() {
			if !slices.ContainsFunc(known, func(c *wire.Contact) bool { return c.Peer() == id }) {
				known = append(known, &wire.Contact{Id: []byte(id)})
			}
		}
		survey := newSurvey(card, known)
		r.Survey(survey)
		var shunned []election.Grid
		for _, grid := range election.Choose(card.Site, survey.open) {
			switch {
			case card.Pin == wire.Pin_PIN_SUPER:
			case r.Shuns(grid.Super.Contact.Peer()):
				shunned = append(shunned, grid)
			default:
				if s := r.try(grid.Super.Contact); s != nil {
					return s
				}
			}
		}
		if s := r.lead("", 1, survey.heard); s != nil {
			return s
		}
		// A node that may not lead is better off with a bad super-peer than with none.
		for _, grid := range shunned {
			if s := r.try(grid.Super.Contact); s != nil {
				return s
			}
		}
		if !r.Sleep(pause) {
			return nil
		}
	}
}
