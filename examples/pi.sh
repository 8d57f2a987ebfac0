#!/bin/sh
# Estimates pi from $2 random points, drawn with the seed $1. Prints the estimate, and writes it to pi.csv.
set -eu
awk -v seed="$1" -v points="${2:-20000}" 'BEGIN {
	srand(seed)
	for (i = 0; i < points; i++) inside += rand() ^ 2 + rand() ^ 2 < 1
	printf "%s,%d,%.4f\n", seed, points, 4 * inside / points
}' >pi.csv
cat pi.csv
