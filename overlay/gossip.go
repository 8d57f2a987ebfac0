package overlay

import (
	"context"
	"errors"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
)

// MaxGossip bounds a gossiped message.
const MaxGossip = 256 << 10

func (h *Host) startGossip() (err error) {
	params := pubsub.DefaultGossipSubParams()
	// A grid is a star. Its hub must keep every member in its mesh, because they have no other way to hear.
	params.Dhi = maxConnections
	params.HeartbeatInterval = 2 * time.Second
	// Only invalid messages count. A lab shares one address, and a quiet member has done no wrong.
	scoring := &pubsub.PeerScoreParams{
		Topics: map[string]*pubsub.TopicScoreParams{}, AppSpecificScore: func(peer.ID) float64 { return 0 },
		DecayInterval: time.Minute, DecayToZero: 0.01, RetainScore: time.Hour,
	}
	// With the default queues of 32, bursts are dropped without a word.
	h.pubsub, err = pubsub.NewGossipSub(h.ctx, h.p2p, pubsub.WithGossipSubParams(params), pubsub.WithFloodPublish(true),
		pubsub.WithValidateQueueSize(512), pubsub.WithPeerOutboundQueueSize(512), pubsub.WithValidateWorkers(1), pubsub.WithAppSpecificRpcInspector(h.paceGossip),
		pubsub.WithMaxMessageSize(2*MaxGossip), pubsub.WithPeerScore(scoring, &pubsub.PeerScoreThresholds{
			GossipThreshold: -1, PublishThreshold: -ignoredAfter * ignoredAfter, GraylistThreshold: -ignoredAfter * ignoredAfter,
		}))
	return err
}

// paceGossip drops what a neighbour sends beyond its allowance, before that fills the queue that all share.
func (h *Host) paceGossip(from peer.ID, rpc *pubsub.RPC) error {
	topics := 0
	for _, s := range rpc.Subscriptions {
		topics += 1 + len(s.GetTopicid())/256
	}
	a, now := h.allowanceOf(from), time.Now()
	if a == nil || !a.topics.AllowN(now, topics) || !a.gossip.AllowN(now, proto.Size(&rpc.RPC)+leastGossip*len(rpc.Publish)) {
		return errors.New("too much gossip")
	}
	return nil
}

// Hearing is what a node makes of a gossiped message.
type Hearing int

// Only News is passed on, and only Invalid counts against the neighbour that it came from.
const (
	News Hearing = iota
	Stale
	Invalid
)

// A neighbour is no longer listened to after more than ignoredAfter invalid messages. They are forgotten within an hour.
const ignoredAfter = 4

// Topic is a subscription to gossip.
type Topic struct {
	host  *Host
	topic *pubsub.Topic
	sub   *pubsub.Subscription
	peers *pubsub.TopicEventHandler
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// Subscribe joins a topic. Hear gets each message with its author, whose signature has been checked.
// Joined is called when a neighbour subscribes: gossip has no history.
func (h *Host) Subscribe(name string, hear func(author peer.ID, data []byte) Hearing, joined func()) (*Topic, error) {
	validate := func(_ context.Context, _ peer.ID, m *pubsub.Message) pubsub.ValidationResult {
		switch {
		case len(m.Data) > MaxGossip:
			return pubsub.ValidationReject
		case m.GetFrom() == h.ID():
			return pubsub.ValidationAccept
		}
		return [...]pubsub.ValidationResult{News: pubsub.ValidationAccept, Stale: pubsub.ValidationIgnore, Invalid: pubsub.ValidationReject}[hear(m.GetFrom(), m.Data)]
	}
	if err := h.pubsub.RegisterTopicValidator(name, validate, pubsub.WithValidatorInline(true)); err != nil {
		return nil, err
	}
	t := &Topic{host: h}
	var err error
	if t.topic, err = h.pubsub.Join(name); err != nil {
		return nil, err
	}
	// The score is minus the square of the count.
	score := &pubsub.TopicScoreParams{TopicWeight: 1, TimeInMeshQuantum: time.Second, InvalidMessageDeliveriesWeight: -1, InvalidMessageDeliveriesDecay: 0.9}
	if err := t.topic.SetScoreParams(score); err != nil {
		return nil, err
	}
	if t.peers, err = t.topic.EventHandler(); err != nil {
		return nil, err
	}
	if t.sub, err = t.topic.Subscribe(); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(h.ctx)
	t.stop = stop
	t.tasks.Go(func() {
		for _, err := t.sub.Next(ctx); err == nil; _, err = t.sub.Next(ctx) {
			continue // The validator has already heard it.
		}
	})
	t.tasks.Go(func() {
		for event, err := t.peers.NextPeerEvent(ctx); err == nil; event, err = t.peers.NextPeerEvent(ctx) {
			if event.Type == pubsub.PeerJoin {
				joined()
			}
		}
	})
	return t, nil
}

// Publish signs and sends a message.
func (t *Topic) Publish(ctx context.Context, data []byte) error { return t.topic.Publish(ctx, data) }

// Close leaves the topic.
func (t *Topic) Close() error {
	t.stop()
	t.tasks.Wait()
	t.peers.Cancel()
	t.sub.Cancel()
	return errors.Join(t.host.pubsub.UnregisterTopicValidator(t.topic.String()), t.topic.Close())
}
