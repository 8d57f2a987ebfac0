// Package play plays a scenario's plan on real nodes, in real time. Its tasks sleep.
package play

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/testnet"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// Player is the name that results carry.
const Player = "testnet"

// Options say where to play.
type Options struct {
	// Dir is for the network, which is removed afterwards. It must be new or empty.
	Dir      string
	Launcher testnet.Launcher
	// Compose, if set, puts the nodes in containers.
	Compose *testnet.Compose
	// Progress, if set, is told now and then how many tasks have ended.
	Progress func(ended int)
}

// stage is one run under way.
type stage struct {
	Options
	plan    *scenario.Plan
	network *testnet.Network
	names   []string
	start   time.Time
	// fastest is the speed at which tasks sleep. Slower nodes stretch them.
	fastest float64
	owners  []*owner
	gauges  gauges
}

// Check says why real nodes cannot play a plan, if they cannot.
func Check(plan *scenario.Plan) error {
	switch {
	case plan.Policy.SimulatedOnly():
		return fmt.Errorf("the policy %s sets something that only 'peergrid sim' can play", plan.Policy.Name)
	case slices.ContainsFunc(plan.Jobs, func(j scenario.Job) bool { return j.Spread > 0 || j.Gang || j.Limits.Deadline > 0 }):
		return errors.New("only 'peergrid sim' can play a workload with spread, gang or deadline")
	case slices.ContainsFunc(plan.Nodes, func(n scenario.Node) bool { return n.Lies.SimulatedOnly() }):
		return errors.New("only 'peergrid sim' can play praise, slander, fresh and steers")
	case plan.Scenario.HasWorkflow():
		return errors.New("only 'peergrid sim' can play a workload that names a workflow")
	case len(plan.Nodes) > testnet.MaxNodes:
		return fmt.Errorf("the scenario has %d nodes, and a testnet at most %d; 'peergrid sim' can play it", len(plan.Nodes), testnet.MaxNodes)
	}
	return nil
}

// Run starts a network, plays the plan on it, and removes it.
func Run(ctx context.Context, plan *scenario.Plan, options Options) (_ scenario.Result, err error) {
	if err := Check(plan); err != nil {
		return scenario.Result{}, err
	}
	s := &stage{Options: options, plan: plan}
	if err := s.setUp(ctx); err != nil {
		return scenario.Result{}, err
	}
	defer func() { err = errors.Join(err, s.network.Down(context.WithoutCancel(ctx))) }()
	if err := s.settle(ctx); err != nil {
		return scenario.Result{}, err
	}
	elapsed, err := s.perform(ctx)
	if err != nil {
		return scenario.Result{}, err
	}
	return s.result(ctx, elapsed)
}

func (s *stage) setUp(ctx context.Context) error {
	memory, err := testnet.MostMemory(ctx, s.Compose != nil)
	if err != nil {
		return err
	}
	for _, n := range s.plan.Nodes {
		s.fastest = max(s.fastest, n.Speed)
	}
	latency, policy := s.plan.Scenario.Latency, s.plan.Policy
	plan := testnet.Plan{WithinSite: time.Duration(latency.WithinSite), BetweenSites: time.Duration(latency.BetweenSites), Compose: s.Compose}
	for _, n := range s.plan.Nodes {
		if n.Memory > memory {
			return fmt.Errorf("%s is to lend %s of memory, and this machine has %s", n.Name, n.Memory, memory)
		}
		m := testnet.Machine{Name: n.Name, Site: n.Site, CPUs: n.CPUs, Memory: cmp.Or(n.Memory, memory), Speed: n.Speed, Labels: n.Labels, Lies: n.Lies, Guest: n.Guest}
		m.Flags = []string{"--role=" + n.Role, fmt.Sprint("--stretch=", s.fastest/n.Speed)}
		if policy.MaxMembers > 0 {
			m.Flags = append(m.Flags, fmt.Sprint("--max-members=", policy.MaxMembers))
		}
		if policy.MaxIntake != nil {
			m.Flags = append(m.Flags, fmt.Sprint("--max-intake=", *policy.MaxIntake))
		}
		plan.Machines, s.names = append(plan.Machines, m), append(s.names, n.Name)
	}
	s.network, err = testnet.Up(ctx, s.Dir, plan, s.Launcher)
	return err
}

// The network has formed once no node has changed its grid for calm, or at the latest after restless.
const calm, restless = 2 * time.Second, 30 * time.Second

// settle sends away the nodes that are absent at first, and waits for the grids of the rest to form.
func (s *stage) settle(ctx context.Context) error {
	var absent []string
	s.gauges = newGauges(len(s.names))
	for i, n := range s.plan.Nodes {
		if s.gauges.gone[i] = n.Absent; n.Absent {
			absent = append(absent, n.Name)
		}
	}
	if err := s.network.Stop(ctx, absent); err != nil {
		return err
	}
	for began, changed := time.Now(), time.Now(); time.Since(changed) < calm && time.Since(began) < restless; overlay.Sleep(ctx, calm/8) {
		before := slices.Clone(s.gauges.grids)
		if err := errors.Join(s.readGrids(ctx), ctx.Err()); err != nil {
			return err
		}
		if !slices.Equal(before, s.gauges.grids) {
			changed = time.Now()
		}
	}
	return nil
}

// perform submits the jobs and brings on the events, and returns the length of the run.
func (s *stage) perform(ctx context.Context) (time.Duration, error) {
	s.owners = s.newOwners()
	if err := s.measure(ctx, 0); err != nil {
		return 0, err
	}
	s.gauges.sent, s.start = scenario.Messages{}, time.Now()
	work, stop := context.WithTimeout(ctx, s.plan.Limit)
	var owners sync.WaitGroup
	defer owners.Wait()
	defer stop()
	for _, o := range s.owners {
		owners.Go(func() { o.run(work) })
	}
	ended := make(chan struct{})
	go func() {
		owners.Wait()
		overlay.Sleep(work, s.plan.Duration-time.Since(s.start))
		close(ended)
	}()
	cues, nextLook := s.cues(), time.Second
	for {
		next := nextLook
		if len(cues) > 0 {
			next = min(next, cues[0].at)
		}
		var err error
		select {
		case <-ended:
			return time.Since(s.start), ctx.Err()
		case <-time.After(next - time.Since(s.start)):
		}
		if now := time.Since(s.start); len(cues) > 0 && cues[0].at == next {
			cues, err = s.fire(ctx, cues, now)
		} else {
			nextLook, err = now+max(time.Second, now/100), s.measure(ctx, now)
		}
		if err != nil {
			return 0, err
		}
	}
}

func (s *stage) result(ctx context.Context, elapsed time.Duration) (r scenario.Result, err error) {
	if err := errors.Join(s.measure(ctx, elapsed), s.readGrids(ctx)); err != nil {
		return r, err
	}
	var tasks []scenario.Task
	var violations []string
	for _, o := range s.owners {
		// An owner that is down still has its results on disk.
		name := []string{s.names[o.node]}
		if err := errors.Join(s.bringUp(ctx, []int{o.node}), s.network.Resume(ctx, name), s.network.Await(ctx, name), o.collect(ctx, elapsed)); err != nil {
			return r, err
		}
		tasks, violations = append(tasks, o.tasks...), append(violations, o.violations...)
	}
	r = s.plan.Result(Player, elapsed, tasks, s.gauges.grids)
	s.gauges.sent.Kind = "UDP packets"
	r.Messages, r.Trust, r.Violations = []scenario.Messages{s.gauges.sent}, s.gauges.trust, violations
	return r, nil
}
