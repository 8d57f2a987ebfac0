package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

func inviteCommand(a *app) *cobra.Command {
	expires := job.Duration(7 * 24 * time.Hour)
	var public, maySubmit bool
	cmd := &cobra.Command{
		Use:   "invite",
		Short: "Print a token with which machines can join the network",
		Long: `Print a token with which any number of machines can join the network until it expires. Keep it as you would a password.

A token made with --public can be posted anywhere. Those who join by it are guests: they lend, get only jobs
with --allow-guests, and have their results checked.`,
		Example: "  peergrid invite --expires 1d\n  peergrid up -d --join TOKEN   # on the other machine",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if expires == 0 {
				return usageError("--expires needs a time above 0, such as 2h or 30d")
			}
			if maySubmit && !public {
				return usageError("--may-submit goes with --public; members always may")
			}
			invitation, err := a.client().Node.Invite(cmd.Context(), &apiv1.InviteRequest{Expires: durationpb.New(time.Duration(expires)), Public: public, MaySubmit: maySubmit})
			if err != nil {
				return err
			}
			if err := a.report(invitation, "%s", invitation.Token); err != nil {
				return err
			}
			a.say("invite %s is valid until %s; join with 'peergrid up -d --join TOKEN'", invitation.Id, when(invitation.Expires))
			if public {
				a.say("it admits guests, who get only jobs with --allow-guests")
			}
			if invitation.Audience != "" {
				a.say("%s", invitation.Audience)
			}
			return nil
		},
	}
	cmd.Flags().Var(&expires, "expires", "how much `TIME` there is to use the token")
	cmd.Flags().BoolVar(&public, "public", false, "admit guests: strangers who lend, and cannot submit")
	cmd.Flags().BoolVar(&maySubmit, "may-submit", false, "let those guests submit jobs too")
	return cmd
}

func revokeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "revoke NODE",
		Short:   "Expel a node, or an invite and all that joined by it",
		Long:    "Expel a node, given by its name or id. Given an invite's id or token, expel every node that joined by it.",
		Example: "  peergrid revoke old-laptop",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			revoked, err := a.client().Node.Revoke(cmd.Context(), &apiv1.NodeRef{Node: args[0]})
			if err != nil {
				return err
			}
			err = a.report(revoked, "revoked %s; now out of the network: %s", revoked.Id, cmp.Or(strings.Join(revoked.Nodes, ", "), "no node that was online"))
			for _, note := range revoked.Notes {
				a.say("%s", note)
			}
			return err
		},
	}
}

func adminCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "admin NODE",
		Short:   "Let another node invite and revoke",
		Long:    "Let a node, given by its name or id, invite and revoke. Only the network's founder can do this.",
		Example: "  peergrid admin lab-server",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			node, err := a.client().Node.NameAdmin(cmd.Context(), &apiv1.NodeRef{Node: args[0]})
			if err != nil {
				return err
			}
			return a.report(node, "%s can now invite and revoke", cmp.Or(node.Name, node.Id))
		},
	}
}
