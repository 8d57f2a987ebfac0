# The first 35 hours of the LCG trace at 151% load, with drawn deadlines and values. Each small site still gets a whole
# slot, which is why site_load is higher than that.
# PEERGRID_DATA names the folder with the trace.
latency: {within_site: 5ms}
workload:
  - swf: $PEERGRID_DATA/traces/LCG.swf.gz
    jobs: 20000
    site_load: 1.9
    estimates: true
    deadline: uniform(1.5, 6)
    grace: 10m
    value: lognormal(1, 0.7)
    guaranteed: 0.5
policies:
  - {name: default, one_grid: true}
  - {name: first-come, central_queue: true}
expect:
  - {metric: kept, policy: default, at_least: 0.99}
  - {metric: utility, policy: default, at_least: 1.3, times: first-come}
