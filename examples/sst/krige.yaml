service: krige
version: 1
description: Estimates a field and its variance from one source's readings, by kriging what the water masses leave unexplained.
params:
  cell: {default: 10, type: number, description: The side of a cell in km}
in:
  readings: readings
  masses: water-masses
  biases: biases
out:
  field: {path: field.csv, type: field}
command: [python3, krige.py, "{cell}", "{readings}", "{masses}", "{biases}", "{field}"]
