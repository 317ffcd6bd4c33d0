#!/usr/bin/env python3
"""Weigh each word's frequencies by how few of the documents have it."""

import math
import os
import sys
from itertools import groupby

with open(os.environ["DOCUMENTS"]) as file:
    documents = int(file.read().split()[1])

rows = (line.split() for line in sys.stdin)

for word, group in groupby(rows, key=lambda row: row[0]):
    mentions = list(group)
    rarity = math.log(documents / len(mentions))
    for _, document, frequency in mentions:
        print(f"{word}\t{document}\t{float(frequency) * rarity:.4f}")
