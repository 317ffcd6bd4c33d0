#!/usr/bin/env python3
"""Key each order by its id, and tag it as an order."""

import csv
import sys

for order_id, account, date in filter(None, csv.reader(sys.stdin)):  # A blank line is an empty row.
    print(f"{order_id}\torder\t{account}\t{date}")
