# An hour of a volunteer network in which about 1,000 nodes are up: a tenth of volunteers.yaml in sites, nodes and jobs.
# Times up are those measured on SETI@home hosts.
duration: 1h
limit: 1h
latency: {within_site: 10ms, between_sites: 60ms}
machines:
  - {name: lab, count: 2, sites: 1, cpus: 8}
  - name: home
    count: 1100
    sites: 1
    cpus: choice(1, 2, 2, 4)
    speed: lognormal(1, 0.4)
    churn:
      up: weibull(0.393, 2.964h)
      down: exp(1h)
      clean: 0.3
workload:
  - owner: lab
    jobs: 20
    every: exp(150s)
    tasks: uniform(50, 450)
    run: lognormal(5m, 0.5)
expect:
  - {metric: member_traffic, at_most: 1000}
  - {metric: failed, at_most: 0}
