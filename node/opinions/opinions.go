// Package opinions keeps a node's trust.Book: it stores the first-hand evidence, gossips it in the node's grid,
// and takes in what others report. What follows from an opinion is left to its callers.
package opinions

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/trust"
)

const (
	key = "opinions"
	// RepeatEvery is when a report goes out again, for those who missed it.
	RepeatEvery = 2 * time.Minute
	// UrgentGap is the least time between two reports.
	UrgentGap = time.Second
	ageEvery  = time.Hour
)

// Service connects a Ledger to the store and the network. It is safe for concurrent use.
type Service struct {
	*Ledger
	host         *overlay.Host
	db           *store.Store
	versions     *wire.Versions
	falsify      func(*wire.Report)
	log          *slog.Logger
	news, urgent chan struct{}
	grids        chan string
	sources      chan *wire.Contact
	// unsaved says that there is evidence that the store lacks.
	unsaved atomic.Bool

	saving sync.Mutex
	aged   time.Time

	hearing sync.Mutex
	heard   map[peer.ID]*heard
	own     *wire.Signed
	// newGuests paces the guests heard for the first time, since each new identity would have a burst of its own.
	newGuests *rate.Limiter
	// asked says when each super-peer was last asked for its grid's reports, and served when each node last asked this one.
	asked, served map[peer.ID]time.Time
}

// Load reads the stored evidence. In an experiment, falsify may change each report before it is gossiped.
func Load(host *overlay.Host, db *store.Store, versions *wire.Versions, falsify func(*wire.Report), log *slog.Logger) (*Service, error) {
	s := &Service{
		Ledger: NewLedger(host.ID(), host.Standing), host: host, db: db, versions: versions, falsify: falsify, log: log, aged: time.Now(),
		news: make(chan struct{}, 1), urgent: make(chan struct{}, 1), grids: make(chan string, 1), sources: make(chan *wire.Contact, 16),
		newGuests: rate.NewLimiter(rate.Every(UrgentGap), 4*reportBurst), heard: map[peer.ID]*heard{}, asked: map[peer.ID]time.Time{}, served: map[peer.ID]time.Time{},
	}
	s.Changed = func(urgent bool) {
		s.unsaved.Store(true)
		if overlay.Signal(s.news); urgent {
			overlay.Signal(s.urgent)
		}
	}
	var stored wire.Book
	if err := db.Load(key, &stored); err == nil {
		s.Restore(&stored)
		s.aged = time.Unix(stored.AgedUnix, 0)
		s.age()
	} else if !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	overlay.Serve(host, reportsProtocol, s.serveReports)
	return s, nil
}

// age goes by the wall clock, so that time asleep or switched off counts.
func (s *Service) age() {
	s.saving.Lock()
	defer s.saving.Unlock()
	now := time.Now().Round(0)
	if passed := now.Sub(s.aged); passed >= ageEvery || passed < 0 {
		s.Age(passed)
		s.aged = now
	}
}

// Store writes what the store lacks.
func (s *Service) Store() error {
	s.saving.Lock()
	defer s.saving.Unlock()
	if !s.unsaved.Swap(false) {
		return nil
	}
	book := s.Save()
	book.AgedUnix = s.aged.Unix()
	err := s.db.Write(store.Op{Key: key, Value: wire.Marshal(book)})
	if err != nil {
		s.unsaved.Store(true)
	}
	return err
}

// Joined moves the gossip to a grid's topic. Only one goroutine may call it.
func (s *Service) Joined(grid string) {
	select {
	case <-s.grids:
	default:
	}
	s.grids <- grid
}

// Run stores and gossips the evidence until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var topic *overlay.Topic
	var grid string
	var subjects int
	var asking sync.WaitGroup
	defer asking.Wait()
	asking.Go(func() { s.askLoop(ctx) })
	repeat := time.NewTicker(RepeatEvery)
	defer repeat.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-s.news:
			overlay.Sleep(ctx, UrgentGap)
			select {
			case <-ctx.Done():
			case <-s.urgent:
			case <-time.After(trust.ReportGap(subjects) - UrgentGap):
			}
		case <-repeat.C:
			s.dropExpelled()
		case next := <-s.grids:
			if next == grid {
				continue
			}
			grid, topic = next, s.subscribe(topic, next)
		}
		s.age()
		if err := s.Store(); err != nil {
			s.log.Warn("cannot store the evidence", "error", err)
		}
		report := s.Report()
		subjects = len(report.Evidence)
		if signed := s.sign(report); topic != nil && signed != nil {
			_ = topic.Publish(ctx, wire.Marshal(signed)) // It is repeated.
		}
	}
}

// sign makes the node's next report, if it has anything to tell.
func (s *Service) sign(report *wire.Report) *wire.Signed {
	if s.falsify != nil {
		s.falsify(report)
	}
	if len(report.Evidence) == 0 || s.host.MaySubmit() != nil {
		return nil
	}
	report.Version, report.Certificate = s.versions.Next(), s.host.Certificate()
	s.hearing.Lock()
	defer s.hearing.Unlock()
	s.own = s.host.Key.Sign(report)
	return s.own
}

func (s *Service) subscribe(old *overlay.Topic, grid string) *overlay.Topic {
	if old != nil {
		if err := old.Close(); err != nil {
			s.log.Debug("leaving a topic", "error", err)
		}
	}
	topic, err := s.host.Subscribe("opinions/"+grid, s.gossiped, func() { overlay.Signal(s.news) })
	if err != nil {
		s.log.Warn("cannot join the grid's gossip", "error", err)
	}
	return topic
}
