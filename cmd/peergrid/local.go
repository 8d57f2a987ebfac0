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
// The nodes share the machine's cores evenly, and each has at least those that one task needs. They allow what the job asks for.
func startLocal(ctx context.Context, nodes int, spec *job.Spec) (dir string, stop func(), err error) {
	machine, err := discovery.Probe()
	if err != nil {
		return "", nil, err
	}
	root, err := os.MkdirTemp("", "peergrid-")
	if err != nil {
		return "", nil, err
	}
	lending := node.Lending{
		CPUs: new(max(1, machine.CPUs/nodes, min(spec.CPUs, machine.CPUs))), Memory: job.Size(machine.Memory), Containers: spec.Image != "",
	}
	if spec.Network {
		lending.Network = "lan"
	}
	configs := make([]node.Config, nodes)
	for i := range configs {
		configs[i] = node.Config{Lending: lending}
	}
	// A card goes to one task at a time, so only one node can have it.
	for i := 1; i < nodes; i++ {
		configs[i].GPUs = new(0)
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
