package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client"
)

// addHelp adds the commands that are about the program itself, and has the shell complete what the usage lines name.
func addHelp(a *app, root *cobra.Command) {
	for _, cmd := range root.Commands() {
		if cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil && !cmd.HasSubCommands() {
			cmd.ValidArgsFunction = a.completeOperand
		}
	}
	root.AddCommand(versionCommand(a))
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Short = "Print a script with which your shell completes commands, jobs and nodes"
		examples := map[string]string{
			"bash":       "  source <(peergrid completion bash)",
			"zsh":        "  source <(peergrid completion zsh)",
			"fish":       "  peergrid completion fish | source",
			"powershell": "  peergrid completion powershell | Out-String | Invoke-Expression",
		}
		completion.Example = examples["bash"] + "   # in ~/.bashrc"
		for _, shell := range completion.Commands() {
			shell.Example = examples[shell.Name()]
		}
	}
}

// showHelp runs a command that only groups others. Without it, an unknown one among them would be no error.
func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

func versionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Show this program's version",
		Long:              "Show this program's version. That of a running node is in 'peergrid status'.",
		Example:           "  peergrid version --json",
		Args:              operands,
		ValidArgsFunction: cobra.NoFileCompletions,
		// It needs no directory.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE: func(cmd *cobra.Command, _ []string) error {
			version, commit := cmp.Or(cmd.Root().Version, "(devel)"), ""
			if info, ok := debug.ReadBuildInfo(); ok {
				for _, setting := range info.Settings {
					if setting.Key == "vcs.revision" {
						commit = setting.Value
					}
				}
			}
			if a.json {
				return newEncoder(a.stdout).Encode(object{{"version", version}, {"commit", commit}, {"go", runtime.Version()}, {"os", runtime.GOOS}, {"arch", runtime.GOARCH}})
			}
			return a.report(nil, "peergrid %s, built with %s for %s/%s", version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}

// completeOperand offers jobs for a JOB and nodes for a NODE, and leaves the rest to the shell.
func (a *app) completeOperand(cmd *cobra.Command, args []string, typed string) (offers []cobra.Completion, _ cobra.ShellCompDirective) {
	names := strings.Fields(cmd.Use)[1:]
	if len(names) == 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	c, seen := client.New(cmp.Or(a.dir, client.DefaultDir())), map[string]bool{}
	offer := func(word, about string) {
		// Names are other people's text, and not every shell quotes what it completes.
		if wordLike(word) && strings.HasPrefix(word, typed) && !seen[word] {
			offers, seen[word] = append(offers, cobra.CompletionWithDesc(word, about)), true
		}
	}
	operand := names[min(len(args), len(names)-1)]
	if len(args) >= len(names) && !strings.Contains(operand, "...") {
		return nil, cobra.ShellCompDirectiveDefault
	}
	// Without a node there is nothing to offer.
	switch strings.Trim(operand, "[].") {
	case "JOB":
		list, _ := c.Jobs.Jobs(ctx, nil)
		for _, j := range slices.Backward(list.GetJobs()) {
			about := fmt.Sprintf("%s, %s", j.State, count(j.Tasks, "task"))
			offer("last", about)
			offer(j.Name, about)
			offer(j.Id, about)
		}
	case "NODE":
		found, _ := c.Node.Find(ctx, nil)
		for _, n := range found.GetNodes() {
			offer(n.Name, n.Role)
		}
	default:
		return nil, cobra.ShellCompDirectiveDefault
	}
	return offers, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

func wordLike(text string) bool {
	return text != "" && text[0] != '-' && !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.+", r)
	})
}
