package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

func statusCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show this node's place in the network and what it lends",
		Example: "  peergrid status\n  peergrid status --json",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := a.client().Node.Status(cmd.Context(), nil)
			if err != nil {
				return err
			}
			return a.printStatus(s)
		},
	}
}

func (a *app) printStatus(s *apiv1.NodeStatus) error {
	if a.json {
		return a.printJSON(s)
	}
	t := newTable(a.stdout)
	rows := func(label string, values ...string) {
		for _, value := range values {
			if value != "" {
				t.row(label, value)
				label = " "
			}
		}
	}
	role, lends := s.Role, "nothing"
	if s.Admin {
		role += ", admin"
	}
	if s.Cpus > 0 {
		lends = fmt.Sprintf("%s, %s of memory, %s of disk", count(s.Cpus, "core"), job.Size(s.Memory), job.Size(s.Disk))
	}
	if s.Gpus > 0 {
		lends += ", " + count(s.Gpus, "GPU")
	}
	running := []string{"nothing: " + s.Idle}
	if len(s.Work) > 0 {
		running = nil
	}
	for _, w := range s.Work {
		line := fmt.Sprintf("%s of job %s, for %s", count(w.Tasks, "task"), w.Job, w.OwnerName)
		if w.Frozen {
			line += " (frozen)"
		}
		running = append(running, line)
	}
	relayed := 0
	for _, c := range s.Connections {
		if c.Relayed {
			relayed++
		}
	}
	rows("name", s.Name)
	rows("id", s.Id)
	rows("state", s.State)
	rows("role", role)
	rows("site", s.Site)
	rows("super-peer", s.SuperPeer)
	rows("standby", s.Standby)
	rows("lends", lends)
	rows("running", running...)
	if s.GivenTasks > 0 {
		rows("given", fmt.Sprintf("%s, %s of processor time", count(s.GivenTasks, "task"), seconds(s.GivenCpuSeconds)))
	}
	rows("sandbox", s.Sandbox)
	rows("runtimes", strings.Join(s.Runtimes, ", "))
	rows("shares", strings.Join(s.Shares, ", "))
	rows("reach", s.Reach)
	rows("addresses", s.Addresses...)
	rows("metrics", s.Metrics)
	rows("connections", fmt.Sprintf("%d direct, %d relayed", len(s.Connections)-relayed, relayed))
	rows("version", s.Version)
	rows("notes", s.Notes...)
	return t.end()
}

func pauseCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "pause",
		Short:   "Stop lending, and free the processor at once",
		Long:    "Stop lending until 'peergrid resume', also across restarts. Running tasks are frozen, and move to other nodes if the pause lasts.",
		Example: "  peergrid pause\n  peergrid resume",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := a.client().Node.Pause(cmd.Context(), nil)
			if err != nil {
				return err
			}
			return a.report(s, "%s is paused, with %s frozen", s.Name, count(s.Running, "task"))
		},
	}
}

func resumeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "resume",
		Short:   "Lend again after a pause or a drain",
		Example: "  peergrid resume",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := a.client().Node.Resume(cmd.Context(), nil)
			if err != nil {
				return err
			}
			return a.report(s, "%s is no longer paused or drained", s.Name)
		},
	}
}

const downPatience = 2 * time.Minute

func downCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "down",
		Short:   "Stop this node",
		Long:    "Hand over this node's duties and stop it. Its jobs stay on disk, and go on at the next 'peergrid up'.",
		Example: "  peergrid down\n  peergrid drain && peergrid down   # lets running tasks end first",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), downPatience)
			defer cancel()
			c := a.client()
			s, err := c.Node.Status(ctx, nil)
			if err != nil {
				return err
			}
			if err := c.Down(ctx); errors.Is(err, context.DeadlineExceeded) {
				return fmt.Errorf("the node has not stopped after %s; its process id is %d", elapsed(downPatience), s.Pid)
			} else if err != nil {
				return err
			}
			if a.json {
				return newEncoder(a.stdout).Encode(object{{"id", s.Id}, {"name", s.Name}, {"state", "down"}})
			}
			return a.report(s, "%s is down", s.Name)
		},
	}
}

func doctorCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "doctor",
		Short:   "Check this node, and say how to fix what is wrong",
		Long:    "Check this node, and say how to fix what is wrong. The exit status is 1 if a check failed.",
		Example: "  peergrid doctor",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := a.client().Node.Doctor(cmd.Context(), nil)
			if err != nil {
				return err
			}
			if a.json {
				err = printJSONList(a, list.Checks)
			} else {
				t := newTable(a.stdout)
				for _, check := range list.Checks {
					t.row(check.State, check.Name, check.Detail)
					if check.Remedy != "" {
						t.row(" ", " ", "fix: "+check.Remedy)
					}
				}
				err = t.end()
			}
			if err == nil && slices.ContainsFunc(list.Checks, func(c *apiv1.Check) bool { return c.State == "failed" }) {
				return exitError{status: exitFailed}
			}
			return err
		},
	}
}
