"""Seeded random Python programs, whose functions reach one another in every way that Python has."""

import random

HEAD = """\
import asyncio, contextlib, ctypes, functools, threading
from witness import hit

def through_c(function):
    compare = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: function() or 0)
    ctypes.CDLL(None).qsort(ctypes.create_string_buffer(2), 2, 1, compare)
"""

# Each is the body of a function, in which `{0}` is the callee.
WAYS = [
    "{0}()",
    "{0}(\n    *[],\n    **{{}},\n)",
    "sorted([1], key=lambda _: {0}())",
    "[{0}() for _ in range(1)]",
    "list({0}() for _ in range(1))",
    "def inner():\n    yield {0}()\ndef outer():\n    yield from inner()\n"
    "for _ in outer():\n    pass",
    "async def inner():\n    {0}()\nasync def outer():\n    await inner()\n"
    "with contextlib.suppress(StopIteration):\n    outer().send(None)",
    "class Thing:\n    def __init__(self):\n        {0}()\nThing()",
    "class Thing:\n    @property\n    def size(self):\n        return {0}()\nThing().size",
    "class Thing:\n    def __getitem__(self, key):\n        {0}()\nThing()[0]",
    "class Thing:\n    def __del__(self):\n        {0}()\nThing()",
    "class Body:\n    {0}()",
    "try:\n    1 / 0\nexcept ZeroDivisionError:\n    {0}()",
    "def down(n):\n    return down(n - 1) if n else {0}()\ndown(7)",
    "functools.partial({0})()",
    "through_c({0})",
    "exec(compile('\\n\\n{0}()', 'made up \\u20ac', 'exec'))",
    "x = 0\n" + "x += len(str(x))\n" * 900 + "{0}()",  # a line table of several pieces
    "\n" * 300 + "{0}()",
]
NAMES = ["plain", "größe", "функция", "函数", "\U00020000"]

TAIL = """
async def task():
    await asyncio.sleep(0)
    {0}()

for _ in range({1}):  # the later rounds run specialized bytecode
    {0}()
asyncio.run(task())
threads = [threading.Thread(target={0}) for _ in range(3)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
"""


def random_program(seed, rounds, first=""):
    chance = random.Random(seed)
    ways = chance.sample(WAYS, len(WAYS))
    names = [f"{chance.choice(NAMES)}{n}" for n in range(len(ways))] + ["hit"]
    parts = [HEAD]
    for n, way in enumerate(ways):
        statements = [way.format(names[n + 1])]
        if chance.random() < 0.3:
            statements.append(chance.choice(WAYS).format("hit"))
        chance.shuffle(statements)
        body = "\n".join(statements).replace("\n", "\n    ")
        parts.append(f"def {names[n]}():\n    {body}\n")
    return "\n".join([*parts, first, TAIL.format(names[0], rounds)])
