package registry

import (
	"context"
	"errors"
	"maps"
	"os"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/store"
)

// A topic is mended soon after it has changed, and then ever less often. The first wait lets its provider place the copies.
const soonest, latest = time.Second, discovery.RecordLife / 3

// A visit is when a topic is next mended, after how long a wait.
type visit struct {
	at   time.Time
	wait time.Duration
}

func visitAfter(wait time.Duration) visit { return visit{time.Now().Add(wait), wait} }

// Run announces the node's entries and restores their copies, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	defer s.fetches.Wait()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stop()
	}()
	sweeps := time.NewTicker(latest)
	defer sweeps.Stop()
	for visits := map[topic]visit{}; ctx.Err() == nil; {
		s.mu.Lock()
		news := s.news
		s.news = map[topic]bool{}
		s.mu.Unlock()
		for t := range withKinds(news) {
			s.announce(ctx, t)
			visits[t] = visitAfter(soonest)
		}
		select {
		case <-ctx.Done():
		case <-s.changed:
		case <-sweeps.C:
			s.warn(s.sweep())
		case <-time.After(s.mend(ctx, visits)):
		}
	}
}

// withKinds adds to a set of topics those under which their kinds are listed.
func withKinds(topics map[topic]bool) map[topic]bool {
	all := maps.Clone(topics)
	for t := range topics {
		all[topic{kind: t.kind}] = true
	}
	return all
}

// mend makes the visits that are due, and says how long it is until the next.
func (s *Service) mend(ctx context.Context, visits map[topic]visit) time.Duration {
	held, next := map[topic][]*Entry{}, time.Now().Add(latest)
	for _, e := range s.entries() {
		held[e.topic()], held[topic{kind: e.Kind}] = append(held[e.topic()], e), nil
	}
	for t, v := range visits {
		entries, kept := held[t]
		if !kept || ctx.Err() != nil {
			delete(visits, t)
			continue
		}
		if !time.Now().Before(v.at) {
			if v = visitAfter(min(2*v.wait, latest)); s.restore(ctx, t, entries) {
				v = visitAfter(latest)
			}
			visits[t] = v
		}
		if v.at.Before(next) {
			next = v.at
		}
	}
	return time.Until(next)
}

// restore reports whether a topic is announced, and the given entries of it have their copies.
func (s *Service) restore(ctx context.Context, t topic, entries []*Entry) (whole bool) {
	if whole = s.announce(ctx, t); len(entries) == 0 {
		return whole
	}
	found := s.lookup(ctx, t.kind, t.name)
	for _, e := range entries {
		if s.inSlot(e.slot()) == e {
			whole = s.spread(ctx, e, found) && whole
			s.warn(s.shed(found[e.Digest]))
		}
	}
	return whole
}

// idleLife is how long a node keeps what it has fetched beyond maxKeptBytes and does not use, unless it restarts.
const idleLife = 7 * 24 * time.Hour

// spare reports whether one of an entry's holders can let it go: its provider has it, and no other copy would be asked for.
func (e *Entry) spare(holder peer.ID) bool {
	return !e.withdrawn() && holder != e.Provider && e.heldBy(e.Provider) && (len(e.Holders) > Copies || e.weight() > maxKeptBytes)
}

// shed drops an entry, given with its holders, that only takes up room.
func (s *Service) shed(e *Entry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := e.slot()
	if !e.spare(s.host.ID()) || s.held[at].Digest != e.Digest || time.Since(s.used[at]) < idleLife || s.roomLocked() >= 0 {
		return nil
	}
	return s.dropLocked(at)
}

func (s *Service) dropLocked(at slot) error {
	// The entry goes first, so that none is ever without its archive.
	if err := s.db.Write(store.Op{Key: entriesKey + shelfOf(at)}); err != nil {
		return err
	}
	delete(s.held, at)
	delete(s.used, at)
	return s.shelf(shelfOf(at)).Remove()
}

// sweep deletes the entries of nodes that have been revoked, and what a crash or a failed fetch has left of an archive.
func (s *Service) sweep() (err error) {
	if !s.publishing.TryLock() {
		return nil // The archive on its way in has no entry yet.
	}
	defer s.publishing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := map[string]bool{}
	for at, e := range s.held {
		if at.provider != s.host.ID() && s.host.Expelled(at.provider) {
			if err := s.dropLocked(at); err != nil {
				return err
			}
		} else {
			wanted[shelfOf(at)] = !e.withdrawn()
		}
	}
	for _, a := range s.coming {
		wanted[shelfOf(a.slot())] = true
	}
	shelves, _ := os.ReadDir(s.dir) // Most nodes have no such directory.
	for _, shelf := range shelves {
		if !wanted[shelf.Name()] {
			err = errors.Join(err, s.shelf(shelf.Name()).Remove())
		}
	}
	return err
}
