package main

import (
	"fmt"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/peergrid/peergrid/overlay"
)

// idle measures the second minute after a job, in which the nodes store what they made of it, and the third.
func idle(g *grid) error {
	if _, err := g.cli("run", array(*tasks), "--", "/bin/true"); err != nil {
		return err
	}
	type node struct {
		*process.Process
		role string
	}
	var nodes []node
	for i, n := range g.nodes {
		status, err := n.Client().Node.Status(g.ctx, nil)
		if err != nil {
			return err
		}
		nodes = append(nodes, node{&process.Process{Pid: status.Pid}, []string{"the owner, ", "a worker, "}[min(i, 1)] + status.Role})
	}
	for minute := range 3 {
		overlay.Sleep(g.ctx, time.Minute)
		for _, p := range nodes {
			cpu, err := p.Percent(0) // Since the last call.
			if err != nil {
				return err
			}
			memory, err := p.MemoryInfo()
			if err != nil {
				return err
			}
			if minute > 0 {
				reportOne(fmt.Sprintf("%s, minute %d", p.role, minute+1), 2, cpu, fmt.Sprintf("%% of a core, %d MiB resident", memory.RSS>>20))
			}
		}
	}
	// By now the stores and the sandboxes have closed.
	first := g.oneJob()
	first.name = "then a job of one task"
	err := contest(1, 0, first)
	if err == nil {
		reportTimes(first)
	}
	return err
}
