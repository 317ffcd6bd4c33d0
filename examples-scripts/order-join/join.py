#!/usr/bin/env python3
"""Pair each line item with each order of the same id. The orders come first, so only they are held."""

import sys
from itertools import groupby

rows = (line.rstrip("\n").split("\t", 2) for line in sys.stdin)

for order_id, group in groupby(rows, key=lambda row: row[0]):
    orders = []
    for _, table, fields in group:
        if table == "order":
            orders.append(fields)
        else:
            for order in orders:
                print(f"{order_id}\t{order}\t{fields}")
