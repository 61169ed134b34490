"""Work for the interpreter and several of its C modules."""

import json
import re
import time
import zlib

while time.process_time() < 1.5:
    text = json.dumps([{"key": str(n), "values": list(range(n % 20))} for n in range(2000)])
    sorted(json.loads(text), key=lambda entry: re.sub(r"\d", "x", entry["key"]))
    zlib.compress(text.encode())
