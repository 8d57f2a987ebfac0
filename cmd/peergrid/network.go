package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client/apiv1"
)

func nodesCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "nodes",
		Short: "List the network's nodes and what they lend",
		Args:  operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := a.client().Node.Find(cmd.Context(), &apiv1.FindRequest{})
			if err != nil {
				return err
			}
			a.warnSilent(found.SilentGrids)
			return a.printNodes(found.Nodes, false)
		},
	}
}

func (a *app) warnSilent(grids int32) {
	if grids > 0 {
		a.say("%s did not answer, so the list may be short", count(grids, "grid"))
	}
}

func (a *app) printNodes(nodes []*apiv1.Node, ranked bool) error {
	header := []any{"NAME", "ROLE", "STATE", "SITE", "SYSTEM", "CPUS", "FREE", "MEMORY", "DISK", "GPUS", "SPEED", "TRUST", "LABELS", "ID"}
	if ranked {
		header = slices.Insert(header, 1, "RANK")
	}
	return printList(a, nodes, header, func(n *apiv1.Node) []any {
		var labels []string
		for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
			labels = append(labels, key+"="+n.Labels[key])
		}
		row := []any{
			n.Name, n.Role, n.State, n.Site, n.Os + "/" + n.Arch, n.Cpus, n.FreeCpus, size(n.Memory), size(n.Disk), n.Gpus,
			decimal(n.Speed), decimal(n.Trust), strings.Join(labels, ","), n.Id,
		}
		if ranked {
			row = slices.Insert(row, 1, any(fmt.Sprintf("%.4g", n.Rank)))
		}
		return row
	})
}

func decimal(n float64) string { return fmt.Sprintf("%.2f", n) }

func findCommand(a *app) *cobra.Command {
	var request apiv1.FindRequest
	cmd := &cobra.Command{
		Use:   "find [EXPR]",
		Short: "Search the network for nodes that satisfy an expression",
		Long: `Search the whole network for nodes that satisfy an expression, best rank first.

Expressions are CEL over name, os, arch, cpus, memory, disk, speed, labels, software, sandbox, runtimes,
shares, network, gpus, gpu_name, gpu_memory, gpu_driver, gpu_compute, site and trust, with KiB to TiB
as constants. A node that lacks an attribute fails a clause on it.
The same expressions steer a job, as --require and --rank.`,
		Example: `  peergrid find 'cpus >= 8 && memory >= 1.5*GiB && labels.room == "b12"'
  peergrid find '"python3" in software' --rank speed --limit 3`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 {
				return fmt.Errorf("put the expression in quotes: peergrid find '%s'", strings.Join(args, " "))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if request.Limit < 0 {
				return usageError("--limit cannot be negative")
			}
			request.Require = strings.Join(args, "")
			found, err := a.client().Node.Find(cmd.Context(), &request)
			if err != nil {
				return err
			}
			a.warnSilent(found.SilentGrids)
			switch {
			case a.json:
				return a.printJSON(found)
			case found.Matches == 0:
				a.say("no node matches; 'peergrid nodes' lists what there is")
				return nil
			case int(found.Matches) > len(found.Nodes):
				a.say("showing %d of %s", len(found.Nodes), count(found.Matches, "match"))
			}
			return a.printNodes(found.Nodes, request.Rank != "")
		},
	}
	cmd.Flags().StringVar(&request.Rank, "rank", "", "list first the nodes for which `EXPR` is highest")
	cmd.Flags().Int32Var(&request.Limit, "limit", 0, "list at most `N` nodes (default all)")
	return cmd
}

func gridsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "grids",
		Short: "List the network's grids, each a super-peer and its members",
		Args:  operands,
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
