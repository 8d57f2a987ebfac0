import numpy as np


def position(time, damping):
    """Solves x'' + damping x' + x = 0 from rest at 1, for a damping below 2."""
    frequency = np.sqrt(1 - damping**2 / 4)
    return np.exp(-damping * time / 2) * (np.cos(frequency * time) + damping / (2 * frequency) * np.sin(frequency * time))
