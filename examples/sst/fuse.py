"""fuse.py TITLE CELLS MAP CONFLICT FIELD...: inverse-variance weights, with each source discounted by its conflict."""
import math
import sys

import ocean
import picture

CLOSE = 0.5  # A cell's reliability is the chance that it is within this many degrees, times the share of evidence in agreement.

title, cells_out, map_out = sys.argv[1:4]
conflict = {(c.source, c.x, c.y): c.conflict for c in ocean.read(sys.argv[4])}

rows = []
for (x, y), estimates in ocean.group(ocean.read(*sys.argv[5:]), lambda e: (e.x, e.y)).items():
    clashes = [conflict.get((e.source, x, y), 0.0) for e in estimates]
    # Both ends of a clash share in it. The steep discount singles out the source that clashes with all the others.
    weights = [(1 - k) ** 4 / e.variance for e, k in zip(estimates, clashes)]
    total = sum(weights)
    sst = sum(w * e.sst for w, e in zip(weights, estimates)) / total
    agreement = 1 - sum(w * k for w, k in zip(weights, clashes)) / total
    rows.append((x, y, sst, math.sqrt(1 / total), agreement * math.erf(CLOSE * math.sqrt(total / 2))))
ocean.write(cells_out, "x y sst deviation reliability", rows)

low, high = math.floor(min(r[2] for r in rows)), math.ceil(max(r[2] for r in rows))
picture.draw(map_out, title, [
    ("SEA-SURFACE TEMPERATURE, C", {r[:2]: r[2] for r in rows}, low, high, picture.HEAT),
    ("RELIABILITY", {r[:2]: r[4] for r in rows}, 0, 1, picture.GREENS),
])
