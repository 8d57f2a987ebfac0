package opinions

import (
	"log/slog"
	"testing"
	"time"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/admission"
	"github.com/peergrid/peergrid/trust"
)

func TestWhichReportsAreHeardAndWhatIsStored(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	founder, log, subject := wire.GenerateKey(), slog.New(slog.DiscardHandler), wire.GenerateKey().ID
	host, err := overlay.New(overlay.Config{
		Key: founder, Membership: &wire.Membership{Network: []byte(founder.ID)}, Save: func(*wire.Membership) error { return nil }, RelayRate: 1 << 20, Log: log,
	})
	check(err)
	defer host.Close()
	db, err := store.Open(t.TempDir())
	check(err)
	defer db.Close()
	s, err := Load(host, db, new(wire.Versions), nil, log)
	check(err)
	author := func(rights admission.Rights) (wire.Key, func(seq uint64) *wire.Signed) {
		key := wire.GenerateKey()
		token := rights.Invite(founder, founder.ID, nil, time.Now().Add(time.Hour), nil)
		a, err := admission.Countersign(founder, founder.ID, key.ID, token.Claim(key.ID), time.Now())
		check(err)
		return key, func(seq uint64) *wire.Signed {
			return key.Sign(&wire.Report{
				Version: &wire.Version{Seq: seq}, Certificate: admission.Extend(a, nil), Evidence: []*wire.Evidence{{Subject: []byte(subject), Guest: true, Forged: 8}},
			})
		}
	}
	memberKey, member := author(admission.Rights{})
	_, guest := author(admission.Rights{Guest: true})
	_, submitter := author(admission.Rights{Guest: true, MaySubmit: true})
	tampered := member(9)
	tampered.Payload[len(tampered.Payload)-1] ^= 1
	for i, step := range []struct {
		report  *wire.Signed
		want    overlay.Hearing
		refused bool
	}{
		{tampered, overlay.Invalid, false},
		{wire.GenerateKey().Sign(&wire.Report{Version: &wire.Version{Seq: 1}}), overlay.Invalid, false},
		{guest(1), overlay.Invalid, false},
		{submitter(1), overlay.News, false},
		{member(2), overlay.News, true},
		{member(2), overlay.Stale, true},
		{member(1), overlay.Stale, true},
	} {
		if got := s.hear(step.report); got != step.want || s.Rate(subject).Refused() != step.refused {
			t.Errorf("report %d was heard as %d, and left %+v", i, got, s.Rate(subject))
		}
	}
	once, heard, start := s.Rate(subject), 0, time.Now()
	for seq := range uint64(100) {
		if s.hear(member(3+seq)) == overlay.News {
			heard++
		}
	}
	if heard > reportBurst+1+int(time.Since(start)/UrgentGap) || s.Rate(subject) != once {
		t.Errorf("%d reports of a flood were heard, and gave %+v", heard, s.Rate(subject))
	}
	check(host.Revoke(t.Context(), memberKey.ID, nil))
	if s.dropExpelled(); s.Rate(subject).Refused() {
		t.Error("a revoked member's advice still counts")
	}

	s.Rule(subject, "laptop", true, trust.Blocked)
	s.Observe(subject, "", trust.Evidence{Good: 3})
	check(s.Store())
	again, err := Load(host, db, new(wire.Versions), nil, log)
	check(err)
	if e, _ := again.Explain(subject); e.Rating != s.Rate(subject) || e.Name != "laptop" {
		t.Errorf("after a restart: %+v", e)
	}
}
