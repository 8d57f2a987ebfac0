// Peergrid pools a group's machines into a compute grid with no server.
//
// This package is flags and printing. Except for the commands that start a node, it reaches one only through client.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/node"
)

func init() { cobra.EnableCommandSorting = false }

func main() { os.Exit(run()) }

// run is the whole program. It returns the exit status.
func run() int { return execute(context.Background(), os.Args[1:], os.Stdout, os.Stderr) }

// app is what every command shares.
type app struct {
	dir  string
	json bool
	*console
}

// Exit statuses.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitNoNode      = 3
	exitTimeout     = 124
	exitInterrupted = 130
)

// An exitError ends the program with a status. Without err, all has been said already.
type exitError struct {
	status int
	err    error
}

func (e exitError) Error() string {
	if e.err == nil {
		return fmt.Sprint("exit status ", e.status)
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

// usageError reports wrong usage or a bad file.
func usageError(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	a := &app{console: newConsole(stdout, stderr)}
	root := rootCommand(a)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	started := false
	root.PersistentPreRunE = func(*cobra.Command, []string) error {
		started = true
		if a.dir == "" {
			a.dir = client.DefaultDir()
		}
		if a.dir == "" {
			return usageError("there is no home directory to keep the node's state in; give --dir or set PEERGRID_DIR")
		}
		return nil
	}
	cmd, err := root.ExecuteContextC(ctx)
	a.endProgress()
	if err == nil {
		return 0
	}
	if !started {
		fmt.Fprintf(stderr, "peergrid: %s\nSee '%s --help'.\n", strings.TrimSpace(err.Error()), cmd.CommandPath())
		return exitUsage
	}
	status, message := a.explain(err)
	if message != "" {
		a.say("%s", message)
	}
	return status
}

// explain gives the exit status for an error, and what to tell the user.
func (a *app) explain(err error) (status int, message string) {
	if exit, ok := errors.AsType[exitError](err); ok {
		if exit.err == nil {
			return exit.status, ""
		}
		return exit.status, exit.Error()
	}
	if _, ok := errors.AsType[*node.ConfigError](err); ok {
		return exitUsage, err.Error()
	}
	call, fromCall := errors.AsType[*connect.Error](err)
	switch {
	case errors.Is(err, client.ErrNoNode):
		return exitNoNode, fmt.Sprintf("no node is running in %s; start one with 'peergrid up -d', or try a job without one: 'peergrid run --local 2 ...'", a.dir)
	case errors.Is(err, context.Canceled) && !connect.IsWireError(err):
		return exitInterrupted, "interrupted"
	case !fromCall:
		return exitFailed, err.Error()
	case !connect.IsWireError(err):
		return exitFailed, "cannot talk to the node: " + call.Message()
	case call.Code() == connect.CodeInvalidArgument:
		return exitUsage, call.Message()
	}
	return exitFailed, call.Message()
}

func rootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "peergrid",
		Short: "Pool a group's machines into a compute grid with no server",
		Example: `  peergrid run --local 4 --each-file 'docs/*.md' -- wc -w {}   # try it on this machine
  peergrid up -d && peergrid invite                            # found a network
  peergrid up -d --join TOKEN                                  # join it from another machine`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version
	}
	root.PersistentFlags().StringVar(&a.dir, "dir", "", "the node's state `DIR` (default $PEERGRID_DIR, or the user's state directory)")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			cmd.Flags().SortFlags = false
			root.AddCommand(cmd)
		}
	}
	group("Jobs:", runCommand(a), submitCommand(a), jobsCommand(a), tasksCommand(a), waitCommand(a), logsCommand(a),
		getCommand(a), whyCommand(a), cancelCommand(a), retryCommand(a), rmCommand(a), reserveCommand(a))
	group("Flows:", serviceCommand(a), dataCommand(a), schemaCommand(a))
	group("This node:", upCommand(a), downCommand(a), statusCommand(a), uiCommand(a), pauseCommand(a), resumeCommand(a), doctorCommand(a))
	group("The network:", inviteCommand(a), revokeCommand(a), adminCommand(a), nodesCommand(a), findCommand(a), ontologyCommand(a),
		gridsCommand(a), trustCommand(a), ledgerCommand(a))
	group("Operators:", operatorCommands(a)...)
	group("Experiments:", planCommand(a), testnetCommand(a), simCommand(a))
	addHelp(a, root)
	return root
}

// client reaches the node in a.dir.
func (a *app) client() *client.Client {
	c := client.New(a.dir)
	c.Notify = func(message string) { a.say("%s", message) }
	return c
}

// interruptible is for commands that have something to clean up. It gives a context that ends on Ctrl-C,
// and makes a write to a closed pipe fail instead of ending the program.
func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	// Unlike signal.Ignore, this is not inherited by the tasks of a local network.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
}

// operands checks a command's arguments against its usage line, such as "logs JOB [INDEX]".
func operands(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	switch {
	case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
		name := names[len(args)]
		if name == "JOB" {
			name = "a job: its id, its name, or last"
		}
		return fmt.Errorf("%s needs %s", cmd.Name(), name)
	case len(args) > len(names):
		return fmt.Errorf("unexpected argument %q; the usage is: peergrid %s", args[len(names)], cmd.Use)
	}
	return nil
}
