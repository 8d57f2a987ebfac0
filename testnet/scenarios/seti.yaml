# One job on 200 volunteers' machines with the speeds and the times up that were measured on SETI@home, with no
# estimates or checkpoints. A task takes an hour on average at speed 3.36. PEERGRID_DATA names the folder with the speeds.
latency: {within_site: 20ms}
machines:
  - {name: lab, cpus: 0, role: super}
  - name: home
    count: 200
    role: member
    speeds: $PEERGRID_DATA/traces/seti-host-speeds.tsv
    churn:
      up: weibull(0.393, 2.964h)
      down: exp(4h)
workload:
  - {tasks: 1000, run: 3.36h, spread: 0.5}
policies:
  - {name: default, max_members: 256}
  - {name: first-come, max_members: 256, mapping: first-come, no_copies: true}
expect:
  - {metric: wasted, policy: default, at_most: 0.1}
