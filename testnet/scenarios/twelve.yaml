# Twelve nodes in two sites run sleeping tasks. Play it with both `sim` and `testnet run`, and compare.
machines:
  - {name: node, count: 12, sites: 2, cpus: "choice(1, 2, 4)"}
workload:
  - {owner: node1, tasks: 150, run: 1s}
  - {owner: node2, at: 2s, jobs: 4, every: 1s, tasks: 20, run: "uniform(0.5s, 2s)"}
expect:
  - {metric: unfinished, at_most: 0}
  - {metric: makespan, at_most: 30s}
