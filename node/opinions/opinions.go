// Package opinions keeps a node's trust.Book: it stores the first-hand evidence, gossips it in the node's grid,
// and takes in what the others there report. What follows from an opinion is left to its callers.
package opinions

import (
	"cmp"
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
	"github.com/peergrid/peergrid/trust"
)

const (
	key = "evidence"
	// A report goes out again after repeatEvery, for those who joined late or missed it.
	repeatEvery = 2 * time.Minute
	// maxSubjects bounds a report, and maxName a name in it.
	maxSubjects, maxName = 1024, 128
)

// Service holds the book. It is safe for concurrent use.
type Service struct {
	host     *overlay.Host
	db       *store.Store
	versions *wire.Versions
	falsify  func(*wire.Report)
	log      *slog.Logger
	news     chan struct{}
	grids    chan string

	mu    sync.Mutex
	book  *trust.Book[peer.ID]
	names map[peer.ID]string
	heard map[peer.ID]*wire.Version
	// unsaved says that there is evidence that the store lacks.
	unsaved bool
}

// Load reads the stored evidence. In an experiment, falsify may change each report before it is gossiped.
func Load(host *overlay.Host, db *store.Store, versions *wire.Versions, falsify func(*wire.Report), log *slog.Logger) (*Service, error) {
	s := &Service{
		host: host, db: db, versions: versions, falsify: falsify, log: log, news: make(chan struct{}, 1), grids: make(chan string, 1),
		book: trust.NewBook(host.ID()), names: map[peer.ID]string{}, heard: map[peer.ID]*wire.Version{},
	}
	var stored wire.Report
	if err := db.Load(key, &stored); err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	for _, e := range stored.Evidence {
		s.book.Observe(peer.ID(e.Subject), trust.Evidence{Good: e.Good, Bad: e.Bad})
		s.names[peer.ID(e.Subject)] = e.Name
	}
	return s, nil
}

// Observe records an outcome. The name may be empty.
func (s *Service) Observe(subject peer.ID, name string, e trust.Evidence) {
	if subject == s.host.ID() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.book.Observe(subject, e)
	if name != "" && len(name) <= maxName {
		s.names[subject] = name
	}
	s.unsaved = true
	overlay.Signal(s.news)
}

// Opinion is the node's opinion of another.
func (s *Service) Opinion(id peer.ID) trust.Opinion {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.book.Rate(id).Opinion
}

// Trust is the expected value of Opinion.
func (s *Service) Trust(id peer.ID) float64 { return s.Opinion(id).Expected() }

// Entry is an opinion with its subject.
type Entry struct {
	ID   peer.ID
	Name string
	trust.Rating
}

// All lists every opinion, that of the node itself included, most trusted first.
func (s *Service) All() []Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []Entry
	for id, rating := range s.book.Ratings() {
		all = append(all, Entry{id, s.names[id], rating})
	}
	slices.SortFunc(all, func(a, b Entry) int { return cmp.Or(cmp.Compare(b.Expected(), a.Expected()), cmp.Compare(a.ID, b.ID)) })
	return all
}

// Ratings is All as a super-peer is told it.
func (s *Service) Ratings() []*wire.Rating {
	var ratings []*wire.Rating
	for _, e := range s.All() {
		ratings = append(ratings, &wire.Rating{Node: []byte(e.ID), Trust: e.Expected()})
	}
	return ratings
}

// report is the first-hand evidence, the weightiest first.
func (s *Service) report() (report *wire.Report, unsaved bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.book.Own()
	weight := func(id peer.ID) float64 { return own[id].Good + own[id].Bad }
	report = &wire.Report{Version: s.versions.Next()}
	for _, id := range slices.SortedFunc(maps.Keys(own), func(a, b peer.ID) int { return cmp.Compare(weight(b), weight(a)) }) {
		report.Evidence = append(report.Evidence, &wire.Evidence{Subject: []byte(id), Name: s.names[id], Good: own[id].Good, Bad: own[id].Bad})
	}
	unsaved, s.unsaved = s.unsaved, false
	return report, unsaved
}

// hear takes a report, and says whether it was news.
func (s *Service) hear(author peer.ID, data []byte) bool {
	var report wire.Report
	if proto.Unmarshal(data, &report) != nil || len(report.Evidence) > maxSubjects || s.host.Expelled(author) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !report.Version.After(s.heard[author]) {
		return false
	}
	evidence := map[peer.ID]trust.Evidence{}
	for _, e := range report.Evidence {
		if id, err := peer.IDFromBytes(e.Subject); err == nil {
			evidence[id] = trust.Evidence{Good: e.Good, Bad: e.Bad}
			if s.names[id] == "" && len(e.Name) <= maxName && len(s.names) < 16*maxSubjects {
				s.names[id] = e.Name
			}
		}
	}
	if s.book.Hear(author, evidence) {
		s.heard[author] = report.Version
	}
	return true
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
	repeat := time.NewTicker(repeatEvery)
	defer repeat.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-s.news:
			s.mu.Lock()
			gap := s.book.ReportGap()
			s.mu.Unlock()
			overlay.Sleep(ctx, gap)
		case <-repeat.C:
		case next := <-s.grids:
			if next == grid {
				continue
			}
			grid, topic = next, s.subscribe(topic, next)
		}
		report, unsaved := s.report()
		if unsaved {
			if err := s.db.Write(store.Op{Key: key, Value: wire.Marshal(report)}); err != nil {
				s.log.Warn("cannot store the evidence", "error", err)
			}
		}
		if s.falsify != nil {
			s.falsify(report)
		}
		if report.Evidence = report.Evidence[:min(len(report.Evidence), maxSubjects)]; topic != nil && len(report.Evidence) > 0 {
			_ = topic.Publish(ctx, wire.Marshal(report)) // It is repeated.
		}
	}
}

func (s *Service) subscribe(old *overlay.Topic, grid string) *overlay.Topic {
	if old != nil {
		if err := old.Close(); err != nil {
			s.log.Debug("leaving a topic", "error", err)
		}
	}
	topic, err := s.host.Subscribe("opinions/"+grid, s.hear, func() { overlay.Signal(s.news) })
	if err != nil {
		s.log.Warn("cannot join the grid's gossip", "error", err)
	}
	return topic
}
