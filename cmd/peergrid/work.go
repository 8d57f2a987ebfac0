package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/job/flow"
)

// flowFlags are those of run and submit that are no part of a job.
type flowFlags struct {
	params                     []string
	fresh, update, dryRun, dot bool
}

func (f *flowFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.params, "set", nil, "give a flow's parameter a value, as `NAME=VALUE`")
	flags.BoolVar(&f.fresh, "fresh", false, "run every step of a flow, and reuse no earlier result")
	flags.BoolVar(&f.update, "update", false, "look up a flow's published services and data anew, whatever its lock file pins")
	flags.BoolVar(&f.dryRun, "dry-run", false, "check everything and show the plan, and run nothing")
	flags.BoolVar(&f.dot, "dot", false, "with --dry-run, print a flow's graph for Graphviz")
}

// work is what run or submit was given: a job, or else a flow.
type work struct {
	job   *client.Submission
	flow  *client.FlowSubmission
	flags flowFlags
	// compile prepares the flow for a network, or for any if that is nil.
	compile func(ctx context.Context, network *client.Client) (*client.FlowSubmission, error)
}

// flowSettings are the job flags that mean something for a whole flow, besides limitFlags.
var flowSettings = []string{"name", "out-dir", "env", "image", "use", "network"}

// prepareWork reads the job or flow of a run or submit command. onNode says that it is for the node's own network.
func (a *app) prepareWork(cmd *cobra.Command, args []string, flags jobFlags, flows flowFlags, onNode bool) (w *work, err error) {
	w = &work{flags: flows}
	if flows.dot && !flows.dryRun {
		return nil, usageError("--dot goes with --dry-run")
	}
	w.job, err = a.prepare(cmd, args, flags)
	file, isFlow := errors.AsType[*job.FlowError](err)
	switch {
	case err == nil && (len(flows.params) > 0 || flows.fresh || flows.update || flows.dot):
		return nil, usageError("--set, --fresh, --update and --dot are for a flow, which is a file with steps")
	case !isFlow:
		return w, err
	case len(args) > 1:
		return nil, usageError("a flow has its commands in its steps; remove the one after --")
	}
	opts := client.FlowOptions{Params: map[string]string{}, Update: flows.update, Check: checkExpressions}
	for _, pair := range flows.params {
		name, value, ok := strings.Cut(pair, "=")
		if opts.Params[name] = value; !ok {
			return nil, usageError("--set takes NAME=VALUE, not %q", pair)
		}
	}
	for _, s := range flags {
		if !slices.Contains(flowSettings, s.key) && !slices.ContainsFunc(limitFlags, func(flag [2]string) bool { return flag[0] == s.key }) {
			return nil, usageError("--%s is for a single job; in a flow, put it in a step", s.key)
		}
		opts.Settings = append(opts.Settings, [2]string{s.key, s.value})
	}
	c := a.client()
	w.compile = func(ctx context.Context, network *client.Client) (*client.FlowSubmission, error) {
		opts.Network = network
		sub, err := c.PrepareFlow(ctx, args[0], file.Text, opts)
		return sub, withStatus(err)
	}
	if onNode {
		if w.flow, err = w.compile(cmd.Context(), c); !flows.dryRun || !errors.Is(err, client.ErrNoNode) {
			return w, err
		}
		a.say("no node is running to ask what can run, so each service has its first recipe")
	}
	w.flow, err = w.compile(cmd.Context(), nil)
	return w, err
}

// prepare reads the job of a run or submit command, and says what travels with it unasked.
func (a *app) prepare(cmd *cobra.Command, args []string, flags jobFlags) (*client.Submission, error) {
	d, base, err := flags.draft(cmd, args)
	if err != nil {
		return nil, exitError{exitUsage, err}
	}
	sub, err := a.client().Prepare(d, base)
	if err != nil {
		return nil, exitError{exitUsage, err}
	}
	if len(sub.Named) > 0 {
		a.say("sending %s, which the command names", some(sub.Named))
	}
	for _, note := range sub.Notes {
		a.say("%s", note)
	}
	return sub, nil
}

// withStatus tells a bad file from a sound one that the network cannot run.
func withStatus(err error) error {
	problems, ok := errors.AsType[flow.Problems](err)
	switch {
	case !ok:
		return err
	case problems.Unmet():
		return exitError{exitFailed, err}
	}
	return exitError{exitUsage, err}
}

func checkExpressions(spec *job.Spec) error {
	if spec.Require+spec.Rank == "" {
		return nil
	}
	_, err := discovery.Compile(discovery.NeedsOf(spec))
	return err
}

// chooseRecipes compiles a flow that uses services again, for a network that has only now started.
func (w *work) chooseRecipes(ctx context.Context, network *client.Client) error {
	if w.flow == nil || !slices.ContainsFunc(w.flow.Steps, func(s *flow.Step) bool { return s.Service != "" }) {
		return nil
	}
	sub, err := w.compile(ctx, network)
	if err == nil {
		w.flow.Close()
		w.flow = sub
	}
	return err
}

func (w *work) close() {
	if w.flow != nil {
		w.flow.Close()
	}
}

func (w *work) size() int64 {
	if w.flow != nil {
		return w.flow.Size
	}
	return w.job.Size
}

// greatestNeeds gives what a throw-away network must allow.
func (w *work) greatestNeeds() *job.Spec {
	if w.flow == nil {
		return w.job.Spec
	}
	all := new(job.Spec)
	for _, s := range w.flow.Steps {
		all.CPUs, all.Image, all.Network = max(all.CPUs, s.Spec.CPUs), cmp.Or(all.Image, s.Spec.Image), all.Network || s.Spec.Network
	}
	return all
}

// unmet says why no node can run the job, or one of the flow's steps. It is empty if the network does not say.
func (w *work) unmet(ctx context.Context, c *client.Client, id string) string {
	if w.flow == nil {
		return unmet(ctx, c, id)
	}
	canRun := c.Capabilities(ctx)
	for _, s := range w.flow.Steps {
		if missing, _ := canRun(s.Spec); missing != "" && !s.OnOwner {
			return fmt.Sprintf("no node can run the step %s: %s", s.Name, missing)
		}
	}
	return ""
}

func (a *app) sayNotes(sub *client.FlowSubmission) {
	if len(sub.Named) > 0 {
		a.say("sending %s, which the commands name", some(sub.Named))
	}
	for _, note := range sub.Notes {
		a.say("%s", note)
	}
}
