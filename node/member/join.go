package member

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/superpeer"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/election"
)

const (
	// quickDial, plus some round trips, is how long a node that should be there has to answer.
	quickDial = 1500 * time.Millisecond
	// patience is how long a successor has to notice what this node already has, and take over.
	patience   = 5 * time.Second
	retryEvery = 100 * time.Millisecond
	// After the first grid answers a search, nearer ones cannot be far behind.
	searchGrace   = 150 * time.Millisecond
	searchTimeout = 2 * time.Second
	maxAsked      = 96
)

// notSuperError is the answer of a node that leads no grid.
type notSuperError struct{ itsSuper *wire.Signed }

func (*notSuperError) Error() string { return "the node leads no grid" }

// register opens a session with a super-peer.
func (m *Member) register(ctx context.Context, to *wire.Contact) (*session, error) {
	limit := quickDial + 8*m.host.RTT(to.Peer())
	if m.host.RTT(to.Peer()) == 0 {
		limit *= 2
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	stream, err := m.host.Open(ctx, to, superpeer.MemberProtocol)
	if err != nil {
		return nil, err
	}
	s := &session{link: stream.Link()}
	unhook := context.AfterFunc(ctx, s.link.Close)
	_, card := m.ownCard()
	s.link.Send(&wire.FromMember{Card: card})
	var first wire.FromSuper
	switch err = s.link.Recv(&first); {
	case !unhook():
		err = ctx.Err()
	case err != nil:
	case first.NotSuper:
		err = &notSuperError{first.ItsSuper}
	case first.Move != nil:
		s.move = first.Move
		return s, nil
	case first.View == nil:
		err = errors.New("the super-peer sent no view")
	default:
		err = s.setView(first.View)
	}
	if err != nil {
		s.link.Close()
		return nil, err
	}
	return s, nil
}

// lead makes this node the super-peer, and its own first member.
func (m *Member) lead(ctx context.Context, grid string, epoch uint64, known []*discovery.Summary) *session {
	card, signed := m.ownCard()
	if card.Pin == wire.Pin_PIN_MEMBER || m.super.Lead(ctx, grid, epoch, signed, known) != nil {
		return nil
	}
	s, _ := m.register(ctx, card.Contact) // Without a session, the caller looks further.
	return s
}

// await joins a node that is about to lead in place of old. If it has gone to a third super-peer, so does this node.
func (m *Member) await(ctx context.Context, leader *wire.Contact, old peer.ID) *session {
	if m.Shuns(leader.Peer()) {
		return nil
	}
	for range patience / retryEvery {
		s, err := m.register(ctx, leader)
		var answer *notSuperError
		if !errors.As(err, &answer) {
			return s
		}
		if its := answer.itsSuper.Author(); its != "" && its != old && its != m.host.ID() && !m.Shuns(its) {
			if card, err := wire.OpenCard(answer.itsSuper); err == nil {
				s, _ = m.register(ctx, card.Contact)
				return s
			}
		}
		if !overlay.Sleep(ctx, retryEvery) {
			break
		}
	}
	return nil
}

// next finds the session that follows one that ended with a move or for a cause. It returns nil once the node is leaving.
func (m *Member) next(ctx context.Context, last *session, move *wire.Move, cause error) *session {
	m.mu.Lock()
	leaving := m.leaving
	m.mu.Unlock()
	if leaving || ctx.Err() != nil {
		return nil
	}
	old := last.link.Peer
	join := func(leader *wire.Card, grid string, epoch uint64) *session {
		if leader.Contact.Peer() == m.host.ID() {
			return m.lead(ctx, grid, epoch, nil)
		}
		return m.await(ctx, leader.Contact, old)
	}
	var s *session
	switch {
	case move != nil:
		if leader, err := wire.OpenCard(move.To); err == nil {
			s = join(leader, move.Grid, move.Epoch)
		}
	case m.Shuns(old) || old == m.host.ID():
	default:
		m.log.Info("lost the super-peer", "super_peer", last.super.Name, "cause", cause)
		if !errors.Is(cause, overlay.ErrGone) {
			// It may be this node that was away, or only the path that broke.
			s, _ = m.register(ctx, last.super.Contact)
		}
		for _, successor := range last.successors {
			if s != nil {
				break
			}
			if successor.Contact.Peer() == m.host.ID() {
				s = m.overtaken(ctx, last)
			}
			if s == nil {
				s = join(successor, last.view.Grid, last.view.Epoch+1)
			}
		}
	}
	if s == nil {
		return m.search(ctx)
	}
	return s
}

// overtaken joins the super-peer that the other successors already follow, if it is a new one. That is so when
// this node slept through an election.
func (m *Member) overtaken(ctx context.Context, last *session) *session {
	for _, other := range last.successors {
		if id := other.Contact.Peer(); id == m.host.ID() || !m.host.Connected(id) {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, searchGrace+2*m.host.RTT(other.Contact.Peer()))
		answer := m.ask(asking, other.Contact)
		cancel()
		if its := answer.super; its != nil && its.Contact.Peer() != last.link.Peer && its.Contact.Peer() != m.host.ID() {
			return m.await(ctx, its.Contact, last.link.Peer)
		}
	}
	return nil
}

// directions is a node's answer to a seeker, with its signatures checked.
type directions struct {
	from  peer.ID
	super *wire.Card
	// grids starts with the node's own, if it leads one.
	grids []*discovery.Summary
}

func (m *Member) ask(ctx context.Context, to *wire.Contact) directions {
	card, _ := m.ownCard()
	d := directions{from: to.Peer()}
	var answer wire.Directions
	if m.host.Call(ctx, to, superpeer.SeekProtocol, &wire.Seek{Site: card.Site}, &answer) != nil {
		return d
	}
	if super, err := wire.OpenCard(answer.Super); err == nil {
		d.super = super
	}
	for _, signed := range answer.Summaries[:min(len(answer.Summaries), maxAsked)] {
		if summary, err := discovery.OpenSummary(signed); err == nil && signed.Author() != m.host.ID() {
			d.grids = append(d.grids, summary)
		}
	}
	return d
}

// survey asks the nodes remembered, then the super-peers that they name. It returns the grids that answered for themselves,
// and all that it heard of.
func (m *Member) survey(ctx context.Context, site string) (open []election.Grid, heard []*discovery.Summary) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	answers, asked, waiting := make(chan directions, maxAsked), map[peer.ID]bool{m.host.ID(): true}, 0
	ask := func(to *wire.Contact, after time.Duration) {
		if !asked[to.Peer()] && len(asked) < maxAsked {
			asked[to.Peer()] = true
			waiting++
			go func() {
				overlay.Sleep(ctx, after)
				answers <- m.ask(ctx, to)
			}()
		}
	}
	// Most searches end with the first few, so the rest are asked a little later.
	for i, known := range m.peers.all() {
		ask(known, time.Duration(i/4)*retryEvery)
	}
	for ; waiting > 0; waiting-- {
		d := <-answers
		if d.super != nil {
			ask(d.super.Contact, 0)
		}
		heard = append(heard, d.grids...)
		for _, grid := range d.grids {
			if grid.Super.Site != site {
				continue
			}
			if grid.Signed.Author() != d.from {
				ask(grid.Super.Contact, 0)
				continue
			}
			if open = append(open, superpeer.AsGrid(grid, m.host.RTT(d.from))); len(open) == 1 {
				defer time.AfterFunc(searchGrace+2*m.host.RTT(d.from), cancel).Stop()
			}
		}
	}
	return open, heard
}

// search joins the best grid of the node's site, or founds one. It returns nil only when ctx ends.
func (m *Member) search(ctx context.Context) *session {
	for pause := retryEvery; ctx.Err() == nil; pause = min(2*pause, 2*time.Second) {
		card, _ := m.ownCard()
		open, heard := m.survey(ctx, card.Site)
		var shunned []election.Grid
		for _, grid := range election.Choose(card.Site, open) {
			switch {
			case card.Pin == wire.Pin_PIN_SUPER:
			case m.Shuns(grid.Super.Contact.Peer()):
				shunned = append(shunned, grid)
			default:
				if s, err := m.register(ctx, grid.Super.Contact); err == nil {
					return s
				}
			}
		}
		if s := m.lead(ctx, "", 1, heard); s != nil {
			return s
		}
		// A node that may not lead is better off with a bad super-peer than with none.
		for _, grid := range shunned {
			if s, err := m.register(ctx, grid.Super.Contact); err == nil {
				return s
			}
		}
		overlay.Sleep(ctx, pause)
	}
	return nil
}
