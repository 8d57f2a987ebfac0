//go:build linux

package e2e

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/x/simlibp2p"
	"github.com/marcopolo/simnet"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/node"
)

// world is real nodes, with real QUIC, on a simulated network and virtual time.
type world struct {
	t     *testing.T
	dir   string
	net   *simnet.Simnet
	token string
	nodes []*node.Node
	lives int

	mu sync.Mutex
	// side maps each address to its side of a partition. Packets pass within a side, and none on side -1.
	side map[string]int
	ip   []string
}

const sites = 2

func (w *world) latency(p *simnet.Packet) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	from, to := w.side[p.From.(*net.UDPAddr).IP.String()], w.side[p.To.(*net.UDPAddr).IP.String()]
	if from != to || from < 0 {
		return 1000 * time.Hour
	}
	return 10 * time.Millisecond
}

func (w *world) setSide(i, side int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.side[w.ip[i]] = side
}

// start runs node i, at an address that it has not had before.
func (w *world) start(i int) {
	w.lives++
	w.ip[i] = fmt.Sprintf("198.18.%d.%d", w.lives/200, 1+w.lives%200)
	link := simnet.LinkSettings{BitsPerSecond: 100 * simlibp2p.OneMbps}
	w.nodes[i] = must(node.Start(w.t.Context(), node.Config{
		Dir: filepath.Join(w.dir, fmt.Sprint(i)), Name: fmt.Sprint("n", i), Site: fmt.Sprint("site", i%sites), Join: w.token, Lending: node.Lending{CPUs: new(0)}, MaxMembers: 16,
		Listen: w.ip[i] + ":4700", NoSocket: true,
		Experiment: node.Experiment{Transport: simlibp2p.QUICSimnet(w.net, simnet.NodeBiDiLinkSettings{Downlink: link, Uplink: link})},
	}))(w.t)
}

// crash cuts a node off before it stops, so that it says no goodbye.
func (w *world) crash(i int) {
	w.setSide(i, -1)
	check(w.t, w.nodes[i].Close())
	w.nodes[i] = nil
}

func (w *world) status(i int) *apiv1.NodeStatus {
	return must(w.nodes[i].API().Status(w.t.Context(), nil))(w.t)
}

// disorder says what keeps the given nodes from being well-formed grids among themselves, or returns "".
func (w *world) disorder(among func(int) bool) string {
	byID, sizes, supers := map[string]*apiv1.NodeStatus{}, map[string]int{}, map[string]string{}
	var some *node.Node
	for i, n := range w.nodes {
		if n != nil && among(i) {
			s := w.status(i)
			byID[s.Id], some = s, n
		}
	}
	for _, s := range byID {
		super := byID[s.SuperPeer]
		if super == nil || super.Role != "super" || super.Site != s.Site || super.Grid != s.Grid {
			return s.Name + " has no super-peer of its own site and grid"
		}
		if other, ok := supers[s.Grid]; ok && other != s.SuperPeer {
			return "the grid of " + s.Name + " has two super-peers"
		}
		if supers[s.Grid], sizes[s.Grid] = s.SuperPeer, sizes[s.Grid]+1; sizes[s.Grid] > 16 {
			return "the grid of " + s.Name + " is too large"
		}
	}
	for a := range sizes {
		for b := range sizes {
			if a != b && byID[supers[a]].Site == byID[supers[b]].Site && sizes[a]+sizes[b] <= 12 {
				return fmt.Sprintf("grids of %d and %d have not merged", sizes[a], sizes[b])
			}
		}
	}
	if found, err := some.API().Find(w.t.Context(), &apiv1.FindRequest{Limit: 1}); err != nil || int(found.Matches) != len(byID) {
		return fmt.Sprintf("find sees %d of %d nodes (%v)", found.GetMatches(), len(byID), err)
	}
	w.t.Logf("%d nodes in grids of %v", len(byID), sizes)
	return ""
}

func (w *world) settle(after string, among func(int) bool) {
	w.t.Helper()
	start := time.Now()
	for fault := w.disorder(among); fault != ""; fault = w.disorder(among) {
		if time.Sleep(time.Second); time.Since(start) > 3*time.Minute {
			w.t.Fatalf("three minutes after %s, %s", after, fault)
		}
	}
	w.t.Logf("in order %s after %s", time.Since(start), after)
}

func TestFiftyHostsSurviveChurnAndAPartition(t *testing.T) {
	const hosts = 50
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, dir: dir, nodes: make([]*node.Node, hosts), ip: make([]string, hosts), side: map[string]int{}}
		w.net = &simnet.Simnet{LatencyFunc: w.latency, Logger: slog.New(slog.DiscardHandler)}
		w.net.Start()
		defer func() {
			for _, n := range w.nodes {
				if n != nil {
					check(t, n.Close())
				}
			}
			time.Sleep(time.Minute) // For libp2p's last timers.
			w.net.Close()
		}()
		all := func(int) bool { return true }
		for i := range hosts {
			if w.start(i); i == 0 {
				w.token = must(w.nodes[0].API().Invite(t.Context(), new(apiv1.InviteRequest)))(t).Token
			}
		}
		w.settle("the start", all)

		random := rand.New(rand.NewPCG(3, 4))
		for range 3 {
			// A fifth of the nodes crash, and a super-peer for sure.
			gone := random.Perm(hosts)
			for k, i := range gone {
				if w.status(i).Role == "super" {
					gone[0], gone[k] = gone[k], gone[0]
					break
				}
			}
			for _, i := range gone[:hosts/5] {
				w.crash(i)
			}
			time.Sleep(3 * time.Second)
			for _, i := range gone[:hosts/5] {
				w.start(i)
			}
		}
		w.settle("the churn", all)

		left := func(i int) bool { return i%5 < 2 }
		for i := range hosts {
			if left(i) {
				w.setSide(i, 1)
			}
		}
		w.settle("the partition, on its smaller side", left)
		w.settle("that, on its larger side", func(i int) bool { return !left(i) })
		for i := range hosts {
			w.setSide(i, 0)
		}
		w.settle("the healing", all)
		// The order lasts, and members hold few connections.
		time.Sleep(40 * time.Second)
		if fault := w.disorder(all); fault != "" {
			t.Error(fault)
		}
		most := 0
		for i := range hosts {
			if s := w.status(i); s.Role == "member" && s.Standby != s.Id {
				most = max(most, len(s.Connections))
			}
		}
		if t.Logf("a member has at most %d connections", most); most > 36 {
			t.Error("that is more than a few dozen")
		}
	})
}
