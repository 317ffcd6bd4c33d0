#!/usr/bin/env python3
"""Give every page a rank of 1."""

import sys

for line in sys.stdin:
    if not line.strip():
        continue
    page, *links = line.split()
    print(f"{page}\t1.0\t{' '.join(links)}")
