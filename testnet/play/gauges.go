package play

import (
	"context"
	"slices"
	"time"

	"github.com/peergrid/peergrid/testnet"
	"github.com/peergrid/peergrid/testnet/lab"
	"github.com/peergrid/peergrid/testnet/scenario"
	"github.com/peergrid/peergrid/trust"
)

// gauges is what is read from the nodes during a run. Its lists are by node, except for trust.
type gauges struct {
	// grids and supers are as last seen. A super-peer is a node's position, or -1.
	grids  []string
	supers []int
	// gone marks the nodes that have been ended, or are leaving.
	gone []bool
	// traffic is the last reading from each node's present process, and sent sums the increases.
	traffic []lab.Traffic
	sent    scenario.Messages
	trust   []scenario.TrustSample
}

// glance bounds one reading, so that a node in trouble does not hold up the events.
const glance = time.Second

func newGauges(nodes int) gauges {
	return gauges{gone: make([]bool, nodes), grids: make([]string, nodes), supers: slices.Repeat([]int{-1}, nodes), traffic: make([]lab.Traffic, nodes)}
}

func (s *stage) readGrids(ctx context.Context) error {
	statuses, err := s.network.Statuses(ctx)
	for i, status := range statuses {
		if status.GetSuperPeer() != "" {
			s.gauges.grids[i] = status.Grid
			s.gauges.supers[i] = slices.IndexFunc(s.network.Machines, func(m testnet.Machine) bool { return m.ID == status.SuperPeer })
		}
	}
	return err
}

func (s *stage) readTraffic(ctx context.Context, node int) {
	ctx, cancel := context.WithTimeout(ctx, glance)
	defer cancel()
	if now, err := s.network.Traffic(ctx, s.names[node]); err == nil {
		g := &s.gauges
		g.sent.Count += now.Packets - g.traffic[node].Packets
		g.sent.Bytes += now.Bytes - g.traffic[node].Bytes
		g.traffic[node] = now
	}
}

// measure reads the traffic of the nodes that run, and the opinions of the owners among them.
func (s *stage) measure(ctx context.Context, at time.Duration) error {
	states, err := s.network.States(ctx)
	if err != nil {
		return err
	}
	for i, name := range s.names {
		if states[name] == testnet.Running {
			s.readTraffic(ctx, i)
		}
	}
	var groups []string
	sums, counts, ended := map[string]float64{}, map[string]float64{}, 0
	for _, o := range s.owners {
		if ended += int(o.ended.Load()); states[s.names[o.node]] != testnet.Running {
			continue
		}
		opinions := o.opinions(ctx)
		for i, n := range s.plan.Nodes {
			if opinions == nil || i == o.node {
				continue
			}
			opinion, known := opinions[s.network.Machines[i].ID]
			if !known {
				opinion = trust.BaseRate
			}
			if counts[n.Group] == 0 {
				groups = append(groups, n.Group)
			}
			sums[n.Group] += opinion
			counts[n.Group]++
		}
	}
	for _, group := range groups {
		s.gauges.trust = append(s.gauges.trust, scenario.TrustSample{At: at.Seconds(), Group: group, Trust: sums[group] / counts[group]})
	}
	if s.Progress != nil {
		s.Progress(ended)
	}
	return nil
}
