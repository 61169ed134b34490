"""Keeps small objects and a large one, drops others, and prints what tracemalloc would say of them."""

import sys


def keeps_small():
    kept = [None] * 20000
    for index in range(20000):
        kept[index] = b"x" * (200 + index % 2)
    return kept


def drops_small():
    for index in range(20000):
        b"y" * (200 + index % 2)


def keeps_large():
    return bytearray(8 << 20)


if sys.argv[1:] == ["--oracle"]:
    import tracemalloc

    tracemalloc.start()
    kept = keeps_small()
    print(tracemalloc.get_traced_memory()[0])
else:
    import os

    kept = keeps_small(), drops_small(), keeps_large()
    # Python would free everything as it shuts down.
    os._exit(0)
