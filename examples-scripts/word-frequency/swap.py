#!/usr/bin/env python3
"""Swap each line's key and value."""

import sys

for line in sys.stdin:
    key, value = line.rstrip("\n").split("\t")
    print(f"{value}\t{key}")
