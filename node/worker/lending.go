package worker

import (
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const givenKey = "given"

// Lend changes what the worker offers, and applies that to the tasks that it has.
func (s *Service) Lend(next Lending) {
	s.do(func() {
		if next.Ad.Version = s.core.ad.Version; !proto.Equal(next.Ad, s.core.ad) && !s.closing {
			next.Ad.Version = s.cfg.Versions.Next()
			s.core.SetAd(s.now(), next.Ad)
			s.toSuper(&wire.FromMember{Ad: s.host.Key.Sign(next.Ad)})
			overlay.Signal(s.wake)
		}
		s.lendLocked(next)
		// The ad does not show a share that has moved or is no longer writable.
		for a, r := range s.runs {
			if !sameReach(r.box, boxFor(next.Box, a.Batch.Job.Terms.Needs, a.Task)) {
				s.core.evict(a, "its volunteer changed what the task may reach")
			}
		}
	})
}

func (s *Service) lendLocked(l Lending) {
	s.lending = l
	// The other half is for the tasks' own directories.
	s.cache.setLimit(l.Ad.Lends.Disk / 2)
	if l.Bandwidth > 0 {
		s.pace.SetLimit(rate.Limit(l.Bandwidth))
	} else {
		s.pace.SetLimit(rate.Inf)
	}
}

// Status is what a volunteer sees of the worker.
type Status struct {
	Ad    *wire.Ad
	Work  []Work
	Given *wire.Given
}

// Status describes the worker.
func (s *Service) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Status{s.core.ad, s.core.Work(), proto.CloneOf(s.given)}
}

// endedLocked frees what a run held, and counts it if it was for another node.
func (s *Service) endedLocked(r *run, result *wire.Result) {
	delete(s.runs, r.attempt)
	for _, card := range r.limits.GPUs {
		delete(s.cards, card)
	}
	if j := r.attempt.Batch.Job; result.Ran() && (j.key.owner != s.host.ID() || j.Terms.Needs.Kept) {
		s.given.Tasks, s.givenUnsaved = s.given.Tasks+1, true
		s.given.CpuSeconds += time.Duration(result.CpuNanos).Seconds()
		s.given.CoreSeconds += time.Duration(result.WallNanos).Seconds() * float64(j.need.CPUs)
	}
}

func (s *Service) saveGiven() {
	s.mu.Lock()
	data, unsaved := wire.Marshal(s.given), s.givenUnsaved
	s.givenUnsaved = false
	s.mu.Unlock()
	if unsaved {
		_ = s.db.Write(store.Op{Key: givenKey, Value: data}) // It is only a tally, and the next one includes this.
	}
}
