# One busy site among four, with short and long tasks: what offloading and Min-Min are each worth.
latency: {within_site: 1ms, between_sites: 30ms}
machines:
  - {count: 60, sites: 4, cpus: "choice(1, 2, 4)", speed: "lognormal(1, 0.4)"}
workload:
  - owner: site:site1
    jobs: 150
    every: exp(10s)
    tasks: uniform(1, 40)
    run: lognormal(30s, 1)
    estimates: true
policies:
  - {name: default}
  - {name: first-come, mapping: first-come}
  - {name: no-offloading, max_intake: 0}
  - {name: one-grid, one_grid: true}
  - {name: central-queue, central_queue: true}
expect:
  - {metric: unfinished, at_most: 0}
  - {metric: wait_mean, policy: default, at_most: 0.5, times: no-offloading}
