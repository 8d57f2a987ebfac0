package e2e

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/admission"
)

func joinBare(t *testing.T, token *admission.Token, prepare func(*overlay.Host)) (*overlay.Host, error) {
	h := must(overlay.New(overlay.Config{
		Key: wire.GenerateKey(), Membership: &wire.Membership{Network: []byte(token.Network)}, Save: func(*wire.Membership) error { return nil },
		Listen: netip.MustParseAddrPort("127.0.0.1:0"), RelayRate: 1 << 20, Log: slog.New(slog.DiscardHandler),
	}))(t)
	t.Cleanup(func() { check(t, h.Close()) })
	prepare(h)
	must(h.Start(0))(t)
	return h, h.Join(t.Context(), token)
}

func TestWhatAGuestHasNoPartIn(t *testing.T) {
	t.Parallel()
	// Whether a guest may open each protocol, and whether it may serve it.
	rights := map[protocol.ID][2]bool{
		"/peergrid/member/1": {true, false}, "/peergrid/tasks/1": {false, true}, "/peergrid/seek/1": {true, true},
		"/peergrid/kad/1.0.0": {}, "/peergrid/offload/1": {}, "/peergrid/exchange/1": {}, "/peergrid/keeper/1": {}, "/peergrid/new/1": {},
	}
	serveAll := func(h *overlay.Host) {
		for id := range rights {
			overlay.Serve(h, id, func(context.Context, p2p.ID, *wire.Empty) (*wire.Empty, error) { return new(wire.Empty), nil })
		}
	}
	member := bareHost(t, nil, serveAll)
	token := must(member.InviteGuests(false, time.Now().Add(time.Hour), nil))(t)
	guest := must(joinBare(t, token, serveAll))(t)
	for id, want := range rights {
		opens := guest.Call(t.Context(), member.Contact(), id, new(wire.Empty), new(wire.Empty))
		serves := member.Call(t.Context(), guest.Contact(), id, new(wire.Empty), new(wire.Empty))
		if got := [2]bool{opens == nil, serves == nil}; got != want {
			t.Errorf("%s: opening gave %v, and serving %v", id, opens, serves)
		}
	}
	token.Seeds = []*wire.Contact{guest.Contact()}
	if _, err := joinBare(t, token, serveAll); !errors.As(err, new(*overlay.RefusedError)) {
		t.Errorf("joining through a guest gave %v", err)
	}
}

func TestANeighbourThatGossipsNonsenseIsNoLongerHeard(t *testing.T) {
	t.Parallel()
	hub := bareHost(t, nil, func(*overlay.Host) {})
	var heard [2]atomic.Int64
	var topics [2]*overlay.Topic
	must(hub.Subscribe("t", func(_ p2p.ID, data []byte) overlay.Hearing {
		heard[data[0]].Add(1)
		return []overlay.Hearing{overlay.Invalid, overlay.Stale}[data[0]]
	}, func() {}))(t)
	for i := range topics {
		topics[i] = must(bareHost(t, hub, func(*overlay.Host) {}).Subscribe("t", func(p2p.ID, []byte) overlay.Hearing { return overlay.Stale }, func() {}))(t)
	}
	// Both say as much, and only one is still heard after a while.
	await(t, "the one who sends nothing invalid is heard far more", func() bool {
		for i, topic := range topics {
			check(t, topic.Publish(t.Context(), []byte{byte(i)}))
		}
		return heard[0].Load() > 0 && heard[1].Load() > heard[0].Load()+30
	})
}
