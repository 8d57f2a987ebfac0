# Half of the bad nodes serve well and report every guest as honest, the colluding cheats too.
machines:
  - {name: lab}
  - {name: honest, count: 140, guest: true}
  - {name: cheat, count: 30, guest: true, lies: {results: 0.1, collude: true}}
  - {name: spy, count: 30, guest: true, lies: {praise: true}}
workload:
  - {jobs: 10, tasks: 10000, run: 1s, allow_guests: true}
policies:
  - {name: ours, lean: true}
  - {name: boinc, lean: true, boinc: true}
expect:
  - {metric: unfinished, at_most: 0}
  - {metric: wrong, policy: ours, at_most: 0.5, times: boinc}
  - {metric: shut_out, at_most: 1}
