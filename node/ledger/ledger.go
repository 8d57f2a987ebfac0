// Package ledger keeps the receipts between this node and others, as owner and as worker, and sees that both sides sign
// each. It decides whom this node's worker favours. What a task costs is left to the owner, which writes the bills.
package ledger

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const (
	receiptsProtocol = "/peergrid/receipts/1"
	debtsProtocol    = "/peergrid/debts/1"

	// After these come a job's id, a slash and the other node's. The owner writes under billedKey, and the ledger under the others.
	billedKey, settledKey, earnedKey = "ledger/billed/", "ledger/settled/", "ledger/earned/"
)

func key(prefix, job string, other []byte) string { return prefix + job + "/" + string(other) }

// BillOp stores an account as its owner has it. Tell Billed once that is on disk.
func BillOp(a *wire.Account) store.Op {
	return store.Op{Key: key(billedKey, a.Receipt.Job, a.Receipt.Worker), Value: wire.Marshal(a)}
}

// Bills visits the accounts of one of this node's jobs.
func Bills(db *store.Store, job string, visit func(*wire.Account) error) error {
	return store.ScanMessages(db, billedKey+job+"/", visit)
}

// Service is safe for concurrent use.
type Service struct {
	host *overlay.Host
	db   *store.Store
	name string
	log  *slog.Logger
	ctx  context.Context
	stop context.CancelFunc
	// signing makes receipts that come in take turns.
	signing sync.Mutex
	tasks   sync.WaitGroup

	mu       sync.Mutex
	couriers map[peer.ID]*courier
	// debts has the core seconds that this node has had from each other, less those that it has given it.
	debts map[peer.ID]float64
	// kin are the other nodes of this one's user, with their debts as last heard.
	kin map[peer.ID]map[string]float64
}

// New reads the accounts and registers the protocols. Call it before the host starts, and Start after.
func New(host *overlay.Host, db *store.Store, name string, log *slog.Logger) (*Service, error) {
	s := &Service{host: host, db: db, name: name, log: log, couriers: map[peer.ID]*courier{}, debts: map[peer.ID]float64{}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	overlay.Serve(host, receiptsProtocol, s.serveReceipts)
	overlay.Serve(host, debtsProtocol, s.serveDebts)
	return s, s.Accounts(func(a *wire.Account, earned bool) error {
		if earned {
			s.debts[peer.ID(a.Receipt.Owner)] -= a.Receipt.CoreSeconds
			return nil
		}
		settled := receiptOf(a.Settled)
		if s.debts[peer.ID(a.Receipt.Worker)] += settled.CoreSeconds; settled.Number < a.Receipt.Number {
			s.courierLocked(a).due[a.Receipt.Job] = a
		}
		return nil
	})
}

// receiptOf is what both sides have signed, which has been checked before. It is empty if they have signed nothing.
func receiptOf(agreed *wire.Agreed) *wire.Receipt {
	r := new(wire.Receipt)
	_ = proto.Unmarshal(agreed.GetByOwner().GetPayload(), r)
	return r
}

// Settled reports whether both sides have signed an account as it stands.
func Settled(a *wire.Account) bool { return proto.Equal(receiptOf(a.Settled), a.Receipt) }

// Accounts visits all in which anything has been done: those of this node's jobs, and those that it has earned by.
func (s *Service) Accounts(visit func(a *wire.Account, earned bool) error) error {
	settled := map[string]*wire.Account{}
	err := store.ScanMessages(s.db, settledKey, func(a *wire.Account) error {
		settled[key("", a.Receipt.Job, a.Receipt.Worker)] = a
		return nil
	})
	spent := func(a *wire.Account) error {
		// After this node has been restored from a backup, its worker may know better.
		if s := settled[key("", a.Receipt.Job, a.Receipt.Worker)]; s != nil {
			if a.Settled = s.Settled; s.Receipt.Number >= a.Receipt.Number {
				a.Receipt = s.Receipt
			}
		}
		if a.Receipt.Number == 0 {
			return nil
		}
		return visit(a, false)
	}
	return errors.Join(err, store.ScanMessages(s.db, billedKey, spent), store.ScanMessages(s.db, earnedKey, func(a *wire.Account) error { return visit(a, true) }))
}

// Close stops delivering receipts. Those that are left go at the next start.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.tasks.Wait()
}

// halfFavour is the debt, in core seconds, for which an owner has half the greatest favour.
const halfFavour = 600

// Favours says, from 0 to 1, how much larger a share each owner is to have here: the more, the more it has done for this
// node and its kin beyond what they have done for it. Only their own books count, so nobody gains by trading with itself.
func (s *Service) Favours() map[peer.ID]float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	favours := maps.Clone(s.debts)
	for _, debts := range s.kin {
		for text, debt := range debts {
			if id, err := peer.Decode(text); err == nil && debt > -1e18 && debt < 1e18 {
				favours[id] += debt
			}
		}
	}
	for id, debt := range favours {
		favours[id] = max(0, debt) / (max(0, debt) + halfFavour)
	}
	return favours
}

// SetKin names the other nodes of this one's user. Each tells its debts only to those that it names in turn.
func (s *Service) SetKin(ids []peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.kin
	s.kin = map[peer.ID]map[string]float64{}
	for _, id := range ids {
		s.kin[id] = before[id]
	}
}

func (s *Service) serveDebts(_ context.Context, from peer.ID, _ *wire.Empty) (*wire.Debts, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, kin := s.kin[from]; !kin {
		return nil, errors.New("that node does not name this one with --same-user")
	}
	debts := &wire.Debts{CoreSeconds: map[string]float64{}}
	for id, debt := range s.debts {
		debts.CoreSeconds[id.String()] = debt
	}
	return debts, nil
}

// kinEvery is how often kin are asked for their debts.
const kinEvery = time.Minute

// Start delivers the receipts that are due, and keeps up with the node's kin, whom find says how to reach.
func (s *Service) Start(find func(context.Context, peer.ID) (*wire.Contact, error)) {
	s.Billed(nil)
	s.tasks.Go(func() {
		for pause := 2 * time.Second; overlay.Sleep(s.ctx, pause); pause = min(2*pause, kinEvery) {
			s.mu.Lock()
			kin := maps.Clone(s.kin)
			s.mu.Unlock()
			for id := range kin {
				ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
				var debts wire.Debts
				contact, err := find(ctx, id)
				if err == nil {
					err = s.host.Call(ctx, contact, debtsProtocol, new(wire.Empty), &debts)
				}
				cancel()
				s.mu.Lock()
				if _, still := s.kin[id]; still && err == nil {
					s.kin[id] = debts.CoreSeconds
				}
				s.mu.Unlock()
			}
		}
	})
}
