package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
)

const maxLocalNodes = 64

func runCommand(a *app) *cobra.Command {
	var flags jobFlags
	var flows flowFlags
	var nodes int
	var force bool
	cmd := &cobra.Command{
		Use:   "run [flags] {-- COMMAND [ARG]... | JOBFILE | FLOWFILE}",
		Short: "Run a job or a flow, print its output and fetch its files",
		Long: `Run a job, print each task's output whole and in task order, and fetch its files.
A single task prints as it runs, and its exit status becomes ours. Ctrl-C cancels the job.
` + jobHelp,
		Example: `  peergrid run -- uname -a
  peergrid run --local 4 --each-file 'docs/*.md' -- wc -w {}
  peergrid run --array 1-1000 --input model.bin --output 'result-*.csv' -- ./simulate --seed {}
  peergrid run --each-file 'reads/*.fq' --cpus 4 --memory 8G -- ./align.sh {}
  peergrid run --each size=1,2,4 --each mode=fast,safe --shell './bench {mode} {size} | tail -1'
  peergrid run flow.yaml --set size=40`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("local") && (nodes < 1 || nodes > maxLocalNodes) {
				return usageError("--local takes a number of nodes from 1 to %d", maxLocalNodes)
			}
			w, err := a.prepareWork(cmd, args, flags, flows, nodes == 0)
			if err != nil {
				return err
			}
			defer w.close()
			if flows.dryRun {
				return a.showPlan(cmd.Context(), w)
			}
			r := &runner{app: a, local: nodes > 0, work: w, results: a.newResults(true)}
			r.results.Follow, r.results.Save = true, true
			switch {
			case force:
				r.results.Existing = client.Replace
			case r.local: // no node will be left to fetch a result from
				r.results.Existing = client.KeepBoth
			}
			interrupt, stop := interruptible(cmd.Context())
			defer stop()
			if r.local {
				dir, stopLocal, err := startLocal(interrupt, nodes, w.greatestNeeds())
				if err != nil {
					return err
				}
				defer stopLocal()
				if err := w.chooseRecipes(interrupt, client.New(dir)); err != nil {
					return err
				}
				a.dir = dir
			}
			r.client = a.client()
			if r.job, err = a.submit(interrupt, r.client, w, ""); err != nil {
				return err
			}
			return r.run(interrupt)
		},
	}
	cmd.Flags().IntVar(&nodes, "local", 0, "run on a throw-away network of `N` nodes on this machine")
	flags.register(cmd.Flags(), workFlags, limitFlags)
	flows.register(cmd.Flags())
	cmd.Flags().BoolVar(&force, "force", false, "overwrite files that differ from the results")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if _, unknown := errors.AsType[*pflag.NotExistError](err); unknown {
			return fmt.Errorf("%w; if it is the command's own, put -- before the command", err)
		}
		return err
	})
	return cmd
}

// A runner sees one submitted job through.
type runner struct {
	*app
	client  *client.Client
	local   bool
	work    *work
	job     *apiv1.Job
	news    newsreader
	results *results

	interrupted atomic.Bool
	failures    int
	last        *apiv1.Task
}

// run outlives the interrupt, which cancels the job: what has been done by then is still fetched.
func (r *runner) run(interrupt context.Context) error {
	ctx, abort := context.WithCancelCause(context.WithoutCancel(interrupt))
	var helpers sync.WaitGroup
	helpers.Go(func() { r.checkNeeds(ctx, abort) })
	helpers.Go(func() { r.cancelOnInterrupt(ctx, interrupt, abort) })
	helpers.Go(func() { r.watch(ctx) })
	if r.json {
		r.results.array.opening = `{"results": [`
	}
	r.results.onTask = r.taskEnded
	fetched, err := r.results.fetch(ctx, r.client, r.job.Id, r.job)
	var ended *apiv1.Job
	if err == nil {
		ended, err = r.client.Wait(ctx, r.job.Id, nil)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	abort(nil)
	helpers.Wait()
	r.endProgress()
	if err != nil {
		return r.giveUp(err)
	}
	r.news.tell(r.app, ended)
	if r.json {
		members, err := json.Marshal(fields(ended))
		if err != nil {
			return err
		}
		if err := r.results.array.end(",\n" + string(members[1:])); err != nil {
			return err
		}
	}
	return r.conclude(ended, fetched)
}

func (r *runner) checkNeeds(ctx context.Context, abort context.CancelCauseFunc) {
	switch text := r.work.unmet(ctx, r.client, r.job.Id); {
	case text == "":
	case r.local: // nobody can join
		abort(exitError{exitFailed, errors.New(text)})
	default:
		r.say("%s\n%s", text, keptWaiting(r.job.Id))
	}
}

func (r *runner) cancelOnInterrupt(ctx, interrupt context.Context, abort context.CancelCauseFunc) {
	select {
	case <-ctx.Done():
		return
	case <-interrupt.Done():
	}
	r.interrupted.Store(true)
	again, stop := interruptible(ctx)
	defer stop()
	r.say("cancelling job %s; Ctrl-C again leaves without the results so far", r.job.Id)
	if err := r.cancel(); err != nil {
		abort(err)
	}
	<-again.Done()
	abort(exitError{status: exitInterrupted})
}

func (r *runner) cancel() error {
	ctx, stop := context.WithTimeout(context.Background(), 10*time.Second)
	defer stop()
	_, err := r.client.Jobs.Cancel(ctx, &apiv1.JobRef{Job: r.job.Id})
	if connect.IsWireError(err) && connect.CodeOf(err) == connect.CodeFailedPrecondition {
		return nil // it has ended by itself
	}
	return err
}

func (r *runner) watch(ctx context.Context) {
	quiet := *r.client
	quiet.Notify = nil
	_, _ = quiet.Wait(ctx, r.job.Id, func(j *apiv1.Job) { // the fetch meets any error too, and reports it
		if r.news.tell(r.app, j); j.Tasks > 1 {
			r.showJob(j)
		}
	})
}

const failuresShown = 5

func (r *runner) taskEnded(task *apiv1.Task) {
	r.last = task
	if task.State != "failed" {
		return
	}
	if r.failures++; r.failures <= failuresShown {
		r.say("%s", describeStepFailure(task))
	}
}

// giveUp handles an error that keeps the results from being fetched.
func (r *runner) giveUp(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		// As in "peergrid run ... | head": nobody wants the rest.
		return exitError{exitFailed, r.cancel()}
	}
	if _, final := errors.AsType[exitError](err); final || r.local {
		return err
	}
	status, message := r.explain(err)
	return exitError{status, fmt.Errorf("%s\nThe node keeps the job: see 'peergrid logs %s' and 'peergrid get %[2]s', or stop it with 'peergrid cancel %[2]s'", message, r.job.Id)}
}

func (r *runner) conclude(ended *apiv1.Job, fetched *client.Fetched) error {
	isFlow := len(ended.Steps) > 0
	if ended.Tasks > 1 || ended.State == "cancelled" || isFlow {
		r.say("%s%s", describeJob(ended), describeSteps(ended))
	}
	if isFlow && ended.State == "failed" && !r.local {
		r.say("fix the step and run the flow again, and what is done is reused; 'peergrid retry %s' runs the rest as it is", ended.Id)
	} else if ended.Failed > 0 && ended.Tasks > 1 && !r.local {
		r.say("'peergrid why %s' lists the causes, and 'peergrid retry %[1]s' runs what failed again", ended.Id)
	}
	err := r.reportFiles(fetched, r.local)
	switch {
	case r.interrupted.Load() && ended.State != "done":
		return exitError{status: exitInterrupted}
	case !isFlow && ended.Tasks == 1 && ended.State == "failed" && r.last.GetExitCode() > 0 && r.last.GetExitCode() < 256:
		return exitError{status: int(r.last.GetExitCode())}
	case ended.State != "done":
		return exitError{status: exitFailed}
	}
	return err
}
