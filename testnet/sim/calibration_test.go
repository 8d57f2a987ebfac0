package sim

import (
	"flag"
	"fmt"
	"log/slog"
	"math"
	"net"
	"path/filepath"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/x/simlibp2p"
	"github.com/marcopolo/simnet"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/testnet/scenario"
)

var calibrate = flag.Bool("calibrate", false, "compare the traffic model with real hosts, which takes minutes")

// layout is an idle network. The first nodes, as many as gossips, each report on that many subjects.
type layout struct{ hosts, sites, gossips, subjects int }

// A network is measured for two rounds of publishing in the DHT, once it has calmed down.
const calming, measuring = 100 * time.Second, 416 * time.Second

// real counts the UDP payload of real nodes, with real QUIC, DHT and pubsub, on a simulated network.
func (l layout) real(t *testing.T) (traffic scenario.Traffic) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		bytes := map[[2]int]float64{}
		host := func(a net.Addr) int { return int(a.(*net.UDPAddr).IP.To4()[3]) - 1 }
		network := &simnet.Simnet{Logger: slog.New(slog.DiscardHandler), LatencyFunc: func(p *simnet.Packet) time.Duration {
			mu.Lock()
			defer mu.Unlock()
			bytes[[2]int{host(p.From), host(p.To)}] += float64(reflect.ValueOf(p).Elem().FieldByName("buf").Len()) // A packet has no method for its size.
			return 10 * time.Millisecond
		}}
		network.Start()
		var evidence []*wire.Evidence
		for range l.subjects {
			evidence = append(evidence, &wire.Evidence{Subject: []byte(wire.GenerateKey().ID), Name: "node10", Good: 1})
		}
		var nodes []*node.Node
		var token string
		for i := range l.hosts {
			link := simnet.LinkSettings{BitsPerSecond: 100 * simlibp2p.OneMbps}
			cfg := node.Config{Dir: filepath.Join(dir, fmt.Sprint(i)), Name: fmt.Sprint("node", i+1), Site: fmt.Sprint("site", i%l.sites+1), Join: token}
			cfg.CPUs, cfg.Listen, cfg.NoSocket = new(0), fmt.Sprintf("198.18.0.%d:4700", i+1), true
			cfg.Experiment.Transport = simlibp2p.QUICSimnet(network, simnet.NodeBiDiLinkSettings{Downlink: link, Uplink: link})
			if i < l.gossips {
				cfg.Experiment.Report = func(r *wire.Report) { r.Evidence = evidence }
			}
			if nodes = append(nodes, must(node.Start(t.Context(), cfg))); i == 0 {
				token = must(nodes[0].API().Invite(t.Context(), new(apiv1.InviteRequest))).Token
			}
		}
		time.Sleep(calming)
		mu.Lock()
		clear(bytes)
		mu.Unlock()
		time.Sleep(measuring)
		leads, supers := make([]bool, l.hosts), 0
		for i, n := range nodes {
			if leads[i] = must(n.API().Status(t.Context(), nil)).Role == "super"; leads[i] {
				supers++
			}
		}
		mu.Lock()
		for pair, n := range bytes {
			for _, i := range pair {
				if leads[i] {
					traffic.Super += n / measuring.Seconds() / float64(supers)
				} else {
					traffic.Member += n / measuring.Seconds() / float64(l.hosts-supers)
				}
			}
		}
		mu.Unlock()
		for _, n := range nodes {
			if err := n.Close(); err != nil {
				t.Error(err)
			}
		}
		time.Sleep(time.Minute) // For libp2p's last timers.
		network.Close()
	})
	return traffic
}

func (l layout) modelled(t *testing.T) scenario.Traffic {
	w := newWorld(planOf(t, fmt.Sprintf("duration: %v\nlatency: {within_site: 10ms, between_sites: 10ms}\nmachines: [{count: %d, sites: %d, cpus: 0}]",
		calming+measuring, l.hosts, l.sites), 1))
	for _, m := range w.machines[:l.gossips] {
		m.book = new(wire.Book)
		for i := range l.subjects {
			m.book.Evidence = append(m.book.Evidence, &wire.Evidence{Subject: fmt.Append(nil, i), Good: 1})
		}
	}
	w.schedule(w.formed+calming, nil, func() { w.reset(w.now) })
	return *must(w.play(t.Context())).Traffic
}

func TestTrafficModelAgainstRealHosts(t *testing.T) {
	if !*calibrate {
		t.Skip("it takes minutes; give -calibrate")
	}
	for _, l := range []layout{{2, 1, 0, 0}, {12, 2, 0, 0}, {50, 1, 0, 0}, {50, 5, 0, 0}, {50, 1, 5, 200}, {50, 5, 25, 200}} {
		t.Run(fmt.Sprintf("%d-hosts-%d-grids-%d-gossips", l.hosts, l.sites, l.gossips), func(t *testing.T) {
			real, model := l.real(t), l.modelled(t)
			t.Logf("a member has %.0f B/s, and %.0f in the model; a super-peer %.0f, and %.0f", real.Member, model.Member, real.Super, model.Super)
			// Which idle connections real members keep differs from run to run, and the model errs on the high side.
			if member := model.Member / real.Member; member < 0.75 || member > 2 || math.Abs(model.Super/real.Super-1) > 0.25 {
				t.Error("the model is too far off")
			}
		})
	}
}
