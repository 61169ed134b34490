"""Frees each function before it makes the next, which then gets its memory. One named n<I> calls only c<I % 2>."""

import time


def c0():
    return sum(range(20000))


def c1():
    return sum(range(20000))


end = time.process_time() + 0.6
index = 10000
while time.process_time() < end:
    index += 1
    scope = {"c": (c0, c1)[index % 2]}
    exec(compile(f"def n{index}():\n c()\nn{index}()", "made.py", "exec"), scope)  # noqa: S102
    scope.clear()
