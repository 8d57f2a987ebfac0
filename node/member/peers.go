package member

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const peersKey = "peers"

// peers are the nodes remembered across restarts, by which the network is found again in whatever order it comes back.
type peers struct {
	db    *store.Store
	host  *overlay.Host
	log   *slog.Logger
	dirty chan struct{}

	mu   sync.Mutex
	list []*wire.Contact
}

func loadPeers(db *store.Store, host *overlay.Host, log *slog.Logger) (*peers, error) {
	var stored wire.Peers
	if err := db.Load(peersKey, &stored); err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	return &peers{db: db, host: host, log: log, dirty: make(chan struct{}, 1), list: stored.Contacts}, nil
}

// HasMet reports whether the node with this store has ever been in a grid with another, or met another's.
func HasMet(db *store.Store) bool {
	var stored wire.Peers
	return db.Load(peersKey, &stored) == nil && len(stored.Contacts) > 0
}

func (p *peers) add(c *wire.Contact) {
	// A guest is no way back into the network, and must not be named in an invite.
	if s, known := p.host.Standing(c.Peer()); c.Peer() == p.host.ID() || known && s.Guest {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	var news bool
	if p.list, news = Remember(p.list, c); news {
		overlay.Signal(p.dirty)
	}
}

// all lists the nodes remembered, then those of the invite, leaving out any that were revoked.
func (p *peers) all() []*wire.Contact {
	p.mu.Lock()
	list := slices.Clone(p.list)
	p.mu.Unlock()
	for _, seed := range p.host.Seeds() {
		at := slices.IndexFunc(list, func(known *wire.Contact) bool { return known.Peer() == seed.Peer() })
		if at < 0 {
			list = append(list, seed)
			continue
		}
		// The invite's address is known to have worked from here.
		list[at] = proto.CloneOf(list[at])
		for _, addr := range seed.Addrs {
			if !slices.ContainsFunc(list[at].Addrs, func(a []byte) bool { return string(a) == string(addr) }) {
				list[at].Addrs = append(list[at].Addrs, addr)
			}
		}
	}
	return slices.DeleteFunc(list, func(c *wire.Contact) bool { return p.host.Expelled(c.Peer()) })
}

// keep stores the list as it changes, and adds the nodes found on the LAN.
func (p *peers) keep(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case c := <-p.host.Neighbours():
			p.add(c)
			continue
		case <-p.dirty:
		}
		p.mu.Lock()
		data := wire.Marshal(&wire.Peers{Contacts: p.list})
		p.mu.Unlock()
		if err := p.db.Write(store.Op{Key: peersKey, Value: data}); err != nil {
			p.log.Warn("cannot store the known peers", "error", err)
		}
	}
}

func (m *Member) scout(ctx context.Context) {
	var scout Scout
	var calls sync.WaitGroup
	defer calls.Wait()
	for pause := ScoutEvery; overlay.Sleep(ctx, pause); {
		if m.Super().Author() != m.host.ID() {
			scout, pause = Scout{}, 4*ScoutEvery
			continue
		}
		pause = ScoutEvery
		missing := slices.DeleteFunc(m.peers.all(), func(c *wire.Contact) bool { return m.super.Accounts(c.Peer()) })
		due, _ := scout.Due(time.Since(m.started), missing) // Who is missing may change at any time.
		for _, c := range due {
			calls.Go(func() {
				if d := (steps{m, ctx}).Ask(c, ScoutTimeout); d.Super != nil {
					m.super.Meet(d.Super.Contact)
				}
			})
		}
	}
}
