# A quarter of the workers claim that tasks fail, and an owner slanders the honest ones. The report plots trust in each group.
machines:
  - {name: lab, cpus: 0}
  - {name: slanderer, cpus: 0, lies: {opinions: true}}
  - {name: honest, count: 9}
  - {name: liar, count: 3, lies: {failures: 0.8}}
workload:
  - {owner: slanderer, tasks: 40, run: 500ms, retries: 5}
  - {owner: lab, jobs: 6, every: 5s, tasks: 60, run: 500ms, retries: 5, min_trust: 0.3}
expect:
  - {metric: unfinished, at_most: 0}
