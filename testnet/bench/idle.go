package main

import (
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/peergrid/peergrid/overlay"
)

// idle measures the second minute after a job.
func idle(g *grid) error {
	if _, err := g.cli("run", array(*tasks), "--", "/bin/true"); err != nil {
		return err
	}
	processes := map[*process.Process]string{}
	for i, n := range g.nodes {
		status, err := n.Client().Node.Status(g.ctx, nil)
		if err != nil {
			return err
		}
		processes[&process.Process{Pid: status.Pid}] = []string{"the owner, ", "a worker, "}[min(i, 1)] + status.Role
	}
	for minute := range 2 {
		overlay.Sleep(g.ctx, time.Minute)
		for p, role := range processes {
			cpu, err := p.Percent(0) // Since the last call.
			if err != nil {
				return err
			}
			memory, err := p.MemoryInfo()
			if err != nil {
				return err
			}
			if minute == 1 {
				reportOne(role, 0, float64(memory.RSS)/(1<<20), "MiB resident")
				reportOne("", 2, cpu, "% of a core")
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
