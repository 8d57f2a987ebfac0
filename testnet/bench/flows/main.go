// Flows times flows on a real grid: three trivial steps, and then the cost of a task in a flow and in one ten times as large.
//
// The grid is an owner and two one-core workers, each a process with default settings, and is new for each measurement.
// The clock runs from before `peergrid run` starts until it has exited. It needs Linux.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/testnet"
)

const threeSteps = `
steps:
  first: {shell: "echo 1 > {n}", out: {n: n}}
  second: {shell: "cp {first.n} {n}", out: {n: n}}
  third: {shell: "cat {second.n}"}
`

// wide has a chain of two tasks for each item, and one task that gathers them all.
const wide = `
steps:
  first: {array: 1-%d, shell: "echo {} > {n}", out: {n: n}}
  second: {each_task_of: first, shell: "read n < {first.n}; echo $n > {n}", out: {n: n}}
  third: {in: {all: second.n}, shell: "find in -type f | wc -l"}
`

func main() {
	tasks := flag.Int("tasks", 10_000, "tasks in the smaller flow; 0 leaves both out")
	flag.Parse()
	if err := run(*tasks); err != nil {
		log.Fatal(err)
	}
}

func run(tasks int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dir, err := os.MkdirTemp("", "peergrid-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary, err := testnet.Build(ctx, dir)
	if err == nil {
		err = withGrid(ctx, binary, (*grid).latency)
	}
	if err != nil || tasks <= 0 {
		return err
	}
	var costs [2]cost
	for i, size := range []int{tasks, 10 * tasks} {
		if err := withGrid(ctx, binary, func(g *grid) (err error) { costs[i], err = g.cost(size); return err }); err != nil {
			return err
		}
		c := costs[i]
		fmt.Printf("%7d tasks, each: %.0f µs, of which the owner works %.0f µs, and %.0f bytes of its peak memory. Resubmitted: %.0f µs\n",
			size, 1e6*c.seconds, 1e6*c.cpu, c.memory, 1e6*c.resumed)
	}
	fmt.Printf("A task of the larger flow over one of the smaller (target: at most 1): time %.2f, owner's time %.2f, memory %.2f\n",
		costs[1].seconds/costs[0].seconds, costs[1].cpu/costs[0].cpu, costs[1].memory/costs[0].memory)
	return nil
}

type grid struct {
	ctx   context.Context
	dir   string
	owner *testnet.Process
}

func withGrid(ctx context.Context, binary string, use func(*grid) error) error {
	dir, err := os.MkdirTemp(filepath.Dir(binary), "")
	if err != nil {
		return err
	}
	g := &grid{ctx: ctx, dir: dir}
	var join []string
	for i, cpus := range []string{"0", "1", "1"} {
		p := &testnet.Process{Program: []string{binary}, Dir: filepath.Join(dir, fmt.Sprint(i))}
		defer p.Kill() //nolint:errcheck // Its directory is about to go.
		if err := p.Up(ctx, append([]string{"--listen", "127.0.0.1:0", "--name", fmt.Sprint("node", i), "--cpus", cpus}, join...)...); err != nil {
			return err
		}
		if i == 0 {
			invitation, err := p.Client().Node.Invite(ctx, new(apiv1.InviteRequest))
			if err != nil {
				return err
			}
			g.owner, join = p, []string{"--join", invitation.Token}
		}
	}
	if _, err := g.timed(threeSteps, "1"); err != nil {
		return err
	}
	return use(g)
}

// timed runs a flow that must end by printing the given line.
func (g *grid) timed(flow, want string, flags ...string) (seconds float64, err error) {
	if err := os.WriteFile(filepath.Join(g.dir, "flow.yaml"), []byte(flow), 0o600); err != nil {
		return 0, err
	}
	var stderr strings.Builder
	cmd := g.owner.Command(g.ctx, "run", append(flags, "flow.yaml")...)
	cmd.Dir, cmd.Stderr = g.dir, &stderr
	start := time.Now()
	out, err := cmd.Output()
	if err != nil || strings.TrimSpace(string(out)) != want {
		return 0, fmt.Errorf("the flow printed %.100q, and not %s (%w)\n%s", out, want, err, &stderr)
	}
	return time.Since(start).Seconds(), nil
}

func (g *grid) latency() (err error) {
	times := make([]float64, 21)
	for i := 0; i < len(times) && err == nil; i++ {
		times[i], err = g.timed(threeSteps, "1", "--fresh")
	}
	if slices.Sort(times); err == nil {
		fmt.Printf("Three steps: %.3f s, the median of %d runs from %.3f to %.3f (target: under 0.3 s)\n", times[len(times)/2], len(times), times[0], times[len(times)-1])
	}
	return err
}

// cost is that of one task.
type cost struct{ seconds, cpu, memory, resumed float64 }

func (g *grid) cost(tasks int) (c cost, err error) {
	flow, want := fmt.Sprintf(wide, tasks/2), fmt.Sprint(tasks/2)
	cpu0, peak0, err := g.used()
	if err != nil {
		return c, err
	}
	seconds, err := g.timed(flow, want)
	if err != nil {
		return c, err
	}
	cpu1, peak1, err := g.used()
	if err != nil {
		return c, err
	}
	resumed, err := g.timed(flow, want)
	n := float64(tasks)
	return cost{seconds / n, (cpu1 - cpu0) / n, (peak1 - peak0) / n, resumed / n}, err
}

// used is the owner's processor time and peak memory so far.
func (g *grid) used() (seconds, bytes float64, err error) {
	status, err := g.owner.Client().Node.Status(g.ctx, nil)
	if err != nil {
		return 0, 0, err
	}
	times, err := (&process.Process{Pid: status.Pid}).Times()
	if err != nil {
		return 0, 0, err
	}
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", status.Pid))
	if _, peak, _ := strings.Cut(string(text), "VmHWM:"); err == nil {
		_, err = fmt.Sscan(peak, &bytes)
	}
	return times.User + times.System, bytes * 1024, err
}
