package owner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/ledger"
	lender "github.com/peergrid/peergrid/node/worker"
	"github.com/peergrid/peergrid/overlay"
)

const (
	grantLife   = 24 * time.Hour
	dialTimeout = 3 * time.Second
	// maxFetches bounds the results being fetched from one worker at once.
	maxFetches = 4
)

// Service runs a Core over real links and a real store.
type Service struct {
	host      *overlay.Host
	db        *store.Store
	dir, name string
	versions  *wire.Versions
	log       *slog.Logger
	born      time.Time
	ctx       context.Context
	stop      context.CancelFunc
	tasks     sync.WaitGroup
	// unsaved wakes the committer, and busy the clock.
	unsaved, busy chan struct{}
	// editing makes cancels, retries and removals take turns.
	editing sync.Mutex
	// committing keeps commits in order, and onCommit is told of each that is on disk.
	committing sync.Mutex
	onCommit   func(*Commit)
	onCaught   func([]peer.ID) error

	mu      sync.Mutex
	core    *Core
	search  Search
	ledger  *ledger.Service
	toSuper func(*wire.FromMember)
	lines   map[peer.ID]*line
	// changed has a channel for each job that is watched. It is closed when the job changes.
	changed map[string]chan struct{}
	// lastTrouble is why results could not be taken, and troubledAt when.
	lastTrouble error
	troubledAt  time.Time
}

// line is the connection to one worker, over one link after another.
type line struct {
	ctx    context.Context
	cancel context.CancelFunc
	link   *overlay.Link
	turns  chan struct{}
	// hangUp ends the dial under way, or the pause before it.
	hangUp context.CancelFunc
}

// New loads the jobs that have not ended, and registers the protocols. Call it before the host starts, and Start after.
func New(dir, name string, host *overlay.Host, db *store.Store, versions *wire.Versions, opinions Opinions, log *slog.Logger) (*Service, error) {
	s := &Service{
		host: host, db: db, dir: dir, name: name, versions: versions, log: log, born: time.Now(), unsaved: make(chan struct{}, 1), busy: make(chan struct{}, 1),
		onCommit: func(*Commit) {}, onCaught: func([]peer.ID) error { return nil },
		toSuper: func(*wire.FromMember) {}, lines: map[peer.ID]*line{}, changed: map[string]chan struct{}{},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.core = NewCore(host.ID(), opinions, func(worker peer.ID, shelf string) *wire.Signed { return host.Grant(worker, jobShelf+shelf, grantLife) })
	overlay.Serve(host, lender.KnockProtocol, func(_ context.Context, from peer.ID, contact *wire.Contact) (*wire.Empty, error) {
		if contact.Peer() == from {
			s.do(func() { s.core.Knock(contact) })
		}
		return new(wire.Empty), nil
	})
	return s, errors.Join(s.loadHolders(), s.restore())
}

// Start links to the workers that may still hold tasks.
func (s *Service) Start() {
	s.tasks.Go(s.commitLoop)
	s.tasks.Go(s.tickLoop)
	s.tasks.Go(s.retractLoop)
	s.do(func() {})
}

// Close drops the links. Workers go on with the tasks that they have, and keep the results.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.tasks.Wait()
}

func (s *Service) now() time.Duration { return time.Since(s.born) }

// do runs f under the lock, and then carries out what the core has decided.
func (s *Service) do(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	f()
	e := s.core.Effects(s.now())
	s.placeLocked(e)
	for _, id := range e.Unlink {
		s.lines[id].cancel()
		delete(s.lines, id)
	}
	for _, id := range e.Link {
		l := &line{turns: make(chan struct{}, maxFetches), hangUp: func() {}}
		l.ctx, l.cancel = context.WithCancel(s.ctx)
		s.lines[id] = l
		s.tasks.Go(func() { s.hold(id, l) })
	}
	for _, id := range e.Redial {
		if l := s.lines[id]; l != nil {
			l.hangUp()
		}
	}
	for id, msg := range e.Send {
		if l := s.lines[id]; l != nil && l.link != nil {
			l.link.Send(s.carryInputs(msg))
		}
	}
	for _, d := range e.Fetch {
		l := s.lines[d.From.Peer()]
		s.tasks.Go(func() { s.fetch(l, d) })
	}
	s.serveHoldersLocked()
	if e.Demand != nil {
		s.toSuper(&wire.FromMember{Demand: e.Demand})
		s.hushLocked(len(e.Demand.Classes))
	}
	if s.core.Unsaved() {
		overlay.Signal(s.unsaved)
	}
	if !s.core.Idle() {
		overlay.Signal(s.busy)
	}
}

// hushLocked spaces out long demands, which are sent whole, so that they take a small share of the time however many jobs wait.
// The super-peer has plenty to place meanwhile.
func (s *Service) hushLocked(classes int) {
	const few, eachClass, eachLine = 16, 100 * time.Microsecond, 2 * time.Microsecond
	if s.core.hushed = classes > few; s.core.hushed {
		pause := time.Duration(classes)*eachClass + time.Duration(len(s.core.lines))*eachLine
		time.AfterFunc(pause, func() { s.do(func() { s.core.hushed = false }) })
	}
}

// Joined tells a new super-peer of the demand.
func (s *Service) Joined(send func(*wire.FromMember)) {
	s.do(func() {
		s.toSuper = send
		s.core.Joined(s.now())
	})
}

// Offers takes allocations from the super-peer.
func (s *Service) Offers(offers []*wire.Offer) { s.do(func() { s.core.Offers(s.now(), offers) }) }

// Moved tells the workers of the node's new contact.
func (s *Service) Moved(contact *wire.Contact) {
	s.do(func() {
		for _, l := range s.lines {
			if l.link != nil {
				l.link.Send(&wire.FromOwner{Contact: contact})
			}
		}
	})
}

// Unserved is the oldest class of demand and for how long no offer has come, if any is waiting.
func (s *Service) Unserved() (class *wire.Class, since time.Duration) {
	s.do(func() { class, since = s.core.Unserved(s.now()) })
	return class, since
}

func (s *Service) tickLoop() {
	for overlay.Sleep(s.ctx, TickEvery) {
		full := s.db.Room(0)
		s.do(func() {
			if s.core.SetFull(full != nil); full != nil && len(s.core.jobs) > 0 {
				s.trouble(full)
			}
			s.core.Tick(s.now())
		})
		select {
		case <-s.ctx.Done():
		case <-s.busy:
		}
	}
}

// hold keeps a link to a worker open for as long as the line lasts.
func (s *Service) hold(id peer.ID, l *line) {
	for pause := time.Duration(0); l.ctx.Err() == nil; {
		var contact *wire.Contact
		ctx, cancel := context.WithTimeout(l.ctx, 2*pause+dialTimeout+8*s.host.RTT(id))
		if s.do(func() { contact, l.hangUp = s.core.Contact(id), cancel }); contact == nil {
			cancel()
			return
		}
		overlay.Sleep(ctx, pause)
		began := time.Now()
		stream, err := s.host.Open(ctx, contact, lender.LinkProtocol)
		moved := errors.Is(ctx.Err(), context.Canceled)
		if cancel(); err == nil {
			s.log.Debug("linked to a worker", "worker", id)
			err = s.serve(l, stream.Link())
		}
		s.log.Debug("no link to a worker", "worker", id, "cause", err)
		if pause = min(max(2*pause, 100*time.Millisecond), 4*time.Second); moved || stream != nil && time.Since(began) > time.Second {
			pause = 0
		}
	}
}

func (s *Service) serve(l *line, link *overlay.Link) (err error) {
	defer link.Close()
	defer context.AfterFunc(l.ctx, link.Close)()
	link.Send(&wire.FromOwner{Contact: s.host.Contact(), Name: s.name})
	for leaving := false; !leaving; {
		var msg wire.FromWorker
		if err = link.Recv(&msg); err != nil {
			break
		}
		s.do(func() {
			if s.lines[link.Peer] == l {
				l.link = link
				s.core.screen(time.Now(), link.Peer, &msg)
				s.core.Receive(s.now(), time.Now(), link.Peer, &msg)
				for _, id := range msg.Started {
					s.notifyLocked(id.GetJob())
				}
			}
		})
		leaving = msg.Leaving
	}
	s.do(func() {
		if s.lines[link.Peer] == l {
			l.link = nil
			s.core.Unlinked(s.now(), link.Peer, s.host.Expelled(link.Peer))
		}
	})
	return err
}

// fetch gets a result's blobs. It does not give up lightly: the result may have taken days to make.
func (s *Service) fetch(l *line, d *Delivery) {
	l.turns <- struct{}{}
	defer func() { <-l.turns }()
	id := d.Result.Attempt.Job
	for wanted, began := true, time.Now(); ; overlay.Sleep(l.ctx, time.Second) {
		if s.do(func() { wanted = s.core.Wants(d) }); !wanted || l.ctx.Err() != nil {
			return
		}
		err := s.host.Fetch(l.ctx, d.From, d.Result.Grant, d.Blobs, overlay.Shelf{Shelf: s.shelf(d.Shelf)})
		if err == nil || errors.Is(err, overlay.ErrNotServed) || errors.Is(err, store.ErrCorrupt) {
			s.do(func() { s.core.Fetched(s.now(), time.Now(), d, err) })
			// The job may have been removed under the transfer.
			if _, err := s.db.Get(jobKey(flowOf(id))); errors.Is(err, store.ErrNotFound) {
				_ = s.shelf(id).Remove()
			}
			return
		}
		s.do(func() {
			if s.trouble(fmt.Errorf("fetching outputs of job %s: %w", id, err)); errors.Is(err, overlay.ErrTransfer) {
				s.core.Stalled(s.now(), d, time.Since(began))
			}
		})
	}
}

// commitLoop stores results in groups: all that came during one sync go in the next.
func (s *Service) commitLoop() {
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-s.unsaved:
		}
		s.Flush()
	}
}

// Flush returns once all that has been decided is on disk, or the node is stopping.
func (s *Service) Flush() {
	s.committing.Lock()
	defer s.committing.Unlock()
	var commit *Commit
	if s.do(func() { commit = s.core.Commit() }); commit == nil {
		return
	}
	ops := commitOps(commit)
	for err := s.db.Write(ops...); err != nil; err = s.db.Write(ops...) {
		s.do(func() { s.trouble(err) })
		if !overlay.Sleep(s.ctx, time.Second) {
			return
		}
	}
	s.tidy(commit)
	if len(commit.Accounts) > 0 {
		s.ledger.Billed(commit.Accounts)
	}
	s.announceEnds(commit)
	s.do(func() {
		s.core.Committed(commit)
		for _, r := range commit.Results {
			s.notifyLocked(r.Result.Attempt.Job)
		}
		for _, j := range commit.Ended {
			s.notifyLocked(j.Record.Id)
		}
		s.onCommit(commit)
	})
}

// troubleLife is how long a failure that is retried every second counts as going on.
const troubleLife = 3 * time.Second

func (s *Service) trouble(err error) {
	if s.troubleLocked() == nil {
		s.log.Warn("results stay with their workers for now", "error", err)
	}
	s.lastTrouble, s.troubledAt = err, time.Now()
}

func (s *Service) troubleLocked() error {
	if time.Since(s.troubledAt) > troubleLife {
		return nil
	}
	return s.lastTrouble
}

// Trouble is why results cannot be taken, or nil.
func (s *Service) Trouble() (err error) {
	s.do(func() { err = s.troubleLocked() })
	return err
}

func (s *Service) notifyLocked(job string) {
	job = flowOf(job)
	if c := s.changed[job]; c != nil {
		close(c)
		delete(s.changed, job)
	}
}
