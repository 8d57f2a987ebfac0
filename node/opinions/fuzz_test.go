package opinions

import (
	"log/slog"
	"testing"
	"time"

	"github.com/peergrid/peergrid/internal/fuzzed"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/overlay/admission"
	"github.com/peergrid/peergrid/trust"
)

// Whatever members report, trust stays between 0 and 1, and none of it is taken for this node's own evidence.
func FuzzReports(f *testing.F) {
	check := func(err error) {
		if err != nil {
			f.Fatal(err)
		}
	}
	founder, log := fuzzed.Keys[0], slog.New(slog.DiscardHandler)
	host, err := overlay.New(overlay.Config{Key: founder, Membership: &wire.Membership{Network: []byte(founder.ID)}, RelayRate: 1 << 20, Log: log})
	check(err)
	f.Cleanup(func() { check(host.Close()) })
	db, err := store.Open(f.TempDir())
	check(err)
	f.Cleanup(func() { check(db.Close()) })
	token := admission.Rights{}.Invite(founder, founder.ID, nil, time.Now().Add(time.Hour), nil)
	var certificates [3]*wire.Certificate
	for i := range certificates {
		a, err := admission.Countersign(founder, founder.ID, fuzzed.Keys[1+i].ID, token.Claim(fuzzed.Keys[1+i].ID), time.Now())
		check(err)
		certificates[i] = admission.Extend(a, nil)
	}
	fuzzed.Fuzz(f, 10, func(t *testing.T, script *fuzzed.Script) {
		s, err := Load(host, db, new(wire.Versions), nil, log)
		if err != nil {
			t.Fatal(err)
		}
		s.Observe(fuzzed.Keys[4].ID, "known", trust.Evidence{Good: 20})
		for seq := range uint64(12) {
			at := script.N(len(certificates))
			report := &wire.Report{Version: &wire.Version{Seq: seq}, Certificate: certificates[at]}
			for _, subject := range fuzzed.Keys[3:] {
				report.Evidence = append(report.Evidence, fuzzed.Spoil(script, &wire.Evidence{Subject: []byte(subject.ID), Name: "n", Good: 5, Honest: 5, Led: 1}))
			}
			s.gossiped(fuzzed.Keys[1+at].ID, wire.Marshal(fuzzed.Keys[1+at].Sign(fuzzed.Spoil(script, report))))
		}
		for _, e := range s.All() {
			if !(e.Trust() >= 0 && e.Trust() <= 1) || len(e.Name) > maxName {
				t.Fatalf("%+v is trusted at %v", e, e.Trust())
			}
		}
		if own := s.Report().Evidence; len(own) != 1 || own[0].Good != 20 {
			t.Fatalf("the node reports %v", own)
		}
	})
}
