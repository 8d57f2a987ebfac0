package main

import (
	"context"
	"fmt"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/testnet"
)

func measureIdle(ctx context.Context, nodes []*testnet.Process, period time.Duration) error {
	var roles []string
	var processes []*process.Process
	for _, n := range nodes {
		status, err := n.Client().Node.Status(ctx, nil)
		if err != nil {
			return err
		}
		roles, processes = append(roles, status.Role), append(processes, &process.Process{Pid: status.Pid})
	}
	for round, wait := range []time.Duration{time.Minute, period} {
		overlay.Sleep(ctx, wait)
		for i, p := range processes {
			cpu, err := p.Percent(0) // Since the last call.
			if err != nil {
				return err
			}
			memory, err := p.MemoryInfo()
			if err != nil {
				return err
			}
			if round == 1 {
				fmt.Printf("idle %-9s %6.1f MiB resident, %.2f%% of a core\n", roles[i], float64(memory.RSS)/(1<<20), cpu)
			}
		}
	}
	return ctx.Err()
}
