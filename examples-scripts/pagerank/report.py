#!/usr/bin/env python3
"""Drop the links, and round the rank."""

import sys

for line in sys.stdin:
    page, rank, _ = line.split("\t")
    print(f"{page}\t{float(rank):.3f}")
