# Fuses the sea-surface temperatures of three satellites into one map, with a reliability for each cell.
# The readings are SYNTHETIC: generate.py makes them up from a known ocean, so that the result can be scored.
#
#   peergrid run --local 3 examples/sst/flow.yaml
name: sst
params:
  seed: {default: 1, type: int, description: Chooses the clouds and the noise}
  cell: {default: 10, type: number, description: The side of a cell of the map in km}
services:
  generate: generate.yaml
  clean: clean.yaml
  cluster: cluster.yaml
  associate: associate.yaml
  krige: krige.yaml
  conflict: conflict.yaml
  fuse: fuse.yaml
steps:
  generate:
    service: generate
    each: {source: [infrared, microwave, geostationary]}
    with: {seed: "{seed}"}
  clean:
    service: clean
    each_task_of: generate
    in: {raw: generate.readings}
  cluster:
    service: cluster
    in: {readings: clean.readings}
  associate:
    service: associate
    in: {readings: clean.readings}
  krige:
    service: krige
    each_task_of: clean
    in: {readings: clean.readings, masses: cluster.masses, biases: associate.biases}
    with: {cell: "{cell}"}
  conflict:
    service: conflict
    in: {pairs: associate.pairs}
    with: {cell: "{cell}"}
  fuse:
    service: fuse
    in: {fields: krige.field, conflict: conflict.conflict}
    keep: cells
  score:
    command: [python3, score.py, "{fuse.cells}", "{krige.field}"]
