package main

import (
	"fmt"
	"time"

	"github.com/peergrid/peergrid/job"
)

var trivial = job.Spec{Command: []string{"/bin/true"}}

func (g *grid) oneJob() *contender {
	return timing("the Go client", func() error {
		id, err := g.submit(trivial)
		if err != nil {
			return err
		}
		return g.collect(id)
	})
}

func oneTask(g *grid) error {
	const turns, spacing = 101, 100 * time.Millisecond
	return g.withPeers(func(peers []*peer) error {
		spaced := append(rivals(peers, 1), g.oneJob())
		if err := contest(turns, spacing, spaced...); err != nil {
			return err
		}
		reportTimes(spaced...)
		for _, c := range append(rivals(peers, 1), g.oneJob()) {
			if err := contest(5*turns, 0, c); err != nil {
				return err
			}
			c.name += ", back to back"
			reportTimes(c)
		}
		fresh := []*contender{g.running("peergrid run", "--", "/bin/true")}
		if len(peers) > 0 {
			fresh = append(fresh, peers[1].contender("process"))
			fresh[1].name += " from a new process"
		}
		if err := contest(21, spacing, fresh...); err != nil {
			return err
		}
		reportTimes(fresh...)
		for _, rival := range fresh[1:] {
			fresh[0].reportLead(rival, 1)
		}
		return nil
	})
}

// joining times a job that waits for a node which does not yet exist, from before that node's process starts until the result is in.
func joining(g *grid) error {
	own := &contender{name: "a new node", run: func() (float64, error) {
		spec, turn := trivial, len(g.nodes)
		spec.Require = fmt.Sprintf(`labels.turn == "t%d"`, turn)
		id, err := g.submit(spec)
		if err != nil {
			return 0, err
		}
		return timing("", func() error {
			if err := g.join("--label", fmt.Sprint("turn=t", turn)); err != nil {
				return err
			}
			return g.collect(id)
		}).run()
	}}
	err := contest(*rounds, time.Second, own)
	if err == nil {
		reportTimes(own)
	}
	return err
}
