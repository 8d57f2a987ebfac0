# A job goes on while its owner's super-peer is killed, a worker sleeps, and the other site is cut off for a while.
limit: 5m
latency: {within_site: 1ms, between_sites: 20ms}
machines:
  - {name: desk, site: north, role: member, cpus: 1}
  - {name: north, site: north, count: 5, cpus: 2}
  - {name: south, site: south, count: 6, cpus: 2}
workload:
  - {owner: desk, tasks: 360, run: 2s}
faults:
  - {at: 5s, kill: super}
  - {at: 12s, pause: south2, for: 8s}
  - {at: 21s, partition: "site:south", for: 10s}
expect:
  - {metric: done, at_least: 360}
  - {metric: makespan, at_most: 75s}
