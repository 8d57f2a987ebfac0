//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	p2peer "github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/superpeer"
	"github.com/peergrid/peergrid/node/worker"
	"github.com/peergrid/peergrid/overlay"
)

func deaf(*overlay.Link, *wire.FromSuper) {}

// costlyNeeds are dear to compile and to evaluate, and differ with n. Nothing meets them.
func costlyNeeds(n int) *wire.Needs {
	return &wire.Needs{Resources: &wire.Resources{Cpus: 1}, Require: strings.Repeat("cpus < 0 || ", 300) + fmt.Sprintf("speed < -%d", n)}
}

func TestAMemberThatFloods(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		mostMiB int
		flood   func(*rogue)
	}{
		"with large messages that never end": {600, func(r *rogue) {
			data := make([]byte, 24<<20)
			r.repeat(40, 1, func(int) { r.start(superpeer.MemberProtocol, overlay.MaxMessage, data) })
		}},
		"with a message of millions of empty parts": {300, func(r *rogue) {
			demand := bytes.Repeat([]byte{0x0a, 0}, 4<<20)
			data := protowire.AppendBytes([]byte{0x22}, demand)
			_, _ = io.Copy(io.Discard, r.start(superpeer.MemberProtocol, len(data), data)) // It has been dealt with, one way or the other.
		}},
		"with links": {300, func(r *rogue) {
			r.repeat(8, 1, func(int) {
				for range 400 {
					r.start(worker.LinkProtocol, 0, nil)
				}
			})
		}},
		"with streams and calls": {300, func(r *rogue) {
			r.repeat(8, 1, func(int) {
				for range 40 {
					r.start(worker.LinkProtocol, 0, nil)
					r.start("/peergrid/blob/1", 100, nil)
				}
			})
			r.repeat(32, 200, func(int) { _ = r.Call(r.ctx, r.to, worker.KnockProtocol, r.Contact(), new(wire.Empty)) })
			r.repeat(32, 200, func(n int) {
				_ = r.Call(r.ctx, r.to, superpeer.SearchProtocol, &wire.Search{Needs: costlyNeeds(n), WholeNetwork: true, Explain: true}, new(wire.Searched))
			})
		}},
		"with forged entries for the roll": {300, func(r *rogue) {
			roll := &wire.Roll{Admins: slices.Repeat([]*wire.Signed{r.card()}, 5000)}
			r.repeat(1, 1, func(int) {
				for range 150 {
					_ = r.Call(r.ctx, r.to, "/peergrid/roll/1", roll, new(wire.Empty))
				}
			})
		}},
		"with cards, ads, loads and demand": {400, func(r *rogue) {
			link := r.register(deaf)
			load := &wire.Load{Running: []*wire.Booking{{Resources: &wire.Resources{Cpus: 1}, Count: 1 << 30}}, Seen: make([]uint64, 10_000)}
			for turn := range 8 {
				demand := new(wire.Demand)
				for n := range discovery.MaxDemand {
					demand.Classes = append(demand.Classes, &wire.Class{Id: uint64(n), Count: 1 << 40, Needs: costlyNeeds(turn<<10 + n)})
				}
				link.Send(&wire.FromMember{Demand: demand})
				for range 100 {
					link.Send(&wire.FromMember{Card: r.card(), Ad: r.ad(0), Load: load, RttSeconds: 1})
				}
			}
		}},
		"with gossip and records for the DHT": {200, func(r *rogue) {
			t := r.boss.net.t
			directory := must(discovery.NewDirectory(r.Host))(t)
			t.Cleanup(func() { check(t, directory.Close()) })
			var summary wire.Directions
			check(t, r.Call(r.ctx, r.to, superpeer.SeekProtocol, new(wire.Seek), &summary))
			joined := make(chan struct{}, 1)
			topic := must(r.Subscribe("opinions/"+must(discovery.OpenSummary(summary.Summaries[0]))(t).Grid,
				func(p2peer.ID, []byte) overlay.Hearing { return overlay.Stale }, func() { overlay.Signal(joined) }))(t)
			<-joined
			report := wire.Marshal(r.Key.Sign(&wire.Report{Version: r.versions.Next(), Certificate: r.Certificate(), Name: strings.Repeat("x", 100<<10)}))
			r.repeat(1, 1, func(int) {
				for range 300 {
					check(t, topic.Publish(r.ctx, report))
				}
			})
			r.repeat(4, 5000, func(n int) { _ = directory.Announce(r.ctx, fmt.Sprint(n)) })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRogue(newNetwork(t))
			c.flood(r)
			r.outlast(c.mostMiB, 15*time.Second)
		})
	}
}

func TestAnOwnerThatNeverUsesItsAllocations(t *testing.T) {
	t.Parallel()
	for name, decline := range map[string]bool{"and lets them lapse": false, "and declines them": true} {
		t.Run(name, func(t *testing.T) {
			r := newRogue(newNetwork(t))
			demand := &wire.Demand{Classes: []*wire.Class{{Id: 1, Count: 1 << 30, Seconds: 1000, Needs: &wire.Needs{Resources: &wire.Resources{Cpus: 1}, Qos: "guaranteed"}}}}
			offered := make(chan struct{}, 1)
			r.register(func(link *overlay.Link, msg *wire.FromSuper) {
				demand.Declined = nil
				for _, offer := range msg.Offers {
					var a wire.Allocation
					if _, err := offer.Allocation.Open(&a); err == nil {
						demand.OffersSeen, demand.Declined = demand.OffersSeen+1, append(demand.Declined, a.Id)
						overlay.Signal(offered)
					}
				}
				if decline && overlay.Sleep(r.ctx, overlay.Beat/20) {
					link.Send(&wire.FromMember{Demand: demand})
				}
			}).Send(&wire.FromMember{Demand: &wire.Demand{Classes: demand.Classes}})
			<-offered
			r.outlast(200, 15*time.Second)
		})
	}
}
