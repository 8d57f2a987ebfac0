// Bench times trivial tasks on a real grid beside xargs on the same cores.
//
// The grid is an owner and two one-core workers, each a process with default settings: tasks are sandboxed,
// results are synced to disk, and output is kept. The clock runs from before `peergrid run` starts until it has exited.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/testnet"
)

func main() {
	tasks := flag.Int("tasks", 5000, "tasks in each round")
	rounds := flag.Int("rounds", 5, "rounds of each contender, taken in turn")
	idle := flag.Duration("idle", 0, "afterwards, let the nodes settle for a minute and measure what they use over this long")
	flag.Parse()
	if err := run(max(*tasks, 1), max(*rounds, 1), *idle); err != nil {
		log.Fatal(err)
	}
}

func run(tasks, rounds int, idle time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dir, err := os.MkdirTemp("", "peergrid-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary, err := testnet.Build(ctx, dir)
	if err != nil {
		return err
	}
	var owner *testnet.Process
	var nodes []*testnet.Process
	var join []string
	for i, cpus := range []string{"0", "1", "1"} {
		p := &testnet.Process{Program: []string{binary}, Dir: filepath.Join(dir, fmt.Sprint(i))}
		defer p.Kill() //nolint:errcheck // Its directory is about to go.
		if err := p.Up(ctx, append([]string{"--listen", "127.0.0.1:0", "--name", fmt.Sprint("node", i), "--cpus", cpus}, join...)...); err != nil {
			return err
		}
		if nodes = append(nodes, p); i == 0 {
			invitation, err := p.Client().Node.Invite(ctx, new(apiv1.InviteRequest))
			if err != nil {
				return err
			}
			owner, join = p, []string{"--join", invitation.Token}
		}
	}
	workers, err := owner.Client().Node.Find(ctx, &apiv1.FindRequest{Require: "cpus == 1"})
	if err != nil || len(workers.Nodes) != 2 {
		return errors.Join(err, errors.New("the workers did not join"))
	}

	var items bytes.Buffer
	for i := range tasks {
		fmt.Fprintln(&items, i+1)
	}
	xargs := func() *exec.Cmd {
		cmd := exec.CommandContext(ctx, "xargs", "-P2", "-n1", "/bin/true")
		// With an argument, true loads the locale. The C locale is the cheapest, so it is the hardest to beat.
		cmd.Stdin, cmd.Env = bytes.NewReader(items.Bytes()), []string{"PATH=" + os.Getenv("PATH"), "LANG=C"}
		return cmd
	}
	grid := func() *exec.Cmd {
		return owner.Command(ctx, "run", "--array", fmt.Sprint("1-", tasks), "--env", "LANG=C", "--", "/bin/true", "{}")
	}
	var rates [2][]float64
	var ratios []float64
	for round := range rounds {
		for i, contender := range []func() *exec.Cmd{xargs, grid} {
			took, err := timed(contender())
			if err != nil {
				return err
			}
			rates[i] = append(rates[i], float64(tasks)/took)
		}
		ratios = append(ratios, rates[1][round]/rates[0][round])
	}
	var singles []float64
	for range 21 {
		took, err := timed(owner.Command(ctx, "run", "--", "/bin/true"))
		if err != nil {
			return err
		}
		singles = append(singles, 1000*took)
	}
	fmt.Printf("%d tasks, %d rounds, sandbox: %s. Medians, with the range.\n", tasks, rounds, workers.Nodes[0].Sandbox)
	report("xargs -P2 -n1", "%.0f", "tasks/s", rates[0])
	report("peergrid run", "%.0f", "tasks/s", rates[1])
	report("ratio", "%.2f", "of xargs", ratios)
	report("one task", "%.0f", "ms", singles)
	if idle == 0 {
		return nil
	}
	return measureIdle(ctx, nodes, idle)
}

func timed(cmd *exec.Cmd) (seconds float64, err error) {
	start := time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, out)
	}
	return time.Since(start).Seconds(), nil
}

func report(what, format, unit string, values []float64) {
	slices.Sort(values)
	show := func(i int) string { return fmt.Sprintf(format, values[i]) }
	fmt.Printf("%-14s %6s %-8s (%s to %s)\n", what, show(len(values)/2), unit, show(0), show(len(values)-1))
}
