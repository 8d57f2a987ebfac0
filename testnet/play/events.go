package play

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/peergrid/peergrid/testnet"
	"github.com/peergrid/peergrid/testnet/lab"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// A cue is an event, or the undoing of one.
type cue struct {
	at    time.Duration
	event scenario.Event
	undo  bool
}

// tooLate is how far behind an event may fall before the user is told.
const tooLate = 2 * time.Second

func (s *stage) cues() []cue {
	cues := make([]cue, len(s.plan.Events))
	for i, e := range s.plan.Events {
		cues[i] = cue{e.At, e, false}
	}
	return cues
}

// fire brings on the first cue, and returns those that are left.
func (s *stage) fire(ctx context.Context, cues []cue, now time.Duration) ([]cue, error) {
	c, cues := cues[0], cues[1:]
	if late := now - c.at; late > tooLate && s.Launcher.Notify != nil {
		s.Launcher.Notify(fmt.Sprintf("warning: the event at %s comes %s late", c.at.Round(time.Second), late.Round(time.Second)))
	}
	if c.event.Super {
		if err := s.readGrids(ctx); err != nil {
			return nil, err
		}
		super := s.gauges.supers[c.event.Nodes[0]]
		if super < 0 {
			return cues, nil
		}
		c.event.Nodes, c.event.Super = []int{super}, false
	}
	if undo := (cue{c.at + c.event.For, c.event, true}); !c.undo && c.event.For > 0 {
		i, _ := slices.BinarySearchFunc(cues, undo.at, func(c cue, at time.Duration) int { return cmp.Compare(c.at, at) })
		cues = slices.Insert(cues, i, undo)
	}
	return cues, s.act(ctx, c)
}

func (s *stage) act(ctx context.Context, c cue) error {
	n, nodes, names := s.network, c.event.Nodes, s.namesOf(c.event.Nodes)
	switch action := c.event.Action; {
	case action == scenario.Start, c.undo && (action == scenario.Kill || action == scenario.Stop):
		return s.bringUp(ctx, nodes)
	case action == scenario.Kill:
		return errors.Join(s.lastReading(ctx, nodes), n.Kill(ctx, names))
	case action == scenario.Stop:
		// Waiting for them to be gone would hold up the next event.
		return errors.Join(s.lastReading(ctx, nodes), n.Leave(ctx, names))
	case action == scenario.Restart:
		return errors.Join(s.lastReading(ctx, nodes), s.bringUp(ctx, nodes))
	case action == scenario.Pause && c.undo:
		return n.Resume(ctx, names)
	case action == scenario.Pause:
		return n.Pause(ctx, names)
	case action == scenario.Partition && c.undo:
		return n.Heal(ctx, names)
	case action == scenario.Partition:
		return n.Partition(ctx, names)
	case action == scenario.Delay && c.undo:
		return n.Delay(ctx, names, 0)
	case action == scenario.Delay:
		return n.Delay(ctx, names, c.event.By)
	default:
		return fmt.Errorf("real nodes cannot play the fault %q", action)
	}
}

func (s *stage) namesOf(nodes []int) (names []string) {
	for _, i := range nodes {
		names = append(names, s.names[i])
	}
	return names
}

// lastReading counts the traffic of nodes that are about to end, since the count goes with the process.
func (s *stage) lastReading(ctx context.Context, nodes []int) error {
	states, err := s.network.States(ctx)
	for _, i := range nodes {
		if states[s.names[i]] == testnet.Running {
			s.readTraffic(ctx, i)
		}
		s.gauges.gone[i] = true
	}
	return err
}

// bringUp starts those of the nodes that were ended. One that has yet to finish leaving is cut short.
func (s *stage) bringUp(ctx context.Context, nodes []int) error {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(i int) bool { return !s.gauges.gone[i] })
	if err := s.network.Kill(ctx, s.namesOf(nodes)); err != nil {
		return err
	}
	for _, i := range nodes {
		s.gauges.gone[i], s.gauges.traffic[i] = false, lab.Traffic{}
	}
	return s.network.Start(ctx, s.namesOf(nodes))
}
