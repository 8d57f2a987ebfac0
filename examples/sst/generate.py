"""generate.py SOURCE SEED OUT: synthetic readings, with the faults that such an instrument has."""
import math
import random
import sys

import ocean
import truth

# Readings tried, noise, bias, and whether clouds blind it.
INSTRUMENTS = {
    "infrared": (1500, 0.25, 0.0, True),
    "microwave": (700, 0.45, 0.5, False),
    "geostationary": (1000, 0.40, -0.3, True),
}

source, seed, out = sys.argv[1:]
count, noise, bias, blinded = INSTRUMENTS[source]
chance = random.Random(f"{seed} {source}")
clouds = [(chance.uniform(0, ocean.WIDTH), chance.uniform(0, ocean.HEIGHT), chance.uniform(25, 45)) for _ in range(4 * blinded)]

rows = []
for _ in range(count):
    x, y = chance.uniform(0, ocean.WIDTH), chance.uniform(0, ocean.HEIGHT)
    if any(math.hypot(x - cx, y - cy) < radius for cx, cy, radius in clouds):
        continue
    sst = truth.temperature(x, y) + bias + chance.gauss(0, noise)
    if source == "microwave":  # A rain cell warms a whole patch, which no check of one source alone can see.
        sst += 3 * math.exp(-((x - 320) ** 2 + (y - 60) ** 2) / (2 * 30**2))
    fault = chance.random()
    if fault < 0.02:
        sst = -999.0
    elif fault < 0.05:  # A wisp of cloud, taken for the sea.
        sst -= chance.uniform(3, 8)
    rows += [(source, x, y, sst, "synthetic")] * (2 if fault > 0.98 else 1)
ocean.write(out, "source x y sst origin", rows)
