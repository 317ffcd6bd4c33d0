#!/usr/bin/env python3
"""Add up each page's shares into its new rank, and count the pages whose rank still moves."""

import math
import os
import sys
from itertools import groupby

damping = float(os.environ["DAMPING"])
tolerance = float(os.environ["TOLERANCE"])
rows = (line.rstrip("\n").split("\t") for line in sys.stdin)
moved = 0

for page, group in groupby(rows, key=lambda row: row[0]):
    old_rank, links, shares = 0.0, "", []
    for row in group:
        if row[1] == "page":
            old_rank, links = float(row[2]), row[3]
        else:
            shares.append(float(row[2]))
    # Unlike sum(), fsum() gives the same result in any order.
    rank = 1 - damping + damping * math.fsum(shares)
    if abs(rank - old_rank) > tolerance:
        moved += 1
    print(f"{page}\t{rank}\t{links}")

print(f"reporter:counter:PageRank,moved,{moved}", file=sys.stderr)
