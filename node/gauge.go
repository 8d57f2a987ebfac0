package node

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const (
	gaugeProtocol = "/peergrid/gauge/1"
	// A node measures its bandwidth firstGauge after it starts, and then every gaugeEvery.
	firstGauge, gaugeEvery = 5 * time.Second, 6 * time.Hour
	// It fetches smallGauge bytes and, if that was quicker than slowGauge, largeGauge.
	smallGauge, largeGauge, slowGauge = 32 << 10, 512 << 10, 50 * time.Millisecond
)

// serveGauges answers a few a second, so that they neither load the link nor time each other.
func serveGauges(host *overlay.Host) {
	pace := rate.NewLimiter(largeGauge, 4*largeGauge)
	overlay.Serve(host, gaugeProtocol, func(_ context.Context, _ peer.ID, ask *wire.Gauge) (*wire.Gauge, error) {
		if ask.Size < 0 || ask.Size > largeGauge || !pace.AllowN(time.Now(), int(ask.Size)) {
			return nil, errors.New("too much is being asked for")
		}
		return &wire.Gauge{Filler: make([]byte, ask.Size)}, nil
	})
}

// gauge keeps the ad's bandwidth measured: that from the super-peer or, on a super-peer, from its standby.
func (n *Node) gauge(ctx context.Context) {
	for pause, retry := firstGauge, firstGauge; overlay.Sleep(ctx, pause); {
		place := n.parts.Member.Place()
		from := place.Super
		if from.GetContact().Peer() == n.ID() {
			from = place.Standby
		}
		if pause = firstGauge; from == nil || n.parts.Worker.Status().Ad.Lends.GetCpus() == 0 {
			continue
		}
		bandwidth, err := measureBandwidth(ctx, n.parts.Host, from.Contact)
		if err != nil {
			pause, retry = retry, min(2*retry, gaugeEvery)
			continue
		}
		n.volunteer.mu.Lock()
		n.volunteer.bandwidth = bandwidth
		n.volunteer.mu.Unlock()
		n.lend()
		pause, retry = gaugeEvery, firstGauge
	}
}

// measureBandwidth gives bytes a second, to two figures.
func measureBandwidth(ctx context.Context, host *overlay.Host, from *wire.Contact) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	var trip, took time.Duration
	var got int
	// The first call may have to connect, and the second is a bare round trip.
	for _, size := range []int32{0, 0, smallGauge, largeGauge} {
		if size == largeGauge && took > slowGauge {
			break
		}
		start, answer := time.Now(), new(wire.Gauge)
		if err := host.Call(ctx, from, gaugeProtocol, &wire.Gauge{Size: size}, answer); err != nil {
			return 0, err
		}
		if took, got = time.Since(start), len(answer.Filler); size == 0 {
			trip = took
		}
		took = max(took-trip, took/4, time.Microsecond)
	}
	exact := max(float64(got)/took.Seconds(), 100)
	unit := math.Pow(10, math.Floor(math.Log10(exact))-1)
	return int64(math.Round(exact/unit) * unit), nil
}
