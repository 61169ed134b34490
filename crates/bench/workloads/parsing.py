"""Parses 2 MB of JSON again and again, which allocates a small object every few dozen nanoseconds."""

import gc
import json

records = [
    {"id": n, "name": f"user{n}", "tags": [f"a{n}", "b", "c"], "score": n * 1.5, "place": {"x": n, "y": [1, 2, 3]}}
    for n in range(20000)
]
text = json.dumps(records)
# Collections would take half of the time, and allocate nothing.
gc.disable()
for _ in range(50):
    json.loads(text)
