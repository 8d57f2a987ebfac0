package main

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

func credits(n float64) string { return strconv.FormatFloat(n, 'f', 6, 64) }

func ledgerCommand(a *app) *cobra.Command {
	var by string
	var asCSV bool
	cmd := &cobra.Command{
		Use:   "ledger",
		Short: "List the credits that this node has spent and earned",
		Long: `List the credits that this node has spent and earned, for each job and peer. A credit is not money: by default it is
what an idle worker asks for an hour of a core. SETTLED says that both sides have signed the figures.`,
		Example: "  peergrid ledger --by peer\n  peergrid ledger --csv > ledger.csv",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !slices.Contains([]string{"", "job", "peer"}, by) {
				return usageError("--by takes job or peer, not %q", by)
			}
			list, err := a.client().Ledger.Ledger(cmd.Context(), nil)
			if err != nil {
				return err
			}
			entries := sumEntries(list.Entries, by)
			if asCSV {
				return a.writeLedger(entries)
			}
			header := []any{"SIDE", "JOB", "NAME", "PEER", "TASKS", "CORE TIME", "CREDITS", "PRICE", "QOS", "BREACHES", "SETTLED"}
			return printList(a, entries, header, func(e *apiv1.LedgerEntry) []any {
				var price, qos string
				if n := len(e.Contracts); n > 0 {
					price, qos = fmt.Sprintf("%.4g", e.Contracts[n-1].Price), e.Contracts[n-1].Qos
				}
				return []any{e.Side, e.Job, e.JobName, cmp.Or(e.PeerName, e.Peer), e.Tasks, lasting(e.CoreSeconds), credits(e.Credits), price, qos, e.Breaches, yesNo(e.Settled)}
			})
		},
	}
	cmd.Flags().StringVar(&by, "by", "", "add the entries up by `WHAT`: job or peer")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	return cmd
}

func lasting(seconds float64) string {
	unit := time.Second
	if seconds < 10 {
		unit = time.Millisecond
	}
	return job.Duration(time.Duration(min(seconds, 9e9) * float64(time.Second)).Round(unit)).String()
}

func yesNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

// sumEntries adds up each side's entries of one job, or of one peer.
func sumEntries(entries []*apiv1.LedgerEntry, by string) (sums []*apiv1.LedgerEntry) {
	if by == "" {
		return entries
	}
	at := map[[3]string]*apiv1.LedgerEntry{}
	for _, e := range entries {
		sum := &apiv1.LedgerEntry{Side: e.Side, Peer: e.Peer, PeerName: e.PeerName, Opened: e.Opened, Settled: true}
		if by == "job" {
			// A job that was earned by has one owner, which is part of its name.
			if sum.Job, sum.JobName = e.Job, e.JobName; e.Side == "spent" {
				sum.Peer, sum.PeerName = "", ""
			}
		}
		key := [3]string{sum.Side, sum.Job, sum.Peer}
		if at[key] == nil {
			at[key], sums = sum, append(sums, sum)
		}
		sum = at[key]
		sum.Tasks, sum.CoreSeconds, sum.Credits = sum.Tasks+e.Tasks, sum.CoreSeconds+e.CoreSeconds, sum.Credits+e.Credits
		sum.Breaches, sum.Settled = sum.Breaches+e.Breaches, sum.Settled && e.Settled
	}
	return sums
}

func (a *app) writeLedger(entries []*apiv1.LedgerEntry) error {
	text := func(name string) string { return job.Cell(printable(name)) }
	rows := [][]string{{"side", "opened", "job", "job_name", "peer", "peer_name", "tasks", "core_seconds", "credits", "breaches", "settled"}}
	for _, e := range entries {
		rows = append(rows, []string{
			e.Side, e.Opened.AsTime().Format(time.RFC3339), text(e.Job), text(e.JobName), e.Peer, text(e.PeerName), fmt.Sprint(e.Tasks),
			strconv.FormatFloat(e.CoreSeconds, 'f', 3, 64), strconv.FormatFloat(e.Credits, 'f', 9, 64), fmt.Sprint(e.Breaches), fmt.Sprint(e.Settled),
		})
	}
	return csv.NewWriter(a.stdout).WriteAll(rows)
}
