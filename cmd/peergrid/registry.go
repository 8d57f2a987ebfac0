package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job/flow"
)

func serviceCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "service",
		Short:   "Publish and find the services that flows use",
		Example: "  peergrid service list\n  peergrid service show regrid",
		Long:    "Publish and find the services that flows use. SERVICE is [PROVIDER/]NAME[@VERSION]; without a version it is the newest.",
		Args:    operands,
		RunE:    showHelp,
	}
	var onlyHere bool
	publish := &cobra.Command{
		Use:     "publish FILE",
		Short:   "Check a service file, and publish it with the files that it needs",
		Example: "  peergrid service publish krige.yaml\n  peergrid service publish --only-here licensed.yaml",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := a.client().PrepareService(cmd.Context(), args[0], checkExpressions)
			if err != nil {
				return withStatus(err)
			}
			p.Entry.OnlyThere = onlyHere
			return a.publish(cmd.Context(), p)
		},
	}
	publish.Flags().BoolVar(&onlyHere, "only-here", false, "the service runs on this node alone, as a licensed tool must")
	cmd.AddCommand(publish, listEntriesCommand(a, flow.ServiceKind), &cobra.Command{
		Use:     "show SERVICE",
		Short:   "Show a service's parameters, ports and recipes",
		Example: "  peergrid service show regrid",
		Args:    operands,
		RunE:    func(cmd *cobra.Command, args []string) error { return a.showService(cmd.Context(), args[0]) },
	}, withdrawCommand(a, flow.ServiceKind))
	return cmd
}

func dataCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "data",
		Short:   "Publish and fetch the data that flows use",
		Example: "  peergrid data list\n  peergrid data get coastlines",
		Long:    "Publish and fetch the data that flows use. DATA is [PROVIDER/]NAME[@VERSION]; without a version it is the newest.",
		Args:    operands,
		RunE:    showHelp,
	}
	entry := new(apiv1.Entry)
	publish := &cobra.Command{
		Use:     "publish NAME[@VERSION] PATH...",
		Short:   "Publish files and directories, which every member can then read",
		Example: "  peergrid data publish coast@2 coast.csv --type csv --description 'Coastline, 1:10m'",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 {
				return errors.New("publish needs a name, and then the files")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			name, version, _ := strings.Cut(args[0], "@")
			entry.Name, entry.Version = name, cmp.Or(version, "1")
			p, err := a.client().PrepareData(entry, args[1:])
			if err != nil {
				return exitError{exitUsage, err}
			}
			return a.publish(cmd.Context(), p)
		},
	}
	publish.Flags().StringVar(&entry.Type, "type", "", "the `TYPE` that ports are checked against, such as csv")
	publish.Flags().StringVar(&entry.Description, "description", "", "a `TEXT` that says what it is")
	var dir string
	var force bool
	get := &cobra.Command{
		Use:     "get DATA",
		Short:   "Fetch published files",
		Example: "  peergrid data get coastlines",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := interruptible(cmd.Context())
			defer stop()
			e, files, err := a.client().Download(ctx, &apiv1.EntryRef{Kind: flow.DataKind, Ref: args[0]}, dir, force)
			switch {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(e, member{"files", append([]string{}, files...)})
			}
			return a.report(e, "fetched %s: %s", entryName(e), some(files))
		},
	}
	get.Flags().StringVar(&dir, "out-dir", ".", "put the files in `DIR`")
	get.Flags().BoolVar(&force, "force", false, "overwrite files that differ")
	cmd.AddCommand(publish, listEntriesCommand(a, flow.DataKind), get, withdrawCommand(a, flow.DataKind))
	return cmd
}

func entryName(e *apiv1.Entry) string { return e.ProviderName + "/" + e.Name + "@" + e.Version }

func (a *app) publish(ctx context.Context, p *client.Publication) error {
	e, err := a.client().Publish(ctx, p)
	if err != nil {
		return err
	}
	a.say("every member of the network can now read %s", some(p.Files))
	if e.Copies < 2 {
		a.say("no other node has taken a copy, so it is to be had only while this one is on; it is offered to others as they join")
	}
	return a.report(e, "published %s, kept on %s", entryName(e), count(e.Copies, "node"))
}

func listEntriesCommand(a *app, kind string) *cobra.Command {
	return &cobra.Command{
		Use:     "list [NAME]",
		Short:   "List what the network's nodes have published",
		Example: "  peergrid " + kind + " list",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			list, err := a.client().Registry().Entries(cmd.Context(), &apiv1.EntryRef{Kind: kind, Ref: strings.Join(args, "")})
			if err != nil {
				return err
			}
			header := []any{"NAME", "VERSION", "PROVIDER", "TYPE", "SIZE", "COPIES", "PUBLISHED", "DESCRIPTION"}
			if kind == flow.ServiceKind {
				header[3] = "RUNS ON"
			}
			return printList(a, list.Entries, header, func(e *apiv1.Entry) []any {
				summary, _, _ := strings.Cut(e.Description, "\n")
				row := []any{e.Name, e.Version, e.ProviderName, e.Type, size(e.Size), e.Copies, when(e.Published), summary}
				if kind == flow.ServiceKind {
					row[3] = runsOn(e)
				}
				return row
			})
		},
	}
}

func runsOn(e *apiv1.Entry) string {
	if e.OnlyThere {
		return e.ProviderName + " only"
	}
	return "any node"
}

func withdrawCommand(a *app, kind string) *cobra.Command {
	return &cobra.Command{
		Use:     "withdraw NAME@VERSION",
		Short:   "Take back what this node published; the version cannot be used again",
		Example: "  peergrid " + kind + " withdraw coastlines@1.0",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			e, err := a.client().Registry().Withdraw(cmd.Context(), &apiv1.EntryRef{Kind: kind, Ref: args[0]})
			if err != nil {
				return err
			}
			return a.report(e, "withdrew %s", entryName(e))
		},
	}
}

func (a *app) showService(ctx context.Context, ref string) error {
	e, err := a.client().Registry().Resolve(ctx, &apiv1.EntryRef{Kind: flow.ServiceKind, Ref: ref})
	if err != nil {
		return err
	}
	s, err := flow.DescribeService(e.File, e.Definition)
	switch {
	case err != nil:
		return err
	case a.json:
		return a.printJSON(e, member{"params", s.Params}, member{"inputs", s.Inputs}, member{"outputs", s.Outputs}, member{"recipes", s.Recipes})
	}
	heading := fmt.Sprintf("%s\n%s\npublished %s by %s, kept on %s, runs on %s\n",
		entryName(e), e.Description, when(e.Published), e.Provider, count(e.Copies, "node"), runsOn(e))
	for line := range strings.SplitSeq(heading, "\n") {
		fmt.Fprintln(a.stdout, printable(line))
	}
	out := newTable(a.stdout)
	for _, p := range s.Params {
		about := "must be given"
		if p.Default != nil {
			about = "default " + *p.Default
		}
		if len(p.Choices) > 0 {
			about += "; one of " + strings.Join(p.Choices, ", ")
		}
		out.row("parameter", p.Name, p.Type, strings.TrimSpace(p.Description+" ("+about+")"))
	}
	for _, p := range s.Inputs {
		out.row("input", p.Name, p.Type, p.Description)
	}
	for _, p := range s.Outputs {
		out.row("output", p.Name, p.Type, p.Description)
	}
	for _, r := range s.Recipes {
		out.row("recipe", r.Name, "", r.Runs)
	}
	return out.end()
}

func schemaCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of flow and service files, for editors",
		Example: "  peergrid schema > flow.schema.json",
		Args:    operands,
		RunE: func(*cobra.Command, []string) error {
			_, err := a.stdout.Write(flow.Schema())
			return err
		},
	}
}
