package main

import (
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/testnet"
	"github.com/peergrid/peergrid/testnet/lab"
)

// testnetInnerCommands are those that a testnet runs itself.
func testnetInnerCommands(a *app) []*cobra.Command {
	var cfg lab.Config
	flags := newNodeFlags()
	node := &cobra.Command{
		Use: "node", Short: "Run one node of the testnet in --dir", Hidden: true, Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cfg.Config, err = flags.config(); err != nil {
				return exitError{exitUsage, err}
			}
			cfg.Dir, cfg.Log = a.dir, slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: flags.logLevel}))
			ctx, stop := interruptible(cmd.Context())
			defer stop()
			return lab.Run(ctx, cfg)
		},
	}
	node.Flags().BoolVar(&cfg.Guest, "guest", false, "join as a guest")
	node.Flags().BoolVar(&cfg.Founder, "founder", false, "found the network, and leave an invite for the others")
	node.Flags().Uint16Var(&cfg.Number, "number", 0, "mark the node's packets with `N`")
	node.Flags().Float64Var(&cfg.Speed, "speed", 0, "advertise this `SPEED` (default: measure it)")
	node.Flags().Float64Var(&cfg.Stretch, "stretch", 1, "make each task take `N` times as long")
	node.Flags().AddFlagSet(flags.FlagSet)

	var inside bool
	gateway := &cobra.Command{
		Use: "gateway", Short: "Bring the sockets of nodes in containers to --dir", Hidden: true, Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if inside {
				return testnet.GatewayInside(a.dir, os.Stdin, a.stdout)
			}
			return testnet.Gateway(cmd.Context(), a.dir)
		},
	}
	gateway.Flags().BoolVar(&inside, "inside", false, "run the end that is in a container")

	sleep := &cobra.Command{
		Use: "sleep SECONDS", Short: "Be a task in a container that has no other program", Hidden: true, Args: operands,
		RunE: func(_ *cobra.Command, args []string) error {
			d, err := time.ParseDuration(args[0] + "s")
			time.Sleep(d)
			return err
		},
	}
	return []*cobra.Command{node, gateway, sleep}
}
