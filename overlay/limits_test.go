package overlay

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay/admission"
)

func TestAMessageIsRefusedByItsLength(t *testing.T) {
	a := newAllowance()
	begin := func(size uint64) error {
		_, err := newReader(bytes.NewReader(binary.AppendUvarint(nil, size)), a).next(MaxMessage)
		return err
	}
	if err := begin(MaxMessage + 1); !strings.Contains(err.Error(), "over the limit") {
		t.Errorf("one that is too long: %v", err)
	}
	others := tab{allowance: a}
	sure(t, others.hold(maxHeld-10))
	if err := begin(11); !errors.Is(err, errHeld) {
		t.Errorf("beside others: %v", err)
	}
	others.close()
	if err := begin(11); errors.Is(err, errHeld) {
		t.Errorf("once those are done with: %v", err)
	}
}

func TestAMessageIsRefusedByWhatItWouldSwellTo(t *testing.T) {
	data, demand := bytes.Repeat([]byte{0x0a, 0}, maxHeld/partSize), new(wire.Demand)
	if err := newReader(nil, nil).decode(data, demand); !errors.Is(err, errHeld) || demand.Classes != nil {
		t.Errorf("%d classes are decoded: %v", len(demand.Classes), err)
	}
}

func TestAPeerHasItsShareOfTimeAndCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, start := &Host{members: &members{peers: map[peer.ID]*verdict{}}}, time.Now()
		h.members.decide("busy", verdict{})
		h.members.decide("quiet", verdict{})
		work := func() time.Duration {
			time.Sleep(time.Second)
			return time.Second
		}
		for range 10 {
			sure(t, h.InTurn(t.Context(), "busy", work))
		}
		if took := time.Since(start); took < 8*workShare*time.Second || took > 10*workShare*time.Second {
			t.Errorf("10 s of work are done in %v", took)
		}
		start = time.Now()
		sure(t, h.InTurn(t.Context(), "quiet", work))
		h.members.decide("busy", verdict{})
		sure(t, h.Pace(t.Context(), "busy", 3*callsPerSecond))
		if took := time.Since(start).Round(time.Second); took != 3*time.Second {
			t.Errorf("another's work and the calls take %v", took)
		}
	})
}

func TestGossipPastTheRateIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &Host{members: &members{peers: map[peer.ID]*verdict{}}}
		h.members.decide("loud", verdict{})
		h.members.decide("quiet", verdict{})
		rpc, heard := &pubsub.RPC{RPC: pb.RPC{Publish: []*pb.Message{{Data: make([]byte, MaxGossip)}}}}, 0
		for range 100 {
			if h.paceGossip("loud", rpc) == nil {
				heard++
			}
		}
		if heard == 0 || heard*MaxGossip > 2*gossipRate || h.paceGossip("quiet", rpc) != nil {
			t.Errorf("%d of the flood are heard, and another's gives %v", heard, h.paceGossip("quiet", rpc))
		}
	})
}

func TestACallOverTheLimitIsNotServed(t *testing.T) {
	all := depots(t, 2)
	Serve(all[0].Host, "/echo", func(_ context.Context, _ peer.ID, ask *wire.Reply) (*wire.Reply, error) { return ask, nil })
	for size, served := range map[int]bool{maxRequest - 10: true, maxRequest: false} {
		if err := all[1].Call(t.Context(), all[0].Contact(), "/echo", &wire.Reply{Payload: make([]byte, size)}, new(wire.Reply)); (err == nil) != served {
			t.Errorf("%d bytes: %v", size, err)
		}
	}
	s, err := all[1].Open(t.Context(), all[0].Contact(), "/echo")
	sure(t, err)
	if s.exchange(t.Context(), &wire.Reply{Payload: make([]byte, maxRequest)}, new(wire.Reply)) == nil {
		t.Error("one that its caller does not check is served")
	}
}

func TestTheLongestCertificateFitsInAHello(t *testing.T) {
	founder, admin := wire.GenerateKey(), wire.GenerateKey()
	token := admission.Rights{}.Invite(admin, founder.ID, founder.Sign(&wire.AdminGrant{Node: []byte(admin.ID)}), time.Now().Add(time.Hour), nil)
	step, err := admission.Countersign(admin, founder.ID, admin.ID, token.Claim(admin.ID), time.Now())
	sure(t, err)
	if size := 64 * proto.Size(step); size > maxHello-1<<10 {
		t.Errorf("it has %d bytes", size)
	}
}
