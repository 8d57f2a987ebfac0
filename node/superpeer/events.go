package superpeer

import (
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
)

// announceJoin tells of a member that has registered.
func (s *Service) announceJoin(t *term, id peer.ID) {
	if id != s.host.ID() {
		s.log.Info("a member has joined", "event", "member.joined", "name", t.members[id].getCard().GetName(), "node", id, "grid", t.grid)
	}
}

// announceLeave tells of a member whose link has ended, with no cause if it said that it was leaving.
func (s *Service) announceLeave(t *term, id peer.ID, cause error) {
	details := []any{"event", "member.left", "name", t.members[id].getCard().GetName(), "node", id, "grid", t.grid}
	if cause != nil {
		details = append(details, "cause", cause)
	}
	if id != s.host.ID() {
		s.log.Info("a member has left", details...)
	}
}

// announceOffload tells of the tasks granted in an answer, which this node either got or gave.
func (s *Service) announceOffload(sent bool, other peer.ID, answer *wire.Offloaded) {
	var tasks int64
	for _, offer := range answer.GetOffers() {
		var a wire.Allocation
		if proto.Unmarshal(offer.GetAllocation().GetPayload(), &a) == nil && a.Count > 0 {
			tasks += int64(min(a.Count, 1<<30))
		}
	}
	switch {
	case tasks == 0:
	case sent:
		s.log.Debug("another grid takes tasks", "event", "offload.sent", "tasks", tasks, "super_peer", other)
	default:
		s.log.Debug("taking tasks from another grid", "event", "offload.taken", "tasks", tasks, "super_peer", other)
	}
}

// Figures describes the grid that the node leads, for monitoring. Both are zero if it leads none.
func (s *Service) Figures() (grid *wire.Summary, otherGrids int) {
	_ = s.with(func(t *term) { grid, otherGrids = t.Summary(s.now()).Summary, len(t.others) })
	return grid, otherGrids
}
