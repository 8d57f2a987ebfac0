// Package lab runs one node of a testnet: a real node whose packets can be dropped and delayed, and which can be
// told to lie. It obeys Conditions; which ones apply to whom is left to package testnet.
//
// Its packets carry a header that ordinary nodes do not understand, so it can never be a member of a real network.
package lab

import (
	"context"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// Config sets up a testnet's node.
type Config struct {
	// Config is as for any node, except that Dir is the testnet's. Without Listen, the node takes the address of
	// the container that it is in.
	node.Config
	// Number tells the node's packets from others', from 1. Nodes that are never told apart may all have 0.
	Number uint16
	// Founder founds the network, leaves an invite in the testnet's directory, and answers on its socket.
	// The others wait for that invite.
	Founder bool
	// Guest joins by the public invite that the founder also leaves. Such guests may submit jobs, so that they have opinions to tell.
	Guest bool
	// Speed, unless 0, is advertised in place of the measured one.
	Speed float64
	// Stretch, if above 1, makes each task hold its slot that many times as long, as on a slower machine.
	Stretch float64
}

// inviteLife outlasts any experiment.
const inviteLife = 365 * 24 * time.Hour

// subject is the state that the control socket reaches.
type subject struct {
	dir        string
	number     uint16
	conditions atomic.Pointer[Conditions]
	saving     sync.Mutex
	ran        atomic.Int64
	packets    atomic.Int64
	bytes      atomic.Int64
}

// Run runs the node until ctx ends or it is told to stop.
func Run(ctx context.Context, cfg Config) (err error) {
	root := Dir(cfg.Dir)
	if cfg.Name == "" {
		cfg.Name, _ = os.Hostname() // An empty one is refused below.
	}
	if err := errors.Join(CheckName(cfg.Name), root.Claim()); err != nil {
		return err
	}
	s := &subject{dir: root.Lab(cfg.Name), number: cfg.Number}
	release, err := root.Hold(cfg.Name)
	if err != nil {
		return err
	}
	defer release()
	control, err := s.serveControl()
	if err != nil {
		return err
	}
	defer control.Close()
	if cfg.Listen == "" {
		if cfg.Listen, err = containerAddress(); err != nil {
			return err
		}
	}
	cfg.Dir, cfg.AlwaysLend = root.Node(cfg.Name), true
	cfg.Experiment = node.Experiment{
		Transport: s.transport(cfg.Listen), Speed: cfg.Speed,
		Report: func(r *wire.Report) { s.conditions.Load().Lies.Report(r) },
		Result: func(r *wire.Result) {
			stretch(ctx, r, cfg.Stretch)
			// Colluders know a task by its true output.
			task := uint64(crc32.ChecksumIEEE(r.Stdout.GetHash()))
			s.conditions.Load().Lies.Apply(r, scenario.Run{Node: cfg.Name, Task: task, Before: int(s.ran.Add(1)) - 1, Draw: rand.Float64()})
		},
	}
	start := func(ctx context.Context, root Dir, settings node.Config) (*node.Node, func(), error) {
		if cfg.Guest {
			return join(ctx, root, publicFile, settings)
		}
		return join(ctx, root, inviteFile, settings)
	}
	if cfg.Founder {
		start = found
	}
	n, closeMore, err := start(ctx, root, cfg.Config)
	if err != nil {
		return err
	}
	defer closeMore()
	select {
	case <-ctx.Done():
	case <-n.Done():
	}
	return n.Close()
}

func stretch(ctx context.Context, r *wire.Result, times float64) {
	if times <= 1 || !r.Ran() {
		return
	}
	extra := time.Duration(float64(r.WallNanos) * (times - 1))
	if r.WallNanos += int64(extra); !overlay.Sleep(ctx, extra) {
		r.Outcome, r.Reason = wire.Outcome_OUTCOME_RETURNED, "the node is stopping"
	}
}

func found(ctx context.Context, root Dir, cfg node.Config) (*node.Node, func(), error) {
	// The last run's invite may name an address that is now another container's.
	os.Remove(root.File(inviteFile))
	os.Remove(root.File(publicFile))
	n, err := node.Start(ctx, cfg)
	if err != nil {
		return nil, nil, err
	}
	leave := func(file string, public bool) error {
		invitation, err := n.API().Invite(ctx, &apiv1.InviteRequest{Expires: durationpb.New(inviteLife), Public: public, MaySubmit: public})
		if err != nil {
			return err
		}
		return WriteFile(root.File(file), []byte(invitation.Token))
	}
	err = errors.Join(leave(inviteFile, false), leave(publicFile, true))
	var front net.Listener
	if err == nil {
		front, err = Listen(string(root))
	}
	if err != nil {
		return nil, nil, errors.Join(err, n.Close())
	}
	go Forward(front, func() (net.Conn, error) { return net.Dial("unix", client.SocketPath(cfg.Dir)) })
	return n, func() { front.Close() }, nil
}

func join(ctx context.Context, root Dir, file string, cfg node.Config) (*node.Node, func(), error) {
	invite := func() string {
		token, _ := os.ReadFile(root.File(file)) // The founder has yet to write it.
		return string(token)
	}
	for pause := time.Duration(0); overlay.Sleep(ctx, pause); pause = 50 * time.Millisecond {
		if cfg.Join = invite(); cfg.Join == "" {
			continue
		}
		n, err := node.Start(ctx, cfg)
		if err == nil || invite() == cfg.Join {
			return n, func() {}, err
		}
	}
	return nil, nil, ctx.Err()
}

func containerAddress() (string, error) {
	addrs, err := net.InterfaceAddrs()
	for _, a := range addrs {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().Is4() && !prefix.Addr().IsLoopback() {
			return netip.AddrPortFrom(prefix.Addr(), 4700).String(), nil
		}
	}
	return "", errors.Join(errors.New("the container has no IPv4 address"), err)
}
