"""Word count over typedbytes: `map` and `reduce`, and a `sort` for a pipeline to put between them."""

import itertools
import struct
import sys
from collections.abc import Iterator

ONE = struct.pack(">bi", 3, 1)


def pairs(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        end = at + 10 + int.from_bytes(data[at + 1 : at + 5])
        yield data[at:end]
        at = end


write = sys.stdout.buffer.write
if sys.argv[1] == "map":
    for line in sys.stdin.buffer:
        write(b"".join(struct.pack(">bi", 7, len(word)) + word + ONE for word in line.split()))
elif sys.argv[1] == "sort":
    write(b"".join(sorted(pairs(sys.stdin.buffer.read()))))
else:
    for pair, group in itertools.groupby(pairs(sys.stdin.buffer.read())):
        write(b"%s\t%d\n" % (pair[5:-5], sum(1 for _ in group)))
