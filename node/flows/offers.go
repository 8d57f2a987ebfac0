package flows

import (
	"time"

	"github.com/peergrid/peergrid/internal/wire"
)

const (
	// resultLag is how much later than the offer of its slot a task's result may come.
	resultLag = 2 * time.Millisecond
	// maxHold bounds the wait for a result to be stored, and for what follows it to be fed.
	maxHold = 50 * time.Millisecond
)

// Offers takes allocations from the super-peer. A slot that a flow's critical path has just left is held for its next task.
func (s *Service) Offers(offers []*wire.Offer) {
	flow, ended := s.Overtaking(offers)
	if flow != "" && !ended {
		time.Sleep(resultLag)
		flow, ended = s.Overtaking(offers)
	}
	if ended {
		fed := make(chan struct{})
		go func() {
			s.Flush()
			s.tell(flow, func(n *news) { n.waiting = append(n.waiting, fed) })
		}()
		select {
		case <-fed:
		case <-time.After(maxHold):
		}
		s.Redirect(offers)
	}
	s.Service.Offers(offers)
}
