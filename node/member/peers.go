package member

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const (
	peersKey = "peers"
	maxPeers = 64
)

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
	if c.Peer() == p.host.ID() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	at := slices.IndexFunc(p.list, func(known *wire.Contact) bool { return known.Peer() == c.Peer() })
	if at < 0 || !proto.Equal(p.list[at], c) {
		overlay.Signal(p.dirty)
	}
	if at >= 0 {
		p.list = slices.Delete(p.list, at, at+1)
	}
	p.list = slices.Insert(p.list[:min(len(p.list), maxPeers-1)], 0, c)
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

const (
	scoutEvery = 500 * time.Millisecond
	scoutWidth = 4
	// A node is asked less often the longer it has been unaccounted for, and at least once in scoutLongest.
	scoutLongest = 5 * time.Minute
)

// scout has a super-peer look up the nodes that it remembers and that are in no grid that it knows.
// That is how the halves of a partition, and nodes that restarted apart, find each other.
func (m *Member) scout(ctx context.Context) {
	type visit struct {
		contact     *wire.Contact
		first, next time.Time
	}
	visits := map[peer.ID]*visit{}
	var calls sync.WaitGroup
	defer calls.Wait()
	for pause := scoutEvery; overlay.Sleep(ctx, pause); {
		if m.Super().Author() != m.host.ID() {
			clear(visits)
			pause = 4 * scoutEvery
			continue
		}
		pause = scoutEvery
		missing := slices.DeleteFunc(m.peers.all(), func(c *wire.Contact) bool { return m.super.Accounts(c.Peer()) })
		maps.DeleteFunc(visits, func(_ peer.ID, v *visit) bool {
			return !slices.ContainsFunc(missing, func(c *wire.Contact) bool { return proto.Equal(c, v.contact) })
		})
		now, started := time.Now(), 0
		for _, c := range missing {
			if visits[c.Peer()] == nil {
				visits[c.Peer()] = &visit{c, now, now}
			}
			v := visits[c.Peer()]
			if started == scoutWidth || now.Before(v.next) {
				continue
			}
			started++
			v.next = now.Add(min(max(now.Sub(v.first)/4, time.Second), scoutLongest))
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, 2*quickDial)
				defer cancel()
				if d := m.ask(ctx, c); d.super != nil {
					m.super.Meet(d.super.Contact)
				}
			})
		}
	}
}
