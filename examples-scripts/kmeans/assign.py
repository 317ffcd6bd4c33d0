#!/usr/bin/env python3
"""Key each point by its nearest centroid."""

import math
import os
import sys

centroids = {}
with open(os.environ["CENTROIDS"]) as file:
    for line in file:
        name, x, y = line.split()
        centroids[name] = (float(x), float(y))

for line in sys.stdin:
    if not line.strip():
        continue
    x, y = line.split()
    _, nearest = min((math.dist((float(x), float(y)), centroid), name) for name, centroid in centroids.items())
    print(f"{nearest}\t{x}\t{y}")
