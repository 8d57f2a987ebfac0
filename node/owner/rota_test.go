package owner

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

func TestJobsThatNothingMatchesHoldUpNoOthers(t *testing.T) {
	for jobs, padding := range map[int]int{2 * discovery.MaxDemand: 0, 100: 3000} {
		c := newCourt(t, 1, 1, job.Safety{})
		c.boot()
		for i := range jobs {
			spec := &job.Spec{Command: []string{"x"}}
			spec.Require = fmt.Sprintf("name == '%d%s'", i, strings.Repeat("x", padding))
			j, err := NewJob(&wire.JobRecord{Id: fmt.Sprint(i), Tasks: 1}, spec, nil)
			if err != nil {
				t.Fatal(err)
			}
			c.Add(time.Time{}, j)
		}
		asked := map[uint64]bool{}
		for ; len(asked) <= jobs && c.now < time.Minute; c.now += TickEvery {
			c.Tick(c.now)
			c.carryOut()
			weight := 0
			for _, class := range c.demand.Classes {
				if weight >= discovery.MaxDemand {
					t.Fatalf("of %d jobs, the demand has more than a super-peer reads", jobs)
				}
				asked[class.Id], weight = true, weight+c.queues[class.Id].job.weight
			}
			if first := c.queues[c.demand.Classes[0].Id].job; first != c.job {
				t.Fatalf("the demand starts with job %s, and not the oldest", first.Record.Id)
			}
		}
		if len(asked) <= jobs || c.now <= turnLength {
			t.Errorf("in %v, workers were sought for %d of %d jobs", c.now, len(asked), jobs+1)
		}
	}
}
