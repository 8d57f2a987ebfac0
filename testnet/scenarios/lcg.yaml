# Eleven days of the LCG grid, from the Parallel Workloads Archive. Each of its 170 sites is a grid,
# with the slots that its own jobs would keep 80% busy. Put the trace in $PEERGRID_DATA/traces.
latency: {within_site: 1ms, between_sites: 25ms}
workload:
  - {swf: $PEERGRID_DATA/traces/LCG.swf.gz, site_load: 0.8}
policies:
  - {name: grids, exchange_every: 1m}
  - {name: one-grid, one_grid: true}
  - {name: central-queue, central_queue: true}
expect:
  - {metric: unfinished, at_most: 0}
  - {metric: wait_mean, policy: grids, at_most: 1.2, times: one-grid}
  - {metric: wait_mean, policy: grids, at_most: 1, times: central-queue}
