package worker

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/sandbox"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/sched"
)

const (
	// LinkProtocol is an owner's link to a worker.
	LinkProtocol = "/peergrid/tasks/1"
	// TailProtocol reads a running task's output.
	TailProtocol = "/peergrid/tail/1"
	// KnockProtocol is served by owners: a worker has something for them.
	KnockProtocol = "/peergrid/knock/1"

	calendarKey = "calendar"

	tickEvery = 200 * time.Millisecond
	// An attempt that arrives and ends within settle is reported once, not twice.
	settle = 5 * time.Millisecond
)

// Config sets up a worker.
type Config struct {
	// Dir is the node's directory. The worker keeps its files below it, and tasks see nothing else of it.
	Dir     string
	Lending Lending
	// Versions orders the ads.
	Versions *wire.Versions
	// Falsify, in an experiment, may change each result.
	Falsify func(*wire.Result)
}

// Lending is what the volunteer offers. It may change while the worker runs.
type Lending struct {
	Ad *wire.Ad
	// Box is the most that a job may have: every share and card, and the network allowed. Its runtime is the one for native commands.
	Box sandbox.Config
	// Bandwidth caps the bytes per second of files sent and fetched; 0 is no cap.
	Bandwidth int64
}

// Service runs a Core on a real machine.
type Service struct {
	cfg   Config
	host  *overlay.Host
	db    *store.Store
	log   *slog.Logger
	born  time.Time
	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	// wake restarts the clock of an idle worker.
	wake chan struct{}
	// disk orders writes and deletions of stored results.
	disk  sync.Mutex
	cache *cache
	sheds *sheds
	pace  *rate.Limiter

	mu      sync.Mutex
	lending Lending
	// pins lets go of each batch's inputs, and cards holds the GPUs in use.
	pins                  map[*Batch]func()
	cards                 map[int]bool
	given                 *wire.Given
	givenUnsaved, closing bool
	pressure              sched.Pressure
	// shown is the record in the ad, as of shownAt.
	shown   *wire.Record
	shownAt time.Time
	core    *Core
	toSuper func(*wire.FromMember)
	links   map[peer.ID]*overlay.Link
	runs    map[*Attempt]*run
	yards   map[*Job]*yard
	// flushAt is when the timer will send what has gathered; 0 if it is not set.
	flushAt    time.Duration
	flushTimer *time.Timer
	knocks     map[peer.ID]*knock
}

// New restores the stored results and registers the protocols. Call it before the host starts.
func New(cfg Config, host *overlay.Host, db *store.Store, log *slog.Logger) (*Service, error) {
	cfg.Lending.Ad.Version = cfg.Versions.Next()
	s := &Service{
		cfg: cfg, host: host, db: db, log: log, born: time.Now(), core: NewCore(host.ID(), cfg.Lending.Ad), wake: make(chan struct{}, 1),
		toSuper: func(*wire.FromMember) {}, links: map[peer.ID]*overlay.Link{}, runs: map[*Attempt]*run{}, yards: map[*Job]*yard{},
		knocks: map[peer.ID]*knock{}, pins: map[*Batch]func(){}, cards: map[int]bool{}, given: new(wire.Given),
		cache: newCache(db, filepath.Join(cfg.Dir, "work", "cache")), pace: rate.NewLimiter(rate.Inf, 4*overlay.PaceBurst),
	}
	s.core.Key, s.sheds = host.Key, &sheds{dir: filepath.Join(cfg.Dir, "work"), warn: log.Warn, all: map[shedKey][]*shed{}}
	s.lendLocked(cfg.Lending)
	if err := s.restore(); err != nil {
		return nil, err
	}
	var calendar wire.Reservations
	if err := db.Load(calendarKey, &calendar); err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	s.core.RestoreCalendar(s.now(), time.Now(), &calendar)
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.flushTimer = time.AfterFunc(time.Hour, func() { s.do(s.flushLocked) })
	host.Handle(LinkProtocol, s.serveOwner)
	overlay.Serve(host, TailProtocol, s.serveTail)
	s.tasks.Go(s.tick)
	return s, nil
}

func (s *Service) now() time.Duration { return time.Since(s.born) + 1 }

// do runs f under the lock, and then carries out what the core has decided.
func (s *Service) do(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	f()
	s.applyLocked()
	s.startLocked()
	s.flushWithin(settle)
}

// startLocked starts all that can start, and evicts what is in the way of the rest.
func (s *Service) startLocked() {
	for r := s.nextLocked(); r != nil; r = s.nextLocked() {
		s.tasks.Go(func() { s.work(r) })
	}
	s.applyLocked()
}

func (s *Service) applyLocked() {
	e := s.core.Effects()
	if e.Calendar {
		if err := s.db.Write(store.Op{Key: calendarKey, Value: wire.Marshal(s.core.Calendar(s.now(), time.Now()))}); err != nil {
			s.log.Warn("cannot store the reservations; after a restart their owners will book them again", "error", err)
		}
	}
	for _, b := range e.Fetch {
		s.fetchLocked(b)
	}
	for _, a := range e.Stop {
		s.runs[a].cancel()
	}
	for _, j := range e.Freeze {
		s.yards[j].freeze(true)
	}
	for _, j := range e.Thaw {
		s.yards[j].freeze(false)
	}
	for _, a := range e.Evict {
		s.runs[a].evict()
	}
	for _, b := range e.Release {
		if unpin := s.pins[b]; unpin != nil {
			delete(s.pins, b)
			unpin()
		}
	}
	s.discard(e.Discard)
	for _, j := range e.Close {
		if y := s.yards[j]; y != nil {
			delete(s.yards, j)
			s.tasks.Go(y.close)
		}
	}
}

// flushWithin makes sure that news goes out within d, or later while the queue is long enough to hide the delay.
func (s *Service) flushWithin(d time.Duration) {
	if !s.core.HasNews() {
		return
	}
	d = max(d, s.core.Gather())
	if d == 0 {
		s.flushLocked()
	} else if at := s.now() + d; s.flushAt == 0 || at < s.flushAt-settle {
		s.flushAt = at
		s.flushTimer.Reset(d)
	}
}

func (s *Service) flushLocked() {
	s.flushAt = 0
	s.flushTimer.Stop()
	// The load goes first: by the time the owner asks for more, the super-peer should know that there is room.
	if load := s.core.Load(s.now(), false); load != nil {
		s.toSuper(&wire.FromMember{Load: load})
	}
	for id, link := range s.links {
		for msg := s.core.Report(id); msg != nil; msg = s.core.Report(id) {
			link.Send(msg)
		}
	}
}

func (s *Service) nextLocked() *run {
	a := s.core.Next(s.now())
	if a == nil {
		return nil
	}
	r := s.newRun(a, s.yardLocked(a.Batch.Job))
	s.runs[a] = r
	return r
}

// work runs attempts one after another, for as long as the queue has one that fits.
func (s *Service) work(r *run) {
	for r != nil {
		result := r.execute()
		if s.cfg.Falsify != nil {
			s.cfg.Falsify(result)
		}
		s.mu.Lock()
		s.endedLocked(r, result)
		s.tally(r.attempt, result)
		if s.ctx.Err() != nil {
			s.mu.Unlock()
			return
		}
		s.core.Finished(s.now(), r.attempt, result)
		s.applyLocked()
		r = s.nextLocked()
		// A wide task may have made room for several.
		s.startLocked()
		s.flushWithin(0)
		s.mu.Unlock()
	}
}

func (s *Service) serveOwner(stream *overlay.Stream) {
	link := stream.Link()
	defer link.Close()
	msg := new(wire.FromOwner)
	if link.Recv(msg) != nil || msg.Contact.Peer() != link.Peer || !msg.Contact.Small() {
		return
	}
	s.do(func() {
		if old := s.links[link.Peer]; old != nil {
			old.Close()
		}
		s.links[link.Peer] = link
		link.Send(&wire.FromWorker{Holding: s.core.Connected(msg.Contact), Contact: s.host.Contact()})
		s.core.owners[link.Peer].name = clean(msg.Name)
		overlay.Signal(s.wake)
	})
	var err error
	for err == nil && s.ctx.Err() == nil {
		msg = new(wire.FromOwner)
		if err = link.Recv(msg); err != nil {
			break
		}
		s.do(func() {
			if s.links[link.Peer] != link {
				return
			}
			if err = s.core.Receive(s.now(), link.Peer, msg); err != nil {
				s.log.Warn("dropping an owner's link", "owner", link.Peer, "error", err)
			}
			overlay.Signal(s.wake)
		})
	}
	s.do(func() {
		if s.links[link.Peer] == link {
			delete(s.links, link.Peer)
			s.core.Disconnected(link.Peer)
		}
	})
}

// Joined introduces the worker to a new super-peer.
func (s *Service) Joined(super peer.ID, send func(*wire.FromMember)) {
	s.do(func() {
		s.toSuper = send
		s.core.SetSuper(s.now(), super)
		send(&wire.FromMember{Ad: s.host.Key.Sign(s.core.ad), Load: s.core.Load(s.now(), true)})
	})
}

// Moved tells the owners of the node's new contact.
func (s *Service) Moved(contact *wire.Contact) {
	s.do(func() {
		for _, link := range s.links {
			link.Send(&wire.FromWorker{Contact: contact})
		}
	})
}

func (s *Service) tick() {
	for stored, saved := time.Now(), time.Now(); ; {
		var keep []*Attempt
		var absent []*wire.Contact
		pause := 10 * time.Second
		s.do(func() {
			s.core.Expel(s.now(), s.host.Expelled)
			s.watchMachineLocked()
			keep, absent = s.core.Tick(s.now())
			if time.Since(stored) > time.Hour {
				keep, stored = s.core.Results(), time.Now() // To record their age.
			}
			if s.core.Busy() {
				pause = tickEvery
			} else if s.core.Holds() {
				pause = keepAfter
			}
		})
		s.keep(keep)
		s.knock(absent)
		s.cache.expire()
		if time.Since(saved) > 10*time.Second {
			s.saveGiven()
			saved = time.Now()
		}
		if !overlay.Sleep(s.ctx, tickEvery) {
			return
		}
		timer := time.NewTimer(pause - tickEvery)
		select {
		case <-s.ctx.Done():
		case <-timer.C:
		case <-s.wake:
		}
		timer.Stop()
	}
}

// Close evicts the running tasks, tells their owners, and stores the results that they have not acknowledged.
func (s *Service) Close() {
	s.do(func() {
		paused := proto.CloneOf(s.core.ad)
		paused.Paused, s.core.ad, s.closing = true, paused, true
		s.core.Withdraw(s.now())
	})
	// Tasks save their state, and then owners that are there have a moment to fetch it.
	s.await(evictGrace+time.Second, func() bool { return len(s.runs) == 0 })
	s.await(evictGrace, func() bool { return !s.core.Delivering() })
	var goodbyes sync.WaitGroup
	s.do(func() {
		s.flushLocked()
		for _, link := range s.links {
			link.Send(&wire.FromWorker{Leaving: true})
			goodbyes.Go(link.Linger)
		}
		s.stop()
	})
	s.tasks.Wait()
	s.flushTimer.Stop()
	s.keep(s.core.Results())
	s.givenUnsaved = true
	s.saveGiven()
	for _, y := range s.yards {
		y.close()
	}
	s.sheds.close()
	if err := removeAll(filepath.Join(s.cfg.Dir, "work")); err != nil {
		s.log.Warn("cannot delete the cached inputs", "error", err)
	}
	goodbyes.Wait()
}

func (s *Service) await(limit time.Duration, holds func() bool) {
	for start, done := time.Now(), false; !done && time.Since(start) < limit; {
		if s.do(func() { done = holds() }); !done {
			time.Sleep(settle)
		}
	}
}
