#!/usr/bin/env python3
"""Add up each word's counts, and print the K words with the largest totals."""

import heapq
import os
import sys
from itertools import groupby

rows = (line.rstrip("\n").split("\t") for line in sys.stdin)
totals = ((word, sum(int(count) for _, count in group)) for word, group in groupby(rows, key=lambda row: row[0]))

# This holds only K words at a time. Of equal totals, the earlier word wins.
for word, total in heapq.nlargest(int(os.environ["K"]), totals, key=lambda pair: pair[1]):
    print(f"{word}\t{total}")
