# Colluding cheats that first earn trust, and turn in the middle of the third job.
machines:
  - {name: lab}
  - {name: honest, count: 140, guest: true}
  - {name: cheat, count: 60, guest: true, lies: {results: 0.1, collude: true, after: 125}}
workload:
  - {jobs: 10, tasks: 10000, run: 1s, allow_guests: true}
policies:
  - {name: ours, lean: true}
  - {name: boinc, lean: true, boinc: true}
expect:
  - {metric: unfinished, at_most: 0}
  - {metric: wrong, policy: ours, at_most: 0.5, times: boinc}
  - {metric: shut_out, at_most: 1}
