// Package registry keeps the network's published services and data.
//
// An entry is signed by its provider and never changes. Every node that keeps one says so in the DHT, and sees to it that
// others do too. What a service means, and which of them a flow uses, is left to package flow.
package registry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job/flow"
	"github.com/peergrid/peergrid/node/member"
	"github.com/peergrid/peergrid/overlay"
)

const (
	protocol = "/peergrid/registry/1"
	// prefix starts the keys of entries, and the names of their shelves.
	prefix     = "registry/"
	entriesKey = prefix + "e/"
	// Copies is how many nodes are to keep each entry.
	Copies = 3
	// A node keeps this much that it did not ask for.
	maxKeptBytes, maxKeptEntries = 2 << 30, 10_000
	// maxAnswer bounds the entries in one answer, in bytes.
	maxAnswer = 32 << 20
	grantLife = 24 * time.Hour
)

// Service is one node's part of the registry.
type Service struct {
	dir       string
	host      *overlay.Host
	db        *store.Store
	directory *discovery.Directory
	member    *member.Member
	log       *slog.Logger
	changed   chan struct{}

	// ctx and fetches are for the archives on their way in, which outlast the calls that began them.
	ctx     context.Context
	stop    context.CancelFunc
	fetches sync.WaitGroup

	// publishing is held while a slot of this node's is filled.
	publishing sync.Mutex

	mu     sync.Mutex
	held   map[slot]*Entry
	coming map[string]*arrival
	// used is when each archive was last opened.
	used map[slot]time.Time
	// news has the topics that have changed since Run last looked.
	news map[topic]bool
}

// An arrival is an entry whose archive is being fetched.
type arrival struct {
	*Entry
	done chan struct{}
	err  error
}

// New loads the entries that the node keeps, and serves them. Call it before the host starts.
func New(dir string, host *overlay.Host, db *store.Store, directory *discovery.Directory, m *member.Member, log *slog.Logger) (*Service, error) {
	s := &Service{
		dir: filepath.Join(dir, "registry"), host: host, db: db, directory: directory, member: m, log: log,
		changed: make(chan struct{}, 1), held: map[slot]*Entry{}, coming: map[string]*arrival{}, used: map[slot]time.Time{}, news: map[topic]bool{},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	overlay.Serve(host, protocol, s.serve)
	err := store.ScanMessages(db, entriesKey, func(signed *wire.Signed) error {
		e, err := open(signed)
		if err == nil {
			s.held[e.slot()], s.news[e.topic()] = e, true
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, s.sweep()
}

func (s *Service) shelf(name string) store.Shelf {
	return s.db.Shelf(filepath.Join(s.dir, name), prefix+"b/"+name+"/")
}

// Shelf gives the shelf that a grant names, if it is an entry's.
func (s *Service) Shelf(name string) (overlay.Shelf, bool) {
	name, ours := strings.CutPrefix(name, prefix)
	if !ours || !filepath.IsLocal(name) {
		return overlay.Shelf{}, false
	}
	return overlay.Shelf{Shelf: s.shelf(name)}, true
}

func (s *Service) entries() []*Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.held))
}

func (s *Service) inSlot(at slot) *Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held[at]
}

// store keeps an entry whose archive is on its shelf. A withdrawal takes the place of the entry, and nothing takes a withdrawal's.
func (s *Service) store(e *Entry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := shelfOf(e.slot())
	if old := s.held[e.slot()]; old == nil || e.withdrawn() && !old.withdrawn() {
		if err := s.db.Write(store.Op{Key: entriesKey + name, Value: wire.Marshal(e.Signed)}); err != nil {
			return err
		}
		s.held[e.slot()], s.news[e.topic()] = e, true
		overlay.Signal(s.changed)
	}
	if s.held[e.slot()].withdrawn() {
		return s.shelf(name).Remove()
	}
	return nil
}

// Publish signs an entry whose archive has the given size, and has other nodes keep it. To publish the same again is no error.
func (s *Service) Publish(ctx context.Context, p *wire.Publication, archive io.Reader, size int64) (*Entry, error) {
	if s.host.Guest(s.host.ID()) {
		return nil, errors.New("this node is a guest, and only members can publish")
	}
	e, err := s.fill(p, archive, size)
	if err != nil {
		return nil, err
	}
	return s.spreadNow(ctx, e), nil
}

func (s *Service) fill(p *wire.Publication, archive io.Reader, size int64) (*Entry, error) {
	s.publishing.Lock()
	defer s.publishing.Unlock()
	at := slot{p.Kind, p.Name, p.Version, s.host.ID()}
	if old := s.inSlot(at); old != nil {
		return old, same(old, p, archive, size)
	}
	batch := s.shelf(shelfOf(at)).Batch()
	blob, err := batch.Add(archive, size, nil)
	if err == nil {
		err = batch.Commit()
	}
	var e *Entry
	if err == nil {
		p.Archive, p.ProviderName, p.PublishedUnix = &wire.Blob{Hash: blob.Hash, Size: blob.Size}, s.member.Place().Self.GetName(), time.Now().Unix()
		e, err = open(s.host.Key.Sign(p))
	}
	if err != nil {
		return nil, errors.Join(err, s.shelf(shelfOf(at)).Remove())
	}
	return e, s.store(e)
}

// same fails unless a publication is the one that is there.
func same(old *Entry, p *wire.Publication, archive io.Reader, size int64) error {
	if old.withdrawn() {
		return fmt.Errorf("the %s was withdrawn, and its version cannot be used again; raise the version", old)
	}
	sum, err := hashOf(archive, size)
	if err != nil {
		return err
	}
	p.Archive, p.ProviderName, p.PublishedUnix = old.Archive, old.ProviderName, old.PublishedUnix
	if !bytes.Equal(sum, old.Archive.Hash) || !proto.Equal(p, old.Publication) {
		return fmt.Errorf("the %s is published already and differs from this; a version never changes, so raise it", old)
	}
	return nil
}

// Withdraw takes back one of this node's entries. Nodes delete its files as they hear of it.
func (s *Service) Withdraw(ctx context.Context, kind string, ref flow.Ref) (*Entry, error) {
	old := s.inSlot(slot{kind, ref.Name, ref.Version, s.host.ID()})
	if old == nil || old.withdrawn() || !old.providedBy(ref.Provider) {
		return nil, &NotFoundError{fmt.Errorf("this node publishes no such %s; give NAME@VERSION from 'peergrid %[1]s list', on its provider", kind)}
	}
	e, err := open(s.host.Key.Sign(&wire.Publication{Kind: kind, Name: old.Name, Version: old.Version}))
	if err == nil {
		err = s.store(e)
	}
	if err != nil {
		return nil, err
	}
	s.spreadNow(ctx, e)
	return old, nil
}

// Open reads an entry's archive. The node fetches it if need be, and then keeps it too.
func (s *Service) Open(ctx context.Context, e *Entry) (io.ReadCloser, error) {
	s.mu.Lock()
	s.used[e.slot()] = time.Now()
	s.mu.Unlock()
	shelf := s.shelf(shelfOf(e.slot()))
	failures := errors.New("no node that keeps the " + e.String() + " could send it")
	for _, holder := range e.Holders {
		if shelf.Has(e.Archive) {
			break
		}
		answer := new(wire.RegistryAnswer)
		err := s.call(ctx, holder, &wire.RegistryAsk{Fetch: e.Digest}, answer)
		if err == nil {
			err = s.take(e, holder, answer.Grant).wait(ctx)
		}
		failures = errors.Join(failures, err)
	}
	if !shelf.Has(e.Archive) {
		return nil, failures
	}
	return shelf.Open(e.Archive)
}

// take fetches an entry's archive and keeps the entry, unless that is under way.
func (s *Service) take(e *Entry, from *wire.Contact, grant *wire.Signed) *arrival {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.coming[e.Digest]; a != nil {
		return a
	}
	a := &arrival{Entry: e, done: make(chan struct{}), err: s.ctx.Err()}
	if a.err != nil {
		close(a.done)
		return a
	}
	s.coming[e.Digest] = a
	s.fetches.Go(func() {
		defer close(a.done)
		shelf := s.shelf(shelfOf(e.slot()))
		if a.err = s.db.Room(e.Archive.Size); a.err == nil {
			a.err = s.host.Fetch(s.ctx, from, grant, []*wire.Blob{e.Archive}, overlay.Shelf{Shelf: shelf})
		}
		if a.err == nil {
			a.err = s.store(e)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.coming, e.Digest)
	})
	return a
}

func (a *arrival) wait(ctx context.Context) error {
	select {
	case <-a.done:
		return a.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Service) serve(ctx context.Context, from peer.ID, ask *wire.RegistryAsk) (*wire.RegistryAnswer, error) {
	if ask.Keep != nil {
		return s.keep(ctx, from, ask)
	}
	answer, size := new(wire.RegistryAnswer), 0
	for _, e := range s.entries() {
		if e.Digest == ask.Fetch {
			answer.Grant = s.grant(from, e)
		} else if e.Kind == ask.Kind && (ask.Name == "" || ask.Name == e.Name) && size < maxAnswer {
			answer.Entries, size = append(answer.Entries, e.Signed), size+len(e.Signed.Payload)
		}
	}
	return answer, nil
}

func (s *Service) grant(to peer.ID, e *Entry) *wire.Signed {
	return s.host.Grant(to, prefix+shelfOf(e.slot()), grantLife)
}

// keepPatience is how long a call waits for an archive. The asker then calls again.
const keepPatience = 3 * time.Second

var errNoMember = errors.New("the entry is not from a member")

// keep answers with the entry that the node holds in the slot, or with none while the archive is still on its way.
func (s *Service) keep(ctx context.Context, from peer.ID, ask *wire.RegistryAsk) (*wire.RegistryAnswer, error) {
	e, err := open(ask.Keep)
	if err != nil {
		return nil, err
	}
	switch old := s.inSlot(e.slot()); {
	case s.host.Expelled(e.Provider) || ask.Contact.Peer() != from:
		err = errNoMember
	case old == nil && !s.hasRoom(e):
		err = errors.New("the node keeps as much for others as it will")
	case e.withdrawn():
		err = s.store(e)
	case old == nil:
		ctx, cancel := context.WithTimeout(ctx, keepPatience)
		defer cancel()
		if err = s.take(e, ask.Contact, ask.Grant).wait(ctx); ctx.Err() != nil {
			return new(wire.RegistryAnswer), nil
		}
	}
	if kept := s.inSlot(e.slot()); kept != nil && err == nil {
		return &wire.RegistryAnswer{Entries: []*wire.Signed{kept.Signed}}, nil
	}
	return nil, cmp.Or(err, errNoMember)
}

func (s *Service) hasRoom(e *Entry) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.coming[e.Digest] != nil || e.weight() <= s.roomLocked() && len(s.held)+len(s.coming) < maxKeptEntries
}

// roomLocked is how much more the node would keep for others. What it has fetched itself can make that negative.
func (s *Service) roomLocked() int64 {
	room := int64(maxKeptBytes)
	for _, held := range s.held {
		if held.Provider != s.host.ID() {
			room -= held.weight()
		}
	}
	for _, a := range s.coming {
		room -= a.weight()
	}
	return room
}
