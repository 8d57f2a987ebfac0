package member

import "github.com/peergrid/peergrid/internal/wire"

// SetPin changes whether the node must, may or may not lead. A guest never may.
func (m *Member) SetPin(pin wire.Pin) {
	if m.host.Guest(m.host.ID()) {
		return
	}
	m.updateCard(func(c *wire.Card) { c.Pin = pin })
}

// announceFailover tells that the session after a broken one has another super-peer, and passes that session through.
func (m *Member) announceFailover(last, next *session) *session {
	if next != nil && next.view != nil && next.link.Peer != last.link.Peer && !m.Shuns(last.link.Peer) {
		m.log.Info("another super-peer has taken over", "event", "grid.failover", "grid", next.view.Grid, "from", last.view.Leader.Name, "to", next.view.Leader.Name)
	}
	return next
}
