package sim

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/testnet/scenario"
)

var (
	replay    = flag.Uint64("seed", 0, "play only this fault schedule")
	schedules = flag.Uint64("schedules", 400, "how many fault schedules to play")
)

func play(t testing.TB, text string, seed uint64) scenario.Result {
	t.Helper()
	r, err := newWorld(planOf(t, text, seed)).play(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func planOf(t testing.TB, text string, seed uint64) *scenario.Plan {
	t.Helper()
	s, err := scenario.Parse("test.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	plan, err := s.Plan(s.Policies[0], seed)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

// faultSchedule writes a scenario in which much goes wrong for a minute, and is then undone.
func faultSchedule(seed uint64) string {
	random := rand.New(rand.NewPCG(seed, 99))
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	nodes, sites := 3+random.IntN(22), 1+random.IntN(3)
	node := func() string { return fmt.Sprint("node", 1+random.IntN(nodes)) }
	var text strings.Builder
	say := func(format string, args ...any) { fmt.Fprintf(&text, format+"\n", args...) }
	say("duration: 2m\nlimit: 1h\nlatency: {within_site: %s, between_sites: %s}", pick("0s", "1ms", "20ms"), pick("0s", "30ms", "150ms"))
	say("policies: [{name: default, max_members: %s}]", pick("3", "6", "128"))
	say("machines:\n  - {name: founder, site: site1, cpus: 0, role: %s}", pick("auto", "auto", "member"))
	say("  - {name: node, count: %d, sites: %d, cpus: \"choice(0, 1, 2, 4)\", speed: \"uniform(0.5, 2)\"}", nodes, sites)
	say("  - {name: big, site: %s, cpus: 4, role: %s}", pick("site1", "apart"), pick("auto", "super"))
	say("  - {name: shy, site: site1, role: member, lies: {failures: %s, opinions: %s}}", pick("0", "0.5"), pick("true", "false"))
	say("workload:")
	for range 1 + random.IntN(4) {
		say("  - {owner: %s, at: %ds, jobs: %d, every: exp(3s), tasks: \"uniform(1, 40)\", run: exp(%s), estimates: %s, cpus: %s, memory: %s, retries: %d, qos: %s}",
			node(), random.IntN(40), 1+random.IntN(4), pick("20ms", "1s", "5s"), pick("true", "false"), pick("1", "1", "2", "4"), pick("0", "1G", "3G"), random.IntN(3),
			pick(job.BestEffort, job.BestEffort, job.Controlled, job.Guaranteed))
	}
	for range random.IntN(3) {
		say("  - {owner: %s, at: %ds, jobs: 2, every: exp(3s), tasks: \"uniform(2, 4)\", run: exp(3s), spread: 0.5, gang: true, retries: 20}", node(), random.IntN(40))
	}
	say("faults:")
	for range 2 + random.IntN(14) {
		target := pick(node(), node(), node()+","+node()+","+node(), "super:"+node(), "super:"+node(), "site:site1", "big", "all")
		at, lasting := random.IntN(60_000), pick("2ms", "300ms", "2s", "5500ms", "8s", "30s", "90s")
		switch action := pick("kill", "kill", "stop", "pause", "partition", "partition", "restart", "delay"); action {
		case "restart":
			say("  - {at: %dms, restart: %q}", at, target)
		case "delay":
			say("  - {at: %dms, delay: %q, by: %s, for: %s}", at, target, pick("100ms", "1s"), lasting)
		default:
			say("  - {at: %dms, %s: %q, for: %s}", at, action, target, lasting)
		}
	}
	return text.String()
}

// The run itself checks that no job is lost, that each task has one result, and that no worker exceeds its capacity.
func TestFaultSchedules(t *testing.T) {
	first, last := uint64(1), *schedules
	if *replay != 0 {
		first, last = *replay, *replay
	}
	reruns := 0
	for seed := first; seed <= last; seed++ {
		r := play(t, faultSchedule(seed), seed)
		if reruns += r.Reruns; r.Unfinished != 0 {
			r.Violations = append(r.Violations, fmt.Sprintf("%d of %d tasks have no result long after the last fault", r.Unfinished, r.Tasks))
		}
		if len(r.Violations) > 0 {
			t.Fatalf("%s\nReplay it with: go test ./testnet/sim -run FaultSchedules -seed %d\nor with `peergrid sim --seed %[2]d` on:\n%s",
				strings.Join(r.Violations, "\n"), seed, r.Source)
		}
	}
	if reruns == 0 && *replay == 0 {
		t.Error("no fault ever hit a running task")
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(30) {
		text := faultSchedule(seed)
		if first, again := play(t, text, seed), play(t, text, seed); !reflect.DeepEqual(first, again) {
			t.Errorf("seed %d gave two results:\n%v\n%v", seed, first.Metrics(), again.Metrics())
		}
	}
}
