package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/testnet"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// maxDelay is far past the point at which nodes take each other for dead.
const maxDelay = time.Minute

// A fault does something to some of a testnet's nodes.
type fault func(n *testnet.Network, ctx context.Context, names []string) error

func (a *app) strike(ctx context.Context, words []string, done string, do fault) error {
	return a.withTestnet(ctx, func(ctx context.Context, n *testnet.Network) error {
		names, err := n.Select(ctx, words)
		if err != nil {
			return err
		}
		if err := do(n, ctx, names); err != nil {
			return err
		}
		if first := n.Machines[0].Name; (done == "killed" || done == "stopped" || done == "paused") && slices.Contains(names, first) && len(names) < len(n.Machines) {
			a.say("%s was the node behind --dir %s; reach the others with --dir %s", first, a.dir, n.NodeDir("NAME"))
		}
		return a.reportNodes(done, names)
	})
}

func partition(n *testnet.Network, ctx context.Context, names []string) error {
	if len(names) == len(n.Machines) {
		return usageError("that leaves no node on the other side: name only the nodes to cut off")
	}
	return n.Partition(ctx, names)
}

func faultCommands(a *app) []*cobra.Command {
	sample := strings.NewReplacer("NODE...", "node2", "TIME", "50ms", "|failures|opinions|nothing", "")
	command := func(use, short string, operands int, run func(ctx context.Context, args []string) error) *cobra.Command {
		return &cobra.Command{
			Use: use, Short: short, Args: cobra.MinimumNArgs(operands),
			Example: "  peergrid testnet " + sample.Replace(use) + " --dir lab",
			Long:    short + ".\n\nNODE is a node's name or id, a site, all, or super for the super-peer of the first node that runs.",
			RunE:    func(cmd *cobra.Command, args []string) error { return run(cmd.Context(), args) },
		}
	}
	plain := func(verb, short, done string, do fault) *cobra.Command {
		return command(verb+" NODE...", short, 1, func(ctx context.Context, args []string) error { return a.strike(ctx, args, done, do) })
	}
	heal := &cobra.Command{
		Use: "heal", Short: "End every partition", Example: "  peergrid testnet heal --dir lab", Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.strike(cmd.Context(), []string{"all"}, "connected", (*testnet.Network).Heal)
		},
	}
	delay := command("delay TIME NODE...", "Hold up every packet to or from nodes; 0 ends it", 2, func(ctx context.Context, args []string) error {
		d, err := job.ParseDuration(args[0])
		if err != nil || time.Duration(d) > maxDelay {
			return usageError("%q is not a delay: give a time from 0 to %s, as in 'testnet delay 50ms node2'", args[0], job.Duration(maxDelay))
		}
		return a.strike(ctx, args[1:], "delayed by "+d.String(), func(n *testnet.Network, ctx context.Context, names []string) error {
			return n.Delay(ctx, names, time.Duration(d))
		})
	})
	var share float64
	var collude bool
	lie := command("lie results|failures|opinions|nothing NODE...", "Make nodes forge results, feign failures or invert their opinions, or be honest again", 2,
		func(ctx context.Context, args []string) error {
			lies, known := map[string]scenario.Lies{"results": {Results: share, Collude: collude}, "failures": {Failures: share}, "opinions": {Opinions: true}, "nothing": {}}[args[0]]
			if !known {
				return usageError("nodes can lie about results, failures, opinions or nothing, not %q", args[0])
			}
			if !(share > 0 && share <= 1) {
				return usageError("--share is above 0 and at most 1, as in 0.1")
			}
			return a.strike(ctx, args[1:], "lying about "+args[0], func(n *testnet.Network, ctx context.Context, names []string) error {
				return n.Lie(ctx, names, lies)
			})
		})
	lie.Flags().Float64Var(&share, "share", 1, "lie about this `FRACTION` of the tasks")
	lie.Flags().BoolVar(&collude, "collude", false, "have them all forge the same tasks, with the same output")
	return []*cobra.Command{
		plain("kill", "End nodes as a power cut would, keeping their disks", "killed", (*testnet.Network).Kill),
		plain("stop", "Let nodes leave cleanly", "stopped", (*testnet.Network).Stop),
		plain("restart", "Start nodes again, killing first those that run", "restarted", (*testnet.Network).Restart),
		plain("pause", "Freeze nodes and their tasks, as closing a laptop does", "paused", (*testnet.Network).Pause),
		plain("resume", "Wake nodes that were paused", "resumed", (*testnet.Network).Resume),
		plain("partition", "Cut nodes off from all others, but not from each other", "cut off", partition),
		heal, delay, lie,
	}
}
