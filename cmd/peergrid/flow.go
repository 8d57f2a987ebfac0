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
	"github.com/peergrid/peergrid/client/apiv1"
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

// maxLanes is how many edges the plan draws side by side.
const maxLanes = 16

func (a *app) showPlan(ctx context.Context, w *work) error {
	if w.flow == nil {
		return a.showQuotes(ctx, w.job)
	}
	f := w.flow
	switch a.sayNotes(f); {
	case w.flags.dot:
		_, err := fmt.Fprint(a.stdout, f.Dot())
		return err
	case a.json:
		return newEncoder(a.stdout).Encode(f.Flow)
	}
	lanes := f.Lanes(maxLanes)
	if lanes == nil {
		defer a.say("the graph is too wide to draw here; add --dot and pipe it to 'dot -Tsvg'")
		lanes = make([]string, len(f.Data)+len(f.Steps))
	}
	out := newTable(a.stdout, "GRAPH", "STEP", "TASKS", "WAITS FOR", "RESULTS", "RUNS")
	for i, d := range f.Data {
		out.row(lanes[i], d.Name, "", "", "", strings.TrimSpace("data: "+some(d.Members)))
	}
	for i, s := range f.Steps {
		out.row(lanes[len(f.Data)+i], s.Name, f.DescribeTasks(s), some(slices.Concat(s.Barriers(), s.Paired())), some(resultsOf(s)), describeRun(s))
	}
	if err := out.end(); err != nil {
		return err
	}
	for _, pin := range f.Pins {
		fmt.Fprintln(a.stdout, printable(fmt.Sprintf("pins the %s %s@%s of %s (%.12s)", pin.Kind, pin.Name, pin.Version, pin.Provider, pin.Digest)))
	}
	return nil
}

func resultsOf(s *flow.Step) (names []string) {
	for i, out := range s.Outputs {
		if out.Final {
			names = append(names, s.Spec.Outputs[i].Glob)
		}
	}
	return names
}

func describeRun(s *flow.Step) string {
	var marks []string
	if s.Service != "" {
		marks = append(marks, s.Service)
	}
	if s.OnOwner {
		marks = append(marks, "on the owner")
	}
	if s.NoReuse {
		marks = append(marks, "never reused")
	}
	if len(marks) == 0 {
		return clip(s.Spec.Summary())
	}
	return "(" + strings.Join(marks, ", ") + ") " + clip(s.Spec.Summary())
}

func reused(n int32) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf(" (%d reused)", n)
}

func describeStepFailure(t *apiv1.Task) string {
	if t.Step == "" {
		return describeFailure(t)
	}
	return "step " + printable(t.Step) + ": " + describeFailure(t)
}

// maxStepsShown bounds the steps in a flow's summary.
const maxStepsShown = 30

// describeSteps gives a line for each step, each after a newline. Of a long flow it leaves out those that are done.
func describeSteps(j *apiv1.Job) string {
	steps := j.Steps
	if len(steps) > maxStepsShown {
		steps = slices.DeleteFunc(slices.Clone(steps), func(s *apiv1.Step) bool { return s.State == "done" })
		slices.SortStableFunc(steps, func(a, b *apiv1.Step) int { return cmp.Compare(b.Failed, a.Failed) })
		steps = steps[:min(len(steps), maxStepsShown)]
	}
	width := 0
	for _, s := range steps {
		width = max(width, len([]rune(s.Name)))
	}
	var b strings.Builder
	for _, s := range steps {
		state, detail := s.State, tally(&apiv1.Job{Done: s.Done, Failed: s.Failed, Cancelled: s.Cancelled, Running: s.Running, Waiting: s.Waiting, Reused: s.Reused})
		switch {
		case state == "done" && s.Reused == s.Tasks:
			state, detail = "reused", count(s.Tasks, "task")
		case state == "done":
			detail = count(s.Tasks, "task") + reused(s.Reused)
		case s.Reason != "" && detail != "":
			detail += ": " + s.Reason
		}
		b.WriteString("\n" + printable(fmt.Sprintf("  %-*s  %-9s  %s", width, s.Name, state, cmp.Or(detail, s.Reason))))
	}
	if more := len(j.Steps) - len(steps); more > 0 {
		fmt.Fprintf(&b, "\n  'peergrid jobs %s' lists all %s", j.Id, count(len(j.Steps), "step"))
	}
	return b.String()
}

func runningSteps(j *apiv1.Job) string {
	var names []string
	for _, s := range j.Steps {
		if s.State == "running" {
			names = append(names, printable(s.Name))
		}
	}
	if len(names) == 0 {
		return ""
	}
	return ": " + some(names)
}

func (a *app) listSteps(ctx context.Context, ref string) error {
	j, err := a.client().Jobs.GetJob(ctx, &apiv1.JobRef{Job: ref})
	if err != nil {
		return err
	}
	if len(j.Steps) == 0 {
		return usageError("job %s is not a flow, so it has no steps; 'peergrid tasks %[1]s' lists its tasks", j.Id)
	}
	return printList(a, j.Steps, []any{"STEP", "STATE", "DONE", "REUSED", "RUNNING", "FAILED", "REASON", "COMMAND"}, func(s *apiv1.Step) []any {
		return []any{s.Name, s.State, fmt.Sprintf("%d/%d", s.Done, s.Tasks), s.Reused, s.Running, s.Failed, s.Reason, clip(s.Command)}
	})
}
