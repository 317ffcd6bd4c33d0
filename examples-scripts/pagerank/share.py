#!/usr/bin/env python3
"""Divide each page's rank among its links, and pass on the page itself for the next round."""

import sys

for line in sys.stdin:
    page, rank, links = line.rstrip("\n").split("\t")
    print(f"{page}\tpage\t{rank}\t{links}")
    targets = links.split()
    for target in targets:
        print(f"{target}\tshare\t{float(rank) / len(targets)}")
