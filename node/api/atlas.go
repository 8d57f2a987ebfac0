package api

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

const (
	historyKey   = "history/"
	historyEvery = time.Minute
	// A moment is kept when trust or uncertainty has moved by historyStep since the last.
	historyStep = 0.02
	maxMoments  = 100
)

type atlasService struct {
	*nodeService

	mu sync.Mutex
	// latest has the last stored moment of each node that there is an opinion of.
	latest map[string]*apiv1.Moment
}

func (s *atlasService) Map(ctx context.Context, _ *emptypb.Empty) (*apiv1.NetworkMap, error) {
	answer, listings, err := s.ask(ctx, new(wire.Search))
	if err != nil {
		return nil, err
	}
	m := &apiv1.NetworkMap{SilentGrids: answer.SilentGrids}
	for _, l := range listings {
		n := describeNode(l)
		n.Software = nil
		m.Nodes = append(m.Nodes, n)
		// A node that has not been tried yet keeps relays too, and may never need them.
		if contact := l.Card.Contact; contact.Reach == wire.Reach_REACH_CLOSED || contact.Reach == wire.Reach_REACH_PARTIAL {
			for _, relay := range contact.Relays {
				m.Relays = append(m.Relays, &apiv1.Tie{From: n.Id, To: idText(relay.Id)})
			}
		}
	}
	for grid, summary := range gridsOf(answer) {
		m.Grids = append(m.Grids, grid)
		for _, helper := range summary.Helpers {
			m.Offloads = append(m.Offloads, &apiv1.Tie{From: grid.SuperPeer, To: idText(helper)})
		}
	}
	return m, nil
}

func (s *atlasService) History(ctx context.Context, req *apiv1.NodeRef) (*apiv1.OpinionHistory, error) {
	if _, err := peer.Decode(req.Node); err != nil {
		return nil, invalid(errors.New("name the node by its id"))
	}
	if err := s.record(ctx); err != nil {
		return nil, err
	}
	return s.history(req.Node)
}

func (s *atlasService) history(id string) (*apiv1.OpinionHistory, error) {
	h := new(apiv1.OpinionHistory)
	if err := s.Store.Load(historyKey+id, h); !errors.Is(err, store.ErrNotFound) {
		return h, err
	}
	return h, nil
}

// keepHistory records opinions until ctx ends.
func (s *atlasService) keepHistory(ctx context.Context) {
	ticker := time.NewTicker(historyEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			_ = s.record(ctx) // The next round tries again.
		}
	}
}

func moved(from, to *apiv1.Moment) bool {
	return from == nil || max(math.Abs(from.Trust-to.Trust), math.Abs(from.Uncertainty-to.Uncertainty)) >= historyStep
}

// record stores the opinions that have moved, and drops those that the node has forgotten. Without either it leaves the store closed.
func (s *atlasService) record(ctx context.Context) error {
	list, err := s.Trust(ctx, nil)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var ops []store.Op
	latest := map[string]*apiv1.Moment{}
	for _, o := range list.Opinions {
		now := &apiv1.Moment{Time: timestamppb.Now(), Trust: o.Trust, Uncertainty: o.Uncertainty}
		if latest[o.Id] = s.latest[o.Id]; !moved(latest[o.Id], now) {
			continue
		}
		h, err := s.history(o.Id)
		if err != nil {
			return err
		}
		// After a restart, only the store knows the last moment.
		if n := len(h.Moments); n > 0 && !moved(h.Moments[n-1], now) {
			latest[o.Id] = h.Moments[n-1]
			continue
		}
		latest[o.Id], h.Moments = now, append(h.Moments[max(len(h.Moments)+1-maxMoments, 0):], now)
		value, err := proto.Marshal(h)
		if err != nil {
			return err
		}
		ops = append(ops, store.Op{Key: historyKey + o.Id, Value: value})
	}
	for id := range s.latest {
		if latest[id] == nil {
			ops = append(ops, store.Op{Key: historyKey + id})
		}
	}
	if err = s.Store.Write(ops...); err == nil {
		s.latest = latest
	}
	return err
}
