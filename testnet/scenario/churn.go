package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// spell is a time for which a host is up, in seconds.
type spell struct{ from, to float64 }

// warmUp is how long drawn churn has been going on when a run starts, so that it starts in a steady state.
const warmUp = 7 * 24 * 3600

// addChurn adds the comings and goings of the nodes from first up to end. They last for the scenario's
// duration, or without one for as long as the run may.
func (p *Plan) addChurn(c *Churn, first, end int, random *rand.Rand) (err error) {
	var hosts [][]spell
	if c.Trace != "" {
		if hosts, err = p.Scenario.readAvailability(c.Trace, time.Duration(c.From).Seconds()); err != nil {
			return err
		}
		random.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	}
	until := cmp.Or(p.Duration, p.Limit).Seconds()
	for i := first; i < end; i++ {
		var spells []spell
		if hosts != nil {
			spells = hosts[(i-first)%len(hosts)]
		} else {
			spells = c.draw(random, until)
		}
		p.Nodes[i].Absent = true
		for _, s := range spells {
			switch {
			case s.to <= 0 || s.from >= until:
				continue
			case s.from <= 0:
				p.Nodes[i].Absent = false
			default:
				p.Events = append(p.Events, Event{At: seconds(s.from), Action: Start, Nodes: []int{i}})
			}
			if action := Kill; s.to < until {
				if random.Float64() < c.Clean {
					action = Stop
				}
				p.Events = append(p.Events, Event{At: seconds(s.to), Action: action, Nodes: []int{i}})
			}
		}
		if len(p.Events) > maxEvents {
			return fmt.Errorf("the churn has over %d events; give the scenario a shorter duration", maxEvents)
		}
	}
	if p.Nodes[0].Absent {
		return errors.New("the first node founds the network and must be up at the start: list a machine without churn first")
	}
	return nil
}

// draw alternates times up and down, of at least a second each.
func (c *Churn) draw(random *rand.Rand, until float64) (spells []spell) {
	const maxWarmUpSpells = 200
	cycle := func() (up, down float64) { return max(c.Up.draw(random, 0), 1), max(c.Down.draw(random, 0), 1) }
	// Short cycles need less than the whole warm-up.
	var lead float64
	for n := 0; n < maxWarmUpSpells && lead < warmUp; n++ {
		up, down := cycle()
		lead += up + down
	}
	for at := -min(lead, warmUp) * (1 + random.Float64()); at < until && len(spells) <= maxEvents; {
		up, down := cycle()
		if at+up > 0 {
			spells = append(spells, spell{at, at + up})
		}
		at += up + down
	}
	return spells
}
