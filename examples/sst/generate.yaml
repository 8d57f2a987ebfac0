service: generate
version: 1
description: Makes up one satellite's readings of a known ocean. They are synthetic, and each row says so.
params:
  source: {default: infrared, choices: [infrared, microwave, geostationary]}
  seed: {default: 1, type: int}
out:
  readings: {path: synthetic-readings.csv, type: raw-readings}
command: [python3, generate.py, "{source}", "{seed}", "{readings}"]
