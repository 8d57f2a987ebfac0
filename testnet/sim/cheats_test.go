package sim

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/testnet/scenario"
)

// Each attack is played at a tenth of its size, on the whole simulated network and lean.
func TestAttacks(t *testing.T) {
	for _, file := range must(filepath.Glob("../attacks/*.yaml")) {
		t.Run(filepath.Base(file), func(t *testing.T) {
			s := must(scenario.Load(file))
			for i := range s.Machines {
				m := &s.Machines[i]
				m.Count, m.Lies.After = m.Count/10, m.Lies.After/10
				if m.Lies.Results > 0 {
					m.Lies.Results = 1
				}
				if m.Lies.Steers {
					s.Machines = append(s.Machines, scenario.Machines{Name: "leader", Role: "super", Lies: scenario.Lies{Steers: true}})
					break
				}
			}
			s.Latency.WithinSite = job.Duration(10 * time.Millisecond)
			play := func(policy scenario.Policy) scenario.Result {
				plan := must(s.Plan(policy, 1))
				plan.Jobs = plan.Jobs[:1]
				plan.Jobs[0].Tasks, plan.Limit = 600, time.Hour
				return must(Run(t.Context(), plan))
			}
			for _, lean := range []bool{false, true} {
				r := play(scenario.Policy{Lean: lean})
				if r.Done != r.Tasks || r.Wrong > 0 || r.Caught < s.Machines[2].Count || r.ShutOut > 0 || len(r.Violations) > 0 {
					t.Errorf("lean %v: %d done, %d wrong, %d caught, %d shut out; %v", lean, r.Done, r.Wrong, r.Caught, r.ShutOut, r.Violations)
				}
				t.Logf("lean %v: %d runs in %.0f s", lean, r.Runs, r.Makespan)
			}
			if r := play(scenario.Policy{Lean: true, BOINC: true}); s.Machines[2].Lies.Collude != (r.Wrong > 0) {
				t.Errorf("BOINC's rule should fall to colluders alone, and left %d wrong", r.Wrong)
			}
		})
	}
}
