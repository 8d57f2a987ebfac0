package main

import (
	"fmt"
	"time"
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

func flows(g *grid) error {
	three := g.flow("three steps", threeSteps, "1", "--fresh")
	if err := contest(21, 100*time.Millisecond, three); err != nil {
		return err
	}
	reportTimes(three)
	for _, size := range []int{*tasks, 10 * *tasks} {
		if err := withGrid(g.ctx, g.dir, func(g *grid) error { return wideFlow(g, size) }); err != nil {
			return err
		}
	}
	return nil
}

// flow is a contender that runs one, which must end by printing the given line.
func (g *grid) flow(name, flow, want string, flags ...string) *contender {
	return timing(name, func() error {
		if err := g.write("flow.yaml", []byte(flow)); err != nil {
			return err
		}
		out, err := g.cli("run", append(flags, "flow.yaml")...)
		if err == nil && out != want {
			err = fmt.Errorf("the flow printed %.100q, and not %s", out, want)
		}
		return err
	})
}

func wideFlow(g *grid, tasks int) error {
	flow, each := g.flow("", fmt.Sprintf(wide, tasks/2), fmt.Sprint(tasks/2)), 1/float64(tasks)
	cpu0, peak0, err := g.used()
	if err != nil {
		return err
	}
	took, err := flow.run()
	if err != nil {
		return err
	}
	cpu1, peak1, err := g.used()
	if err != nil {
		return err
	}
	again, err := flow.run()
	reportOne(fmt.Sprintf("%d tasks", tasks), 0, 1e6*took*each, "µs each")
	reportOne("  of which the owner works", 0, 1e6*(cpu1-cpu0)*each, "µs each")
	reportOne("  its peak memory", 0, (peak1-peak0)*each, "bytes each")
	reportOne("  submitted again", 0, 1e6*again*each, "µs each")
	return err
}
