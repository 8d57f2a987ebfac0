package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
)

const jobHelp = `
{} is the task's item, {NAME} a column or an --each value, and {index}, {job} and {attempt} are
what they say. They are replaced in arguments and file flags, with no shell. {{}} gives {} itself.
An argument that names a file below the current directory travels with the job.`

func submitCommand(a *app) *cobra.Command {
	var flags jobFlags
	var flows flowFlags
	var keeper string
	cmd := &cobra.Command{
		Use:   "submit [flags] {-- COMMAND [ARG]... | JOBFILE | FLOWFILE}",
		Short: "Start a job or a flow, and print its id",
		Long:  "Start a job, and print its id once it is on disk. A job file is YAML or JSON, and its keys are the flags' names.\n" + jobHelp,
		Example: `  peergrid submit --name sweep --each-row params.csv -- python3 fit.py --alpha {alpha}
  peergrid submit --keeper server job.yaml
  peergrid submit --dry-run flow.yaml
  peergrid wait sweep && peergrid get sweep`,
		RunE: func(cmd *cobra.Command, args []string) error {
			w, err := a.prepareWork(cmd, args, flags, flows, true)
			if err != nil {
				return err
			}
			defer w.close()
			if flows.dryRun {
				return a.showPlan(cmd.Context(), w)
			}
			c := a.client()
			j, err := a.submit(cmd.Context(), c, w, keeper)
			if err != nil {
				return err
			}
			if err := a.report(j, "%s", j.Id); err != nil {
				return err
			}
			extent := count(j.Tasks, "task")
			if len(j.Steps) > 0 {
				extent = count(len(j.Steps), "step")
			}
			if j.Keeper == "" {
				a.say("this node holds the job (%s) and must stay on for it to run; --keeper NODE hands a job to another", extent)
			} else {
				a.say("%s holds the job (%s), so this node may be switched off", j.Keeper, extent)
			}
			a.warnIfUnmet(cmd.Context(), c, j.Id, w.unmet)
			return nil
		},
	}
	flags.register(cmd.Flags(), workFlags, limitFlags)
	flows.register(cmd.Flags())
	cmd.Flags().StringVar(&keeper, "keeper", "", "let `NODE` hold the job, so that this one can be switched off")
	return cmd
}

func (a *app) submit(ctx context.Context, c *client.Client, w *work, keeper string) (*apiv1.Job, error) {
	defer a.endProgress()
	total := w.size()
	label := "sending " + size(total)
	opts := client.SubmitOptions{Keeper: keeper, Fresh: w.flags.fresh, Progress: func(sent int64) { a.progress(sent, total, label) }}
	if w.flow == nil {
		return c.Submit(ctx, w.job, opts)
	}
	a.sayNotes(w.flow)
	j, err := c.SubmitFlow(ctx, w.flow, opts)
	if err != nil {
		return nil, err
	}
	if file, err := w.flow.Lock(); err != nil {
		a.say("the next run may use other versions, since these cannot be pinned: %v", err)
	} else if file != "" {
		a.say("%s pins the published services and data that were found; --update looks for newer ones", file)
	}
	return j, nil
}

// unmet says why no node can run a job. It is empty if one can, or if the network does not say.
func unmet(ctx context.Context, c *client.Client, id string) string {
	why, err := c.Jobs.Why(ctx, &apiv1.WhyRequest{Job: id, Quick: true})
	if err != nil || why.Matches > 0 {
		return ""
	}
	return describeMatch(why)
}

// warnIfUnmet is for a command that is about to exit, and so waits only briefly for a slow grid.
func (a *app) warnIfUnmet(ctx context.Context, c *client.Client, id string, unmet func(context.Context, *client.Client, string) string) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if text := unmet(ctx, c, id); text != "" {
		a.say("%s\n%s", text, keptWaiting(id))
	}
}

func keptWaiting(id string) string {
	return fmt.Sprintf("The job is kept waiting for such a node to join; 'peergrid cancel %s' gives it up.", id)
}
