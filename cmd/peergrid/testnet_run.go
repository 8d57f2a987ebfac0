package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/testnet/play"
	"github.com/peergrid/peergrid/testnet/report"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// maxRealSeeds is far more than anyone would wait for.
const maxRealSeeds = 1000

func testnetRunCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run SCENARIO",
		Short: "Play a scenario on real nodes, in real time",
		Long: `Play a scenario on real nodes, in real time: each policy with each seed, on a new network that is then removed.
The exit status is 1 if an expectation is missed. With --dir, other commands can look at the network meanwhile.`,
		Example: `  peergrid testnet run testnet/scenarios/twelve.yaml --seeds 3 --report results`,
		Args:    operands,
	}
	first := cmd.Flags().Uint64("seed", 1, "draw machines, jobs and churn from seed `N`")
	seeds := cmd.Flags().Int("seeds", 1, "play `N` seeds, from --seed up")
	policies := cmd.Flags().StringSlice("policy", nil, "play only the policies of these `NAMES` (default: all that real nodes can)")
	reportDir := cmd.Flags().String("report", "", "write results.json, results.csv and report.html in `DIR`")
	compose := composeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if *seeds < 1 || *seeds > maxRealSeeds {
			return usageError("--seeds is from 1 to %d, not %d", maxRealSeeds, *seeds)
		}
		var options play.Options
		if options.Compose, err = compose(); err != nil {
			return err
		}
		s, err := scenario.Load(args[0])
		if err != nil {
			return exitError{exitUsage, err}
		}
		plans, err := a.realPlans(s, *policies, *first, *seeds)
		if err == nil && *reportDir != "" {
			err = os.MkdirAll(*reportDir, 0o777)
		}
		if err != nil {
			return exitError{exitUsage, err}
		}
		if options.Dir = a.dir; !cmd.Flags().Changed("dir") {
			if options.Dir, err = os.MkdirTemp("", "peergrid-testnet-"); err != nil {
				return err
			}
			defer os.Remove(options.Dir)
		}
		results, err := a.playAll(cmd.Context(), plans, options)
		// Runs take real time, so those that ended are reported even if a later one did not.
		if len(results) > 0 {
			err = errors.Join(err, a.printRealResults(results, *reportDir))
		}
		if err != nil {
			return testnetStatus(err)
		}
		return errors.Join(s.Check(results)...)
	}
	return cmd
}

// realPlans makes every plan before any is played, so that a fault in the scenario shows at once.
func (a *app) realPlans(s *scenario.Scenario, names []string, first uint64, seeds int) (plans []*scenario.Plan, err error) {
	var policies []scenario.Policy
	for _, name := range names {
		policy, err := s.Policy(name)
		if err != nil {
			return nil, err
		}
		policies = append(policies, policy)
	}
	for _, policy := range s.Policies {
		if len(names) == 0 && policy.SimulatedOnly() {
			a.say("leaving out the policy %s, which only 'peergrid sim' can play", policy.Name)
		} else if len(names) == 0 {
			policies = append(policies, policy)
		}
	}
	if len(policies) == 0 {
		return nil, errors.New("real nodes can play none of the scenario's policies")
	}
	for _, policy := range policies {
		for i := range uint64(seeds) {
			plan, err := s.Plan(policy, first+i)
			if err == nil {
				err = play.Check(plan)
			}
			if err != nil {
				return nil, err
			}
			plans = append(plans, plan)
		}
	}
	return plans, nil
}

func (a *app) playAll(ctx context.Context, plans []*scenario.Plan, options play.Options) (results []scenario.Result, err error) {
	ctx, stop := interruptible(ctx)
	defer stop()
	// The nodes are in sessions of their own, and would outlive a closed terminal.
	ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	if options.Launcher, err = a.launcher(); err != nil {
		return nil, err
	}
	defer a.endProgress()
	for _, plan := range plans {
		a.say("policy %s, seed %d: %s on %s", plan.Policy.Name, plan.Seed, count(plan.Tasks(), "task"), count(len(plan.Nodes), "node"))
		options.Progress = func(ended int) { a.progress(int64(ended), int64(plan.Tasks()), "tasks") }
		result, err := play.Run(ctx, plan, options)
		if err != nil {
			return results, err
		}
		results = append(results, result)
	}
	return results, nil
}

func (a *app) printRealResults(results []scenario.Result, reportDir string) error {
	if reportDir != "" {
		if err := report.Write(reportDir, results); err != nil {
			return err
		}
		a.say("the plots are in %s", filepath.Join(reportDir, report.HTMLFile))
	}
	if a.json {
		return report.JSON(a.stdout, results)
	}
	t := newTable(a.stdout, "POLICY", "SEED", "DONE", "FAILED", "WRONG", "RERUNS", "MAKESPAN", "MEAN WAIT", "UTILISATION")
	for _, r := range results {
		t.row(r.Policy, r.Seed, fmt.Sprintf("%d/%d", r.Done, r.Tasks), r.Failed, r.Wrong, r.Reruns, seconds(r.Makespan), seconds(r.Wait.Mean),
			fmt.Sprintf("%.0f%%", 100*r.Utilisation))
	}
	return t.end()
}
