"""conflict.py CELL PAIRS OUT: the conflict K of Dempster's rule for each pair, averaged around each cell for each source."""
import collections
import math
import statistics
import sys

import ocean

REACH = 18  # How far, in km, a pair speaks for.
PRIOR = 0.3  # The weight of "no conflict" where pairs are few.

side, pairs = float(sys.argv[1]), ocean.read(sys.argv[2])
noise = 1.4826 * statistics.median(abs(p.sst_a - p.sst_b) for p in pairs) / math.sqrt(2)
# A reading is evidence that the truth lies within so many standard deviations of it: nested intervals, each with a mass.
MASSES = [(1, 0.683), (2, 0.271), (3, 0.043), (math.inf, 0.003)]


def conflict(a, b):
    """The mass that two readings put on intervals that do not meet."""
    return sum(m * n for i, m in MASSES for j, n in MASSES if abs(a - b) > (i + j) * noise)


Clash = collections.namedtuple("Clash", "x y a b k")
index = ocean.Neighbours([Clash(p.x, p.y, p.a, p.b, conflict(p.sst_a, p.sst_b)) for p in pairs])
sources = sorted({p.a for p in pairs} | {p.b for p in pairs})

rows = []
for x, y in ocean.cells(side):
    near = [(math.exp(-((d / REACH) ** 2) / 2), clash) for d, clash in index.within(x, y, 2.5 * REACH)]
    for source in sources:
        own = [(w, clash.k) for w, clash in near if source in (clash.a, clash.b)]
        rows.append((source, x, y, sum(w * k for w, k in own) / (PRIOR + sum(w for w, _ in own))))
ocean.write(sys.argv[3], "source x y conflict", rows)
