"""Calls one function 5,000 times, then leaves 300 objects in cycles to generation 1."""

import gc


def tick():
    pass


gc.collect()
gc.disable()
for _ in range(5000):
    tick()
for _ in range(300):
    cycle = []
    cycle.append(cycle)
del cycle
assert gc.collect(1) == 300
