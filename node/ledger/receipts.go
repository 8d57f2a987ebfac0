package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay"
)

const (
	// A receipt waits gather for more of the batch, and at least gap passes between two to one worker.
	gather, gap = 50 * time.Millisecond, time.Second
	callTimeout = 10 * time.Second
	// signingCost is what an owner's turn is charged for each account.
	signingCost = 250 * time.Microsecond
	// maxAccounts bounds one call, maxContracts an account, and maxName a name in it.
	maxAccounts, maxContracts, maxName = 256, 8, 256
	// maxReceipt bounds a signed receipt or contract.
	maxReceipt = 1 << 10
)

// courier takes receipts to one worker.
type courier struct {
	contact *wire.Contact
	// due has the accounts that the worker has yet to sign, by job.
	due map[string]*wire.Account
	// busy says that its goroutine runs, and back wakes that.
	busy bool
	back chan struct{}
}

func (s *Service) courierLocked(a *wire.Account) *courier {
	id := peer.ID(a.Receipt.Worker)
	if s.couriers[id] == nil {
		s.couriers[id] = &courier{contact: a.Worker, due: map[string]*wire.Account{}, back: make(chan struct{}, 1)}
	}
	return s.couriers[id]
}

// Billed takes accounts that the owner has stored, and has their workers sign them.
func (s *Service) Billed(accounts []*wire.Account) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range accounts {
		if a.Receipt.Number > 0 {
			s.courierLocked(a).due[a.Receipt.Job] = a
		}
	}
	for id, c := range s.couriers {
		if !c.busy && s.ctx.Err() == nil {
			c.busy = true
			s.tasks.Go(func() { s.deliver(id, c) })
		}
	}
}

// Linked says that a worker is there, and where.
func (s *Service) Linked(contact *wire.Contact) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.couriers[contact.Peer()]; c != nil {
		c.contact = contact
		overlay.Signal(c.back)
	}
}

func (s *Service) deliver(id peer.ID, c *courier) {
	for pause, reached := gather, time.Now(); ; {
		select {
		case <-s.ctx.Done():
			return
		case <-c.back:
		case <-time.After(pause):
		}
		var ask wire.Accounts
		s.mu.Lock()
		contact := c.contact
		for _, a := range c.due {
			if len(ask.List) < maxAccounts {
				ask.List = append(ask.List, proto.CloneOf(a))
			}
		}
		if len(ask.List) == 0 || s.host.Expelled(id) {
			delete(s.couriers, id)
			s.mu.Unlock()
			return
		}
		s.mu.Unlock()
		if err := s.settle(contact, c, &ask); err != nil {
			s.log.Debug("receipts wait for their worker", "worker", id, "cause", err)
			pause = overlay.Backoff(time.Since(reached), 2*gap)
		} else if pause, reached = gap, time.Now(); len(ask.List) == maxAccounts {
			pause = 0
		}
	}
}

// settle has a worker sign some accounts, and stores what it has.
func (s *Service) settle(to *wire.Contact, c *courier, ask *wire.Accounts) error {
	for _, a := range ask.List {
		a.OwnerName, a.Worker, a.Settled = s.name, nil, &wire.Agreed{ByOwner: s.host.Key.Sign(a.Receipt)}
	}
	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	var answer wire.Accounts
	if err := s.host.Call(ctx, to, receiptsProtocol, ask, &answer); err != nil {
		return err
	}
	if len(answer.List) != len(ask.List) {
		return errors.New("the worker did not answer for every account")
	}
	var ops []store.Op
	var more float64
	for i, a := range answer.List {
		sent := ask.List[i]
		r, err := openAgreed(a.Settled, s.host.ID(), to.Peer())
		if err != nil || r.Job != sent.Receipt.Job {
			continue // It will not sign, and the account stays unsettled.
		}
		at, before := key(settledKey, r.Job, r.Worker), new(wire.Account)
		if err := s.db.Load(at, before); err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		if r.Number > before.Receipt.GetNumber() {
			more += r.CoreSeconds - before.Receipt.GetCoreSeconds()
			ops = append(ops, store.Op{Key: at, Value: wire.Marshal(&wire.Account{Receipt: r, Settled: a.Settled})})
		}
	}
	if err := s.db.Write(ops...); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.debts[to.Peer()] += more
	for _, a := range ask.List {
		if c.due[a.Receipt.Job].Receipt.Number == a.Receipt.Number {
			delete(c.due, a.Receipt.Job)
		}
	}
	return nil
}

func openReceipt(signed *wire.Signed, by, owner, worker peer.ID) (*wire.Receipt, error) {
	r := new(wire.Receipt)
	author, err := signed.Open(r)
	if err == nil && (proto.Size(signed) > maxReceipt || author != by || peer.ID(r.Owner) != owner || peer.ID(r.Worker) != worker || !wire.ValidJobID(r.Job) ||
		min(r.Tasks, r.Nanocredits, r.Breaches) < 0 || !(r.CoreSeconds >= 0 && r.CoreSeconds < 1e15)) {
		err = errors.New("the receipt is not between these two nodes, or has impossible figures")
	}
	return r, err
}

func openAgreed(agreed *wire.Agreed, owner, worker peer.ID) (*wire.Receipt, error) {
	r, err := openReceipt(agreed.GetByOwner(), owner, owner, worker)
	same, err2 := openReceipt(agreed.GetByWorker(), worker, owner, worker)
	if err = errors.Join(err, err2); err == nil && !proto.Equal(r, same) {
		err = errors.New("the two have signed different receipts")
	}
	return r, err
}

func (s *Service) serveReceipts(ctx context.Context, from peer.ID, ask *wire.Accounts) (answer *wire.Accounts, err error) {
	late := s.host.InTurn(ctx, from, func() time.Duration {
		answer, err = s.countersign(from, ask)
		return time.Duration(len(ask.List)) * signingCost
	})
	return answer, cmp.Or(late, err)
}

// countersign is the worker's side. It answers for each account with the latest receipt that it has signed and stored.
// A receipt never takes back what an earlier one has granted.
func (s *Service) countersign(from peer.ID, ask *wire.Accounts) (*wire.Accounts, error) {
	if len(ask.List) > maxAccounts {
		return nil, errors.New("too many accounts")
	}
	s.signing.Lock()
	defer s.signing.Unlock()
	var ops []store.Op
	var more float64
	answer, jobs := new(wire.Accounts), map[string]bool{}
	for _, a := range ask.List {
		r, err := openReceipt(a.GetSettled().GetByOwner(), from, from, s.host.ID())
		if err != nil || jobs[r.Job] || len(a.Contracts) > maxContracts || max(len(a.OwnerName), len(a.JobName)) > maxName {
			return nil, errors.Join(err, errors.New("bad account"))
		}
		at, kept := key(earnedKey, r.Job, r.Owner), new(wire.Account)
		if err := s.db.Load(at, kept); err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		if old := kept.Receipt; r.Number > old.GetNumber() && r.Nanocredits >= old.GetNanocredits() && r.CoreSeconds >= old.GetCoreSeconds() {
			kept = &wire.Account{
				Receipt: r, Settled: &wire.Agreed{ByOwner: a.Settled.ByOwner, ByWorker: s.host.Key.Sign(r)}, Contracts: s.ownContracts(a.Contracts, kept.Contracts, r),
				OwnerName: a.OwnerName, WorkerName: s.name, JobName: a.JobName, OpenedUnixNano: a.OpenedUnixNano,
			}
			ops, more = append(ops, store.Op{Key: at, Value: wire.Marshal(kept)}), more+r.CoreSeconds-old.GetCoreSeconds()
		}
		jobs[r.Job], answer.List = true, append(answer.List, &wire.Account{Settled: kept.Settled})
	}
	if err := s.db.Write(ops...); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.debts[from] -= more
	return answer, nil
}

// ownContracts keeps those of a receipt's contracts that this node did sign. Known ones have been checked before.
func (s *Service) ownContracts(contracts, known []*wire.Agreed, r *wire.Receipt) []*wire.Agreed {
	return slices.DeleteFunc(contracts, func(agreed *wire.Agreed) bool {
		if slices.ContainsFunc(known, func(k *wire.Agreed) bool { return proto.Equal(k, agreed) }) {
			return false
		}
		var ours, theirs wire.Contract
		self, err := agreed.GetByWorker().Open(&ours)
		owner, err2 := agreed.GetByOwner().Open(&theirs)
		return err != nil || err2 != nil || proto.Size(agreed) > 2*maxReceipt || self != s.host.ID() || owner != peer.ID(r.Owner) || ours.Job != r.Job || !proto.Equal(&ours, &theirs)
	})
}
