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

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job/flow"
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
		s.log.Warn("cannot store a withdrawal", "error", err)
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
	s.announce(ctx, e.Kind, e.Name)
	found := s.lookup(ctx, e.Kind, e.Name)
	s.spread(ctx, e, found)
	return found[e.Digest]
}

func (s *Service) announce(ctx context.Context, kind string, names ...string) (ok bool) {
	ok = true
	for _, name := range append(names, "") {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		ok = s.directory.Announce(ctx, dhtKey(kind, name)) == nil && ok
		cancel()
	}
	return ok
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

// Run announces the node's entries and restores their copies, until ctx ends. A node that keeps none does nothing.
func (s *Service) Run(ctx context.Context) {
	defer s.fetches.Wait()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stop()
	}()
	const soonest, latest = time.Second, discovery.RecordLife / 3
	announced := map[[2]string]bool{}
	timer := time.NewTimer(soonest)
	defer timer.Stop()
	for wait := soonest; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
			for _, e := range s.entries() {
				if key := [2]string{e.Kind, e.Name}; !announced[key] {
					announced[key] = s.announce(ctx, e.Kind, e.Name)
				}
			}
			wait = soonest
		case <-timer.C:
			if wait = min(2*wait, latest); s.mend(ctx) {
				wait = latest
			}
		}
		timer.Reset(wait)
	}
}

// mend reports whether every entry is announced and has its copies.
func (s *Service) mend(ctx context.Context) (whole bool) {
	byKind := map[string][]*Entry{}
	for _, e := range s.entries() {
		byKind[e.Kind] = append(byKind[e.Kind], e)
	}
	whole = true
	for kind, entries := range byKind {
		var names []string
		for _, e := range entries {
			names = append(names, e.Name)
		}
		slices.Sort(names)
		names = slices.Compact(names)
		whole = s.announce(ctx, kind, names...) && whole
		for _, name := range names {
			found := s.lookup(ctx, kind, name)
			for _, e := range entries {
				if e.Name == name && s.inSlot(e.slot()) == e && !s.host.Expelled(e.Provider) {
					whole = s.spread(ctx, e, found) && whole
				}
			}
		}
	}
	return whole
}
