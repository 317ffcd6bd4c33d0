#!/usr/bin/env python3
"""Print each word with a count of 1."""

import sys

for line in sys.stdin:
    for word in line.split():
        print(f"{word}\t1")
