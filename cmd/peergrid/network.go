package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client/apiv1"
)

func nodesCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "nodes",
		Short:   "List the network's nodes and what they lend",
		Example: "  peergrid nodes\n  peergrid nodes --json",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := a.client().Node.Find(cmd.Context(), &apiv1.FindRequest{})
			if err != nil {
				return err
			}
			a.warnSilent(found.SilentGrids)
			if a.json {
				return printJSONList(a, found.Nodes)
			}
			return a.printNodes(liveNodes(found.Nodes), false)
		},
	}
}

func (a *app) warnSilent(grids int32) {
	if grids > 0 {
		a.say("%s did not answer, so the list may be short", count(grids, "grid"))
	}
}

func decimal(n float64) string { return fmt.Sprintf("%.2f", n) }

func gridsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "grids",
		Short:   "List the network's grids, each a super-peer and its members",
		Example: "  peergrid grids",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := a.client().Node.Grids(cmd.Context(), nil)
			if err != nil {
				return err
			}
			a.warnSilent(list.SilentGrids)
			header := []any{"SUPER-PEER", "STANDBY", "SITE", "EPOCH", "CPUS", "BUSY", "WAITING", "MEMBERS"}
			return printList(a, list.Grids, header, func(g *apiv1.Grid) []any {
				return []any{cmp.Or(g.SuperPeerName, g.SuperPeer), cmp.Or(g.StandbyName, g.Standby), g.Site, g.Epoch, g.Cpus, g.BusyCpus, g.Waiting, some(g.Members)}
			})
		},
	}
}
