"""For targets: `hit()` notes Python's own traceback, and makes a numbered system call."""

import itertools
import json
import os
import sys
import traceback

DESCRIPTOR = os.dup2(os.open("/dev/null", os.O_RDONLY), 99)
_LOG = os.open("stacks.json", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
_numbers = itertools.count()


def note():
    """Of the caller. Gives the hit's number, which no other process has."""
    number = os.getpid() << 24 | next(_numbers)
    stack = [
        (getattr(frame.f_code, "co_qualname", frame.f_code.co_name), frame.f_code.co_filename, line)
        for frame, line in traceback.walk_stack(sys._getframe(1))
    ]
    os.write(_LOG, json.dumps([number, stack]).encode() + b"\n")
    return number


def hit():
    os.lseek(DESCRIPTOR, note(), 0)  # which releases the GIL
