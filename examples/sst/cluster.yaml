service: cluster
version: 1
description: Finds water masses by k-means over place and temperature.
params:
  k: {default: 6, type: int, description: How many masses}
in:
  readings: readings
out:
  masses: {path: masses.csv, type: water-masses}
command: [python3, cluster.py, "{k}", "{masses}", "{readings}"]
