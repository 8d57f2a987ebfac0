package main

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// These tests read the manual. docs/development.md says how its blocks are marked.

const projectRoot = "../.."

var rewrite = flag.Bool("rewrite", false, "write docs/reference/commands.md anew")

// A manualPage is a Markdown file, split into its blocks and the rest.
type manualPage struct {
	name, prose string
	blocks      []manualBlock
}

// A manualBlock is fenced, or is a comment of the form <!-- sh: CODE -->. Its note is what follows the language.
type manualBlock struct {
	line                 int
	language, note, text string
}

var (
	blockPattern   = regexp.MustCompile("(?ms)^```(\\w*) ?([^\n]*)\n(.*?)^```$|^<!-- sh: ([^\n]*) -->$")
	spanPattern    = regexp.MustCompile("`([^`\n]+)`")
	linkPattern    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	headingPattern = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnchors   = regexp.MustCompile(`[^\pL\pN _-]`)
)

func readManual(t *testing.T) (pages []manualPage) {
	t.Helper()
	project := os.DirFS(projectRoot)
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		names, err := fs.Glob(project, pattern)
		if err != nil || len(names) == 0 {
			t.Fatal("no pages match", pattern, err)
		}
		for _, name := range names {
			data, err := fs.ReadFile(project, name)
			if err != nil {
				t.Fatal(err)
			}
			text := string(data)
			page := manualPage{name: name, prose: blockPattern.ReplaceAllString(text, "")}
			for _, at := range blockPattern.FindAllStringSubmatchIndex(text, -1) {
				part := func(n int) string { return text[max(at[2*n], 0):max(at[2*n+1], 0)] }
				block := manualBlock{strings.Count(text[:at[0]], "\n") + 1, part(1), part(2), part(3)}
				if hidden := part(4); hidden != "" {
					block.language, block.text = "sh", hidden+"\n"
				}
				if name == "docs/performance.md" && block.runs() {
					block.note = "not run: benchmarks"
				}
				page.blocks = append(page.blocks, block)
			}
			pages = append(pages, page)
		}
	}
	return pages
}

func (b manualBlock) runs() bool { return b.language == "sh" && b.note == "" }

func TestManualLinks(t *testing.T) {
	pages, anchors, linked := readManual(t), map[string]bool{}, map[string]bool{"README.md": true}
	for _, page := range pages {
		for _, heading := range headingPattern.FindAllStringSubmatch(page.prose, -1) {
			anchors[page.name+"#"+strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")] = true
		}
	}
	for _, page := range pages {
		for _, link := range linkPattern.FindAllStringSubmatch(spanPattern.ReplaceAllString(page.prose, ""), -1) {
			if strings.HasPrefix(link[1], "https://") {
				continue
			}
			file, anchor, _ := strings.Cut(link[1], "#")
			target := page.name
			if file != "" {
				target = path.Join(path.Dir(page.name), file)
				linked[target] = true
			}
			if _, err := os.Stat(filepath.Join(projectRoot, target)); err != nil || anchor != "" && !anchors[target+"#"+anchor] {
				t.Errorf("%s: the link to %s leads nowhere", page.name, link[1])
			}
		}
	}
	for _, page := range pages {
		if strings.HasPrefix(page.name, "docs/") && !linked[page.name] {
			t.Errorf("no page links to %s", page.name)
		}
	}
}

func commandTree() *cobra.Command {
	return rootCommand(&app{console: newConsole(io.Discard, io.Discard)})
}

func visitCommands(cmd *cobra.Command, visit func(*cobra.Command)) {
	if cmd.Hidden {
		return
	}
	cmd.InitDefaultHelpFlag()
	visit(cmd)
	for _, sub := range cmd.Commands() {
		visitCommands(sub, visit)
	}
}

// shellCalls gives the words of each command in a script. What only a shell could expand is left empty.
func shellCalls(script string) (calls [][]string, err error) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return nil, err
	}
	syntax.Walk(file, func(n syntax.Node) bool {
		if call, ok := n.(*syntax.CallExpr); ok && len(call.Args) > 0 {
			var words []string
			for _, word := range call.Args {
				text, _ := expand.Literal(nil, word)
				words = append(words, text)
			}
			calls = append(calls, words)
		}
		return true
	})
	return calls, nil
}

// checkCall holds a command to the real flags and operands. One that will be run may not reach beyond loopback.
func checkCall(words []string, runs bool) error {
	if words[0] == "go" && words[1] != "build" {
		for _, word := range words {
			if dir, local := strings.CutPrefix(strings.TrimSuffix(word, "..."), "./"); local {
				if _, err := os.Stat(filepath.Join(projectRoot, dir)); err != nil {
					return err
				}
			}
		}
	}
	if words[0] != "peergrid" {
		return nil
	}
	cmd, rest, err := commandTree().Find(words[1:])
	if err == nil {
		err = cmd.ParseFlags(rest)
	}
	if err != nil {
		return err
	}
	for _, name := range []string{"listen", "announce", "metrics", "mdns", "port-map", "install", "uninstall", "compose"} {
		if runs && cmd.Flags().Changed(name) {
			return fmt.Errorf("a block with --%s must be marked as not run", name)
		}
	}
	return cmd.ValidateArgs(cmd.Flags().Args())
}

func TestManualBlocks(t *testing.T) {
	unindented := func(text string) string { return strings.ReplaceAll(text, "\t", "") }
	for _, page := range readManual(t) {
		for _, block := range page.blocks {
			fault := func(what ...any) { t.Errorf("%s:%d: %s", page.name, block.line, fmt.Sprintln(what...)) }
			switch block.language {
			case "sh":
				if !block.runs() && !strings.HasPrefix(block.note, "not run: ") {
					fault("unknown mark:", block.note)
				}
				calls, err := shellCalls(block.text)
				if err != nil {
					fault(err)
				}
				for _, words := range calls {
					if err := checkCall(words, block.runs()); err != nil {
						fault(words, err)
					}
				}
			case "go":
				source, err := os.ReadFile(filepath.Join(projectRoot, block.note))
				if err != nil || !strings.Contains(unindented(string(source)), unindented(block.text)) {
					fault("the block is no part of the file that it names:", block.note)
				}
			case "yaml", "text":
			default:
				fault("a block's language is sh, go, yaml or text")
			}
		}
	}
}

// Prose often gives only part of a command, so just the names in it are checked.
func TestManualNamesRealCommandsAndFlags(t *testing.T) {
	root, everyFlag := commandTree(), pflag.NewFlagSet("", pflag.ContinueOnError)
	visitCommands(root, func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if everyFlag.Lookup(f.Name) == nil {
				everyFlag.Bool(f.Name, false, "")
			}
		})
	})
	flagPattern := regexp.MustCompile(`(?:^|[ \[])--([a-z][a-z-]*)`)
	for _, page := range readManual(t) {
		for _, span := range spanPattern.FindAllStringSubmatch(page.prose, -1) {
			text, _, _ := strings.Cut(span[1], " -- ")
			text, whole := strings.CutPrefix(text, "peergrid ")
			cmd, _, err := root.Find(strings.Fields(text))
			known := everyFlag
			switch {
			case whole && err != nil:
				t.Errorf("%s: `%s`: %v", page.name, span[1], err)
			case strings.HasPrefix(text, "--") && !strings.HasPrefix(text, "--config="): // The latter is a task's own.
			case err != nil || cmd == root:
				continue
			case whole:
				known = cmd.Flags()
				known.AddFlagSet(cmd.InheritedFlags())
			}
			for _, name := range flagPattern.FindAllStringSubmatch(text, -1) {
				if known.Lookup(name[1]) == nil {
					t.Errorf("%s: `%s`: there is no such flag as --%s", page.name, span[1], name[1])
				}
			}
		}
	}
}

func TestCommandReference(t *testing.T) {
	root, page := commandTree(), new(bytes.Buffer)
	fmt.Fprintf(page, "# Commands\n\nThis is the program's help. Every command also takes:\n\n```text\n%s```\n", root.PersistentFlags().FlagUsages())
	groups := append(root.Groups(), &cobra.Group{Title: "The program itself"})
	page.WriteString("\n| For | Commands |\n|---|---|\n")
	for _, group := range groups {
		var links []string
		for _, cmd := range root.Commands() {
			if cmd.GroupID == group.ID && !cmd.Hidden {
				links = append(links, fmt.Sprintf("[%s](#%[1]s)", cmd.Name()))
			}
		}
		fmt.Fprintf(page, "| %s | %s |\n", strings.TrimSuffix(group.Title, ":"), strings.Join(links, ", "))
	}
	described := map[string]string{} // A flag's help, and the first command that has it.
	visitCommands(root, func(cmd *cobra.Command) {
		if cmd == root || cmd.Parent().Name() == "completion" {
			return
		}
		name := strings.TrimPrefix(cmd.CommandPath(), "peergrid ")
		about := cmd.Long
		if about == "" || name == "completion" {
			about = cmd.Short
		}
		fmt.Fprintf(page, "\n#%s %s\n\n```text\n%s\n\n%s\n\n%s\n", strings.Repeat("#", len(strings.Fields(name))), name, cmd.UseLine(), about, cmd.Example)
		// Most of submit's flags, and retry's, are run's.
		own, shared := pflag.NewFlagSet("", pflag.ContinueOnError), []string(nil)
		own.SortFlags = false
		cmd.NonInheritedFlags().VisitAll(func(f *pflag.Flag) {
			switch key := f.Name + f.Usage; {
			case f.Name == "help" || f.Hidden:
			case described[key] == "run":
				shared = append(shared, "--"+f.Name)
			default:
				own.AddFlag(f)
				described[key] = name
			}
		})
		if own.HasFlags() {
			fmt.Fprintf(page, "\n%s", own.FlagUsages())
		}
		if len(shared) > 0 {
			page.WriteString("\nAs for run:\n")
		}
		for row := range slices.Chunk(shared, 10) {
			fmt.Fprintf(page, "  %s\n", strings.Join(row, " "))
		}
		page.WriteString("```\n")
	})
	file := filepath.Join(projectRoot, "docs/reference/commands.md")
	if *rewrite {
		if err := os.WriteFile(file, page.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if kept, err := os.ReadFile(file); err != nil || !bytes.Equal(kept, page.Bytes()) {
		t.Errorf("the command reference is out of date (%v); run: go test ./cmd/peergrid -run CommandReference -rewrite", err)
	}
}
