#!/usr/bin/env python3
"""Print each word of a document with its share of that document's words."""

import sys
from collections import Counter

for line in sys.stdin:
    document, text = line.split("\t", 1)
    words = text.lower().split()
    for word, count in Counter(words).items():
        print(f"{word}\t{document}\t{count / len(words)}")
