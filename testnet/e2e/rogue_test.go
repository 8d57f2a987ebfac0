//go:build linux

package e2e

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"sync"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/superpeer"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/admission"
)

// rogue is an admitted member on loopback that does only what a test has it do. Its boss is a real node: super-peer, owner and worker.
type rogue struct {
	*overlay.Host
	boss     *peer
	to       *wire.Contact
	ctx      context.Context
	stop     context.CancelFunc
	loops    sync.WaitGroup
	versions wire.Versions
	metrics  string
	// calm is how many goroutines the boss had before.
	calm int
}

func newRogue(n *network) *rogue {
	t := n.t
	r := &rogue{boss: n.up("boss", "--role", "super", "--cpus", "1", "--metrics", "127.0.0.1:0")}
	r.metrics = "http://" + regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(r.boss.status().Metrics) + "/metrics"
	r.calm = r.goroutines()
	token := must(admission.ParseToken(n.token))(t)
	r.to, r.Host = token.Seeds[0], must(overlay.New(overlay.Config{
		Key: wire.GenerateKey(), Membership: &wire.Membership{Network: []byte(token.Network), Seeds: token.Seeds}, Save: func(*wire.Membership) error { return nil },
		Listen: netip.MustParseAddrPort("127.0.0.1:0"), RelayRate: 1 << 20, Log: slog.New(slog.DiscardHandler),
	}))(t)
	r.ctx, r.stop = context.WithTimeout(t.Context(), patience)
	t.Cleanup(r.leave)
	must(r.Start(0))(t)
	check(t, r.Join(r.ctx, token))
	return r
}

func (r *rogue) leave() {
	r.stop()
	_ = r.Close() // It may have left before.
	r.loops.Wait()
}

// repeat runs so many loops side by side, each for up to so many turns. It returns once each has had its first.
func (r *rogue) repeat(loops, turns int, do func(turn int)) {
	var begun sync.WaitGroup
	for loop := range loops {
		begun.Add(1)
		r.loops.Go(func() {
			do(loop)
			begun.Done()
			for turn := 1; turn < turns && r.ctx.Err() == nil; turn++ {
				do(turn*loops + loop)
			}
		})
	}
	begun.Wait()
}

// start sends the first bytes of a message of the given size on a new stream, and never reads.
func (r *rogue) start(id protocol.ID, size int, data []byte) p2p.Stream {
	s, err := r.Libp2p().NewStream(r.ctx, r.to.Peer(), id)
	if err != nil {
		return nil
	}
	_, _ = s.Write(protowire.AppendVarint(nil, uint64(size))) // The boss may well refuse it.
	_, _ = s.Write(data)
	return s
}

func (r *rogue) card() *wire.Signed {
	return r.Key.Sign(&wire.Card{Version: r.versions.Next(), Contact: r.Contact(), Name: "rogue", Pin: wire.Pin_PIN_MEMBER})
}

func (r *rogue) ad(cpus int32) *wire.Signed {
	return r.Key.Sign(&wire.Ad{
		Version: r.versions.Next(), Name: "rogue", Os: "linux", Speed: 100, Sandbox: "landlock", Programs: []byte{0xff},
		Lends: &wire.Resources{Cpus: cpus, Memory: 1 << 40, Disk: 1 << 40},
	})
}

// register joins the grid, and has hear take all that the super-peer says. It returns once the first has come.
func (r *rogue) register(hear func(*overlay.Link, *wire.FromSuper)) *overlay.Link {
	t := r.boss.net.t
	link := must(r.Open(r.ctx, r.to, superpeer.MemberProtocol))(t).Link()
	context.AfterFunc(r.ctx, link.Close)
	link.Send(&wire.FromMember{Card: r.card()})
	check(t, link.Recv(new(wire.FromSuper)))
	r.loops.Go(func() {
		for msg := new(wire.FromSuper); link.Recv(msg) == nil; {
			hear(link, msg)
		}
	})
	return link
}

func (r *rogue) number(text []byte, pattern string) int {
	found := regexp.MustCompile(pattern).FindSubmatch(text)
	if found == nil {
		r.boss.net.t.Fatalf("no %s in %.200s", pattern, text)
	}
	return must(strconv.Atoi(string(found[1])))(r.boss.net.t)
}

func (r *rogue) goroutines() int {
	t := r.boss.net.t
	answer, err := http.Get(r.metrics)
	check(t, err)
	defer answer.Body.Close()
	return r.number(must(io.ReadAll(answer.Body))(t), `\ngo_goroutines (\d+)`)
}

// outlast runs an honest job beside the rogue, and checks that the boss has stayed within so many MiB and lets go of all once the rogue has left.
func (r *rogue) outlast(mostMiB int, target time.Duration) {
	t, start := r.boss.net.t, time.Now()
	if out := r.boss.run("run", "--array", "1-8", "--", "echo", "{}"); out != "1\n2\n3\n4\n5\n6\n7\n8" {
		t.Errorf("the job printed %q", out)
	}
	took(t, "the job is done", start, target)
	goroutines := r.goroutines()
	r.leave()
	await(t, "the boss has no goroutines left for the rogue", func() bool { return r.goroutines() < r.calm+40 })
	peak := r.number(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", r.boss.status().Pid)))(t), `VmHWM:\s+(\d+)`) >> 10
	t.Logf("the boss had %d goroutines, and at most %d MiB", goroutines, peak)
	if goroutines > 4000 || peak > mostMiB && os.Getenv("PEERGRID_RACE") == "" {
		t.Errorf("that is over 4,000 goroutines or %d MiB", mostMiB)
	}
}
