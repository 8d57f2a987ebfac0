package scenario

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

// plan writes the files, and makes the first policy's plan for the one called s.yaml.
func plan(t *testing.T, seed uint64, files map[string]string) (*Plan, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, err := Load("s.yaml")
	if err != nil {
		return nil, err
	}
	return s.Plan(s.Policies[0], seed)
}

func mustPlan(t *testing.T, seed uint64, text string, more ...string) *Plan {
	t.Helper()
	files := map[string]string{"s.yaml": text}
	for i := 0; i < len(more); i += 2 {
		files[more[i]] = more[i+1]
	}
	p, err := plan(t, seed, files)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestFaultsInAFileAreNamedWithTheirLine(t *testing.T) {
	const start = "duration: 1m\nmachines:\n  - {count: 2}\n"
	for text, want := range map[string]string{
		"":                           "s.yaml: the scenario is empty",
		"duration: 1m":               "s.yaml: there are no machines",
		"machines: [{}]":             "s.yaml: there is nothing to play",
		"machines: {count: 2}":       "s.yaml:1: machines takes a list",
		"a: b\n c: [":                "s.yaml: yaml: line 2",
		start + "---\nname: x":       "s.yaml:4: a file holds one scenario",
		start + "duration: 2m":       "s.yaml:4: duration is given twice",
		start + "limit: soon":        `s.yaml:4: limit: "soon" is not a length of time`,
		start + "limit:":             "s.yaml:4: limit has no value",
		start + "  - {cores: 2}":     `s.yaml:4: an entry of machines has no key "cores"; it takes name, count`,
		start + "  - {count: -1}":    "s.yaml:4: count takes a whole number",
		start + "  - {count: 1.5}":   "s.yaml:4: count takes a whole number",
		start + "  - {count: 3}":     "s.yaml:4: two nodes are called node1",
		start + "  - count: 9999999": "s.yaml:4: a scenario has at most 200000 nodes",

		start + "  - {cpus: uniform(1, 2)}":                "s.yaml:4: cpus: \"uniform(1\" lacks its closing bracket; inside braces, put",
		start + "  - cpus: normal(1)":                      `s.yaml:4: cpus: "normal" is not uniform`,
		start + "  - cpus: weibull(1)":                     "s.yaml:4: cpus: write weibull(SHAPE, SCALE)",
		start + "  - {name: a, churn: {up: 1h}}":           "s.yaml:4: churn takes either up and down, or a trace",
		start + "  - {name: a, churn: {trace: bad.avt}}":   "s.yaml:4: bad.avt:2: a host's line has",
		start + "workload: [{tasks: 2}]":                   "s.yaml:4: say how long tasks take",
		start + "workload: [{run: 1s, owner: nobody}]":     `s.yaml:4: "nobody" is no node`,
		start + "workload: [{run: 1s, tasks: 1e12}]":       "s.yaml:4: a scenario has at most",
		start + "workload: [{run: 1s, require: 'cpus >'}]": "s.yaml:4: bad requirement",
		start + "workload: [{run: 1s, workflow: w}]":       "s.yaml:4: a workflow gives run and tasks itself",
		start + "workload: [{swf: bad.swf}]":               "s.yaml:4: bad.swf:2: a job in the Standard Workload Format has 18 fields, not 3",
		start + "workload: [{swf: $NOT_SET_AT_ALL/a}]":     "NOT_SET_AT_ALL is not set",
		start + "faults: [{kill: node1, pause: node2}]":    "s.yaml:4: a fault has exactly one",
		start + "faults: [{delay: node1}]":                 "s.yaml:4: delay and by go together",
		start + "faults: [{kill: 'super:node'}]":           "s.yaml:4: super: takes one node",
		start + "policies: [{name: a}, {name: a}]":         "s.yaml:4: two policies are called a",
		start + "expect: [{metric: speed, at_most: 1}]":    `s.yaml:4: the metric "speed" is not one of makespan`,
		start + "expect: [{metric: done, times: other}]":   `s.yaml:4: the policy "other" is not one`,
	} {
		_, err := plan(t, 1, map[string]string{"s.yaml": text, "bad.swf": "; a comment\n1 2 3\n", "bad.avt": "a 1 0 5\nb 2 0 5\n"})
		if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
}

func TestAFileAsEditorsSaveIt(t *testing.T) {
	const text = "machines:\n  - {name: pc, count: 3, cpus: 2}\nlatency:\n  within_site: 1ms\nworkload:\n  - run: exp(2s)\n    jobs: 3\n"
	clean := mustPlan(t, 1, text)
	saved := mustPlan(t, 1, "\ufeff"+strings.NewReplacer("\n", "\r\n\r\n", "within_site", "Within-Site", "exp(", "Exp( ").Replace(text))
	if !reflect.DeepEqual(clean.Jobs, saved.Jobs) || !reflect.DeepEqual(clean.Nodes, saved.Nodes) || time.Duration(saved.Scenario.Latency.WithinSite) != time.Millisecond {
		t.Errorf("got %+v, want %+v", saved, clean)
	}
}

func TestTheSeedAloneDecidesTheDraws(t *testing.T) {
	const text = "duration: 1h\nmachines:\n  - {name: hub}\n  - {count: 9, speed: exp(1), churn: {up: exp(9m), down: exp(3m)}}\nworkload: [{jobs: 5, run: exp(1m), every: exp(1m)}]"
	draws := func(p *Plan) []any { return []any{p.Nodes, p.Jobs, p.Events} }
	first := mustPlan(t, 7, text)
	if !reflect.DeepEqual(draws(first), draws(mustPlan(t, 7, text+"\npolicies: [{name: other, max_members: 4}]"))) {
		t.Error("another policy changed the draws")
	}
	for i, other := range draws(mustPlan(t, 8, text)) {
		if reflect.DeepEqual(draws(first)[i], other) {
			t.Errorf("another seed gave the same %T", other)
		}
	}
}

func TestDistributionsHaveTheirMeans(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for text, want := range map[string]float64{
		"90s": 90, "uniform(1m, 3m)": 120, "exp(2)": 2, "choice(1, 2, 6)": 3, "weibull(0.5, 1h)": 7200, "lognormal(10, 0.5)": 10 * math.Exp(0.125),
	} {
		var d Distribution
		if err := d.UnmarshalText([]byte(text)); err != nil {
			t.Fatal(err)
		}
		mean := 0.0
		for range 100_000 {
			mean += d.draw(random, 0) / 100_000
		}
		if math.Abs(mean/want-1) > 0.03 {
			t.Errorf("%s has a mean of %g, want %g", text, mean, want)
		}
	}
}

func TestChurnStartsInASteadyState(t *testing.T) {
	absent := 0
	for _, n := range mustPlan(t, 1, "duration: 1m\nmachines: [{name: hub}, {count: 2000, churn: {up: exp(3h), down: exp(1h)}}]").Nodes {
		absent += count(n.Absent)
	}
	if absent < 440 || absent > 560 {
		t.Errorf("%d of 2000 nodes start absent, want about a quarter", absent)
	}
}

func TestChurnFollowsATrace(t *testing.T) {
	p := mustPlan(t, 1, "duration: 100s\nmachines: [{name: hub}, {name: pc, churn: {trace: t, from: 50s}}]", "t", "host\t3\t 0 20 60 70 140 400\n")
	want := []Event{{At: 10 * time.Second, Action: Start}, {At: 20 * time.Second, Action: Kill}, {At: 90 * time.Second, Action: Start}}
	for i := range want {
		want[i].Nodes = []int{1}
	}
	if !p.Nodes[1].Absent || !reflect.DeepEqual(p.Events, want) {
		t.Errorf("got %+v, absent %v", p.Events, p.Nodes[1].Absent)
	}
}

func TestATraceMakesSitesOfItsPartitions(t *testing.T) {
	row := func(submit, run, processors, partition string) string {
		return "1 " + submit + " -1 " + run + " " + processors + " -1 -1 -1 -1 -1 -1 1 1 -1 -1 " + partition + " -1 -1\n"
	}
	p := mustPlan(t, 1, "workload: [{swf: t, site_load: 0.5}]", "t", "; header\n"+row("50", "100", "3", "7")+"\n"+row("60", "-1", "1", "9")+row("150", "1", "1", "2"))
	want := []Job{{Owner: 1, Tasks: 3, Run: 100 * time.Second}, {At: 100 * time.Second, Tasks: 1, Run: time.Second}}
	if len(p.Nodes) != 2 || p.Nodes[0].CPUs != 1 || p.Nodes[1].CPUs != 6 || !reflect.DeepEqual(p.Jobs, want) {
		t.Errorf("got %+v and %+v", p.Nodes, p.Jobs)
	}
}

func TestTheShippedScenariosPlan(t *testing.T) {
	files, _ := filepath.Glob("../scenarios/*.yaml")
	if len(files) == 0 {
		t.Fatal("there are no scenarios")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			s, err := Load(file)
			if err != nil {
				t.Fatal(err)
			}
			if strings.Contains(s.Source, "$PEERGRID_DATA") && os.Getenv("PEERGRID_DATA") == "" {
				t.Skip("PEERGRID_DATA does not name a folder with the public traces")
			}
			p, err := s.Plan(s.Policies[0], 1)
			if err != nil {
				t.Fatal(err)
			}
			if s.Name == "lcg" && (len(p.Nodes) != 170 || p.Slots() != 2039 || len(p.Jobs) != 188041-521) {
				t.Errorf("%d sites, %d slots and %d jobs", len(p.Nodes), p.Slots(), len(p.Jobs))
			}
		})
	}
}

func TestAResultAndItsExpectations(t *testing.T) {
	p := mustPlan(t, 1, `machines: [{count: 2, cpus: 1}]
workload: [{at: 10s, tasks: 4, run: 20s}]
policies: [{name: a}, {name: b}]
expect:
  - {metric: makespan, at_most: 1m}
  - {metric: unfinished, policy: a, at_most: 0}
  - {metric: wait_mean, at_least: 2, times: b}
  - {metric: member_traffic, at_least: 1}`)
	const s = time.Second
	r := p.Result("sim", 60*s, []Task{
		{Started: 10 * s, Ended: 30 * s, Attempts: 1},
		{Worker: 1, Started: 16 * s, Ended: 36 * s, Attempts: 3, Wrong: true},
		{Started: 40 * s, Ended: 60 * s, Attempts: 1, Failed: true},
	}, []string{"x", "y"})
	got := []any{r.Makespan, r.Wait, r.Utilisation, []int{r.Done, r.Failed, r.Unfinished, r.Wrong, r.Reruns}, r.Grids[1], r.Timeline[40]}
	want := []any{50.0, Spread{12, 6, 30, 30}, 0.6, []int{2, 1, 1, 1, 2}, GridLoad{"node2", "", 1, 1, 1, 0.4, 1}, Sample{20, 2, 2}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	other := r
	other.Policy, other.Wait.Mean, other.Violations = "b", 8, []string{"a job was lost"}
	const missed = `s.yaml: policy b, seed 1: a job was lost
s.yaml:6: unfinished of policy a is 1, and should be at most 0
s.yaml:7: wait_mean of policy a is 12, and should be at least 2 times the 8 of b`
	if err := errors.Join(p.Scenario.Check([]Result{r, other})...); err == nil || err.Error() != missed {
		t.Errorf("got %v", err)
	}
}
