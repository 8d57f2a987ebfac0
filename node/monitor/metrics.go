package monitor

import (
	"context"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/peergrid/peergrid/node/events"
)

type collector func(context.Context) *Reading

// Describe says nothing, which leaves the metrics to Collect.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (read collector) Collect(out chan<- prometheus.Metric) {
	r := read(context.Background())
	if r == nil {
		return
	}
	// Labels are pairs of a name and a value.
	emitter := func(kind prometheus.ValueType) func(name, help string, value float64, labels ...string) {
		return func(name, help string, value float64, labels ...string) {
			fixed := prometheus.Labels{}
			for pair := range slices.Chunk(labels, 2) {
				fixed[pair[0]] = pair[1]
			}
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc("peergrid_"+name, help, nil, fixed), kind, value)
		}
	}
	gauge, counter := emitter(prometheus.GaugeValue), emitter(prometheus.CounterValue)
	flag := func(name, help string, set bool, labels ...string) {
		gauge(name, help, map[bool]float64{true: 1}[set], labels...)
	}
	s := r.Status
	gauge("info", "Always 1.", 1, "name", s.Name, "site", s.Site, "version", s.Version)
	flag("ready", "Whether /readyz passes.", r.Health.Ready)
	for _, state := range []string{"ready", "alone", "seeking", "revoked"} {
		flag("state", "1 for the state that status shows.", s.State == state, "state", state)
	}
	flag("super_peer", "Whether the node leads a grid.", r.Grid != nil)
	flag("standby_known", "Whether its grid has a standby.", s.Standby != "")
	flag("paused", "Whether it is paused.", s.Paused)
	flag("drained", "Whether it is drained.", s.Drained)
	gauge("disk_free_bytes", "Free space on the disk of its directory.", float64(r.FreeDisk))
	paths := map[bool]float64{}
	for _, c := range s.Connections {
		paths[c.Relayed]++
	}
	for path, relayed := range map[string]bool{"direct": false, "relayed": true} {
		gauge("connections", "Peers that it is connected to.", paths[relayed], "path", path)
	}

	gauge("lent_cpus", "Cores that it lends.", float64(s.Cpus))
	gauge("lent_memory_bytes", "Memory that it lends.", float64(s.Memory))
	gauge("worker_tasks", "Tasks that run on it.", float64(s.Running))
	counter("given_tasks_total", "Tasks that it has run for other nodes.", float64(s.GivenTasks))
	counter("given_cpu_seconds_total", "Processor time that those used.", s.GivenCpuSeconds)

	gauge("owner_jobs", "Its jobs and flow steps that have not ended.", float64(r.Owner.Jobs))
	for state, tasks := range map[string]int{"waiting": r.Owner.Waiting, "running": r.Owner.Running} {
		gauge("owner_tasks", "Their tasks.", float64(tasks), "state", state)
	}

	if g := r.Grid; g != nil {
		gauge("grid_members", "Nodes in the grid that it leads, itself included.", float64(g.Members))
		gauge("grid_cpus", "Cores that they lend.", float64(g.Cpus))
		gauge("grid_busy_cpus", "Those of the cores that run tasks.", float64(g.BusyCpus))
		gauge("grid_waiting_tasks", "Tasks that its members have waiting.", float64(g.Waiting))
		gauge("other_grids", "Other grids that it knows.", float64(r.OtherGrids))
	}
	for _, direction := range []string{"sent", "taken"} {
		counter("offloaded_tasks_total", "Tasks granted by other grids, and to them.", float64(r.Events["offload."+direction].Tasks), "direction", direction)
	}
	for _, kind := range events.Kinds {
		counter("events_total", "Events since the node started.", float64(r.Events[kind].Events), "kind", kind)
	}
}
