package api

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/ledger"
	"github.com/peergrid/peergrid/node/owner"
)

type ledgerService struct{ Parts }

func (p Parts) quotes(ctx context.Context, spec *job.Spec) ([]owner.Quote, []owner.Site, error) {
	sites, err := p.Sites(ctx, &owner.Seek{Needs: discovery.NeedsOf(spec), Outlook: true})
	if errors.Is(err, errNoSite) {
		err = nil
	}
	quotes, sites := owner.Quotes(p.Host.ID(), time.Now(), spec, sites)
	return quotes, sites, err
}

// admit refuses a job that cannot meet its deadline or its budget. One with neither is not even looked at.
func (p Parts) admit(ctx context.Context, spec *job.Spec) error {
	if spec == nil || spec.Deadline == 0 && spec.Budget == nil || spec.Gang != nil || spec.Reservation != "" {
		return nil
	}
	quotes, _, err := p.quotes(ctx, spec)
	return cmp.Or(err, owner.Admit(spec, quotes))
}

func (s *ledgerService) Quote(ctx context.Context, req *apiv1.QuoteRequest) (*apiv1.Quotation, error) {
	spec, err := job.Decode([]byte(req.Spec))
	if err != nil {
		return nil, invalid(err)
	}
	quotes, sites, err := s.quotes(ctx, spec)
	if err != nil {
		return nil, err
	}
	answer := new(apiv1.Quotation)
	if err := owner.Admit(spec, quotes); err != nil {
		answer.Refusal = err.Error()
	}
	for _, q := range quotes {
		quote := &apiv1.Quote{Qos: q.Level, Success: q.Success, Availability: q.Availability, Met: q.Met}
		if !q.Guessed {
			quote.Finish, quote.Cost = &q.Finish, &q.Cost
		}
		for _, i := range q.Vendors {
			quote.Nodes = append(quote.Nodes, sites[i].Name)
		}
		slices.Sort(quote.Nodes)
		answer.Quotes = append(answer.Quotes, quote)
	}
	return answer, nil
}

func (s *ledgerService) Ledger(context.Context, *emptypb.Empty) (*apiv1.LedgerEntries, error) {
	all := new(apiv1.LedgerEntries)
	err := s.Accounts.Accounts(func(a *wire.Account, earned bool) error {
		r := a.Receipt
		e := &apiv1.LedgerEntry{
			Side: "spent", Job: r.Job, JobName: a.JobName, Peer: idText(r.Worker), PeerName: a.WorkerName, Tasks: r.Tasks, CoreSeconds: r.CoreSeconds,
			Credits: float64(r.Nanocredits) / 1e9, Breaches: r.Breaches, Settled: ledger.Settled(a), Opened: timestamp(a.OpenedUnixNano),
		}
		if flow, _, isStep := owner.SplitStep(r.Job); isStep {
			e.Job = flow
		}
		if earned {
			e.Side, e.Peer, e.PeerName = "earned", idText(r.Owner), a.OwnerName
		}
		for _, agreed := range a.Contracts {
			var k wire.Contract
			if err := proto.Unmarshal(agreed.ByOwner.Payload, &k); err != nil {
				return err
			}
			e.Contracts = append(e.Contracts, &apiv1.Contract{
				Qos: cmp.Or(k.Qos, job.BestEffort), Price: k.Price, Deadline: timestamp(k.DeadlineUnixNano), Signed: agreed.ByWorker != nil,
			})
		}
		all.Entries = append(all.Entries, e)
		return nil
	})
	slices.SortStableFunc(all.Entries, func(a, b *apiv1.LedgerEntry) int { return a.Opened.AsTime().Compare(b.Opened.AsTime()) })
	return all, err
}
