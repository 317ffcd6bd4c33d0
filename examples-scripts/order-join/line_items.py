#!/usr/bin/env python3
"""Key each line item by its order's id, and tag it as an item."""

import csv
import sys

for order_id, item, quantity in filter(None, csv.reader(sys.stdin)):  # A blank line is an empty row.
    print(f"{order_id}\titem\t{item}\t{quantity}")
