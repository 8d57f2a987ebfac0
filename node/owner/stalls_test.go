package owner

import (
	"testing"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

func TestWhenATaskIsRecalled(t *testing.T) {
	for name, test := range map[string]struct {
		started bool
		inputs  int64
		after   time.Duration
	}{
		"it does not start":            {false, 0, startPatience},
		"its inputs may be on the way": {false, 100 * slowestInputs, startPatience + 100*time.Second},
		"it has started":               {true, 0, time.Hour},
	} {
		c := newCourt(t, 1, 1, job.Safety{})
		c.boot()
		c.job.sharedBytes = test.inputs
		c.carryOut()
		a := wire.SimulatedKey("super").Sign(&wire.Allocation{Worker: []byte("w"), Owner: []byte("owner"), Count: 1})
		c.Offers(c.now, []*wire.Offer{{Class: c.demand.Classes[0].Id, Allocation: a, Worker: &wire.Contact{Id: []byte("w")}}})
		if c.carryOut(); test.started {
			c.Receive(c.now, time.Unix(1, 0), "w", &wire.FromWorker{Started: []*wire.Attempt{{Job: "j", Number: 1}}})
		}
		for len(c.holding["w"]) > 0 && c.now < time.Hour {
			c.now += TickEvery
			c.Tick(c.now)
			c.carryOut()
		}
		if c.now != test.after {
			t.Errorf("%s: the worker holds it for %v, want %v", name, c.now, test.after)
		}
	}
}
