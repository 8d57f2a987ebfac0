package main

import (
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

var reserveFlags = [][2]string{
	{"cpus", "set `N` cores aside (default 1)"},
	{"memory", "set `SIZE` of memory aside"},
	{"disk", "set `SIZE` of disk aside"},
	{"gpus", "set `N` GPUs aside"},
	{"require", "book only a worker that satisfies `EXPR`"},
	{"rank", "ask first the workers for which `EXPR` is highest"},
}

func reserveCommand(a *app) *cobra.Command {
	var flags jobFlags
	var from string
	var length job.Duration
	cmd := &cobra.Command{
		Use:   "reserve",
		Short: "Set cores, memory and disk aside on a worker for a time",
		Long: `Book part of one worker for a time, and print the reservation's id. Jobs run inside it with --reservation ID,
ahead of all other work. While it is idle, best-effort work may use it. If its worker leaves, another is booked.`,
		Example: `  id=$(peergrid reserve --cpus 8 --memory 16G --from 18:00 --for 2h)
  peergrid submit --reservation $id --array 1-100 -- ./simulate {}
  peergrid reserve list
  peergrid reserve cancel $id`,
		Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if length == 0 {
				return usageError("say for how long, as in --for 2h; 'peergrid reserve list' shows the reservations")
			}
			limits, err := flags.limits()
			request := &apiv1.ReserveRequest{Limits: limits, Length: durationpb.New(time.Duration(length))}
			if err == nil && from != "" {
				var at time.Time
				at, err = job.ParseMoment(from, time.Now())
				request.From = timestamppb.New(at)
			}
			if err != nil {
				return exitError{exitUsage, err}
			}
			r, err := a.client().Reservations.Reserve(cmd.Context(), request)
			if err != nil {
				return err
			}
			defer a.say("%s has booked %s, from %s until %s", r.Node, count(r.Cpus, "core"), moment(r.From), moment(r.Until))
			return a.report(r, "%s", r.Id)
		},
	}
	flags.register(cmd.Flags(), reserveFlags)
	cmd.Flags().StringVar(&from, "from", "", "begin at `WHEN`: 18:00, '2030-05-01 09:00', or a delay such as 2h (default now)")
	cmd.Flags().Var(&length, "for", "last for this `TIME`")
	cmd.AddCommand(&cobra.Command{
		Use: "list", Short: "List this node's reservations", Example: "  peergrid reserve list", Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := a.client().Reservations.Reservations(cmd.Context(), nil)
			if err != nil {
				return err
			}
			header := []any{"ID", "STATE", "NODE", "CPUS", "MEMORY", "DISK", "GPUS", "FROM", "UNTIL", "NOTICE"}
			return printList(a, list.Reservations, header, func(r *apiv1.Reservation) []any {
				return []any{r.Id, r.State, r.Node, r.Cpus, size(r.Memory), size(r.Disk), r.Gpus, moment(r.From), moment(r.Until), r.Notice}
			})
		},
	}, &cobra.Command{
		Use: "cancel ID", Short: "Give a reservation up; its jobs then wait for any worker", Example: "  peergrid reserve cancel k3v9x2ab", Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			ref := &apiv1.ReservationRef{Id: args[0]}
			if _, err := a.client().Reservations.CancelReservation(cmd.Context(), ref); err != nil {
				return err
			}
			return a.report(ref, "cancelled %s", ref.Id)
		},
	})
	return cmd
}

func moment(t *timestamppb.Timestamp) string { return t.AsTime().Local().Format(time.DateTime) }
