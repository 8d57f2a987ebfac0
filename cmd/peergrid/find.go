package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/job"
)

// A finder is the find command's request.
type finder struct {
	*app
	request                   apiv1.FindRequest
	words, ads, file, ownFile string
	watch                     bool
	// draft takes the flags of a gang.
	draft    job.Draft
	ontology *ontology.Ontology
	// more goes into the JSON.
	more []member
}

// found is an answer, from the network or from a file.
type found struct {
	*apiv1.Found
	nodes []shownNode
	sets  []shownSet
}

type shownSet struct {
	Rank    float64     `json:"rank"`
	Members []shownSeat `json:"members"`
}

type shownSeat struct {
	Part string    `json:"part"`
	Node shownNode `json:"node"`
}

func findCommand(a *app) *cobra.Command {
	f := &finder{app: a}
	cmd := &cobra.Command{
		Use:   "find [EXPR]",
		Short: "Search the network for nodes, or sets of nodes, that satisfy an expression",
		Long: `Search the whole network for nodes that satisfy an expression, best rank first.

Expressions are CEL over ` + attributeList() + `, with KiB to TiB as constants.

A node that lacks an attribute fails a clause on it. os, arch, gpu and machine can be asked for a class, as in
os.isA("unix"), and suits("mpi") stands for a rule; 'peergrid ontology' lists both.
The same expressions steer a job, as --require and --rank.`,
		Example: `  peergrid find 'cpus >= 8 && memory >= 1.5*GiB && labels.room == "b12"'
  peergrid find 'os.isA("unix") && "python3" in software' --rank speed --limit 3
  peergrid find --words '8 cores, 16 GB, linux, nvidia'
  peergrid find --together 'sum(memory) >= 512*GiB && count() <= 6 && latency() <= 5*ms'
  peergrid find --part 'gpu:2:gpus >= 1' --part 'big:1:memory >= 256*GiB' --together 'same(site)'
  condor_status -json | peergrid find --ads - 'arch.isA("avx2")'`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 {
				return fmt.Errorf("put the expression, or the words, in quotes: '%s'", strings.Join(args, " "))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			f.request.Require = strings.Join(args, "")
			if err := f.prepare(cmd.Flags().Changed("words")); err != nil {
				return exitError{exitUsage, err}
			}
			return f.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	gangFlag := func(name, usage string) {
		flags.Func(name, usage, func(text string) error { return f.draft.Set(name, text) })
	}
	flags.StringVar(&f.request.Rank, "rank", "", "list first the nodes for which `EXPR` is highest")
	flags.Int32Var(&f.request.Limit, "limit", 0, "list at most `N` nodes (default all), or N sets with no node in common (default 1)")
	flags.StringVar(&f.words, "words", "", "ask in plain `WORDS`, and print the expression that they come to")
	flags.BoolVar(&f.request.Why, "why", false, "say how many nodes pass each clause, and which nearly match (default: if none matches)")
	flags.BoolVar(&f.watch, "watch", false, "go on, and print each node that joins the answer, changes or leaves it")
	flags.StringVar(&f.ads, "ads", "", "search a `FILE` of ads instead: JSON from 'peergrid nodes' or condor_status, or - for standard input")
	gangFlag("nodes", "find `N` nodes at once")
	gangFlag("part", "find a gang with the `PART` NAME:NODES[:REQUIRE], or '{name: a, count: 8, cpus: 2}'; repeatable")
	gangFlag("together", "a `CONSTRAINT` on a gang or set, such as same(site) or sum(cpus) >= 64; repeatable")
	flags.StringVar(&f.file, "file", "", "take require, rank, nodes, parts and together from a job `FILE`")
	flags.StringVar(&f.ownFile, "ontology", "", "extend the ontology by `FILE` (default: the one that 'peergrid ontology' has installed)")
	return cmd
}

func attributeList() string {
	var text strings.Builder
	for i, name := range slices.Sorted(maps.Keys(discovery.Language.Kinds)) {
		if i%11 == 9 {
			text.WriteString(",\n")
		} else if i > 0 {
			text.WriteString(", ")
		}
		text.WriteString(name)
	}
	return text.String()
}

// prepare works the flags into the request.
func (f *finder) prepare(hasWords bool) (err error) {
	if f.ownFile != "" {
		f.ontology, err = ontology.Load(f.ownFile)
	} else {
		f.ontology, err = ontology.Installed(f.dir)
	}
	if err != nil {
		return err
	}
	r := &f.request
	r.Ontology = f.ontology.Extension
	if f.file != "" {
		draft, err := job.Load(f.file)
		if err != nil && !errors.Is(err, job.ErrNoCommand) {
			return err
		}
		r.Require, r.Rank = discovery.And(draft.Require, r.Require), cmp.Or(r.Rank, draft.Rank)
		switch {
		case draft.Gang == nil:
			r.Require = discovery.And(discovery.Minimums(draft.Limits), r.Require)
		case f.draft.Gang != nil:
			return fmt.Errorf("%s describes a gang, and so do the flags; use one or the other", f.file)
		default:
			f.draft.Gang = &job.Gang{Together: draft.Gang.Together}
			for _, p := range draft.Gang.AllParts() {
				p.CPUs, p.Memory, p.Disk, p.GPUs = cmp.Or(p.CPUs, draft.CPUs), cmp.Or(p.Memory, draft.Memory), cmp.Or(p.Disk, draft.Disk), cmp.Or(p.GPUs, draft.GPUs)
				f.draft.Gang.Parts = append(f.draft.Gang.Parts, p)
			}
		}
	}
	if hasWords {
		expression, unknown := discovery.Understand(f.words, f.ontology)
		if len(unknown) > 0 {
			f.say("not understood: %s", strings.Join(unknown, ", "))
		}
		if expression == "" {
			return fmt.Errorf("none of the words names a need; try some such as '8 cores, 16 GB, linux, nvidia'")
		}
		r.Require, f.more = discovery.And(expression, r.Require), []member{{"expression", expression}, {"not_understood", append([]string{}, unknown...)}}
		if f.json {
			f.say("understood: %s", expression)
		} else {
			fmt.Fprintln(f.stdout, printable(expression))
		}
	}
	if f.draft.Gang != nil {
		text, _ := json.Marshal(f.draft.Gang) // It is plain data.
		r.Gang = string(text)
	}
	switch {
	case r.Limit < 0:
		return fmt.Errorf("--limit cannot be negative")
	case f.watch && (f.ads != "" || r.Gang != "" || r.Why):
		return fmt.Errorf("--watch follows single nodes of the network, so it goes with neither --ads, --why nor a gang")
	}
	return nil
}

func (f *finder) run(ctx context.Context) error {
	if f.watch {
		return f.follow(ctx)
	}
	search := f.searchNetwork
	if f.ads != "" {
		search = f.searchFile
	}
	answer, err := search(ctx)
	if err != nil {
		return err
	}
	f.warnSilent(answer.SilentGrids)
	if f.json {
		return f.printFound(answer)
	}
	if why := answer.Why; f.request.Gang != "" && why != nil {
		f.say("%s", why.Summary)
	} else if why != nil {
		if answer.Matches == 0 {
			f.say("no node matches; 'peergrid nodes' lists what there is")
		}
		why.SilentGrids = 0 // That has been said.
		for _, line := range describeClauses(why) {
			fmt.Fprintln(f.stderr, line)
		}
	}
	switch {
	case answer.Matches == 0:
		return nil
	case f.request.Gang != "":
		return f.printSets(answer.sets)
	case int(answer.Matches) > len(answer.nodes):
		f.say("showing %d of %d matches", len(answer.nodes), answer.Matches)
	}
	return f.printNodes(answer.nodes, f.request.Rank != "")
}

func (f *finder) searchNetwork(ctx context.Context) (*found, error) {
	nodes := f.client().Node
	answer, err := nodes.Find(ctx, &f.request)
	// A grid that was silent would be so again, and make the user wait twice.
	if err == nil && answer.Matches == 0 && answer.Why == nil && answer.SilentGrids == 0 {
		f.request.Why = true
		answer, err = nodes.Find(ctx, &f.request)
	}
	if err != nil {
		return nil, err
	}
	result := &found{Found: answer, nodes: liveNodes(answer.Nodes)}
	for _, set := range answer.Sets {
		shown := shownSet{Rank: set.Rank}
		for _, seat := range set.Members {
			shown.Members = append(shown.Members, shownSeat{seat.Part, liveNode(seat.Node)})
		}
		result.sets = append(result.sets, shown)
	}
	return result, nil
}

func (f *finder) printFound(answer *found) error {
	o := object{{"matches", answer.Matches}, {"match_ms", answer.MatchMs}}
	if f.request.Gang != "" {
		o = append(o, member{"sets", append([]shownSet{}, answer.sets...)})
		if len(answer.sets) > 0 {
			for _, seat := range answer.sets[0].Members {
				answer.nodes = append(answer.nodes, seat.Node)
			}
		}
	}
	o = append(o, member{"nodes", append([]shownNode{}, answer.nodes...)}, member{"silent_grids", answer.SilentGrids})
	if answer.Why != nil {
		o = append(o, member{"why", fields(answer.Why)})
	}
	enc := newEncoder(f.stdout)
	enc.SetIndent("", "  ")
	return enc.Encode(append(o, f.more...))
}

func (f *finder) printSets(sets []shownSet) error {
	t := newTable(f.stdout, append([]any{"SET", "PART"}, nodeHeader(true)...)...)
	for i, set := range sets {
		for _, seat := range set.Members {
			t.row(append([]any{i + 1, seat.Part}, seat.Node.row(true)...)...)
		}
	}
	return t.end()
}
