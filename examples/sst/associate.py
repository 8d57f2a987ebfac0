"""associate.py GATE PAIRS BIASES IN...: two readings are a pair if each is the other's nearest, within the gate."""
import itertools
import statistics
import sys

import ocean

gate, pairs_out, biases_out = float(sys.argv[1]), sys.argv[2], sys.argv[3]
readings = ocean.group(ocean.read(*sys.argv[4:]), lambda r: r.source)
index = {source: ocean.Neighbours(rows) for source, rows in readings.items()}

pairs = {}
for a, b in itertools.combinations(sorted(readings), 2):
    for r in readings[a]:
        for _, other in index[b].within(r.x, r.y, gate)[:1]:
            if index[a].within(other.x, other.y, gate)[0][1] is r:
                pairs.setdefault((a, b), []).append((r, other))

# The median difference of two sources is not swayed by a patch in which one is wrong. Where all sources overlap,
# the mean of a source's differences is the least-squares bias, given that the biases add up to zero.
bias = dict.fromkeys(readings, 0.0)
for (a, b), found in pairs.items():
    difference = statistics.median(r.sst - other.sst for r, other in found)
    bias[a] += difference / len(readings)
    bias[b] -= difference / len(readings)

ocean.write(biases_out, "source bias", sorted(bias.items()))
ocean.write(pairs_out, "x y a sst_a b sst_b", [
    ((r.x + other.x) / 2, (r.y + other.y) / 2, a, r.sst - bias[a], b, other.sst - bias[b]) for (a, b), found in pairs.items() for r, other in found
])
print("biases:", ", ".join(f"{source} {value:+.2f}" for source, value in sorted(bias.items())))
