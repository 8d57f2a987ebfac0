package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/testnet/report"
	"github.com/peergrid/peergrid/testnet/scenario"
	"github.com/peergrid/peergrid/testnet/sim"
)

const maxSimulatedSeeds = 10_000

func simCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sim SCENARIO",
		Short: "Play a scenario on virtual time, with thousands of nodes",
		Long: `Play a scenario on virtual time: each policy with each seed. The same seeds print the same output.
With several seeds, a figure is the mean and its 95% confidence interval. The exit status is 1 if an expectation is missed.`,
		Example: `  peergrid sim testnet/scenarios/liars.yaml --seeds 10 --report results`,
		Args:    operands,
	}
	first := cmd.Flags().Uint64("seed", 1, "draw machines, jobs, churn and all other chance from seed `N`")
	seeds := cmd.Flags().Int("seeds", 1, "play `N` seeds, from --seed up")
	names := cmd.Flags().StringSlice("policy", nil, "play only the policies of these `NAMES`")
	parallel := cmd.Flags().Int("parallel", 0, "play `N` runs at once (default: one for each core)")
	reportDir := cmd.Flags().String("report", "", "write results.json, results.csv and report.html in `DIR`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *seeds < 1 || *seeds > maxSimulatedSeeds || *parallel < 0 {
			return usageError("--seeds is from 1 to %d, and --parallel is not negative", maxSimulatedSeeds)
		}
		s, err := scenario.Load(args[0])
		if err != nil {
			return exitError{exitUsage, err}
		}
		for _, name := range *names {
			if _, err := s.Policy(name); err != nil {
				return exitError{exitUsage, err}
			}
		}
		if *reportDir != "" {
			if err := os.MkdirAll(*reportDir, 0o777); err != nil {
				return exitError{exitUsage, err}
			}
		}
		policies := slices.DeleteFunc(slices.Clone(s.Policies), func(p scenario.Policy) bool { return len(*names) > 0 && !slices.Contains(*names, p.Name) })
		results, err := a.sweep(cmd.Context(), s, policies, *first, *seeds, cmp.Or(*parallel, runtime.GOMAXPROCS(0)))
		if _, bad := errors.AsType[*scenario.Error](err); bad {
			return exitError{exitUsage, err}
		} else if err != nil {
			return err
		}
		if err := a.printSimulated(results); err != nil {
			return err
		}
		if *reportDir != "" {
			if err := report.Write(*reportDir, results); err != nil {
				return err
			}
			a.say("the plots are in %s", filepath.Join(*reportDir, report.HTMLFile))
		}
		return errors.Join(s.Check(results)...)
	}
	return cmd
}

// sweep plays each policy with each seed. The results are in that order, however many are played at once.
func (a *app) sweep(ctx context.Context, s *scenario.Scenario, policies []scenario.Policy, first uint64, seeds, parallel int) ([]scenario.Result, error) {
	for _, policy := range policies {
		if err := sim.Check(s, policy); err != nil {
			return nil, err
		}
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer a.endProgress()
	results, turns := make([]scenario.Result, len(policies)*seeds), make(chan struct{}, min(parallel, 1024))
	var runs sync.WaitGroup
	for i := 0; i < len(results) && ctx.Err() == nil; i++ {
		turns <- struct{}{}
		a.progress(int64(i+1-len(turns)), int64(len(results)), "runs")
		runs.Go(func() {
			defer func() { <-turns }()
			plan, err := s.Plan(policies[i/seeds], first+uint64(i%seeds))
			if err == nil {
				results[i], err = sim.Run(ctx, plan)
			}
			if err != nil {
				fail(err)
			}
		})
	}
	runs.Wait()
	return results, context.Cause(ctx)
}

// printSimulated gives a column to each policy, and a row to each metric.
func (a *app) printSimulated(results []scenario.Result) error {
	if a.json {
		return report.JSON(a.stdout, results)
	}
	all, header := report.Group(results), []any{"METRIC", "UNIT"}
	for _, series := range all {
		header = append(header, series.Name)
	}
	t := newTable(a.stdout, header...)
	for _, metric := range results[0].Metrics() {
		row := []any{metric.Name, metric.Unit}
		for _, series := range all {
			row = append(row, series.Metric(metric.Name).String())
		}
		t.row(row...)
	}
	return t.end()
}
