# Six hours of jobs on 500 hosts that come and go as in a measured trace. Put the trace in $PEERGRID_DATA/traces.
duration: 6h
latency: {within_site: 20ms, between_sites: 80ms}
machines:
  - {name: lab, cpus: 4, site: site1}
  - {name: home, count: 500, sites: 3, churn: {trace: $PEERGRID_DATA/traces/SKYPE.avt, from: 7d}}
workload:
  - {jobs: 30, every: 10m, tasks: 100, run: "lognormal(8m, 0.5)"}
expect:
  - {metric: done, at_least: 3000}
