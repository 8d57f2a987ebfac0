"""The made-up ocean: warm water south of a meandering front, a warm eddy north of it and a cold one south."""
import math


def temperature(x, y):
    front = 150 + 38 * math.sin(x / 55)
    warm_eddy = 4.0 * math.exp(-((x - 270) ** 2 + (y - 225) ** 2) / (2 * 26**2))
    cold_eddy = 3.5 * math.exp(-((x - 95) ** 2 + (y - 80) ** 2) / (2 * 24**2))
    return 18 - 3 * math.tanh((y - front) / 24) - 0.006 * (y - 150) + warm_eddy - cold_eddy
