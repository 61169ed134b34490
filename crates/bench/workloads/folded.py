"""Prints a large profile as folded text. Usage: folded.py SEED"""

import random
import sys

STACKS = 50_000
FUNCTIONS = 20_000

chance = random.Random(sys.argv[1])
for _ in range(STACKS):
    function = 0
    names = []
    for _ in range(chance.randrange(15, 45)):
        # A function calls few others, and mostly the first, so stacks share their roots.
        callee = int(chance.expovariate(1.5))
        function = (31 * function + 977 * callee + 1) % FUNCTIONS
        names.append(f"service::module{function // 50}::function{function}")
    print(";".join(names), chance.randrange(1, 20))
