package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/node"
)

const joinVariable = "PEERGRID_JOIN"

func upCommand(a *app) *cobra.Command {
	var detach, install, uninstall bool
	var token string
	flags := newNodeFlags()
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run the node: found a network, join one, or resume",
		Long: `Run the node. The first time it founds a network, or joins one with --join. Later it resumes.

Each setting can also be given as PEERGRID_<FLAG>, or in config.yaml in the node's directory.
A flag wins over a variable, and that over the file. Flags are saved to the file for the next time.
Changes to the file that concern what the node lends take effect within seconds.`,
		Example: `  peergrid up -d
  peergrid up -d --join TOKEN --cpus 4 --label room=b12`,
		Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if token != "" {
				os.Setenv(joinVariable, token)
			} else if cmd.Flags().Changed("join") {
				return usageError("--join is empty: give it the token that 'peergrid invite' printed")
			}
			switch {
			case uninstall:
				return a.uninstall(cmd.Context())
			case install:
				return a.install(cmd.Context(), func() error {
					n, err := a.startNode(cmd.Context(), flags)
					if err != nil {
						return err
					}
					return n.Close()
				})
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
	cmd.Flags().BoolVar(&install, "install", false, "have systemd run the node, now and at each login")
	cmd.Flags().BoolVar(&uninstall, "uninstall", false, "undo --install")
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
		go trimWhileIdle(ctx)
		a.followSettings(ctx, n)
	}
	stop() // A second Ctrl-C ends the program at once.
	return errors.Join(err, n.Close())
}

const settingsEvery = 2 * time.Second

// readSettings is the configuration as the environment and the file give it.
func (a *app) readSettings() (node.Config, error) {
	flags := newNodeFlags()
	if _, err := loadSettings(flags.FlagSet, a.dir); err != nil {
		return node.Config{}, err
	}
	return flags.config()
}

// followSettings applies changes to config.yaml, until the node or ctx ends. What a flag set is in the file by now.
func (a *app) followSettings(ctx context.Context, n *node.Node) {
	path := filepath.Join(a.dir, node.ConfigFile)
	seen, _ := os.ReadFile(path) // There may be none.
	started, _ := a.readSettings()
	tick := time.NewTicker(settingsEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.Done():
			return
		case <-tick.C:
		}
		// An editor may remove or empty the file for a moment, which must not lift the volunteer's caps.
		text, _ := os.ReadFile(path)
		if len(text) == 0 || string(text) == string(seen) {
			continue
		}
		seen = text
		cfg, err := a.readSettings()
		if err == nil {
			err = n.Lend(ctx, cfg.Lending)
		}
		switch cfg.Lending = started.Lending; {
		case err != nil:
			n.SetNotes("the last change to config.yaml is not in force: " + err.Error())
		case !reflect.DeepEqual(cfg, started):
			n.SetNotes("some changes to config.yaml need 'peergrid down' and 'up'; those to what the node lends are in force")
		default:
			n.SetNotes()
		}
	}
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
	cfg.Dir, cfg.Join, cfg.SaveCaps = a.dir, os.Getenv(joinVariable), a.saveCaps
	switch options := (&slog.HandlerOptions{Level: flags.logLevel}); strings.ToLower(flags.logFormat) {
	case "text":
		cfg.Log = slog.New(slog.NewTextHandler(a.stderr, options))
	case "json":
		cfg.Log = slog.New(slog.NewJSONHandler(a.stderr, options))
	default:
		return nil, usageError("the log format %q is not text or json", flags.logFormat)
	}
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
