package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/sched/batch"
	"github.com/peergrid/peergrid/sched/dag"
)

const (
	defaultPlanTime = 100 * time.Millisecond
	// maxQuadraticTasks bounds the policies whose time grows with the square of the tasks.
	maxQuadraticTasks = 25_000
)

func planCommand(a *app) *cobra.Command {
	policies := append(slices.Sorted(maps.Keys(batch.Policies())), "heft")
	cmd := &cobra.Command{
		Use:   "plan FILE",
		Short: "Schedule a matrix of run times or a workflow offline",
		Long: `Schedule tasks offline, on machines that run one task at a time. It needs no node.

FILE, or - for standard input, is one of:
  a matrix    a line "TASKS MACHINES", then the expected times task by task; inf marks a machine that is not eligible
  a workflow  WfFormat 1.5, with --speeds or --times

Machines, and a matrix's tasks, count from 0. --json gives every task's machine, start and end.`,
		Example: `  peergrid plan times.txt --compare
  peergrid plan montage.json --speeds 1,1,2,4 --bandwidth 100M --gantt montage.svg`,
		Args: operands,
	}
	flags, limit, on := cmd.Flags(), job.Duration(0), planMachines{}
	policy := flags.String("policy", "default", "schedule by `NAME`: "+strings.Join(policies, ", "))
	compare := flags.Bool("compare", false, "run every policy, and give a table")
	flags.Var(&limit, "time", "search for at most this `TIME` (default 100ms, unless --seed or --iterations is given)")
	seed := flags.Uint64("seed", 1, "draw the search's chance from seed `N`")
	iterations := flags.Int64("iterations", 0, "search for `N` iterations, about 10 million a second; without --time, a run repeats exactly")
	flags.StringVar(&on.speeds, "speeds", "", "a workflow's machines, as a `LIST` of speeds such as 1,1,2,4 or 16x1,4x2.5")
	flags.StringVar(&on.times, "times", "", "a workflow's times on each machine, as a matrix `FILE`, instead of --speeds")
	flags.StringVar(&on.bandwidth, "bandwidth", "", "the `SIZE` that moves between two machines in a second (default: transfers are free)")
	gantt := flags.String("gantt", "", "draw the schedule, or the shortest of those compared, in this SVG `FILE`")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		names := []string{strings.ToLower(*policy)}
		switch {
		case !slices.Contains(policies, names[0]):
			return usageError("the policy %q is not one of %s", *policy, strings.Join(policies, ", "))
		case *compare && flags.Changed("policy"):
			return usageError("--compare runs every policy; leave --policy out")
		case *iterations < 0:
			return usageError("--iterations is 0 or more")
		case flags.Changed("time") || flags.Changed("iterations"):
		case flags.Changed("seed"):
			*iterations = int64(defaultPlanTime.Seconds() * batch.IterationsPerSecond)
		default:
			limit = job.Duration(defaultPlanTime)
		}
		in, err := readPlanInput(args[0], on)
		if err == nil && *gantt != "" {
			err = checkChartPath(*gantt, args[0], on.times)
		}
		if *compare && err == nil {
			names = slices.DeleteFunc(slices.Clone(policies), func(name string) bool { return in.refuses(name) != nil || name == "heft" && in.matrix != nil })
		} else if err == nil {
			err = in.refuses(names[0])
		}
		if err != nil {
			return exitError{exitUsage, err}
		}
		var plans []planned
		for _, name := range names {
			plans = append(plans, in.solve(name, batch.Budget{Seed: *seed, Iterations: *iterations}, time.Duration(limit)))
		}
		slices.SortStableFunc(plans, func(a, b planned) int { return cmp.Compare(a.Makespan, b.Makespan) })
		bound := min(in.lowerBound(), plans[0].Makespan)
		if *compare {
			err = a.printComparison(plans, bound)
		} else {
			err = a.printPlan(in, plans[0], bound)
		}
		if err != nil || *gantt == "" {
			return err
		}
		return writeGantt(*gantt, in, plans[0], bound)
	}
	return cmd
}

// planned is one policy's answer.
type planned struct {
	dag.Schedule
	policy string
	took   time.Duration
}

func (in *planInput) refuses(policy string) error {
	switch {
	case in.matrix == nil && policy != "default" && policy != "heft":
		return fmt.Errorf("%s is for independent tasks, and %s is a workflow; use --policy default or heft", policy, in.name)
	case (policy == "maxmin" || policy == "sufferage") && len(in.seconds) > maxQuadraticTasks:
		return fmt.Errorf("%s takes at most %s; choose another policy", policy, count(maxQuadraticTasks, "task"))
	}
	return nil
}

func (in *planInput) solve(policy string, budget batch.Budget, limit time.Duration) planned {
	began := time.Now()
	if limit > 0 {
		// The rest is for the step in hand, and for writing the answer down.
		budget.Spent = func() float64 { return float64(time.Since(began)) / (0.97 * float64(limit)) }
	}
	var s dag.Schedule
	switch {
	case in.matrix == nil && policy == "default":
		s = dag.Default(in.graph, budget)
	case in.matrix == nil:
		s = dag.HEFT(in.graph)
	case policy == "heft":
		independent, _ := dag.NewProblem(in.seconds, nil) // With no edges there is no cycle.
		s = dag.HEFT(independent)
	default:
		s = in.inTurn(batch.Policies()[policy](in.matrix, budget))
	}
	return planned{s, policy, time.Since(began)}
}

// inTurn has each machine run its tasks in the order of the file.
func (in *planInput) inTurn(plan batch.Plan) dag.Schedule {
	s, ends := dag.Schedule{Slots: make([]dag.Slot, len(in.seconds))}, make([]float64, in.machines())
	for _, at := range plan.Placements {
		start := ends[at.Machine]
		ends[at.Machine] += in.seconds[at.Class][at.Machine]
		s.Slots[at.Class], s.Makespan = dag.Slot{Machine: at.Machine, Start: start, End: ends[at.Machine]}, max(s.Makespan, ends[at.Machine])
	}
	return s
}

func (in *planInput) lowerBound() float64 {
	if in.matrix != nil {
		return batch.LowerBound(in.matrix)
	}
	return dag.LowerBound(in.graph)
}

func (p planned) milliseconds() float64 { return float64(p.took.Microseconds()) / 1000 }

func (p planned) summary(bound float64) object {
	return object{{"policy", p.policy}, {"makespan", p.Makespan}, {"lower_bound", bound}, {"solve_ms", p.milliseconds()}}
}

// gap is how far the makespan is above the bound, for people.
func (p planned) gap(bound float64) string {
	if bound == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f%%", 100*(p.Makespan/bound-1))
}

// figure keeps about seven digits, and all that come before the point.
func figure(x float64) string {
	if x >= 1e7 {
		return strconv.FormatFloat(math.Round(x), 'f', 0, 64)
	}
	return strconv.FormatFloat(x, 'g', 7, 64)
}

func (a *app) printComparison(plans []planned, bound float64) error {
	if a.json {
		var list []object
		for _, p := range plans {
			list = append(list, p.summary(bound))
		}
		return newEncoder(a.stdout).Encode(list)
	}
	t := newTable(a.stdout, "POLICY", "MAKESPAN", "GAP", "SOLVED IN")
	for _, p := range plans {
		t.row(p.policy, figure(p.Makespan), p.gap(bound), fmt.Sprintf("%.1f ms", p.milliseconds()))
	}
	t.row("lower bound", figure(bound), "", "")
	return t.end()
}

func (a *app) printPlan(in *planInput, p planned, bound float64) error {
	if a.json {
		type task struct {
			ID      any     `json:"id"`
			Machine int     `json:"machine"`
			Start   float64 `json:"start"`
			End     float64 `json:"end"`
		}
		tasks := make([]task, len(p.Slots))
		for i, slot := range p.Slots {
			if tasks[i] = (task{i, slot.Machine, slot.Start, slot.End}); in.workflow != nil {
				tasks[i].ID = in.workflow.Tasks[i].ID
			}
		}
		return newEncoder(a.stdout).Encode(append(p.summary(bound), member{"tasks", tasks}))
	}
	t := newTable(a.stdout, "Makespan", figure(p.Makespan))
	t.row("Lower bound", figure(bound))
	t.row("Gap", p.gap(bound))
	t.row("Policy", fmt.Sprintf("%s, in %.1f ms", p.policy, p.milliseconds()))
	if err := t.end(); err != nil {
		return err
	}
	fmt.Fprintln(a.stdout)
	t = newTable(a.stdout, "MACHINE", "BUSY", "END", "TASKS", "IN ORDER")
	for m, tasks := range p.byMachine(in.machines()) {
		busy, end, ids := 0.0, 0.0, make([]string, len(tasks))
		for i, task := range tasks {
			busy, end, ids[i] = busy+in.seconds[task][m], p.Slots[task].End, in.id(task)
		}
		if in.workflow != nil && len(ids) > 2 { // Such names are long.
			ids = []string{ids[0] + " ... " + ids[len(ids)-1]}
		}
		t.row(m, figure(busy), figure(end), len(tasks), some(ids))
	}
	return t.end()
}

// byMachine lists each machine's tasks in order of time.
func (p planned) byMachine(machines int) [][]int {
	lists := make([][]int, machines)
	for task, slot := range p.Slots {
		lists[slot.Machine] = append(lists[slot.Machine], task)
	}
	for _, list := range lists {
		slices.SortStableFunc(list, func(a, b int) int {
			return cmp.Or(cmp.Compare(p.Slots[a].Start, p.Slots[b].Start), cmp.Compare(p.Slots[a].End, p.Slots[b].End))
		})
	}
	return lists
}
