package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node/events"
)

func operatorCommands(a *app) []*cobra.Command {
	return []*cobra.Command{healthCommand(a), eventsCommand(a), drainCommand(a), invitesCommand(a), backupCommand(a), restoreCommand(a)}
}

func healthCommand(a *app) *cobra.Command {
	const patience = 10 * time.Second
	return &cobra.Command{
		Use:     "health",
		Short:   "Check quickly that this node is ready, for scripts and containers",
		Long:    "Check that this node is in a grid, has room on its disk and is not drained. The exit status is 1 if not, and 3 if no node is running.",
		Example: "  peergrid health || peergrid doctor",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), patience)
			defer cancel()
			health, err := a.client().Operator.GetHealth(ctx, nil)
			switch {
			case errors.Is(err, context.DeadlineExceeded):
				return fmt.Errorf("the node has not answered in %s", elapsed(patience))
			case err != nil:
				return err
			case health.Ready:
				return a.report(health, "ready")
			}
			return exitError{exitFailed, a.report(health, "not ready: %s", strings.Join(health.Problems, "; "))}
		},
	}
}

func eventsCommand(a *app) *cobra.Command {
	req := new(apiv1.EventsRequest)
	cmd := &cobra.Command{
		Use:   "events",
		Short: "Show joins, leaves, failovers, offloads, jobs and revocations",
		Long: fmt.Sprintf(`Show what this node has seen since it started, up to the last %d events of each kind.
Only a super-peer sees its members join and leave, and offloads. With --json each event is one line.`, events.PerKind),
		Example: "  peergrid events -f\n  peergrid events --kind member,grid.failover --json",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			started := false
			for batch, err := range client.Stream(cmd.Context(), a.client().Operator.Events, req) {
				if err != nil && (!started || !req.Follow) {
					return err
				}
				if missed := batch.GetMissed(); missed > 0 {
					a.say("%s no longer kept", count(int64(missed), "event"))
				}
				for _, e := range batch.GetEvents() {
					if err := a.printEvent(e); err != nil {
						return err
					}
				}
				started = true
			}
			if req.Follow {
				return exitError{exitNoNode, errors.New("the node has stopped")}
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&req.Follow, "follow", "f", false, "go on as more happen")
	cmd.Flags().StringSliceVar(&req.Kinds, "kind", nil, "show only these `KINDS`: member, grid, offload, job, network, node, or one such as job.failed")
	_ = cmd.RegisterFlagCompletionFunc("kind", cobra.FixedCompletions(events.Kinds, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	return cmd
}

func (a *app) printEvent(e *apiv1.Event) error {
	if a.json {
		return newEncoder(a.stdout).Encode(fields(e))
	}
	line := fmt.Sprintf("%s  %-15s  %s", e.Time.AsTime().Local().Format(time.DateTime), e.Kind, e.Message)
	// Ids are long, so they come last.
	keys := slices.SortedFunc(maps.Keys(e.Details), func(x, y string) int { return cmp.Or(len(e.Details[x])/40-len(e.Details[y])/40, cmp.Compare(x, y)) })
	for _, key := range keys {
		value := e.Details[key]
		if strings.ContainsAny(value, ` "=`) {
			value = strconv.Quote(value)
		}
		line += " " + key + "=" + value
	}
	return a.report(e, "%s", line)
}

func drainCommand(a *app) *cobra.Command {
	var timeout job.Duration
	var noWait bool
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Hand over the grid, take no new tasks, and wait for the running ones",
		Long: `Prepare this node for maintenance. It hands its grid to the standby, takes no new tasks, and lets the running ones end.
It stays a member, and its own jobs go on elsewhere. It stays drained until 'peergrid resume', also across restarts.`,
		Example: "  peergrid drain --timeout 1h && peergrid down",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.drain(cmd.Context(), time.Duration(timeout), noWait)
		},
	}
	cmd.Flags().Var(&timeout, "timeout", "wait at most this `TIME`, and then exit with 124 (default: no limit)")
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return at once")
	return cmd
}

func (a *app) drain(ctx context.Context, timeout time.Duration, noWait bool) error {
	c, start := a.client(), time.Now()
	d, err := c.Operator.Drain(ctx, nil)
	if err != nil {
		return err
	}
	for told := false; !noWait && (d.Running > 0 || d.Members > 0 && d.Standby); {
		if timeout > 0 && time.Since(start) > timeout {
			return exitError{exitTimeout, fmt.Errorf("%s still runs %s, and goes on draining", d.Name, count(d.Running, "task"))}
		}
		if d.Running > 0 && !told {
			a.say("waiting for %s to end; Ctrl-C leaves the node draining", count(d.Running, "task"))
			told = true
		}
		time.Sleep(200 * time.Millisecond)
		if d, err = c.Operator.GetDraining(ctx, nil); err != nil {
			return err
		}
		if !d.Drained {
			return fmt.Errorf("%s was resumed meanwhile", d.Name)
		}
	}
	switch {
	case d.Members > 0 && !d.Standby:
		return fmt.Errorf("%s takes no new tasks, but still leads %s, none of which may lead; it hands over once a node joins that has no --role member", d.Name, count(d.Members, "node"))
	case d.Running > 0 || d.Members > 0:
		return a.report(d, "%s is draining, with %s to end", d.Name, count(d.Running, "task"))
	}
	return a.report(d, "%s is drained; 'peergrid resume' undoes that", d.Name)
}

func invitesCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "invites",
		Short:   "List invites, and the nodes that joined by each",
		Long:    "List the invites that this node made, and those of other admins that present members joined by. Tokens are not kept.",
		Example: "  peergrid invites\n  peergrid revoke ID   # withdraws one, and expels all who joined by it",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := a.client().Operator.Invites(cmd.Context(), nil)
			if err != nil {
				return err
			}
			return printList(a, list.Invites, []any{"ID", "STATE", "FOR", "BY", "EXPIRES", "NODES"}, func(i *apiv1.Invite) []any {
				return []any{i.Id, i.State, map[bool]string{false: "members", true: "guests"}[i.Public], i.Issuer, when(i.Expires), some(i.Nodes)}
			})
		},
	}
}
