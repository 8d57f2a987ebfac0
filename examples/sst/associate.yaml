service: associate
version: 1
description: Pairs the readings that different sources took of the same water, and finds each source's bias from the pairs.
params:
  gate: {default: 10, type: number, description: The greatest distance within a pair in km}
in:
  readings: readings
out:
  pairs: {path: pairs.csv, type: associations}
  biases: {path: biases.csv, type: biases}
command: [python3, associate.py, "{gate}", "{pairs}", "{biases}", "{readings}"]
