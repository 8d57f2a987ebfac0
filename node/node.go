// Package node wires the parts of a node together and runs them. Any program can embed one, or many.
package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/api"
	"github.com/peergrid/peergrid/node/flows"
	"github.com/peergrid/peergrid/node/ledger"
	"github.com/peergrid/peergrid/node/member"
	"github.com/peergrid/peergrid/node/opinions"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/node/registry"
	"github.com/peergrid/peergrid/node/superpeer"
	"github.com/peergrid/peergrid/node/worker"
	"github.com/peergrid/peergrid/overlay"
)

// gridWait is how long Start waits for a super-peer. A node that may not lead can be without one for good.
const gridWait = 5 * time.Second

// Node is a running node.
type Node struct {
	cfg       settings
	claim     *claim
	db        *store.Store
	versions  *wire.Versions
	volunteer *volunteer
	operator  operator
	parts     api.Parts
	super     *superpeer.Service
	server    *api.Server

	// undo is what Close does, last first.
	undo    []func() error
	closing sync.Once
	err     error
	done    chan struct{}
}

// Start founds, joins or resumes, and returns once the node is in a grid. ctx bounds only the start.
func Start(ctx context.Context, cfg Config) (_ *Node, err error) {
	n := &Node{done: make(chan struct{})}
	if n.cfg, err = cfg.settle(); err != nil {
		return nil, err
	}
	if n.cfg.Dir, err = filepath.Abs(cfg.Dir); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{n.openStore, n.openOperator, n.openVolunteer, n.openHost, n.assemble, n.serveOperator, n.connect, n.run, n.ready} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, n.Close())
		}
	}
	return n, nil
}

func (n *Node) onClose(f func() error) { n.undo = append(n.undo, f) }

func (n *Node) openStore(ctx context.Context) (err error) {
	if n.claim, err = claimDir(ctx, n.cfg.Dir); err != nil {
		return err
	}
	n.onClose(n.claim.release)
	// The socket closes last of all, which is how `down` knows that the node is gone.
	n.onClose(func() error { return n.server.Close() })
	dir := filepath.Join(n.cfg.Dir, storeDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if n.db, err = store.Open(dir); err != nil {
		return err
	}
	n.onClose(n.db.Close)
	n.versions = &wire.Versions{Incarnation: n.db.Incarnation}
	return nil
}

// assemble makes every part, and so registers every protocol, before any peer can connect.
func (n *Node) assemble(context.Context) (err error) {
	cfg, p, log := n.cfg, &n.parts, n.cfg.Log
	directory, err := discovery.NewDirectory(p.Host)
	if err != nil {
		return err
	}
	n.onClose(directory.Close)
	serveGauges(p.Host)
	card := &wire.Card{Name: cfg.Name, Site: cfg.Site, Pin: cfg.pin, Keeper: cfg.Keeper}
	if p.Member, err = member.New(p.Host, n.db, n.versions, card, log); err != nil {
		return err
	}
	n.super = superpeer.New(superpeer.Config{Key: p.Host.Key, Versions: n.versions, MaxMembers: cfg.MaxMembers, MaxIntake: *cfg.MaxIntake},
		p.Host, directory, p.Member, log)
	if p.Opinions, err = opinions.Load(p.Host, n.db, n.versions, cfg.Experiment.Report, log); err != nil {
		return err
	}
	if p.Accounts, err = ledger.New(p.Host, n.db, cfg.Name, log); err != nil {
		return err
	}
	jobs, err := owner.New(cfg.Dir, cfg.Name, p.Host, n.db, n.versions, p.Opinions, log)
	if err != nil {
		return err
	}
	// A flow that is taken up again may search before the parts that do so are there.
	var whole api.Parts
	assembled := make(chan struct{})
	err = jobs.Place(func(ctx context.Context, seek *owner.Seek) ([]owner.Site, error) {
		select {
		case <-assembled:
			return whole.Sites(ctx, seek)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}, p.Accounts)
	if err != nil {
		return err
	}
	if p.Owner, err = flows.New(jobs, n.db, n.versions, func() *wire.Ad { return p.Worker.Status().Ad }, log); err != nil {
		return err
	}
	if p.Worker, err = worker.New(worker.Config{Dir: cfg.Dir, Lending: n.volunteer.lending(), Versions: n.versions, Falsify: cfg.Experiment.Result}, p.Host, n.db, log); err != nil {
		return err
	}
	n.onClose(func() error {
		p.Worker.Close()
		p.Owner.Close()
		p.Accounts.Close()
		return nil
	})
	if p.Registry, err = registry.New(cfg.Dir, p.Host, n.db, directory, p.Member, log); err != nil {
		return err
	}
	p.Host.ServeBlobs(func(name string) (overlay.Shelf, bool) {
		if shelf, ok := p.Registry.Shelf(name); ok {
			return shelf, true
		}
		if shelf, ok := p.Owner.Shelf(name); ok {
			return shelf, true
		}
		return p.Worker.Shelf(name)
	})
	p.Store, p.Keeper, p.Volunteer, p.Stop = n.db, cfg.Keeper, controls{n}, func() { go n.Close() }
	p.Dir = cfg.Dir
	n.server, err = api.NewServer(n.parts)
	whole = n.parts
	close(assembled)
	return err
}

func (n *Node) run(start context.Context) error {
	p := n.parts
	ctx, stop := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	inGrid := make(chan struct{}, 1)
	n.lend()
	p.Owner.Start()
	p.Accounts.Start(p.Contact)
	p.Opinions.Meet(n.ID(), n.cfg.Name) // For its reports.
	tasks.Go(func() { p.Opinions.Run(ctx) })
	tasks.Go(func() { n.chores(ctx) })
	tasks.Go(func() { p.Registry.Run(ctx) })
	tasks.Go(func() { n.gauge(ctx) })
	events := member.Events{
		Offers: func(offers []*wire.Offer) {
			p.Opinions.Offered(p.Member.Super().Author(), offers)
			p.Owner.Offers(offers)
		},
		Grid: p.Opinions.Joined,
		Joined: func(super peer.ID, send func(*wire.FromMember)) {
			p.Opinions.Consult(&wire.Contact{Id: []byte(super)})
			p.Worker.Joined(super, send)
			p.Owner.Joined(send)
			overlay.Signal(inGrid)
		},
		Moved: func(contact *wire.Contact) {
			p.Worker.Moved(contact)
			p.Owner.Moved(contact)
		},
	}
	tasks.Go(func() { p.Member.Run(ctx, n.super, events) })
	n.onClose(func() error {
		n.server.Drain()
		p.Member.Leave()
		stop()
		tasks.Wait()
		return nil
	})
	wait := time.NewTimer(gridWait)
	defer wait.Stop()
	select {
	case <-inGrid:
	case <-wait.C:
	case <-start.Done():
		return start.Err()
	}
	if n.cfg.NoSocket {
		return nil
	}
	if err := n.server.Listen(client.SocketPath(n.cfg.Dir)); err != nil {
		return fmt.Errorf("opening the node's socket: %w", err)
	}
	return nil
}

// ID is the node's id.
func (n *Node) ID() peer.ID { return n.parts.Host.ID() }

// Dir is the node's directory, by which client.New reaches it.
func (n *Node) Dir() string { return n.cfg.Dir }

// API is the node's service, to call without the socket.
func (n *Node) API() apiv1.NodeServiceHandler { return n.server.Node() }

// Done is closed once the node has stopped, by Close or by `peergrid down`.
func (n *Node) Done() <-chan struct{} { return n.done }

// Close hands over the grid if the node leads it, sends running tasks elsewhere, and stops. Its jobs resume at the next start.
func (n *Node) Close() error {
	n.closing.Do(func() {
		for _, undo := range slices.Backward(n.undo) {
			n.err = errors.Join(n.err, undo())
		}
		close(n.done)
	})
	return n.err
}
