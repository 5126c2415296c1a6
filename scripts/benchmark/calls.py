"""The benchmarks' Python target. It answers lines like calls.c, which is its argument as a library.

All its work is done 20 Python frames deep.
"""

import ctypes
import marshal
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
    """The time of that many steps of plain Python, interrupts and stops included."""
    started, words = _time_not_queued(), {}
    for n in range(count):
        word = _spell(n % 1000)
        words[word] = words.get(word, 0) + len(word)
    return _time_not_queued() - started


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
