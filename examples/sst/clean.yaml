service: clean
version: 1
description: Drops fill values, repeated readings, and those that their neighbours contradict.
params:
  tolerance: {default: 3.5, type: number, description: How many robust standard deviations a reading may be off}
in:
  raw: raw-readings
out:
  readings: {path: clean.csv, type: readings}
command: [python3, clean.py, "{tolerance}", "{raw}", "{readings}"]
