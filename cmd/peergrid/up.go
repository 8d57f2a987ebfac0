package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/peergrid/peergrid/node"
)

// nodeFlags are the settings of a node. Each is a flag, an environment variable and a key of config.yaml.
type nodeFlags struct {
	*pflag.FlagSet
	cfg             node.Config
	cpus, maxIntake int
	labels          []string
	logLevel        slog.Level
}

func newNodeFlags() *nodeFlags {
	f := &nodeFlags{FlagSet: pflag.NewFlagSet("node", pflag.ContinueOnError)}
	c := &f.cfg
	f.SortFlags = false
	f.StringVar(&c.Name, "name", "", "the node's `NAME` (default: the host name)")
	f.IntVar(&f.cpus, "cpus", 0, "lend `N` cores; 0 lends nothing (default: half)")
	f.Var(&c.Memory, "memory", "lend `SIZE` of memory (default: half)")
	f.Var(&c.Disk, "disk", fmt.Sprintf("lend `SIZE` of disk (default: %s, or half of what is free)", node.DefaultDisk))
	f.StringArrayVar(&f.labels, "label", nil, "advertise a label `K=V`; repeatable")
	f.StringVar(&c.Site, "site", "", "the `NAME` of the node's site; a grid never mixes sites")
	f.StringVar(&c.Role, "role", "auto", "`ROLE`: auto, super (always leads a grid) or member (never does)")
	f.StringVar(&c.Listen, "listen", "", "listen on `HOST:PORT`, for TCP and UDP (default: every interface, and a port chosen once)")
	f.StringArrayVar(&c.Announce, "announce", nil, "tell peers to use `HOST[:PORT]` too, such as a DNS name or a forwarded port; repeatable")
	f.BoolVar(&c.MDNS, "mdns", false, "find members on the LAN by multicast DNS")
	f.BoolVar(&c.PortMap, "port-map", false, "ask the router to forward the port, by UPnP or NAT-PMP")
	f.Var(&c.RelayBandwidth, "relay-bandwidth", fmt.Sprintf("relay at most `SIZE` a second for others (default %s)", node.DefaultRelayBandwidth))
	f.BoolVar(&c.Keeper, "keeper", false, "keep the jobs that other members submit with --keeper")
	f.IntVar(&c.MaxMembers, "max-members", node.DefaultMaxMembers, "split a grid that this node leads past `N` nodes")
	f.IntVar(&f.maxIntake, "max-intake", 0, "give other grids at most `N` of such a grid's cores (default: all that are idle)")
	f.TextVar(&f.logLevel, "log-level", slog.LevelInfo, "log from `LEVEL` up: debug, info, warn or error")
	return f
}

// config is the settings as the node takes them.
func (f *nodeFlags) config() (node.Config, error) {
	cfg := f.cfg
	if f.Changed("cpus") {
		cfg.CPUs = &f.cpus
	}
	if f.Changed("max-intake") {
		cfg.MaxIntake = &f.maxIntake
	}
	cfg.Labels = map[string]string{}
	for _, label := range f.labels {
		key, value, ok := strings.Cut(label, "=")
		if !ok || key == "" {
			return cfg, fmt.Errorf("the label %q is not KEY=VALUE", label)
		}
		cfg.Labels[key] = value
	}
	return cfg, nil
}

const joinVariable = "PEERGRID_JOIN"

func upCommand(a *app) *cobra.Command {
	var detach bool
	var token string
	flags := newNodeFlags()
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run the node: found a network, join one, or resume",
		Long: `Run the node. The first time it founds a network, or joins one with --join. Later it resumes.

Each setting can also be given as PEERGRID_<FLAG>, or in config.yaml in the node's directory.
A flag wins over a variable, and that over the file. Flags are saved to the file for the next time.`,
		Example: `  peergrid up -d
  peergrid up -d --join TOKEN --cpus 4 --label room=b12`,
		Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if token != "" {
				os.Setenv(joinVariable, token)
			} else if cmd.Flags().Changed("join") {
				return usageError("--join is empty: give it the token that 'peergrid invite' printed")
			}
			if detach && os.Getenv(detachedVariable) == "" {
				return a.detach(cmd.Context())
			}
			if token != "" {
				if err := hideToken(); err != nil {
					return err
				}
			}
			return a.up(cmd.Context(), flags, detach)
		},
	}
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "go to the background once the node is ready, logging to node.log in its directory")
	cmd.Flags().StringVar(&token, "join", "", "join the network that the invite `TOKEN` is for")
	cmd.Flags().AddFlagSet(flags.FlagSet)
	return cmd
}

func (a *app) up(ctx context.Context, flags *nodeFlags, detached bool) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	n, err := a.startNode(ctx, flags)
	if detached {
		a.tellParent(err)
	} else if err == nil {
		err = a.printReady(ctx)
	}
	if n == nil {
		return err
	}
	if err == nil {
		select {
		case <-ctx.Done():
		case <-n.Done():
		}
	}
	stop() // A second Ctrl-C ends the program at once.
	return errors.Join(err, n.Close())
}

func (a *app) startNode(ctx context.Context, flags *nodeFlags) (*node.Node, error) {
	file, err := loadSettings(flags.FlagSet, a.dir)
	if err != nil {
		return nil, exitError{exitUsage, err}
	}
	cfg, err := flags.config()
	if err != nil {
		return nil, exitError{exitUsage, err}
	}
	cfg.Dir, cfg.Join = a.dir, os.Getenv(joinVariable)
	cfg.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: flags.logLevel}))
	n, err := node.Start(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if err := file.save(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (a *app) printReady(ctx context.Context) error {
	status, err := a.client().Node.Status(ctx, nil)
	if err != nil {
		return err
	}
	return a.printStatus(status)
}
