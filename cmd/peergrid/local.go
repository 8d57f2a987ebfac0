package main

import (
	"context"
	"os"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/testnet"
)

// startLocal starts a throw-away network, and returns the directory of its first node.
// The nodes share the machine's cores evenly, and each has at least those that one task needs.
func startLocal(ctx context.Context, nodes, taskCPUs int) (dir string, stop func(), err error) {
	machine, err := discovery.Probe()
	if err != nil {
		return "", nil, err
	}
	root, err := os.MkdirTemp("", "peergrid-")
	if err != nil {
		return "", nil, err
	}
	configs := make([]node.Config, nodes)
	for i := range configs {
		configs[i] = node.Config{CPUs: new(max(1, machine.CPUs/nodes, min(taskCPUs, machine.CPUs))), Memory: job.Size(machine.Memory)}
	}
	network, err := testnet.StartLocal(ctx, root, configs)
	if err != nil {
		os.RemoveAll(root)
		return "", nil, err
	}
	return network.Nodes[0].Dir(), func() {
		network.Close()
		os.RemoveAll(root)
	}, nil
}
