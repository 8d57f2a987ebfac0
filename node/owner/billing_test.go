package owner_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/peergrid/peergrid/internal/seeded"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/opinions"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/trust"
)

// market is an owner with one job and a disk, among workers whose messages are written by hand.
type market struct {
	*owner.Core
	key, super wire.Key
	spec       *job.Spec
	now        time.Duration
	opinions   *opinions.Ledger
	workers    []peer.ID
	// held has each worker's attempts with the time that they came, and classes the last demand.
	held    map[peer.ID]map[*wire.Attempt]time.Duration
	classes []*wire.Class

	results  map[int32]*wire.TaskRecord
	accounts map[string]*wire.Account
	given    []peer.ID
	ended    bool
}

func newMarket(limits job.Limits) *market {
	m := &market{
		key: wire.SimulatedKey("owner"), super: wire.SimulatedKey("super"), workers: []peer.ID{"a", "b", "c"}, now: time.Second,
		spec: &job.Spec{Limits: limits, Command: []string{"x"}, Array: &job.Range{First: 1, Last: 12}},
		held: map[peer.ID]map[*wire.Attempt]time.Duration{"a": {}, "b": {}, "c": {}}, results: map[int32]*wire.TaskRecord{}, accounts: map[string]*wire.Account{},
	}
	m.start()
	return m
}

func (m *market) wall() time.Time { return time.Unix(1e9, 0).Add(m.now) }

// start is the owner's, from what is on its disk.
func (m *market) start() {
	m.opinions = opinions.NewLedger(m.key.ID, nil)
	m.Core = owner.NewCore(m.key.ID, m.opinions, nil)
	m.Key, m.classes = m.key, nil
	m.SetClock(m.now, m.wall())
	if err := m.spec.Validate(); err != nil {
		panic(err)
	}
	j, err := owner.NewJob(&wire.JobRecord{Id: "j", Tasks: 12}, m.spec, nil)
	if err != nil {
		panic(err)
	}
	for _, position := range slices.Sorted(maps.Keys(m.results)) {
		j.Restore(m.results[position])
	}
	for _, a := range m.accounts {
		j.RestoreAccount(proto.CloneOf(a))
	}
	j.Workers = slices.Clone(m.given)
	m.Add(m.wall(), j)
	m.flush()
	for i, id := range m.workers {
		m.Knock(&wire.Contact{Id: []byte(id)})
		holding := &wire.Holding{Name: string(id), Cpus: 4, Tariff: &wire.Tariff{Floor: 3600 * float64(i+1)}}
		for a := range m.held[id] {
			holding.Started = append(holding.Started, a)
		}
		m.Receive(m.now, m.wall(), id, &wire.FromWorker{Holding: holding})
	}
	m.flush()
}

func (m *market) flush() {
	for range 3 {
		e := m.Effects(m.now)
		for _, seek := range e.Seek {
			m.Found(m.now, seek, nil, "")
		}
		if e.Demand != nil {
			m.classes = e.Demand.Classes
		}
		for id, msg := range e.Send {
			maps.DeleteFunc(m.held[id], func(a *wire.Attempt, _ time.Duration) bool {
				return slices.ContainsFunc(msg.Settled, func(s *wire.Attempt) bool { return s.Task == a.Task && s.Number == a.Number })
			})
			for _, as := range msg.Assignments {
				for _, task := range as.Tasks {
					a := &wire.Attempt{Job: "j", Task: task.Position, Number: task.Attempt}
					m.held[id][a] = m.now
					m.Receive(m.now, m.wall(), id, &wire.FromWorker{Started: []*wire.Attempt{a}})
				}
			}
		}
	}
}

func (m *market) offer(id peer.ID, count int32, firm bool) {
	for _, class := range m.classes {
		a := &wire.Allocation{Id: uint64(m.now), Worker: []byte(id), Owner: []byte(m.key.ID), Count: count, Firm: firm}
		m.Offers(m.now, []*wire.Offer{{Class: class.Id, Allocation: m.super.Sign(a), Worker: &wire.Contact{Id: []byte(id)}, Speed: 1}})
	}
	m.flush()
}

// report has a worker end its oldest attempt, and claim so many times as long as it has had it.
func (m *market) report(id peer.ID, outcome wire.Outcome, times float64) {
	if len(m.held[id]) > 0 {
		a := slices.MinFunc(slices.Collect(maps.Keys(m.held[id])), func(a, b *wire.Attempt) int { return int(100*(a.Task-b.Task) + a.Number - b.Number) })
		result := &wire.Result{Attempt: a, Outcome: outcome, WallNanos: int64(times * float64(m.now-m.held[id][a]))}
		m.Receive(m.now, m.wall(), id, &wire.FromWorker{Results: []*wire.Result{result}})
		m.flush()
	}
}

func (m *market) sync() {
	commit := m.Commit()
	if commit == nil {
		return
	}
	for _, r := range commit.Results {
		m.results[r.Result.Attempt.Task] = r
	}
	for _, a := range commit.Accounts {
		m.accounts[string(a.Receipt.Worker)] = a
	}
	for _, g := range commit.Given {
		m.given = append(m.given, g.Worker)
	}
	m.ended = m.ended || len(commit.Ended) > 0
	m.Committed(commit)
	m.flush()
}

func (m *market) spent() (credits float64) {
	for _, a := range m.accounts {
		credits += float64(a.Receipt.Nanocredits) / 1e9
	}
	return credits
}

func TestAJobNeverSpendsPastItsBudget(t *testing.T) {
	reached := 0
	seeded.Check(t, func(t *rapid.T) {
		budget := float64(rapid.IntRange(1, 60).Draw(t, "budget"))
		m := newMarket(job.Limits{
			Retries: 3, Estimate: job.Duration(rapid.IntRange(0, 2).Draw(t, "estimate")) * job.Duration(time.Second),
			Service: job.Service{Wishes: job.Wishes{Budget: &budget}}, Safety: job.Safety{Verify: rapid.SampledFrom([]string{"", "2"}).Draw(t, "verify")},
		})
		worker := rapid.SampledFrom(m.workers)
		for step := 0; step < 150 && !m.ended; step++ {
			switch rapid.IntRange(0, 11).Draw(t, "step") {
			case 0, 1, 2:
				m.offer(worker.Draw(t, "to"), rapid.Int32Range(1, 4).Draw(t, "count"), false)
			case 3, 4, 5:
				outcome := rapid.SampledFrom([]wire.Outcome{wire.Outcome_OUTCOME_DONE, wire.Outcome_OUTCOME_FAILED}).Draw(t, "outcome")
				m.report(worker.Draw(t, "from"), outcome, rapid.SampledFrom([]float64{1, 1, 1, 50}).Draw(t, "claim"))
			case 6, 7:
				m.now += time.Duration(rapid.IntRange(1, 3000).Draw(t, "ms")) * time.Millisecond
				m.Tick(m.now)
				m.flush()
			case 8, 9, 10:
				m.sync()
			default:
				m.start()
			}
			if m.spent() > budget+1e-9 {
				t.Fatalf("%v of %v credits are spent", m.spent(), budget)
			}
		}
		if m.spent() > budget-1e-6 {
			reached++
		}
	})
	if reached == 0 {
		t.Error("no job came up against its budget")
	}
}

func TestABreachIsUnpaidAndCounts(t *testing.T) {
	for name, c := range map[string]struct {
		firm     bool
		outcome  wire.Outcome
		claim    float64
		credits  float64
		breaches int64
	}{
		"a result is paid for":           {false, wire.Outcome_OUTCOME_DONE, 1, 10, 0},
		"at the price of its level":      {true, wire.Outcome_OUTCOME_DONE, 1, 15, 0},
		"no longer than the owner timed": {false, wire.Outcome_OUTCOME_DONE, 1.1, 10, 0},
		"a far greater claim is a lie":   {false, wire.Outcome_OUTCOME_DONE, 2, 0, 1},
		"best effort may be evicted":     {false, wire.Outcome_OUTCOME_RETURNED, 1, 0, 0},
		"firm work may not be dropped":   {true, wire.Outcome_OUTCOME_RETURNED, 1, 0, 1},
	} {
		m := newMarket(job.Limits{})
		m.offer("a", 1, c.firm)
		m.now += 10 * time.Second
		m.report("a", c.outcome, c.claim)
		m.sync()
		bad := m.opinions.Rate("a").Evidence[trust.Reliability].Bad
		if breaches := m.accounts["a"].Receipt.Breaches; m.spent() != c.credits || breaches != c.breaches || bad != float64(c.breaches) {
			t.Errorf("%s: %v credits, %d breaches, and %v in bad evidence", name, m.spent(), breaches, bad)
		}
	}
}
