#!/usr/bin/env python3
"""Move each centroid to the mean of its points. One that has no points is dropped."""

import sys
from itertools import groupby

rows = (line.split() for line in sys.stdin)

for name, group in groupby(rows, key=lambda row: row[0]):
    count, total_x, total_y = 0, 0.0, 0.0
    for _, x, y in group:
        count += 1
        total_x += float(x)
        total_y += float(y)
    print(f"{name}\t{total_x / count:.4f}\t{total_y / count:.4f}")
