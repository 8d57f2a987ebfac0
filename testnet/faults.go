package testnet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/overlay"
	"github.com/peergrid/peergrid/testnet/lab"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// answerTime is how long a running node gets to answer.
const answerTime = 10 * time.Second

// Select gives the nodes that words name, each once. A word is a node's name or id, a site's name, "all", or
// "super" for the super-peer of the first running node.
func (n *Network) Select(ctx context.Context, words []string) (names []string, err error) {
	for _, word := range words {
		if word == "super" && n.position(word) < 0 {
			if word, err = n.super(ctx); err != nil {
				return nil, err
			}
		}
		known := false
		for _, m := range n.Machines {
			if word == m.Name || word != "" && n.position(word) < 0 && (word == m.ID || strings.TrimPrefix(word, "site:") == m.Site || word == "all") {
				if known = true; !slices.Contains(names, m.Name) {
					names = append(names, m.Name)
				}
			}
		}
		if !known {
			return nil, PlanError{fmt.Errorf("the testnet has no node or site %q; 'peergrid testnet status' lists them", word)}
		}
	}
	return names, nil
}

func (n *Network) super(ctx context.Context) (id string, err error) {
	statuses, err := n.Statuses(ctx)
	for _, status := range statuses {
		if status.GetSuperPeer() != "" {
			return status.SuperPeer, nil
		}
	}
	return "", errors.Join(errors.New("no running node has a super-peer"), err)
}

// Statuses asks each running node for its status. It is nil for the others, and for one that does not answer.
func (n *Network) Statuses(ctx context.Context) ([]*apiv1.NodeStatus, error) {
	statuses := make([]*apiv1.NodeStatus, len(n.Machines))
	return statuses, n.eachRunning(ctx, func(ctx context.Context, i int) error {
		if status, err := n.Client(n.Machines[i].Name).Node.Status(ctx, nil); err == nil {
			statuses[i] = status
		}
		return nil
	})
}

func (n *Network) eachRunning(ctx context.Context, do func(ctx context.Context, position int) error) error {
	states, err := n.States(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	errs := make([]error, len(n.Machines))
	var calls sync.WaitGroup
	for i, m := range n.Machines {
		if states[m.Name] == Running {
			calls.Go(func() { errs[i] = do(ctx, i) })
		}
	}
	calls.Wait()
	return errors.Join(errs...)
}

// among does something to those of the nodes that are in one of the states, if there are any.
func (n *Network) among(ctx context.Context, names []string, do func(context.Context, []string) error, in ...State) error {
	states, err := n.States(ctx)
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(in, states[name]) })
	if err != nil || len(names) == 0 {
		return err
	}
	return do(ctx, names)
}

// Kill ends nodes and their tasks as a power cut would. Their disks are kept.
func (n *Network) Kill(ctx context.Context, names []string) error {
	return n.among(ctx, names, n.driver.kill, Running, Paused)
}

// Leave asks nodes to stop cleanly, which may take them a while.
func (n *Network) Leave(ctx context.Context, names []string) error {
	if err := n.among(ctx, names, n.driver.resume, Paused); err != nil {
		return err
	}
	return n.among(ctx, names, n.driver.leave, Running)
}

// Stop is Leave, and returns once they have stopped.
func (n *Network) Stop(ctx context.Context, names []string) error {
	if err := n.Leave(ctx, names); err != nil {
		return err
	}
	return n.among(ctx, names, n.driver.awaitEnd, Running)
}

// Start starts those of the nodes that are stopped. They take a moment more to answer.
func (n *Network) Start(ctx context.Context, names []string) error {
	return n.among(ctx, names, n.start, Stopped)
}

// Restart kills nodes that run, starts them all again, and returns once they answer.
func (n *Network) Restart(ctx context.Context, names []string) error {
	if err := n.Kill(ctx, names); err != nil {
		return err
	}
	if err := n.Start(ctx, names); err != nil {
		return err
	}
	return n.Await(ctx, names)
}

// Pause freezes nodes and their tasks, as closing a laptop does.
func (n *Network) Pause(ctx context.Context, names []string) error {
	return n.among(ctx, names, n.driver.pause, Running)
}

// Resume undoes Pause.
func (n *Network) Resume(ctx context.Context, names []string) error {
	if err := n.among(ctx, names, n.driver.resume, Paused); err != nil {
		return err
	}
	return n.apply(ctx)
}

// Partition cuts the nodes off from all others, but not from each other.
func (n *Network) Partition(ctx context.Context, names []string) error {
	side := 1 + slices.MaxFunc(n.Machines, func(a, b Machine) int { return a.Side - b.Side }).Side
	return n.change(ctx, names, func(m *Machine) { m.Side = side })
}

// Heal returns nodes from their partitions.
func (n *Network) Heal(ctx context.Context, names []string) error {
	return n.change(ctx, names, func(m *Machine) { m.Side = 0 })
}

// Delay holds up each packet to or from the nodes. Between two such nodes, the longer delay counts. 0 ends it.
func (n *Network) Delay(ctx context.Context, names []string, delay time.Duration) error {
	return n.change(ctx, names, func(m *Machine) { m.Delay = delay })
}

// Lie sets what the nodes lie about.
func (n *Network) Lie(ctx context.Context, names []string, lies scenario.Lies) error {
	return n.change(ctx, names, func(m *Machine) { m.Lies = lies })
}

func (n *Network) change(ctx context.Context, names []string, change func(*Machine)) error {
	for _, name := range names {
		change(&n.Machines[n.position(name)])
	}
	return n.apply(ctx)
}

// apply saves the plan, and tells each running node its conditions. The others learn theirs when they come back.
func (n *Network) apply(ctx context.Context) error {
	if err := n.save(); err != nil {
		return err
	}
	return n.eachRunning(ctx, func(ctx context.Context, i int) error {
		for name := n.Machines[i].Name; ; {
			_, err := n.dir.Call(ctx, name, n.conditions(i))
			if err == nil {
				return nil
			}
			// It may be on its way up or down.
			if states, _ := n.States(ctx); states[name] == Stopped {
				return nil
			}
			if !overlay.Sleep(ctx, 50*time.Millisecond) {
				return fmt.Errorf("%s did not take its new conditions: %w", name, err)
			}
		}
	})
}

func (p *Plan) conditions(position int) *lab.Conditions {
	to := p.Machines[position]
	c := &lab.Conditions{From: map[uint16]lab.Path{}, Lies: to.Lies}
	for i, from := range p.Machines {
		if i == position {
			continue
		}
		path := lab.Path{Cut: from.Side != to.Side, Delay: p.WithinSite}
		if from.Site != to.Site {
			path.Delay = p.BetweenSites
		}
		if path.Delay += max(from.Delay, to.Delay); path != (lab.Path{}) {
			c.From[uint16(i+1)] = path
		}
	}
	return c
}
