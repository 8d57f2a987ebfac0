package ledger

import (
	"log/slog"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/fuzzed"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

// Whatever an owner sends, a worker keeps only small receipts that both have signed, and none takes back what an earlier one gave.
func FuzzReceipts(f *testing.F) {
	check := func(t testing.TB, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	worker, owner, log := fuzzed.Keys[0], fuzzed.Keys[1], slog.New(slog.DiscardHandler)
	host, err := overlay.New(overlay.Config{Key: worker, Membership: &wire.Membership{Network: []byte(worker.ID)}, RelayRate: 1 << 20, Log: log})
	check(f, err)
	f.Cleanup(func() { check(f, host.Close()) })
	db, err := store.Open(f.TempDir())
	check(f, err)
	f.Cleanup(func() { check(f, db.Close()) })
	fuzzed.Fuzz(f, 10, func(t *testing.T, script *fuzzed.Script) {
		s, err := New(host, db, "worker", log)
		check(t, err)
		earned := map[string]*wire.Receipt{}
		for n := range 8 {
			receipt := &wire.Receipt{Owner: []byte(owner.ID), Worker: []byte(worker.ID), Job: "j", Tasks: 1, CoreSeconds: float64(n), Nanocredits: int64(n), Number: uint64(n)}
			contract := fuzzed.Spoil(script, &wire.Contract{Job: "j", Price: 1})
			_, _ = s.countersign(owner.ID, fuzzed.Spoil(script, &wire.Accounts{List: []*wire.Account{{
				Settled:   &wire.Agreed{ByOwner: owner.Sign(fuzzed.Spoil(script, receipt))},
				Contracts: []*wire.Agreed{{ByOwner: owner.Sign(contract), ByWorker: fuzzed.Pick(script, worker, owner).Sign(contract)}},
			}}}))
			check(t, s.Accounts(func(a *wire.Account, _ bool) error {
				r, err := openAgreed(a.Settled, owner.ID, worker.ID)
				if last := earned[r.Job]; !Settled(a) || r.Nanocredits < last.GetNanocredits() || r.CoreSeconds < last.GetCoreSeconds() || proto.Size(a) > 32<<10 {
					t.Errorf("%.300s follows %v", a.String(), last)
				}
				earned[r.Job] = r
				return err
			}))
		}
		if favour := s.Favours()[owner.ID]; favour != 0 {
			t.Errorf("an owner that has only taken has a favour of %v", favour)
		}
		for job := range earned {
			check(t, db.Write(store.Op{Key: key(earnedKey, job, []byte(owner.ID))}))
		}
	})
}
