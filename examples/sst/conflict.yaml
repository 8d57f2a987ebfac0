service: conflict
version: 1
description: Maps how far each source contradicts the others, as Dempster's conflict between their associated readings.
params:
  cell: {default: 10, type: number, description: The side of a cell in km}
in:
  pairs: associations
out:
  conflict: {path: conflict.csv, type: conflict}
command: [python3, conflict.py, "{cell}", "{pairs}", "{conflict}"]
