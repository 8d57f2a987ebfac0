service: fuse
version: 1
description: Weighs the sources' fields by their variance and their conflict, and draws the temperature and its reliability.
params:
  title: {default: SYNTHETIC DATA, description: Written on the map}
in:
  fields: field
  conflict: conflict
out:
  cells: {path: sst.csv, type: fused-field}
  map: {path: sst.png, type: image}
command: [python3, fuse.py, "{title}", "{cells}", "{map}", "{conflict}", "{fields}"]
