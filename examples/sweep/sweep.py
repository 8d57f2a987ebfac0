"""Plots a damped oscillator. With a worker that shares a conda environment of numpy and matplotlib as "science":

    peergrid run --use science --each damping=0.1,0.3,1 -- python sweep.py {damping}
"""
import sys

import matplotlib.pyplot as plt
import numpy as np

from oscillator import position

damping = float(sys.argv[1])
time = np.linspace(0, 30, 600)
plt.plot(time, position(time, damping))
plt.title(f"damping {damping}")
plt.savefig("plot.png")
