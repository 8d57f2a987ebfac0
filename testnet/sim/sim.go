// Package sim plays scenarios on virtual time. Every decision is made by the product's own cores: the route to a grid,
// the election, the index, the scheduler, offloading, the owner, the worker and the trust book. This package stands in
// for what is around them: the network, the disk, the running of tasks, the DHT and gossip.
//
// A run depends on its plan alone, and so on the scenario, the policy and the seed.
package sim

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/member"
	"github.com/peergrid/peergrid/sched"
	"github.com/peergrid/peergrid/testnet/scenario"
)

const (
	// Nodes start joinGap apart, or closer if that would take more than longestJoin. The scenario's time begins settling after the last.
	joinGap, longestJoin, settling = 20 * time.Millisecond, time.Minute, 20 * time.Second
	maxViolations                  = 20
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func wall(now time.Duration) time.Time { return epoch.Add(now) }

// world is one run.
type world struct {
	clock
	meter
	workflows
	plan   *scenario.Plan
	random *rand.Rand

	machines []*machine
	byID     map[peer.ID]*machine
	byName   map[string]*machine
	// directory lists the machines that have ever had a record in the DHT.
	directory []*machine
	lastView  *member.View

	// formed is the scenario's time 0, and ended counts the jobs that have.
	formed     time.Duration
	ended      int
	refused    []int
	results    []scenario.Task
	trust      trustLog
	tally      tally
	violations []string
	err        error
}

// Check refuses a policy that the simulator cannot play.
func Check(s *scenario.Scenario, policy scenario.Policy) error {
	if policy.Mapping != "" && sched.Mappings()[policy.Mapping] == nil {
		cause := fmt.Errorf("the mapping %q is not one of %s", policy.Mapping, strings.Join(sortedKeys(sched.Mappings()), ", "))
		return &scenario.Error{File: s.File, Line: policy.Line, Cause: cause}
	}
	return checkWorkflows(s, policy)
}

// Run plays a plan.
func Run(ctx context.Context, plan *scenario.Plan) (scenario.Result, error) {
	if err := Check(plan.Scenario, plan.Policy); err != nil {
		return scenario.Result{}, err
	}
	if plan.Policy.CentralQueue {
		return centralQueue(plan), nil
	}
	if plan.Policy.Lean {
		return playLean(ctx, plan)
	}
	return newWorld(plan).play(ctx)
}

func newWorld(plan *scenario.Plan) *world {
	w := &world{plan: plan, random: rand.New(rand.NewPCG(plan.Seed, 0)), byID: map[peer.ID]*machine{}, byName: map[string]*machine{}}
	sites, gap := map[string]int{}, min(joinGap, longestJoin/time.Duration(len(plan.Nodes)))
	for i, n := range plan.Nodes {
		sites[n.Site] = cmp.Or(sites[n.Site], i+1)
		m := w.newMachine(i, sites[n.Site])
		w.machines, w.byID[m.id], w.byName[m.Name] = append(w.machines, m), m, m
		if w.formed += gap; !n.Absent {
			w.schedule(w.formed, nil, func() { w.start(m) })
		}
	}
	w.formed += settling
	w.schedule(w.formed, nil, func() {
		w.reset(w.now)
		w.startTrustLog()
	})
	w.inTurn(0, len(plan.Jobs), func(i int) time.Duration { return plan.Jobs[i].At }, w.arrive)
	w.inTurn(0, len(plan.Events), func(i int) time.Duration { return plan.Events[i].At }, func(i int) { w.apply(plan.Events[i]) })
	return w
}

// inTurn plays a list that is in order of time, with one event on the clock for all of it.
func (w *world) inTurn(i, n int, at func(int) time.Duration, do func(int)) {
	if i < n {
		w.schedule(w.formed+at(i), nil, func() {
			do(i)
			w.inTurn(i+1, n, at, do)
		})
	}
}

func (w *world) play(ctx context.Context) (scenario.Result, error) {
	defer func() {
		for _, m := range w.machines {
			if m.life != nil {
				m.life.dead = true
				m.life.stopRoute()
			}
		}
	}()
	for steps := 0; w.err == nil; steps++ {
		until := w.plan.Limit
		if w.ended >= len(w.plan.Jobs) {
			until = w.plan.Duration
		}
		if !w.step(w.formed + until) {
			break
		}
		if steps%4096 == 0 {
			w.err = cmp.Or(w.err, ctx.Err())
		}
	}
	if w.err != nil {
		return scenario.Result{}, w.err
	}
	grids, held := make([]string, len(w.machines)), len(w.blocked)
	for i, m := range w.machines {
		if held += len(m.jobs.open) + len(m.unsubmitted); m.life != nil && m.life.session != nil {
			grids[i] = m.grid
		}
	}
	if arrived, _ := slices.BinarySearchFunc(w.plan.Jobs, w.now-w.formed, func(j scenario.Job, now time.Duration) int { return cmp.Compare(j.At, now) }); held+w.ended < arrived {
		w.violate("%d jobs have been lost", arrived-held-w.ended)
	}
	r := w.played().Result(scenario.Simulator, w.now-w.formed, w.standing(), grids)
	r.Messages, r.Traffic = w.report(w.now)
	r.Wasted = w.wasted()
	for _, index := range w.refused {
		r.Refuse(w.plan.Jobs[index])
	}
	w.countCheats(&r)
	r.Trust, r.Violations = slices.Concat(w.trust.moments...), w.violations
	return r, nil
}

// violate notes that the product has broken a promise.
func (w *world) violate(format string, args ...any) {
	if len(w.violations) < maxViolations {
		w.violations = append(w.violations, fmt.Sprintf("at %v, ", w.now-w.formed)+fmt.Sprintf(format, args...))
	}
}

func (w *world) machineAt(contact *wire.Contact) *machine { return w.byID[peer.ID(contact.Id)] }

func (w *world) jitter(d time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(d)))
}

// sortedKeys keeps the order of a map, which differs from run to run, out of the order of events.
func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K {
	keys := make([]K, 0, len(m))
	for key := range m {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

// must is for errors that only a fault in the simulator could cause.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
