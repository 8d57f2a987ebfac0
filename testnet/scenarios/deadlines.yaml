# The LCG trace on two thirds of the slots that it needs, with drawn deadlines and values.
# PEERGRID_DATA names the folder with the trace.
latency: {within_site: 5ms}
workload:
  - swf: $PEERGRID_DATA/traces/LCG.swf.gz
    site_load: 1.5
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
