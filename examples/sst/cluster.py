"""cluster.py K OUT IN...: Lloyd's k-means from a k-means++ start, over place and temperature."""
import math
import random
import statistics
import sys

import ocean

KM_PER_DEGREE = 40  # How far apart two readings are for each degree between them.

k, out, rows = int(sys.argv[1]), sys.argv[2], ocean.read(*sys.argv[3:])
points = sorted((r.x, r.y, r.sst * KM_PER_DEGREE) for r in rows)
chance = random.Random(0)
centres = [chance.choice(points)]
while len(centres) < k:
    centres += chance.choices(points, [min(math.dist(p, c) for c in centres) ** 2 for p in points])

for _ in range(50):
    masses = list(ocean.group(points, lambda p: min(centres, key=lambda c: math.dist(p, c))).values())
    before, centres = centres, [tuple(map(statistics.fmean, zip(*members))) for members in masses]
    if all(min(math.dist(c, old) for old in before) < 0.5 for c in centres):
        break


def radius(centre, members):
    return max(1.0, math.sqrt(statistics.fmean(math.dist(p[:2], centre[:2]) ** 2 for p in members)))


ocean.write(out, "x y sst radius readings", [(c[0], c[1], c[2] / KM_PER_DEGREE, radius(c, m), len(m)) for c, m in zip(centres, masses)])
