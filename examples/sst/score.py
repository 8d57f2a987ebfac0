"""score.py CELLS FIELD...: compares the fused map, and each source's own, with the ocean that the readings were made from."""
import math
import statistics
import sys

import ocean
import truth


def error(cells):
    return math.sqrt(statistics.fmean((c.sst - truth.temperature(c.x, c.y)) ** 2 for c in cells))


fused = sorted(ocean.read(sys.argv[1]), key=lambda c: c.reliability)
print("root mean square error against the synthetic truth, in degrees:")
for source, field in ocean.group(ocean.read(*sys.argv[2:]), lambda c: c.source).items():
    print(f"  {source} alone: {error(field):.2f}")
print(f"  fused: {error(fused):.2f}")
print(f"  fused, least reliable tenth: {error(fused[:len(fused) // 10]):.2f}")
print(f"  fused, more reliable half: {error(fused[len(fused) // 2:]):.2f}")
