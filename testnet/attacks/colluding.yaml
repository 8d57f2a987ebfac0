# Cheats that lie on the same tasks with the same output, and so confirm each other.
machines:
  - {name: lab}
  - {name: honest, count: 100, guest: true}
  - {name: cheat, count: 100, guest: true, lies: {results: 1, collude: true}}
workload:
  - {jobs: 10, tasks: 10000, run: 1s, allow_guests: true}
policies:
  - {name: ours, lean: true}
  - {name: boinc, lean: true, boinc: true}
expect:
  - {metric: unfinished, at_most: 0}
  - {metric: wrong, policy: ours, at_most: 0.5, times: boinc}
  - {metric: shut_out, at_most: 1}
