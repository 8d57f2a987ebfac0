package opinions

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const (
	reportsProtocol = "/peergrid/opinions/1"
	// maxReport bounds a report with its certificate, and maxReports the bytes of those in one answer.
	maxReport, maxReports = 128 << 10, 2 << 20
	// An author is heard reportBurst times at once, and then as often as an honest one reports.
	reportBurst = 8
	askTimeout  = 10 * time.Second
	// Asking for the reports counts as so many calls, since the answer is large.
	reportsCalls = 100
)

// heard is an author's last report.
type heard struct {
	signed      *wire.Signed
	version     *wire.Version
	guest       bool
	certificate *wire.Certificate
	limit       *rate.Limiter
}

// gossiped takes a message of the grid's topic.
func (s *Service) gossiped(author peer.ID, data []byte) overlay.Hearing {
	signed := new(wire.Signed)
	if proto.Unmarshal(data, signed) != nil || signed.Author() != author {
		return overlay.Invalid
	}
	return s.hear(signed)
}

// hear takes a report, however it came. Only what no honest node sends or passes on is Invalid.
func (s *Service) hear(signed *wire.Signed) overlay.Hearing {
	report := new(wire.Report)
	if proto.Size(signed) > maxReport {
		return overlay.Invalid
	}
	author, err := signed.Open(report)
	badID := func(e *wire.Evidence) bool {
		_, err := peer.IDFromBytes(e.Subject)
		return err != nil || len(e.Subject) > overlay.MaxID
	}
	if err != nil || len(report.Evidence) > MaxSubjects || slices.ContainsFunc(report.Evidence, badID) {
		return overlay.Invalid
	}
	s.hearing.Lock()
	defer s.hearing.Unlock()
	last := s.heard[author]
	if author == s.self || last != nil && (!report.Version.After(last.version) || !last.limit.Allow()) {
		return overlay.Stale
	}
	rights, err := s.host.Rights(author, report.Certificate)
	switch {
	case overlay.IsRevoked(err):
		return overlay.Stale
	case err != nil || !rights.MaySubmit: // A node with no jobs has no evidence.
		return overlay.Invalid
	case last == nil && rights.Guest && !s.newGuests.Allow():
		return overlay.Stale
	case last == nil:
		last = &heard{limit: rate.NewLimiter(rate.Every(UrgentGap), reportBurst)}
	}
	s.heard[author] = &heard{signed, report.Version, rights.Guest, report.Certificate, last.limit}
	if kept := s.Hear(author, rights.Guest, report); len(kept) < len(s.heard) {
		maps.DeleteFunc(s.heard, func(id peer.ID, _ *heard) bool { return !slices.Contains(kept, id) })
	}
	return overlay.News
}

// dropExpelled forgets the advice of nodes that have been revoked since they gave it.
func (s *Service) dropExpelled() {
	s.hearing.Lock()
	defer s.hearing.Unlock()
	for author, h := range s.heard {
		if _, err := s.host.Rights(author, h.certificate); err != nil {
			delete(s.heard, author)
			s.Forget(author)
		}
	}
}

// due reports whether so long has passed since a node was last noted, and notes it if so.
func due(noted map[peer.ID]time.Time, id peer.ID, gap time.Duration) bool {
	if at, ok := noted[id]; ok && time.Since(at) < gap {
		return false
	}
	maps.DeleteFunc(noted, func(_ peer.ID, at time.Time) bool { return time.Since(at) >= gap })
	noted[id] = time.Now()
	return true
}

// serveReports gives the reports that this node holds, members' first.
func (s *Service) serveReports(ctx context.Context, from peer.ID, _ *wire.Empty) (*wire.Reports, error) {
	if err := s.host.Pace(ctx, from, reportsCalls); err != nil {
		return nil, err
	}
	s.hearing.Lock()
	defer s.hearing.Unlock()
	if s.host.Guest(from) && !due(s.served, from, askTimeout) {
		return nil, errors.New("asked too often")
	}
	answer, room := new(wire.Reports), maxReports
	add := func(signed *wire.Signed) {
		if size := proto.Size(signed); signed != nil && size <= room {
			answer.Reports, room = append(answer.Reports, signed), room-size
		}
	}
	add(s.own)
	for _, guests := range []bool{false, true} {
		for _, h := range s.heard {
			if h.guest == guests {
				add(h.signed)
			}
		}
	}
	return answer, nil
}

// Consult has a super-peer asked for the reports of its grid, unless it was lately. That is how a node that joins late
// catches up, and how an owner learns of the workers of another grid.
func (s *Service) Consult(super *wire.Contact) {
	s.hearing.Lock()
	defer s.hearing.Unlock()
	if super.Peer() != s.self && due(s.asked, super.Peer(), RepeatEvery) {
		select {
		case s.sources <- super:
		default:
		}
	}
}

// Offered consults the other grids that offers come from. Own is the node's super-peer, whose grid it hears anyway.
func (s *Service) Offered(own peer.ID, offers []*wire.Offer) {
	for _, o := range offers {
		if super := o.Allocation.Author(); super != own {
			// A worker holds a relay slot on its super-peer.
			relays := append(slices.Clone(o.Worker.GetRelays()), o.Worker, &wire.Contact{Id: []byte(super)})
			s.Consult(relays[slices.IndexFunc(relays, func(c *wire.Contact) bool { return c.Peer() == super })])
		}
	}
}

func (s *Service) askLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case super := <-s.sources:
			call, cancel := context.WithTimeout(ctx, askTimeout)
			var answer wire.Reports
			if err := s.host.Call(call, super, reportsProtocol, new(wire.Empty), &answer); err != nil {
				s.log.Debug("cannot get a grid's reports", "super_peer", super.Peer(), "error", err)
			}
			cancel()
			if proto.Size(&answer) <= 2*maxReports {
				for _, signed := range answer.Reports {
					s.hear(signed)
				}
			}
		}
	}
}
