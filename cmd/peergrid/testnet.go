package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/testnet"
)

func testnetCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "testnet",
		Short: "Run a network of real nodes on this machine, and put faults in it",
		Long: `Run a network of real nodes on this machine, as processes or in Docker, and put faults in it.

With the testnet's --dir, every other command talks to its first node. DIR/nodes/NAME reaches the others.`,
		Example: `  export PEERGRID_DIR=/tmp/net
  peergrid testnet up --nodes 8 --sites 2
  peergrid submit --array 1-100 -- sleep 1
  peergrid testnet kill node3
  peergrid wait last
  peergrid testnet down`,
		Args: operands,
		RunE: showHelp,
	}
	commands := []*cobra.Command{testnetUpCommand(a), testnetDownCommand(a), testnetStatusCommand(a), testnetRunCommand(a)}
	for _, sub := range slices.Concat(commands, faultCommands(a), testnetInnerCommands(a)) {
		sub.Flags().SortFlags = false
		cmd.AddCommand(sub)
	}
	return cmd
}

func (a *app) launcher() (testnet.Launcher, error) {
	self, err := os.Executable()
	return testnet.Launcher{Program: self, Attributes: ownSession(), Notify: func(message string) { a.say("%s", message) }}, err
}

// testnetStatus gives a testnet's error its exit status.
func testnetStatus(err error) error {
	if _, ok := errors.AsType[testnet.PlanError](err); ok {
		return exitError{exitUsage, err}
	}
	if errors.Is(err, testnet.ErrNone) {
		return exitError{exitNoNode, fmt.Errorf("%w; give the --dir that 'peergrid testnet up' was given", err)}
	}
	return err
}

// withTestnet opens the testnet in a.dir.
func (a *app) withTestnet(ctx context.Context, use func(context.Context, *testnet.Network) error) error {
	launcher, err := a.launcher()
	if err != nil {
		return err
	}
	network, err := testnet.Open(ctx, a.dir, launcher)
	if err == nil {
		defer network.Close()
		err = use(ctx, network)
	}
	return testnetStatus(err)
}

// composeFlags adds the flags that put nodes in containers. The function gives nil if they are not wanted.
func composeFlags(cmd *cobra.Command) func() (*testnet.Compose, error) {
	var compose testnet.Compose
	wanted := cmd.Flags().Bool("compose", false, "run each node in a Docker container, limited to the cores that it lends")
	cmd.Flags().StringVar(&compose.BaseImage, "base-image", "", "build the containers on `IMAGE`, to give tasks a shell or Python (default: peergrid alone)")
	cmd.Flags().StringVar(&compose.Binary, "binary", "", "put this Linux build of peergrid, a `FILE`, in the containers (default: this program)")
	return func() (*testnet.Compose, error) {
		switch {
		case *wanted:
			return &compose, nil
		case compose != testnet.Compose{}:
			return nil, usageError("--base-image and --binary are for containers: add --compose")
		}
		return nil, nil
	}
}

func testnetUpCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a network in a new or empty --dir, and return when it is ready",
		Example: `  peergrid testnet up --dir /tmp/net --nodes 8 --sites 2
  peergrid testnet up --dir /tmp/net --nodes 12 --compose --base-image python:3-slim`,
		Args: operands,
	}
	nodes := cmd.Flags().Int("nodes", 4, "start `N` nodes")
	siteText := cmd.Flags().String("sites", "", "spread them over `SITES`: a number, or names such as lab,home (default: one site)")
	cpus := cmd.Flags().IntSlice("cpus", []int{2, 1, 4, 1}, "the `CORES` that the nodes lend in turn")
	guests := cmd.Flags().Int("guests", 0, "have the last `N` nodes join as guests")
	compose := composeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if *nodes < 1 || *nodes > testnet.MaxNodes {
			return usageError("--nodes is from 1 to %d, not %d; 'peergrid sim' takes more", testnet.MaxNodes, *nodes)
		}
		if *guests < 0 || *guests >= *nodes {
			return usageError("--guests is from 0 to %d, since the first node is the founder", *nodes-1)
		}
		if len(*cpus) == 0 || slices.Min(*cpus) < 0 || slices.Max(*cpus) > 1024 {
			return usageError("--cpus takes numbers from 0 to 1024, as in 2,1,4")
		}
		sites, err := parseSites(*siteText, *nodes)
		if err != nil {
			return err
		}
		var plan testnet.Plan
		if plan.Compose, err = compose(); err != nil {
			return err
		}
		ctx, stop := interruptible(cmd.Context())
		defer stop()
		most, err := testnet.MostMemory(ctx, plan.Compose != nil)
		if err != nil {
			return err
		}
		plan.Machines = testnet.Mixed(*nodes, *cpus, sites, most)
		for i := *nodes - *guests; i < *nodes; i++ {
			plan.Machines[i].Guest = true
		}
		return a.testnetUp(ctx, plan)
	}
	return cmd
}

func parseSites(text string, nodes int) (sites []string, err error) {
	n, notNumber := strconv.Atoi(text)
	switch {
	case text == "":
		return nil, nil
	case notNumber != nil:
		for name := range strings.SplitSeq(text, ",") {
			if name = strings.TrimSpace(name); name == "" || slices.Contains(sites, name) {
				return nil, usageError("--sites %q has an empty or a repeated name", text)
			}
			sites = append(sites, name)
		}
		n = len(sites)
	}
	if n < 1 || n > nodes {
		return nil, usageError("%s cannot fill %s: give 1 to %d", count(nodes, "node"), count(n, "site"), nodes)
	}
	for len(sites) < n {
		sites = append(sites, fmt.Sprint("site", len(sites)+1))
	}
	return sites, nil
}

func (a *app) testnetUp(ctx context.Context, plan testnet.Plan) error {
	launcher, err := a.launcher()
	if err != nil {
		return err
	}
	start := time.Now()
	network, err := testnet.Up(ctx, a.dir, plan, launcher)
	if err != nil {
		return testnetStatus(err)
	}
	defer network.Close()
	a.say("%s ready in %s; commands with --dir %s talk to %s", count(len(plan.Machines), "node"), elapsed(time.Since(start)), a.dir, plan.Machines[0].Name)
	if plan.Compose != nil && plan.Compose.BaseImage == "" {
		a.say("the containers hold no program but peergrid; --base-image gives tasks a shell or Python")
	}
	return a.printTestnet(ctx, network)
}

func testnetDownCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "down",
		Short:   "End the nodes, and remove their jobs and files",
		Example: "  peergrid testnet down --dir lab",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.withTestnet(cmd.Context(), func(ctx context.Context, n *testnet.Network) error {
				if err := n.Down(ctx); err != nil {
					return err
				}
				return a.reportNodes("removed", n.Names())
			})
		},
	}
}

// reportNodes says what was done to some nodes.
func (a *app) reportNodes(done string, names []string) error {
	if a.json {
		return newEncoder(a.stdout).Encode(object{{"nodes", names}})
	}
	_, err := fmt.Fprintf(a.stdout, "%s: %s\n", done, some(names))
	return err
}

func testnetStatusCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "List the nodes, and the faults that they are under",
		Example: "  peergrid testnet status --dir lab",
		Args:    operands,
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.withTestnet(cmd.Context(), a.printTestnet) },
	}
}

func (a *app) printTestnet(ctx context.Context, n *testnet.Network) error {
	states, err := n.States(ctx)
	if err != nil {
		return err
	}
	statuses, err := n.Statuses(ctx)
	if err != nil {
		return err
	}
	if a.json {
		array := newJSONArray(a.stdout)
		for i, m := range n.Machines {
			if err := array.add(object{
				{"name", m.Name}, {"id", m.ID}, {"site", m.Site}, {"cpus", m.CPUs}, {"memory", m.Memory}, {"state", states[m.Name]},
				{"role", statuses[i].GetRole()}, {"super_peer", statuses[i].GetSuperPeer()}, {"dir", n.NodeDir(m.Name)},
				{"guest", m.Guest}, {"side", m.Side}, {"delay_seconds", m.Delay.Seconds()},
				{"lies", object{{"results", m.Lies.Results}, {"failures", m.Lies.Failures}, {"opinions", m.Lies.Opinions}}},
			}); err != nil {
				return err
			}
		}
		return array.end("")
	}
	names := map[string]string{}
	for _, m := range n.Machines {
		names[m.ID] = m.Name
	}
	t := newTable(a.stdout, "NAME", "SITE", "CPUS", "MEMORY", "STATE", "SUPER-PEER", "FAULTS")
	for i, m := range n.Machines {
		t.row(m.Name, m.Site, m.CPUs, m.Memory, states[m.Name], names[statuses[i].GetSuperPeer()], faultsOf(m))
	}
	return t.end()
}

func faultsOf(m testnet.Machine) string {
	var faults []string
	add := func(has bool, text ...any) {
		if has {
			faults = append(faults, fmt.Sprint(text...))
		}
	}
	add(m.Side != 0, "partition ", m.Side)
	add(m.Delay != 0, "delay ", job.Duration(m.Delay))
	add(m.Lies.Results > 0, "forges results")
	add(m.Lies.Failures > 0, "feigns failures")
	add(m.Lies.Opinions, "lies about opinions")
	return strings.Join(faults, ", ")
}
