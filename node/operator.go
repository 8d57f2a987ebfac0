package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/backup"
	"github.com/peergrid/peergrid/node/events"
	"github.com/peergrid/peergrid/node/monitor"
)

const drainedKey = "drained"

// operator is the node as its operator reaches it.
type operator struct {
	node    *Node
	journal events.Journal
	// started is closed once the node has started.
	started chan struct{}
	// changing makes changes of the caps and of draining take turns.
	changing sync.Mutex
	drained  atomic.Bool
	// metrics is the address that they are served on, if they are.
	metrics string

	replacing sync.Once
	replaced  atomic.Pointer[error]
}

// openOperator comes before any part has the log.
func (n *Node) openOperator(context.Context) error {
	o := &n.operator
	o.started = make(chan struct{})
	o.node, n.parts.Operator, n.cfg.Log = n, o, o.journal.Watch(n.cfg.Log)
	if when, err := restoration(n.db, replacedKey); err != nil {
		return err
	} else if when != 0 {
		return replacedError(n.cfg.Dir, when)
	}
	_, err := n.db.Get(drainedKey)
	if o.drained.Store(err == nil); err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return os.RemoveAll(filepath.Join(n.cfg.Dir, backup.StagingDir))
}

// serveOperator comes once the parts are made, and before any peer can connect.
func (n *Node) serveOperator(context.Context) error {
	if err := n.operator.watchForTwin(); err != nil || n.cfg.Metrics == "" {
		return err
	}
	address, err := parseListen(n.cfg.Metrics)
	if err != nil {
		return &ConfigError{fmt.Errorf("for metrics, %w", err)}
	}
	server, err := monitor.Listen(address, n.operator.read)
	if err != nil {
		return fmt.Errorf("cannot serve metrics: %w", err)
	}
	n.onClose(server.Close)
	n.operator.metrics = server.Address
	n.cfg.Log.Info("serving metrics", "address", server.Address)
	return nil
}

// ready is the last step of the start.
func (n *Node) ready(context.Context) error {
	close(n.operator.started)
	return nil
}

// read gives nothing while the node starts.
func (o *operator) read(ctx context.Context) *monitor.Reading {
	select {
	case <-o.started:
	default:
		return nil
	}
	n := o.node
	r := &monitor.Reading{Owner: n.parts.Owner.Figures(), Events: o.journal.Tallies()}
	r.Status, _ = n.API().Status(ctx, nil) // It cannot fail.
	r.Health = n.parts.Health(r.Status)
	r.FreeDisk, _ = n.db.Free() // A disk that cannot be measured counts as full.
	r.Grid, r.OtherGrids = n.super.Figures()
	return r
}

func (o *operator) Journal() *events.Journal { return &o.journal }

func (o *operator) MetricsAddress() string { return o.metrics }

func (o *operator) Members() int32 {
	grid, _ := o.node.super.Figures()
	return max(0, grid.GetMembers()-1)
}

func (o *operator) Log(message, kind string) { o.node.cfg.Log.Info(message, "event", kind) }

func (o *operator) SetDrained(drained bool) error {
	o.changing.Lock()
	defer o.changing.Unlock()
	n, op := o.node, store.Op{Key: drainedKey}
	if drained {
		op.Value = []byte{}
	}
	if o.drained.Load() != drained {
		if err := n.db.Write(op); err != nil {
			return err
		}
		if o.drained.Store(drained); drained {
			o.Log("draining", "node.drained")
		} else if super := n.parts.Member.Place().Super; n.cfg.pin == wire.Pin_PIN_SUPER && super.GetPin() == wire.Pin_PIN_SUPER {
			// Any other super-peer hands the grid back to a node that must lead.
			defer n.parts.Member.Shun(super.Contact.Peer(), "this node leads a grid of its own again")
		}
	}
	n.lend()
	return nil
}

// standAside marks the ad and card of a drained node, and hands its grid over as soon as there is a standby.
func (n *Node) standAside(ad *wire.Ad) {
	if ad.Draining = n.operator.drained.Load(); !ad.Draining {
		n.parts.Member.SetPin(n.cfg.pin)
		return
	}
	n.parts.Member.SetPin(wire.Pin_PIN_MEMBER)
	n.super.HandOver()
}

func (o *operator) lending() Lending {
	v := o.node.volunteer
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.offer.Lending
}

// convert changes the type of a number that may be unset.
func convert[To, From int | int32](n *From) *To {
	if n == nil {
		return nil
	}
	return new(To(*n))
}

func (o *operator) Caps() (*apiv1.Caps, error) {
	machine, err := discovery.Probe()
	l := o.lending()
	return &apiv1.Caps{
		Cpus: convert[int32](l.CPUs), Gpus: convert[int32](l.GPUs), Memory: int64(l.Memory), Disk: int64(l.Disk), Bandwidth: int64(l.Bandwidth),
		Hours: l.Hours, WhenIdle: l.WhenIdle, OnBattery: l.OnBattery, MachineCpus: int32(machine.CPUs), MachineMemory: machine.Memory,
	}, err
}

func (o *operator) SetCaps(ctx context.Context, c *apiv1.Caps) error {
	o.changing.Lock()
	defer o.changing.Unlock()
	n, from := o.node, o.lending()
	to := from
	to.CPUs, to.GPUs, to.Memory, to.Disk, to.Bandwidth = convert[int](c.Cpus), convert[int](c.Gpus), job.Size(c.Memory), job.Size(c.Disk), job.Size(c.Bandwidth)
	to.Hours, to.WhenIdle, to.OnBattery = c.Hours, c.WhenIdle, c.OnBattery
	// They are tried first, so that the file never holds caps with which the node would not start.
	if _, err := to.resolve(ctx, n.cfg.Dir, 0); err != nil {
		return connect.NewError(connect.CodeInvalidArgument, err)
	}
	if n.cfg.SaveCaps != nil {
		if err := n.cfg.SaveCaps(from, to); err != nil {
			return err
		}
	}
	o.Log("the caps have changed", "node.caps")
	return n.Lend(context.WithoutCancel(ctx), to)
}
