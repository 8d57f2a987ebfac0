package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

func jobsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "jobs [FLOW]",
		Short:   "List this node's jobs, oldest first, or a flow's steps",
		Example: "  peergrid jobs\n  peergrid jobs last   # the steps of a flow",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return a.listSteps(cmd.Context(), args[0])
			}
			list, err := a.client().Jobs.Jobs(cmd.Context(), nil)
			if err != nil {
				return err
			}
			header := []any{"ID", "NAME", "STATE", "DONE", "RUNNING", "FAILED", "SUBMITTED", "TIME", "LEFT", "KEEPER", "COMMAND"}
			return printList(a, list.Jobs, header, func(j *apiv1.Job) []any {
				return []any{j.Id, j.Name, j.State, fmt.Sprintf("%d/%d", j.Done, j.Tasks), j.Running, j.Failed, when(j.Submitted), took(j), left(j), j.Keeper, j.Command}
			})
		},
	}
}

func took(j *apiv1.Job) string {
	switch {
	case j.Submitted == nil:
		return ""
	case j.Finished == nil:
		return elapsed(time.Since(j.Submitted.AsTime()))
	}
	return elapsed(j.Finished.AsTime().Sub(j.Submitted.AsTime()))
}

// left is the time that a job is likely to take yet, if that is known.
func left(j *apiv1.Job) string {
	if j.Remaining == nil || client.Ended(j) {
		return ""
	}
	return job.Duration(max(time.Duration(*j.Remaining*float64(time.Second)).Round(time.Second), time.Second)).String()
}

// A newsreader prints each of a job's notices once. It is for one goroutine at a time.
type newsreader struct{ told []string }

func (n *newsreader) tell(a *app, j *apiv1.Job) {
	for _, notice := range j.Notices {
		if !slices.Contains(n.told, notice) {
			n.told = append(n.told, notice)
			a.say("%s", notice)
		}
	}
}

// tally gives a job's tasks by state, as in "7 done, 1 failed".
func tally(j *apiv1.Job) string {
	var parts []string
	for i, n := range []int32{j.Done, j.Failed, j.Cancelled, j.Running, j.Waiting} {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", []string{"done", "failed", "cancelled", "running", "waiting"}[i]))
		}
	}
	return strings.Join(parts, ", ") + reused(j.Reused)
}

func describeJob(j *apiv1.Job) string {
	switch t := took(j); {
	case j.State == "unreachable":
		return fmt.Sprintf("job %s is held by %s, which does not answer", j.Id, j.Keeper)
	case j.State == "done" && t != "":
		return fmt.Sprintf("job %s: %s done in %s%s", j.Id, count(j.Tasks, "task"), t, reused(j.Reused))
	}
	return fmt.Sprintf("job %s: %s", j.Id, tally(j))
}

func (a *app) showJob(j *apiv1.Job) {
	label := tally(j)
	if t := left(j); t != "" {
		label += ", about " + t + " left"
	}
	a.progress(int64(j.Done+j.Failed+j.Cancelled), int64(j.Tasks), label+runningSteps(j))
}

func tasksCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "tasks JOB",
		Short:   "List a job's tasks, with where they ran and what they used",
		Example: "  peergrid tasks last\n  peergrid tasks sweep --json | jq '.[] | select(.state == \"failed\")'",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.json {
				array := newJSONArray(a.stdout)
				if err := a.client().EachTask(cmd.Context(), args[0], func(t *apiv1.Task) error { return array.add(fields(t)) }); err != nil {
					return err
				}
				return array.end("")
			}
			j, err := a.client().Jobs.GetJob(cmd.Context(), &apiv1.JobRef{Job: args[0]})
			if err != nil {
				return err
			}
			from := 1 // only a flow has the first column
			if len(j.Steps) > 0 {
				from = 0
			}
			out := newTable(a.stdout, []any{"STEP", "INDEX", "ITEM", "STATE", "NODE", "ATTEMPTS", "EXIT", "TIME", "CORES", "MEMORY", "DISK", "REASON"}[from:]...)
			err = a.client().EachTask(cmd.Context(), args[0], func(t *apiv1.Task) error {
				if t.Reused != "" {
					t.Reason = "reused from job " + t.Reused
				}
				var exit any = ""
				if t.ExitCode != nil {
					exit = *t.ExitCode
				}
				out.row([]any{t.Step, t.Index, clip(t.Item), t.State, t.Node, t.Attempts, exit, seconds(t.Seconds),
					usedCores(t), usedOf(t.PeakMemory, t.Memory), usedOf(t.DiskUsed, t.Disk), t.Reason}[from:]...)
				return nil
			})
			if err != nil {
				return err
			}
			return out.end()
		},
	}
}

// usedCores is the cores that a task kept busy on average, out of those that it asked for.
func usedCores(t *apiv1.Task) string {
	if t.ExitCode == nil || t.Seconds == 0 {
		return fmt.Sprint("-/", t.Cpus)
	}
	return fmt.Sprintf("%.1f/%d", t.CpuSeconds/t.Seconds, t.Cpus)
}

// usedOf is what a task used, out of what it asked for if it did.
func usedOf(used, asked int64) string {
	if asked == 0 {
		return size(used)
	}
	return cmp.Or(size(used), "-") + "/" + size(asked)
}

// clip keeps an item short enough for a line, without losing the end that tells files apart.
func clip(item string) string {
	if runes := []rune(item); len(runes) > 60 {
		return string(runes[:29]) + "…" + string(runes[len(runes)-30:])
	}
	return item
}

func waitCommand(a *app) *cobra.Command {
	var timeout job.Duration
	cmd := &cobra.Command{
		Use:     "wait JOB",
		Short:   "Wait until a job has ended",
		Long:    "Wait until a job has ended. The exit status is 0 if every task is done, 1 if not, and 124 if the time ran out.",
		Example: "  peergrid wait last --timeout 2h && peergrid get last",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := context.WithCancelCause(cmd.Context())
			defer stop(nil)
			c := a.client()
			// Asking first means that even the shortest timeout finds a job that has ended.
			j, err := c.Jobs.GetJob(ctx, &apiv1.JobRef{Job: args[0]})
			if err != nil {
				return err
			}
			if timeout > 0 {
				defer time.AfterFunc(time.Duration(timeout), func() { stop(context.DeadlineExceeded) }).Stop()
			}
			var news newsreader
			if news.tell(a, j); !client.Ended(j) {
				_, err = c.Wait(ctx, j.Id, func(now *apiv1.Job) { j = now; news.tell(a, now); a.showJob(now) })
				a.endProgress()
			}
			timedOut := err != nil && errors.Is(context.Cause(ctx), context.DeadlineExceeded)
			if err != nil && !timedOut {
				return err
			}
			if err := a.report(j, "%s", describeJob(j)); err != nil {
				return err
			}
			if steps := describeSteps(j); steps != "" && !a.json {
				fmt.Fprintln(a.stdout, steps[1:])
			}
			switch {
			case timedOut:
				return exitError{exitTimeout, fmt.Errorf("the job has not ended after %s, and goes on; 'peergrid why %s' says what it waits for", timeout, j.Id)}
			case j.Failed > 0:
				return firstFailure(cmd.Context(), c, j)
			case j.State != "done":
				return exitError{status: exitFailed}
			}
			return nil
		},
	}
	cmd.Flags().Var(&timeout, "timeout", "give up after `TIME`, such as 90s or 2h (default no limit)")
	return cmd
}

// firstFailure gives the error of a job that failed.
func firstFailure(ctx context.Context, c *client.Client, j *apiv1.Job) error {
	err := c.EachTask(ctx, j.Id, func(t *apiv1.Task) error {
		if t.State == "failed" {
			return exitError{exitFailed, errors.New(describeStepFailure(t))}
		}
		return nil
	})
	if _, found := errors.AsType[exitError](err); found {
		return err
	}
	return exitError{status: exitFailed}
}

func cancelCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "cancel JOB",
		Short:   "Stop a job's tasks, and keep the results so far",
		Example: "  peergrid cancel last",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			j, err := a.client().Jobs.Cancel(cmd.Context(), &apiv1.JobRef{Job: args[0]})
			if err != nil {
				return err
			}
			return a.report(j, "%s", describeJob(j))
		},
	}
}

func retryCommand(a *app) *cobra.Command {
	var flags jobFlags
	cmd := &cobra.Command{
		Use:     "retry JOB",
		Short:   "Run a job's failed and cancelled tasks again",
		Long:    "Run an ended job's failed and cancelled tasks again. A limit that is not given stays as the job has it, and 0 removes one.",
		Example: "  peergrid retry last --memory 16G && peergrid wait last",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			limits, err := flags.limits()
			if err != nil {
				return exitError{exitUsage, err}
			}
			c := a.client()
			j, err := c.Jobs.Retry(cmd.Context(), &apiv1.RetryRequest{Job: args[0], Limits: limits})
			if err != nil {
				return err
			}
			if err := a.report(j, "%s", describeJob(j)); err != nil {
				return err
			}
			a.warnIfUnmet(cmd.Context(), c, j.Id, unmet)
			return nil
		},
	}
	flags.register(cmd.Flags(), limitFlags)
	cmd.Flags().VisitAll(func(f *pflag.Flag) { f.Usage, _, _ = strings.Cut(f.Usage, " (default") })
	return cmd
}

func rmCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "rm JOB",
		Short:   "Delete a job that has ended, and its files on the node",
		Example: "  peergrid rm last",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			j, err := a.client().Jobs.Remove(cmd.Context(), &apiv1.JobRef{Job: args[0]})
			if err != nil {
				return err
			}
			return a.report(j, "removed job %s", j.Id)
		},
	}
}
