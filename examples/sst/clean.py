"""clean.py TOLERANCE IN OUT: a range check, then a buddy check against the median of each reading's neighbours."""
import statistics
import sys

import ocean

tolerance, raw, out = float(sys.argv[1]), ocean.read(sys.argv[2]), sys.argv[3]
rows = [r for r in dict.fromkeys(raw) if -2 <= r.sst <= 40]
index = ocean.Neighbours(rows)


def spread(values, middle):
    """The median absolute deviation, scaled to match a standard deviation."""
    return 1.4826 * statistics.median(abs(v - middle) for v in values)


checks = []
for r in rows:
    buddies = [other.sst for _, other in index.nearest(r.x, r.y, 9) if other is not r]
    middle = statistics.median(buddies)
    checks.append((r, r.sst - middle, spread(buddies, middle)))

# On a front the buddies differ among themselves, and a reading may be that much further off.
usual = spread([off for _, off, _ in checks], 0)
kept = [r for r, off, local in checks if abs(off) <= tolerance * max(usual, local)]
ocean.write(out, " ".join(raw[0]._fields), kept)
print(f"{raw[0].source}: kept {len(kept)} of {len(raw)} readings")
