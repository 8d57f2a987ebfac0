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
		s.Launcher.Notify(fmt.Sprintf("warning: the event at %s comes %s late, since this machine cannot keep up", c.at, late.Round(time.Second)))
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
	var names []string
	for _, i := range c.event.Nodes {
		names = append(names, s.names[i])
	}
	n, action := s.network, c.event.Action
	// choose picks the event's step or the one that undoes it.
	choose := func(do, undo func(context.Context, []string) error) error {
		if c.undo {
			return undo(ctx, names)
		}
		return do(ctx, names)
	}
	// ending keeps the count of a node's traffic, which goes with its process.
	ending := func(end func(context.Context, []string) error) func(context.Context, []string) error {
		return func(ctx context.Context, names []string) error {
			states, err := n.States(ctx)
			for _, i := range c.event.Nodes {
				if states[s.names[i]] == testnet.Running {
					s.readTraffic(ctx, i)
				}
				s.gauges.traffic[i] = lab.Traffic{}
			}
			return errors.Join(err, end(ctx, names))
		}
	}
	delay := func(by time.Duration) func(context.Context, []string) error {
		return func(ctx context.Context, names []string) error { return n.Delay(ctx, names, by) }
	}
	switch action {
	case scenario.Kill:
		return choose(ending(n.Kill), n.Start)
	case scenario.Stop:
		return choose(ending(n.Stop), n.Start)
	case scenario.Start:
		return n.Start(ctx, names)
	case scenario.Restart:
		return errors.Join(ending(n.Kill)(ctx, names), n.Start(ctx, names))
	case scenario.Pause:
		return choose(n.Pause, n.Resume)
	case scenario.Partition:
		return choose(n.Partition, n.Heal)
	case scenario.Delay:
		return choose(delay(c.event.By), delay(0))
	}
	return fmt.Errorf("real nodes cannot play the fault %q", action)
}
