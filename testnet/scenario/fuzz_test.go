package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/peergrid/peergrid/job"
)

// checkPlan plans a scenario, and holds a refusal or the plan to what the players rely on.
func checkPlan(t *testing.T, s *Scenario) {
	p, err := s.Plan(s.Policies[0], 1)
	if _, placed := errors.AsType[*Error](err); placed {
		return
	} else if err != nil {
		t.Fatal(err)
	}
	names := map[string]bool{}
	for _, n := range p.Nodes {
		if names[n.Name] || n.CPUs < 0 || !(n.Speed > 0) {
			t.Fatalf("the node %+v", n)
		}
		names[n.Name] = true
	}
	for i, j := range p.Jobs {
		if j.At < 0 || j.Tasks < 1 || j.Owner >= len(p.Nodes) || p.RunOf(i, 0, j.Owner) < 0 || j.Limits.Deadline < 0 {
			t.Fatalf("the job %+v", j)
		}
	}
	for _, e := range p.Events {
		if e.At < 0 || e.At+e.For < 0 || slices.Max(e.Nodes) >= len(p.Nodes) {
			t.Fatalf("the event %+v", e)
		}
	}
	if len(p.Nodes) == 0 || p.Nodes[0].Absent || p.Limit < p.Duration || !slices.IsSortedFunc(p.Jobs, func(a, b Job) int { return cmp.Compare(a.At, b.At) }) {
		t.Fatalf("the plan %+v", p)
	}
}

func FuzzScenario(f *testing.F) {
	for _, name := range []string{"failover", "liars", "policies"} {
		text, err := os.ReadFile("../scenarios/" + name + ".yaml")
		if err != nil {
			f.Fatal(err)
		}
		f.Add(text)
	}
	f.Add([]byte(`duration: 1m
machines: [{name: hub, speed: 0, labels: &l {a: b}}, {count: 2, cpus: "lognormal(0, 1e18)", labels: *l, churn: {up: "weibull(1e-300, 0)", down: 9s}}]
workload: [{run: 3650d, estimates: true, deadline: exp(2), grace: 1m, owner: "hub, node"}]`))
	f.Fuzz(func(t *testing.T, text []byte) {
		s, err := Parse("s.yaml", text)
		if _, placed := errors.AsType[*Error](err); placed {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		// Those that are large or name files are not planned.
		if !slices.ContainsFunc(s.Workload, func(w Workload) bool { return w.Jobs > 1000 || w.SWF+w.Workflow != "" }) &&
			!slices.ContainsFunc(s.Machines, func(m Machines) bool {
				return m.Count > 100 || m.Speeds != "" || m.Churn != nil && (m.Churn.Trace != "" || s.Duration == 0 || s.Duration > job.Duration(time.Hour))
			}) {
			checkPlan(t, s)
		}
	})
}

// fuzzTrace plans a scenario that names the trace t.
func fuzzTrace(f *testing.F, scenario string, seeds ...string) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	dir := f.TempDir()
	s, err := Parse(filepath.Join(dir, "s.yaml"), []byte(scenario))
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, trace []byte) {
		if err := os.WriteFile(filepath.Join(dir, "t"), trace, 0o600); err != nil {
			t.Fatal(err)
		}
		checkPlan(t, s)
	})
}

func swfRow(submit, run, partition int) string {
	return fmt.Sprintf("1 %d -1 %d 2 -1 -1 -1 -1 -1 -1 1 1 -1 -1 %d -1 -1\n", submit, run, partition)
}

func FuzzJobTrace(f *testing.F) {
	fuzzTrace(f, "workload: [{swf: t, site_load: 0.5}]", "; header\n"+swfRow(5, 10, 1)+swfRow(0, -1, 2), swfRow(0, 10, 0)+swfRow(9, 10, -1))
}

func FuzzAvailabilityTrace(f *testing.F) {
	fuzzTrace(f, "{duration: 100s, machines: [{name: hub}, {count: 3, churn: {trace: t, from: 5s}}]}", "a 2 0 20 60 70\n# b\nb\t0\n", "a 1000000000 0 1")
}

func FuzzSpeedTrace(f *testing.F) {
	fuzzTrace(f, "{duration: 1s, machines: [{count: 9, speeds: t}]}", "10 1.5\n0 2\n3\t0\n", "\xff\xfe1\x00 \x002\x00")
}

func TestATraceMayCountFromAnyDate(t *testing.T) {
	p := mustPlan(t, 1, "{machines: [{}], workload: [{swf: t}]}", "t", swfRow(1_700_000_000, 5, 1)+swfRow(1_700_000_060, 5, 1))
	if p.Jobs[0].At != 0 || p.Jobs[1].At != time.Minute {
		t.Errorf("the jobs come at %v and %v", p.Jobs[0].At, p.Jobs[1].At)
	}
}

func TestWhatIsPastALimitIsRefused(t *testing.T) {
	const start = "duration: 1m\nmachines: [{count: 2000}]\n"
	list := func(first, rest string, n int) string { return "[" + first + strings.Repeat(","+rest, n) + "]\n" }
	for want, text := range map[string]string{
		"aliases written out":    start + "workload: " + list("&a {run: 1s, qos: "+strings.Repeat("x", 100_000)+"}", "*a", 200),
		"at most 64":             "machines: [{labels: {" + strings.Repeat("a: b,", 65) + "}}]",
		"at most 1000 policies":  start + "policies: " + list("{}", "{}", 1000),
		"at most 5000000 jobs":   start + "workload: " + list("&a {run: 1s, jobs: 3000000}", "*a", 1),
		"a job has at most":      start + "workload: [{run: 1s, tasks: 2e7}]",
		"selectors of a":         start + "faults: " + list("&a {kill: all}", "*a", 5000),
		"latency is at most 1h":  start + "latency: {within_site: 99d}",
		"t:1: the line is over":  start + "workload: [{swf: t}]",
		"a number from 0 to 1e+": start + "workload: [{run: 1e300}]",
	} {
		files := map[string]string{"s.yaml": text}
		if strings.Contains(text, "swf") {
			files["t"] = strings.Repeat("1", maxTraceLine)
		}
		if _, err := plan(t, 1, files); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want %s", err, want)
		}
	}
}

func TestWhatWasNotMeasuredOrAdmittedIsLeftOut(t *testing.T) {
	p := mustPlan(t, 1, "{machines: [{}], workload: [{at: 1s, run: 1s, tasks: 3}]}")
	r := p.Result("testnet", time.Minute, nil, []string{""})
	if _, measured := r.Measured("wasted"); measured {
		t.Error("real nodes know what was wasted")
	}
	if r.Refuse(p.Jobs[0]); slices.ContainsFunc(r.Timeline, func(s Sample) bool { return s.Waiting != 0 }) {
		t.Errorf("a job that was refused waits: %v", r.Timeline)
	}
}
