package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/node"
)

func ontologyCommand(a *app) *cobra.Command {
	var remove bool
	cmd := &cobra.Command{
		Use:   "ontology [FILE]",
		Short: "Print the classes and rules that expressions can use, or add a network's own",
		Long: `Print the ontology: classes, rules, words and schemas, first those that are shipped and then the network's own.

Given a file of the same form, check it and install it as the network's own. Only the nodes that ask need it,
since it travels with each search and job that uses it.`,
		Example: "  peergrid ontology\n  peergrid ontology lab.yaml",
		Args:    operands,
		RunE: func(_ *cobra.Command, args []string) error {
			installed := filepath.Join(a.dir, ontology.File)
			switch {
			case remove && len(args) > 0:
				return usageError("--remove takes no file")
			case remove:
				if err := os.Remove(installed); !errors.Is(err, fs.ErrNotExist) {
					return err
				}
				return nil
			case len(args) > 0:
				return a.installOntology(args[0], installed)
			}
			o, err := ontology.Installed(a.dir)
			if err != nil {
				return exitError{exitUsage, err}
			}
			if a.json {
				return newEncoder(a.stdout).Encode(object{{"shipped", ontology.Text}, {"own", o.Extension}})
			}
			if _, err = fmt.Fprint(a.stdout, ontology.Text); err == nil && o.Extension != "" {
				_, err = fmt.Fprintf(a.stdout, "--- # %s\n%s", installed, o.Extension)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&remove, "remove", false, "go back to the shipped ontology")
	return cmd
}

func (a *app) installOntology(from, to string) error {
	o, err := ontology.Load(from)
	if err != nil {
		return exitError{exitUsage, err}
	}
	if err := discovery.CheckRules(o); err != nil {
		return usageError("%s: %w", from, err)
	}
	if err := node.PrepareDir(a.dir); err != nil {
		return err
	}
	if err := os.WriteFile(to, []byte(o.Extension), 0o600); err != nil {
		return err
	}
	a.say("installed as %s; searches and new jobs from this node now use it", to)
	return nil
}
