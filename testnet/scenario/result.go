package scenario

import (
	"cmp"
	"maps"
	"runtime/debug"
	"slices"
	"time"
)

// Simulator is the Player of the runs on virtual time.
const Simulator = "sim"

// Result is the outcome of one run. Times are in seconds.
type Result struct {
	Version  string `json:"version"`
	Scenario string `json:"scenario"`
	// Source is the scenario's text.
	Source string `json:"source"`
	Policy string `json:"policy"`
	Seed   uint64 `json:"seed"`
	// Player is "sim" or "testnet".
	Player string `json:"player"`

	Nodes int `json:"nodes"`
	Slots int `json:"slots"`
	Jobs  int `json:"jobs"`
	Tasks int `json:"tasks"`
	// Done, Failed and Unfinished sum to Tasks. Wrong counts those done whose accepted output was forged.
	Done       int `json:"done"`
	Failed     int `json:"failed"`
	Unfinished int `json:"unfinished"`
	Wrong      int `json:"wrong"`
	// Reruns counts the attempts beyond each task's first.
	Reruns int `json:"reruns"`
	// Runs counts all that workers finished, checks too. Retracted counts final results that were withdrawn,
	// Caught the cheats and ShutOut the honest nodes that an honest owner refuses at the end. Only the simulator counts these.
	Runs      int `json:"runs,omitempty"`
	Retracted int `json:"retracted,omitempty"`
	Caught    int `json:"caught,omitempty"`
	ShutOut   int `json:"shut_out,omitempty"`

	// Elapsed is the length of the run, and Makespan from the first job's arrival to the last result.
	Elapsed  float64 `json:"elapsed"`
	Makespan float64 `json:"makespan"`
	// Wait is from a job's arrival to the start of the attempt that counted, over tasks.
	Wait Spread `json:"wait"`
	// Utilisation is the core time of the attempts that counted, as a share of all slots for the makespan.
	Utilisation float64 `json:"utilisation"`
	// Wasted is the share of all work, in core time at speed 1, that went into attempts that did not count. Only the simulator knows it.
	Wasted float64 `json:"wasted,omitempty"`

	Deadlines Deadlines `json:"deadlines,omitzero"`

	Grids []GridLoad `json:"grids"`
	// Messages and Traffic are empty if the player cannot count them.
	Messages []Messages `json:"messages,omitempty"`
	Traffic  *Traffic   `json:"traffic,omitempty"`
	// Timeline is the load at even steps.
	Timeline []Sample      `json:"timeline"`
	Trust    []TrustSample `json:"trust,omitempty"`
	// Violations lists the promises of the product that were broken.
	Violations []string `json:"violations,omitempty"`
}

// Spread describes a set of times.
type Spread struct {
	Mean   float64 `json:"mean"`
	Median float64 `json:"median"`
	P95    float64 `json:"p95"`
	Max    float64 `json:"max"`
}

// GridLoad is the work done by the nodes that were last in one grid.
type GridLoad struct {
	// Name is that of its first node in the scenario.
	Name        string  `json:"name"`
	Site        string  `json:"site"`
	Nodes       int     `json:"nodes"`
	Slots       int     `json:"slots"`
	Tasks       int     `json:"tasks"`
	Utilisation float64 `json:"utilisation"`
	// TakenIn counts its tasks whose owner is in another grid.
	TakenIn int `json:"taken_in"`
}

// Messages is what all nodes sent of one kind.
type Messages struct {
	Kind  string `json:"kind"`
	Count int64  `json:"count"`
	Bytes int64  `json:"bytes"`
}

// Traffic is the mean bytes a second that a node sends and receives in each role, leaving out what jobs cause.
type Traffic struct {
	Member float64 `json:"member"`
	Super  float64 `json:"super"`
}

// Sample is the tasks at one moment.
type Sample struct {
	At      float64 `json:"at"`
	Waiting int     `json:"waiting"`
	Running int     `json:"running"`
}

// TrustSample is the owners' mean trust in a group of machines at one moment.
type TrustSample struct {
	At    float64 `json:"at"`
	Group string  `json:"group"`
	Trust float64 `json:"trust"`
}

// Task is the final result of one task, as a player saw it.
type Task struct {
	// Job and Worker index the plan's jobs and nodes.
	Job, Worker    int
	Started, Ended time.Duration
	Attempts       int
	Failed, Wrong  bool
}

const timelineSteps = 120

// Result works out all that follows from the tasks that ended. Grids gives each node's last grid by any name, or "".
// Messages, Traffic, Trust and Violations are left to the player.
func (p *Plan) Result(player string, elapsed time.Duration, tasks []Task, grids []string) Result {
	r := Result{
		Version: "unknown", Scenario: p.Scenario.Name, Source: p.Scenario.Source, Policy: p.Policy.Name, Seed: p.Seed, Player: player,
		Nodes: len(p.Nodes), Slots: p.Slots(), Jobs: len(p.Jobs), Tasks: p.Tasks(), Elapsed: elapsed.Seconds(),
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		r.Version = cmp.Or(info.Main.Version, r.Version)
	}
	loads := map[string]*GridLoad{}
	for i, n := range p.Nodes {
		if loads[grids[i]] == nil {
			loads[grids[i]] = &GridLoad{Name: n.Name, Site: n.Site}
		}
		loads[grids[i]].Nodes++
		loads[grids[i]].Slots += n.CPUs
	}
	waits := make([]float64, len(tasks))
	for i, t := range tasks {
		j, load := p.Jobs[t.Job], loads[grids[t.Worker]]
		busy := (t.Ended - t.Started).Seconds() * float64(max(j.Limits.CPUs, 1))
		waits[i], r.Makespan = max(0, t.Started-j.At).Seconds(), max(r.Makespan, (t.Ended-p.Jobs[0].At).Seconds())
		r.Reruns, r.Utilisation = r.Reruns+max(0, t.Attempts-1), r.Utilisation+busy
		load.Tasks, load.Utilisation, load.TakenIn = load.Tasks+1, load.Utilisation+busy, load.TakenIn+count(grids[t.Worker] != grids[j.Owner])
		r.Done, r.Failed, r.Wrong = r.Done+count(!t.Failed), r.Failed+count(t.Failed), r.Wrong+count(t.Wrong)
	}
	r.Unfinished, r.Wait, r.Timeline = r.Tasks-len(tasks), spread(waits), p.timeline(elapsed, tasks)
	r.Deadlines = p.deadlines(tasks)
	r.Utilisation = ratio(r.Utilisation, float64(r.Slots)*r.Makespan)
	delete(loads, "")
	for _, load := range slices.SortedFunc(maps.Values(loads), func(a, b *GridLoad) int {
		return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name))
	}) {
		load.Utilisation = ratio(load.Utilisation, float64(load.Slots)*r.Makespan)
		r.Grids = append(r.Grids, *load)
	}
	return r
}

func count(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}

func spread(values []float64) (s Spread) {
	if len(values) == 0 {
		return s
	}
	slices.Sort(values)
	for _, v := range values {
		s.Mean += v
	}
	n := len(values)
	return Spread{s.Mean / float64(n), values[(n-1)/2], values[(95*n+99)/100-1], values[n-1]}
}

func (p *Plan) timeline(elapsed time.Duration, tasks []Task) []Sample {
	step := max(elapsed/timelineSteps, 1)
	// Each sample first takes the changes since the one before. The spare one takes those after the end.
	samples := make([]Sample, timelineSteps+2)
	after := func(t time.Duration) *Sample { return &samples[min(max((t+step-1)/step, 0), timelineSteps+1)] }
	for _, j := range p.Jobs {
		after(j.At).Waiting += j.Tasks
	}
	for _, t := range tasks {
		started := after(max(t.Started, p.Jobs[t.Job].At))
		started.Waiting--
		started.Running++
		after(t.Ended).Running--
	}
	for i := 1; i < len(samples); i++ {
		samples[i] = Sample{(time.Duration(i) * step).Seconds(), samples[i-1].Waiting + samples[i].Waiting, samples[i-1].Running + samples[i].Running}
	}
	return samples[:timelineSteps+1]
}

// Metric is one figure of a run.
type Metric struct {
	Name, Unit string
	Value      float64
}

// Metrics lists the figures that reports compare and expectations test: always the same ones, in the same order.
func (r Result) Metrics() []Metric {
	var messages, bytes int64
	for _, m := range r.Messages {
		messages, bytes = messages+m.Count, bytes+m.Bytes
	}
	traffic, d := cmp.Or(r.Traffic, new(Traffic)), r.Deadlines
	return []Metric{
		{"makespan", "s", r.Makespan}, {"wait_mean", "s", r.Wait.Mean}, {"wait_median", "s", r.Wait.Median},
		{"wait_p95", "s", r.Wait.P95}, {"wait_max", "s", r.Wait.Max}, {"utilisation", "", r.Utilisation}, {"wasted", "", r.Wasted},
		{"done", "", float64(r.Done)}, {"failed", "", float64(r.Failed)}, {"unfinished", "", float64(r.Unfinished)},
		{"wrong", "", float64(r.Wrong)}, {"reruns", "", float64(r.Reruns)}, {"grids", "", float64(len(r.Grids))},
		{"runs", "", float64(r.Runs)}, {"retracted", "", float64(r.Retracted)}, {"caught", "", float64(r.Caught)}, {"shut_out", "", float64(r.ShutOut)},
		{"admitted", "", ratio(float64(d.Jobs-d.Refused), float64(d.Jobs))}, {"kept", "", ratio(float64(d.Kept), float64(d.Promised))}, {"utility", "", d.Utility},
		{"messages", "", float64(messages)}, {"bytes", "B", float64(bytes)},
		{"member_traffic", "B/s", traffic.Member}, {"super_traffic", "B/s", traffic.Super},
	}
}

// Measured gives one of the Metrics, unless the run's player does not measure it.
func (r Result) Measured(metric string) (value float64, ok bool) {
	for _, m := range r.Metrics() {
		if m.Name == metric {
			value, ok = m.Value, true
		}
	}
	switch metric {
	case "messages", "bytes":
		return value, len(r.Messages) > 0
	case "member_traffic", "super_traffic":
		return value, r.Traffic != nil
	case "wasted", "runs", "retracted", "caught", "shut_out":
		return value, r.Player == Simulator
	}
	return value, ok
}
