package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
)

func whyCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "why JOB",
		Short:   "Say why a job's tasks wait or failed",
		Long:    "Say how many nodes meet each of a job's needs, which refuse it and why, and the smallest change that would match.\nGroup its failed tasks by their cause.",
		Example: "  peergrid why last",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, c := cmd.Context(), a.client()
			j, err := c.Jobs.GetJob(ctx, &apiv1.JobRef{Job: args[0]})
			if err != nil {
				return err
			}
			why, err := c.Jobs.Why(ctx, &apiv1.WhyRequest{Job: j.Id})
			if err != nil {
				return err
			}
			causes, err := failureCauses(ctx, c, j)
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(why, member{"job", fields(j)}, member{"failures", causes})
			}
			lines := []string{printable(describeJob(j))}
			for _, cause := range causes {
				first := fmt.Sprint("task ", cause.Index)
				if cause.Step != "" {
					first += " of step " + printable(cause.Step)
				}
				lines = append(lines, fmt.Sprintf("%s failed, first %s: %s", count(cause.Count, "task"), first, printable(cause.Reason)))
			}
			if !client.Ended(j) {
				lines = append(lines, describeMatch(why))
			}
			for _, setback := range why.Setbacks {
				lines = append(lines, "passed over for now: "+printable(setback))
			}
			if j.Waiting > 0 && why.Matches > 0 {
				lines = append(lines, "the waiting tasks start as those nodes have room")
			}
			_, err = fmt.Fprintln(a.stdout, strings.Join(lines, "\n"))
			return err
		},
	}
}

// A failureCause is a reason that failed tasks share. Step and Index are those of the first.
type failureCause struct {
	Reason string `json:"reason"`
	Count  int    `json:"count"`
	Step   string `json:"step"`
	Index  int64  `json:"index"`
}

const maxCauses = 20

// failureCauses gives the most common first.
func failureCauses(ctx context.Context, c *client.Client, j *apiv1.Job) ([]failureCause, error) {
	causes := []failureCause{}
	if j.Failed == 0 {
		return causes, nil
	}
	err := c.EachTask(ctx, j.Id, func(t *apiv1.Task) error {
		if t.State != "failed" {
			return nil
		}
		i := slices.IndexFunc(causes, func(c failureCause) bool { return c.Reason == t.Reason })
		if i < 0 {
			if i = min(len(causes), maxCauses); i == maxCauses {
				t.Reason = "other causes, which 'peergrid tasks " + j.Id + "' lists"
			}
			if i == len(causes) {
				causes = append(causes, failureCause{Reason: t.Reason, Step: t.Step, Index: t.Index})
			}
		}
		causes[i].Count++
		return nil
	})
	slices.SortStableFunc(causes[:min(len(causes), maxCauses)], func(a, b failureCause) int { return cmp.Compare(b.Count, a.Count) })
	return causes, err
}

func describeFailure(t *apiv1.Task) string {
	text := fmt.Sprint("task ", t.Index)
	if t.Item != "" && t.Item != fmt.Sprint(t.Index) {
		text += " (" + clip(t.Item) + ")"
	}
	text += " failed"
	if t.Node != "" {
		text += " on " + t.Node
	}
	return printable(text + ": " + t.Reason)
}

// describeMatch says, clause by clause, which nodes can run a job.
func describeMatch(why *apiv1.Explanation) string {
	lines := []string{fmt.Sprintf("%d of %s can run this job", why.Matches, count(why.Nodes, "node"))}
	if why.Matches == 0 {
		lines[0] = "no node can run this job"
		if why.Summary != "" {
			lines[0] += ": " + why.Summary
		}
	}
	return strings.Join(append([]string{printable(lines[0])}, describeClauses(why)...), "\n")
}

func describeClauses(why *apiv1.Explanation) (lines []string) {
	for _, clause := range why.Clauses {
		line := fmt.Sprintf("  %s: met by %d of %s", clause.Text, clause.Passed, count(why.Nodes, "node"))
		if clause.Nearest != "" {
			line += "; nearest: " + clause.Nearest
		}
		lines = append(lines, line)
	}
	for _, r := range why.Refusals {
		names := strings.Join(r.Nodes, ", ")
		if more := int(r.Count) - len(r.Nodes); more > 0 {
			names += fmt.Sprint(" and ", more, " more")
		}
		lines = append(lines, "  refused by "+names+": "+r.Reason)
	}
	for _, miss := range why.NearMisses {
		lines = append(lines, fmt.Sprintf("  near miss: %s says %q, which is %s for %s", miss.Node, miss.Offer, miss.Match, miss.Clause))
	}
	if why.Change != "" {
		lines = append(lines, "  smallest change: "+why.Change)
	}
	if why.SilentGrids > 0 {
		lines = append(lines, "  "+count(why.SilentGrids, "grid")+" did not answer")
	}
	for i := range lines {
		lines[i] = printable(lines[i])
	}
	return lines
}
