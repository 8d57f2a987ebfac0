package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client/apiv1"
)

func trustCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trust [NODE]",
		Short: "List this node's opinions of the others, explain one, or pin or block a node",
		Long: `List this node's opinions of the others, or show the evidence and the advice behind one.

TRUST, from 0 to 1, is what --min-trust compares: HONESTY, the chance that a result is right, times RELIABILITY,
the chance that a task is run. ADVISERS counts the nodes whose reports went into it. A guest is unproven until
its results have passed some checks. One that is caught here, accused by others, or blocked gets no tasks.`,
		Example: "  peergrid trust\n  peergrid trust laptop7\n  peergrid trust laptop7 --block",
		Args:    operands,
	}
	rulings := map[string]*bool{
		"pin":   cmd.Flags().Bool("pin", false, "trust NODE fully: its results stand unchecked, and it settles disputes"),
		"block": cmd.Flags().Bool("block", false, "give NODE no tasks, and ignore its advice"),
		"clear": cmd.Flags().Bool("clear", false, "undo --pin and --block, and forget that NODE was caught"),
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req := new(apiv1.JudgeRequest)
		for name, given := range rulings {
			if *given && (req.Ruling != "" || len(args) == 0) {
				return usageError("give one of --pin, --block and --clear, and a node, as in 'peergrid trust laptop7 --block'")
			} else if *given {
				req.Ruling = name
			}
		}
		if len(args) == 0 {
			return a.listOpinions(cmd.Context())
		}
		req.Node = args[0]
		o, err := a.client().Node.Judge(cmd.Context(), req)
		if err != nil {
			return err
		}
		kind := "member"
		if o.Guest {
			kind = "guest"
		}
		if o.Standing != kind {
			kind += ", " + o.Standing
		}
		if err := a.report(o, "%s: %s; trust %s", cmp.Or(o.Name, o.Id), kind, decimal(o.Trust)); err != nil || a.json || req.Ruling != "" {
			return err
		}
		return a.explainOpinion(o)
	}
	return cmd
}

func (a *app) listOpinions(ctx context.Context) error {
	list, err := a.client().Node.Trust(ctx, nil)
	if err != nil {
		return err
	}
	header := []any{"NAME", "STANDING", "TRUST", "HONESTY", "RELIABILITY", "ADVISERS", "ID"}
	return printList(a, list.Opinions, header, func(o *apiv1.Opinion) []any {
		expected := map[string]float64{}
		for _, aspect := range o.Aspects {
			expected[aspect.Name] = aspect.Expected
		}
		return []any{o.Name, o.Standing, decimal(o.Trust), decimal(expected["honesty"]), decimal(expected["reliability"]), o.Advisers, o.Id}
	})
}

func (a *app) explainOpinion(o *apiv1.Opinion) error {
	counts := func(good, bad float64) string { return fmt.Sprintf("%.1f good, %.1f bad", good, bad) }
	fmt.Fprintln(a.stdout)
	t := newTable(a.stdout, "OPINION", "EXPECTED", "BELIEF", "DISBELIEF", "UNCERTAINTY", "BASE RATE", "FIRST-HAND", "FROM ADVICE")
	for _, s := range o.Aspects {
		t.row(s.Name, decimal(s.Expected), decimal(s.Belief), decimal(s.Disbelief), decimal(s.Uncertainty), decimal(s.BaseRate),
			counts(s.Good, s.Bad), counts(s.AdvisedGood, s.AdvisedBad))
	}
	if err := t.end(); err != nil || len(o.Advice) == 0 {
		return err
	}
	fmt.Fprintln(a.stdout)
	t = newTable(a.stdout, "ADVISER", "SAY", "ON", "REPORTS")
	for _, advice := range o.Advice {
		name := cmp.Or(advice.Name, advice.Id)
		if advice.Guest {
			name += " (guest)"
		}
		t.row(name, decimal(advice.Say), advice.Aspect, counts(advice.Good, advice.Bad))
	}
	return t.end()
}
