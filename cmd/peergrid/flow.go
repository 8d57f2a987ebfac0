package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job/flow"
)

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
