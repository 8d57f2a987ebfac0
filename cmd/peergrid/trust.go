package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client/apiv1"
)

// safetyFlags say who may run a job, and how its results are checked.
var safetyFlags = [][2]string{
	{"allow-guests", "let guests run the tasks, and so read the command and the inputs (default members only)"},
	{"verify", "`HOW` to check results: off, adaptive, or on N nodes each (default adaptive, for guests' alone)"},
	{"security", "use only workers of at least this `LEVEL`: low, medium, high or top (default low)"},
}

func trustCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "trust",
		Short: "List this node's opinions of the others",
		Long: `List this node's opinions of the others. TRUST, from 0 to 1, is what --min-trust compares.
GOOD and BAD are first-hand evidence, and ADVISERS counts the nodes whose reports were added to it.`,
		Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := a.client().Node.Trust(cmd.Context(), nil)
			if err != nil {
				return err
			}
			header := []any{"NAME", "TRUST", "BELIEF", "DISBELIEF", "UNCERTAINTY", "GOOD", "BAD", "ADVISERS", "ID"}
			return printList(a, list.Opinions, header, func(o *apiv1.Opinion) []any {
				return []any{
					o.Name, decimal(o.Trust), decimal(o.Belief), decimal(o.Disbelief), decimal(o.Uncertainty),
					fmt.Sprintf("%.1f", o.Good), fmt.Sprintf("%.1f", o.Bad), o.Advisers, o.Id,
				}
			})
		},
	}
}
