"""Spins below a chain of 30 distinct Python frames, until it is stopped."""

DEPTH = 30

source = "def link1():\n    while True:\n        pass\n"
source += "".join(f"def link{n}():\n    link{n - 1}()\n" for n in range(2, DEPTH - 1))
exec(f"{source}link{DEPTH - 2}()", {})  # noqa: S102
