"""Continues the processes that dtl had stopped when it was killed.

It is run as a script, with struct stops (providers/c/stops.h) as a descriptor, so it imports
nothing of dtl's. Its arguments are that descriptor, the struct's size, and the places in it, in
words, of `closed` and `pids`.
"""

import contextlib
import mmap
import os
import signal
import sys
import time

_SETTLING_SECONDS = 0.05  # for a program that is just sending its SIGSTOP


def main() -> None:
    descriptor, size, closed, pids = map(int, sys.argv[1:])
    words = memoryview(mmap.mmap(descriptor, size)).cast("Q")
    words[closed] = 1
    time.sleep(_SETTLING_SECONDS)
    for pid in set(words[pids:]) - {0}:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGCONT)


if __name__ == "__main__":
    main()
