"""Runs its arguments as statements on the store in `data`, and prints their rows.

It then says "ready", and keeps its locks until its standard input ends.
"""

import sqlite3
import sys

connection = sqlite3.connect("data/profiles.db", timeout=600)
for statement in sys.argv[1:]:
    for row in connection.execute(statement):
        print(*row)
print("ready", file=sys.stderr, flush=True)
sys.stdin.read()
