package registry

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job/flow"
	"github.com/peergrid/peergrid/overlay"
)

const (
	// The DHT can take many seconds just after nodes have left. So a lookup ends lookupGrace after another node has answered with entries.
	lookupTimeout, lookupGrace = 20 * time.Second, 2 * time.Second
	lookupWidth                = 16
	callTimeout                = keepPatience + 5*time.Second
	// maxTried bounds the nodes that are asked to keep an entry in one round.
	maxTried = 8
)

func (s *Service) call(ctx context.Context, to *wire.Contact, ask *wire.RegistryAsk, answer *wire.RegistryAnswer) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.host.Call(ctx, to, protocol, ask, answer)
}

func dhtKey(kind, name string) string { return prefix + kind + "/" + name }

// lookup asks the nodes that the DHT names for the entries of a kind: those with a name, or all.
func (s *Service) lookup(ctx context.Context, kind, name string) tally {
	ctx, stop := context.WithTimeout(ctx, lookupTimeout)
	defer stop()
	var mu sync.Mutex
	var calls sync.WaitGroup
	var grace *time.Timer
	found, asked, turns := tally{}, map[peer.ID]bool{}, make(chan struct{}, lookupWidth)
	ask := func(holder *wire.Contact) {
		if holder == nil || asked[holder.Peer()] {
			return
		}
		asked[holder.Peer()] = true
		turns <- struct{}{}
		calls.Go(func() {
			defer func() { <-turns }()
			answer := new(wire.RegistryAnswer)
			_ = s.call(ctx, holder, &wire.RegistryAsk{Kind: kind, Name: name}, answer) // Others keep the same.
			for _, signed := range answer.Entries {
				e, err := open(signed)
				if err != nil || e.Kind != kind || name != "" && e.Name != name || s.host.Expelled(e.Provider) {
					continue
				}
				mu.Lock()
				if found.add(e, holder); grace == nil && holder.Peer() != s.host.ID() {
					grace = time.AfterFunc(lookupGrace, stop)
				}
				mu.Unlock()
			}
		})
	}
	// A node that has just joined may know nobody in the DHT yet, and the first that it meets keep most of what is near.
	ask(s.host.Contact())
	ask(s.member.Place().Super.GetContact())
	known := s.member.Known()
	for holder := range s.directory.Holders(ctx, dhtKey(kind, name)) {
		ask(contactOf(holder, known))
	}
	if calls.Wait(); grace != nil {
		grace.Stop()
	}
	for _, e := range found {
		if e.withdrawn() && s.inSlot(e.slot()) != nil {
			s.warn(s.store(e))
		}
	}
	return found
}

func (s *Service) warn(err error) {
	if err != nil {
		s.log.Warn("cannot update the registry", "error", err)
	}
}

// contactOf prefers a contact that the node remembers, which has the relays of a holder behind NAT.
func contactOf(holder peer.AddrInfo, known []*wire.Contact) *wire.Contact {
	if at := slices.IndexFunc(known, func(c *wire.Contact) bool { return c.Peer() == holder.ID }); at >= 0 {
		return known[at]
	}
	c := &wire.Contact{Id: []byte(holder.ID)}
	for _, addr := range holder.Addrs {
		c.Addrs = append(c.Addrs, addr.Bytes())
	}
	return c
}

// List gives the entries of a kind that match, by name and then newest version first. A Ref with no name matches all.
func (s *Service) List(ctx context.Context, kind string, ref flow.Ref) []*Entry {
	return s.lookup(ctx, kind, ref.Name).standing(ref, "")
}

// Resolve gives the newest entry that matches, or the one with the digest if that is given.
func (s *Service) Resolve(ctx context.Context, kind string, ref flow.Ref, digest string) (*Entry, error) {
	// A digest names one entry for good, so the node's own copy will do.
	for _, e := range s.entries() {
		if e.Digest == digest && e.Kind == kind && !e.withdrawn() && !s.host.Expelled(e.Provider) {
			return e, nil
		}
	}
	found := s.lookup(ctx, kind, ref.Name)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return choose(found.standing(ref, digest), kind, ref, found.standing(flow.Ref{}, ""))
}

// spreadNow makes an entry of this node's known, and gives it with its holders.
func (s *Service) spreadNow(ctx context.Context, e *Entry) *Entry {
	s.announce(ctx, e.topic())
	s.announce(ctx, topic{kind: e.Kind})
	found := s.lookup(ctx, e.Kind, e.Name)
	s.spread(ctx, e, found)
	return found[e.Digest]
}

func (s *Service) announce(ctx context.Context, t topic) (ok bool) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return s.directory.Announce(ctx, dhtKey(t.kind, t.name)) == nil
}

// spread asks more nodes to keep an entry, until it has its Copies, and tells of a withdrawal all that keep what was withdrawn.
func (s *Service) spread(ctx context.Context, e *Entry, found tally) (enough bool) {
	found.add(e, s.host.Contact())
	e = found[e.Digest]
	for _, old := range found {
		if e.withdrawn() && old.slot() == e.slot() && !old.withdrawn() {
			for _, holder := range old.Holders {
				s.hand(ctx, e, holder)
			}
		}
	}
	candidates := slices.DeleteFunc(s.candidates(e), func(c *wire.Contact) bool { return e.heldBy(c.Peer()) })
	for _, c := range candidates[:min(len(candidates), maxTried)] {
		if len(e.Holders) < Copies {
			s.hand(ctx, e, c)
		}
	}
	return len(e.Holders) >= Copies
}

// candidates puts first the nodes that are up and that anyone can dial. Beyond that, all of an entry's holders choose alike.
func (s *Service) candidates(e *Entry) []*wire.Contact {
	list := s.member.Known()
	rank := func(c *wire.Contact) (rank int) {
		if !s.host.Connected(c.Peer()) {
			rank++
		}
		if c.Reach == wire.Reach_REACH_CLOSED {
			rank += 2
		}
		return rank
	}
	draw := func(c *wire.Contact) []byte {
		sum := sha256.Sum256(append([]byte(e.Digest), c.Id...))
		return sum[:]
	}
	return slices.SortedFunc(slices.Values(list), func(a, b *wire.Contact) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), bytes.Compare(draw(a), draw(b)))
	})
}

// hand has a node keep an entry, and adds it to the holders if it does.
func (s *Service) hand(ctx context.Context, e *Entry, to *wire.Contact) {
	ask := &wire.RegistryAsk{Keep: e.Signed, Grant: s.grant(to.Peer(), e), Contact: s.host.Contact()}
	// A node gets as long as the archive takes at 64 KiB/s.
	ctx, cancel := context.WithTimeout(ctx, time.Minute+time.Duration(e.Archive.GetSize()>>16)*time.Second)
	defer cancel()
	for answer := new(wire.RegistryAnswer); s.call(ctx, to, ask, answer) == nil; {
		if len(answer.Entries) == 0 {
			overlay.Sleep(ctx, keepPatience/30) // It should have waited itself.
			continue
		}
		if kept, err := open(answer.Entries[0]); err == nil && kept.Digest == e.Digest && !e.heldBy(to.Peer()) {
			e.Holders = append(e.Holders, to)
		} else if err == nil && kept.withdrawn() && kept.slot() == e.slot() {
			s.warn(s.store(kept))
		}
		return
	}
}
