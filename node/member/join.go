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
)

// steps takes a Route's steps on the real network, until ctx ends.
type steps struct {
	*Member
	ctx context.Context
}

func (m steps) Card() *wire.Card {
	card, _ := m.ownCard()
	return card
}

func (m steps) RTT(id peer.ID) time.Duration { return m.host.RTT(id) }
func (m steps) Sleep(d time.Duration) bool   { return overlay.Sleep(m.ctx, d) }

func (m steps) Connected() (ids []peer.ID) {
	for _, path := range m.host.Paths() {
		ids = append(ids, path.Peer)
	}
	return ids
}

func (m steps) Lead(grid string, epoch uint64, known []*discovery.Summary) error {
	if err := m.ctx.Err(); err != nil {
		return err
	}
	_, signed := m.ownCard()
	return m.super.Lead(m.ctx, grid, epoch, signed, known)
}

func (m steps) Register(to *wire.Contact, limit time.Duration) (*session, error) {
	ctx, cancel := context.WithTimeout(m.ctx, limit)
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
		err = &NotSuperError{first.ItsSuper}
	case first.Move != nil:
		s.move = first.Move
		return s, nil
	case first.View == nil:
		err = errors.New("the super-peer sent no view")
	default:
		s.view, err = OpenView(first.View, s.link.Peer)
	}
	if err != nil {
		s.link.Close()
		return nil, err
	}
	return s, nil
}

func (m steps) Ask(to *wire.Contact, limit time.Duration) Directions {
	ctx, cancel := context.WithTimeout(m.ctx, limit)
	defer cancel()
	d := Directions{From: to.Peer()}
	var answer wire.Directions
	if m.host.Call(ctx, to, superpeer.SeekProtocol, &wire.Seek{Site: m.Card().Site}, &answer) != nil {
		return d
	}
	if super, err := wire.OpenCard(answer.Super); err == nil {
		d.Super = super
	}
	for _, signed := range answer.Summaries[:min(len(answer.Summaries), maxAsked)] {
		if summary, err := discovery.OpenSummary(signed); err == nil && signed.Author() != m.host.ID() {
			d.Grids = append(d.Grids, summary)
		}
	}
	return d
}

func (m steps) Survey(s *Survey) {
	ctx, cancel := context.WithTimeout(m.ctx, SurveyTimeout)
	defer cancel()
	seeking, found := context.WithCancel(ctx)
	defer found()
	answers := make(chan Directions)
	for waiting := 0; ; waiting-- {
		for _, call := range s.Calls() {
			waiting++
			go func() {
				var d Directions
				if call.After == 0 || overlay.Sleep(seeking, call.After) {
					d = steps{m.Member, ctx}.Ask(call.To, SurveyTimeout)
				}
				answers <- d
			}()
		}
		if waiting == 0 {
			return
		}
		d := <-answers
		defer time.AfterFunc(s.Hear(d, m.host.RTT(d.From)), cancel).Stop()
		if s.Found() {
			found()
		}
	}
}

// next finds the session that follows one that ended with a move or for a cause. It returns nil once the node is leaving.
func (m *Member) next(ctx context.Context, last *session, move *wire.Move, cause error) *session {
	m.mu.Lock()
	leaving := m.leaving
	m.mu.Unlock()
	route := Route[session]{steps{m, ctx}}
	switch {
	case leaving || ctx.Err() != nil:
		return nil
	case move != nil:
		return route.Moved(last.link.Peer, move)
	}
	m.log.Info("lost the super-peer", "event", "grid.lost", "super_peer", last.view.Leader.Name, "cause", cause)
	next := route.Lost(last.view, errors.Is(cause, overlay.ErrGone))
	if next != nil && next.view != nil && next.link.Peer != last.link.Peer && !m.Shuns(last.link.Peer) {
		m.log.Info("another super-peer has taken over", "event", "grid.failover", "grid", next.view.Grid, "from", last.view.Leader.Name, "to", next.view.Leader.Name)
	}
	return next
}
