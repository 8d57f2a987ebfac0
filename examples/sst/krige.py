"""krige.py CELL READINGS MASSES BIASES OUT: the water masses give a trend, and ordinary kriging gives the rest."""
import math
import statistics
import sys

import ocean

NEIGHBOURS, LAG, LAGS = 12, 5, 10

side, rows, masses = float(sys.argv[1]), ocean.read(sys.argv[2]), ocean.read(sys.argv[3])
source = rows[0].source
bias = next(b.bias for b in ocean.read(sys.argv[4]) if b.source == source)


def trend(x, y):
    """The masses' temperatures, each weighted by how likely the place is to be in it."""
    weights = [m.readings / m.radius**2 * math.exp(-((x - m.x) ** 2 + (y - m.y) ** 2) / m.radius**2) + 1e-300 for m in masses]
    return sum(w * m.sst for w, m in zip(weights, masses)) / sum(weights)


rows = [r._replace(sst=r.sst - bias - trend(r.x, r.y)) for r in rows]
index = ocean.Neighbours(rows)


def shape(distance, reach):
    """Matern's variogram of order 3/2, from 0 to 1."""
    h = math.sqrt(3) * distance / reach
    return 1 - (1 + h) * math.exp(-h)


def fit_variogram():
    """Fits nugget, sill and reach to the binned semivariances by least squares."""
    samples = [(d, (r.sst - other.sst) ** 2 / 2) for r in rows[::3] for d, other in index.within(r.x, r.y, LAG * LAGS) if d > 0]
    lags, gammas = zip(*(map(statistics.fmean, zip(*b)) for b in ocean.group(samples, lambda s: s[0] // LAG).values()))
    fits = []
    for reach in range(10, 160, 5):
        xs = [shape(lag, reach) for lag in lags]
        mean_x, mean_gamma = statistics.fmean(xs), statistics.fmean(gammas)
        sill = max(1e-6, sum((x - mean_x) * g for x, g in zip(xs, gammas)) / sum((x - mean_x) ** 2 for x in xs))
        nugget = max(1e-3, mean_gamma - sill * mean_x)
        fits.append((sum((nugget + sill * x - g) ** 2 for x, g in zip(xs, gammas)), nugget, sill, reach))
    return min(fits)[1:]


def solve(system):
    """Gaussian elimination with pivoting. Each row ends with its right-hand side."""
    n = len(system)
    for i in range(n):
        pivot = max(range(i, n), key=lambda j: abs(system[j][i]))
        system[i], system[pivot] = system[pivot], system[i]
        for j in range(i + 1, n):
            factor = system[j][i] / system[i][i]
            system[j] = [a - factor * b for a, b in zip(system[j], system[i])]
    answer = [0.0] * n
    for i in reversed(range(n)):
        answer[i] = (system[i][n] - sum(a * b for a, b in zip(system[i], answer))) / system[i][i]
    return answer


nugget, sill, reach = fit_variogram()


def covariance(distance):
    return sill * (1 - shape(distance, reach))


def estimate(x, y):
    """Gives the temperature and its variance. The nugget is the instrument's noise, and so no part of either."""
    near = index.nearest(x, y, NEIGHBOURS)
    system = [[covariance(math.hypot(a.x - b.x, a.y - b.y)) + nugget * (a is b) for _, b in near] + [1.0, covariance(d)] for d, a in near]
    *weights, multiplier = solve(system + [[1.0] * len(near) + [0.0, 1.0]])
    variance = sill - sum(w * covariance(d) for w, (d, _) in zip(weights, near)) - multiplier
    return trend(x, y) + sum(w * r.sst for w, (_, r) in zip(weights, near)), max(variance, 1e-3)


ocean.write(sys.argv[5], "source x y sst variance", [(source, x, y, *estimate(x, y)) for x, y in ocean.cells(side)])
