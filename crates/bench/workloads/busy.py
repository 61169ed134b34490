"""Interpreter work of several kinds, until it is stopped."""

import json
import re


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


while True:
    records = [{"id": i, "name": f"item {i}", "value": fibonacci(i % 12)} for i in range(2000)]
    text = json.dumps(sorted(records, key=lambda record: str(record["name"])))
    json.loads(re.sub(r"item (\d+)", lambda match: match[1], text))
