package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

// The outbox holds the large blobs of results, a shelf for each attempt.

const (
	// ReleaseProtocol takes an owner's word that a job's outputs need no longer be kept.
	ReleaseProtocol = "/peergrid/blob-release/1"

	outboxShelf = "outbox/"
	resultsKey  = "result/"
)

func attemptName(owner peer.ID, id *wire.Attempt) string {
	return fmt.Sprintf("%s-%s-%d-%d-%d", owner, id.Job, id.Round, id.Task, id.Number)
}

func (a *Attempt) name() string { return attemptName(a.Owner(), a.ID) }

func (s *Service) outbox(name string) string { return filepath.Join(s.cfg.Dir, "outbox", name) }

// Shelf finds the shelf that a grant names: an attempt's, or the one with what is kept for an owner.
func (s *Service) Shelf(name string) (overlay.Shelf, bool) {
	if text, ok := strings.CutPrefix(name, overlay.KeptShelf); ok {
		owner, err := peer.Decode(text)
		return overlay.Shelf{Shelf: s.cache.shelf(owner), Pace: s.pace}, err == nil
	}
	name, ok := strings.CutPrefix(name, outboxShelf)
	return overlay.Shelf{Shelf: s.db.Scratch(s.outbox(name)), Pace: s.pace}, ok
}

func (s *Service) serveRelease(_ context.Context, owner peer.ID, ask *wire.Release) (*wire.Empty, error) {
	s.cache.release(keptKey{owner, ask.Job})
	return new(wire.Empty), nil
}

// restore opens the outbox: it loads the stored results, and deletes the files of all else.
func (s *Service) restore() error {
	overlay.Serve(s.host, ReleaseProtocol, s.serveRelease)
	kept := map[string]bool{}
	err := store.ScanMessages(s.db, resultsKey, func(r *wire.KeptResult) error {
		kept[s.core.Restore(s.now(), r).name()] = true
		return nil
	})
	if bad := s.db.Load(givenKey, s.given); !errors.Is(bad, store.ErrNotFound) {
		err = errors.Join(err, bad)
	}
	shelves, _ := os.ReadDir(s.outbox("")) // There may be none.
	for _, shelf := range shelves {
		if !kept[shelf.Name()] {
			err = errors.Join(err, os.RemoveAll(s.outbox(shelf.Name())))
		}
	}
	return errors.Join(err, removeAll(filepath.Join(s.cfg.Dir, "work")))
}

func (s *Service) keep(attempts []*Attempt) {
	if len(attempts) == 0 {
		return
	}
	s.disk.Lock()
	defer s.disk.Unlock()
	var ops []store.Op
	s.mu.Lock()
	for _, a := range attempts {
		if !a.dropped {
			ops = append(ops, store.Op{Key: resultsKey + a.name(), Value: wire.Marshal(a.Kept(s.now()))})
		}
	}
	s.mu.Unlock()
	if err := s.db.Write(ops...); err != nil {
		s.log.Warn("cannot store results; they will be run again if this node restarts", "error", err)
	}
}

func (s *Service) discard(attempts []*Attempt) {
	var ops []store.Op
	var shelves []string
	for _, a := range attempts {
		if a.kept {
			ops = append(ops, store.Op{Key: resultsKey + a.name()})
		}
		if a.result.Grant != nil {
			shelves = append(shelves, s.outbox(a.name()))
		}
	}
	if len(ops)+len(shelves) == 0 {
		return
	}
	s.tasks.Go(func() {
		s.disk.Lock()
		defer s.disk.Unlock()
		err := s.db.Write(ops...)
		for _, dir := range shelves {
			err = errors.Join(err, os.RemoveAll(dir))
		}
		if err != nil {
			s.log.Warn("cannot delete delivered results", "error", err)
		}
	})
}

type knock struct{ first, next time.Time }

// knock asks absent owners to open a link, less often the longer they have been away.
func (s *Service) knock(absent []*wire.Contact) {
	now, before := time.Now(), s.knocks
	s.knocks = map[peer.ID]*knock{}
	for _, owner := range absent {
		k := before[owner.Peer()]
		if k == nil {
			k = &knock{now, now}
		}
		if s.knocks[owner.Peer()] = k; now.Before(k.next) {
			continue
		}
		k.next = now.Add(KnockPause(now.Sub(k.first)))
		s.tasks.Go(func() {
			ctx, cancel := context.WithTimeout(s.ctx, 5*time.Second)
			defer cancel()
			_ = s.host.Call(ctx, owner, KnockProtocol, s.host.Contact(), new(wire.Empty)) // It is tried again.
		})
	}
}
