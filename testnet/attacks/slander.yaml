# Cheats that praise each other and accuse a tenth of the honest nodes. The rest of what they say is true, to earn a voice.
machines:
  - {name: lab}
  - {name: honest, count: 140, guest: true}
  - {name: cheat, count: 60, guest: true, lies: {results: 0.1, slander: 0.1}}
workload:
  - {jobs: 10, tasks: 10000, run: 1s, allow_guests: true}
policies:
  - {name: ours, lean: true}
  - {name: boinc, lean: true, boinc: true}
expect:
  - {metric: unfinished, at_most: 0}
  - {metric: wrong, policy: ours, at_most: 0.5, times: boinc}
  - {metric: shut_out, at_most: 1}
