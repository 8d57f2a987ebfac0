package testnet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/testnet/lab"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// MaxNodes bounds a network of real nodes, each of which is a process of some 40 MB.
const MaxNodes = 256

// Machine is one node of a Network: how it is started, and the faults that it is under.
type Machine struct {
	Name   string            `json:"name"`
	Site   string            `json:"site"`
	CPUs   int               `json:"cpus"`
	Memory job.Size          `json:"memory"`
	Speed  float64           `json:"speed,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Guest  bool              `json:"guest,omitempty"`
	// Flags are any more flags of `peergrid testnet node`, which has those of `peergrid up`.
	Flags []string `json:"flags,omitempty"`

	// ID is known once the node has joined.
	ID string `json:"id"`
	// Side is its side of a partition. Packets pass only within a side.
	Side int `json:"side"`
	// Delay is added to each packet that it sends or receives.
	Delay time.Duration `json:"delay"`
	Lies  scenario.Lies `json:"lies"`
}

// Mixed describes n machines, named node1 and so on, whose cores repeat the given counts. The sites, if any,
// get equal runs of them. Each lends 512 MiB for a core, up to most.
func Mixed(n int, cpus []int, sites []string, most job.Size) []Machine {
	machines := make([]Machine, n)
	for i := range machines {
		m := &machines[i]
		m.Name, m.CPUs = fmt.Sprint("node", i+1), cpus[i%len(cpus)]
		m.Memory = min(job.Size(max(m.CPUs, 1))*512*job.MiB, most)
		if len(sites) > 0 {
			m.Site = sites[i*len(sites)/n]
		}
	}
	return machines
}

func checkMachines(machines []Machine) error {
	if len(machines) < 1 || len(machines) > MaxNodes {
		return fmt.Errorf("a testnet has 1 to %d nodes, not %d; 'peergrid sim' takes more", MaxNodes, len(machines))
	}
	seen := map[string]bool{}
	for _, m := range machines {
		// Some file systems ignore case.
		folded := strings.ToLower(m.Name)
		if err := lab.CheckName(m.Name); err != nil {
			return err
		} else if seen[folded] {
			return errors.New("two nodes are called " + m.Name)
		}
		seen[folded] = true
	}
	return nil
}

// command is the arguments of peergrid that run the machine at a position, in the default directory.
func (m Machine) command(position int) []string {
	args := []string{"testnet", "node", "--name=" + m.Name, fmt.Sprint("--number=", position+1), fmt.Sprint("--cpus=", m.CPUs)}
	add := func(wanted bool, flag string, value any) {
		if wanted {
			args = append(args, fmt.Sprint(flag, value))
		}
	}
	memory, _ := m.Memory.MarshalText() // Unlike String, it is exact.
	add(m.Memory > 0, "--memory=", string(memory))
	add(m.Site != "", "--site=", m.Site)
	add(m.Speed > 0, "--speed=", m.Speed)
	for _, key := range slices.Sorted(maps.Keys(m.Labels)) {
		add(true, "--label=", key+"="+m.Labels[key])
	}
	add(position == 0, "--founder", "")
	add(m.Guest, "--guest", "")
	return append(args, m.Flags...)
}

// MostMemory is the most that one node can lend, here or in a container.
func MostMemory(ctx context.Context, inContainer bool) (job.Size, error) {
	if inContainer {
		engine, err := FindEngine(ctx)
		return job.Size(engine.MemTotal) / job.MiB * job.MiB, err
	}
	machine, err := discovery.Probe()
	return job.Size(machine.Memory) / job.MiB * job.MiB, err
}
