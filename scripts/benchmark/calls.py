"""The benchmarks' Python target. It answers lines like calls.c, which is its argument as a library.

All its work is done 20 Python frames deep.
"""

import ctypes
import itertools
import marshal
import statistics
import sys
import time

# With the module and the innermost function, 20 frames.
_LEVELS = "def level_0(work, count): return work(count)\n" + "".join(
    f"def level_{n}(work, count): return level_{n - 1}(work, count)\n" for n in range(1, 18)
)
_pushes = ctypes.PyDLL(sys.argv[1]).pushes


def deep(count):
    """The CPU time of that many calls of a C function."""
    started = time.thread_time_ns()
    for n in range(count):
        _pushes(n, 3)
    return time.thread_time_ns() - started


def compute(count):
    """Does that many equal pieces of plain Python, and gives their mean time over their median.

    A piece is too short for most to be interrupted. So this is what interruptions add, whatever the
    machine's speed at the moment.
    """
    started, words, times = _time_not_queued(), {}, []
    for _ in range(count):
        times.append(time.monotonic_ns())
        for n in range(100):
            word = _spell(n)
            words[word] = words.get(word, 0) + len(word)
    taken = _time_not_queued() - started
    return taken / count / statistics.median(b - a for a, b in itertools.pairwise(times))


def _spell(number):
    return "-".join(sorted(str(number * 7919)))


def _time_not_queued():
    """A clock that stands still while this thread is ready and another has its CPU."""
    with open("/proc/thread-self/schedstat") as file:
        return time.monotonic_ns() - int(file.read().split()[1])


# Most code comes from a .pyc file. Python has not hashed its line tables, so dtl must read them.
levels = {}
exec(marshal.loads(marshal.dumps(compile(_LEVELS, "levels.py", "exec"))), levels)
for line in sys.stdin:
    kind, count = line.split()
    print(levels["level_17"]({"deep": deep, "compute": compute}[kind], int(count)), flush=True)
