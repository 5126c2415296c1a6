"""Run inside gdb: counts the real frames at each call of libc's malloc, by address in the file."""

import json
import os
from collections import Counter

import gdb

ET_EXEC = b"\x02\x00"
counts = Counter()
code = []


def read_code_mappings():
    """Each executable mapping's range, and what its file's addresses are moved by."""
    inferior, biases = gdb.selected_inferior(), {}
    with open(f"/proc/{inferior.pid}/maps") as file:
        rows = [line.split() for line in file]
    for span, permissions, offset, _, inode, *_ in rows:
        start, end = (int(part, 16) for part in span.split("-"))
        if int(inode) and not int(offset, 16):
            fixed = bytes(inferior.read_memory(start + 16, 2)) == ET_EXEC
            biases[inode] = 0 if fixed else start
        if "x" in permissions and inode in biases:
            yield start, end, biases[inode]


def address_in_file(pc):
    for _ in range(2):
        for start, end, bias in code:
            if start <= pc < end:
                return pc - bias
        code[:] = read_code_mappings()
    return None


class Counting(gdb.Breakpoint):
    def stop(self):
        frame, stack = gdb.newest_frame(), []
        # Past the loader's entry, gdb takes the program's arguments for frames.
        while frame and (address := address_in_file(frame.pc())) is not None:
            if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
                stack.append(address)
            frame = frame.older()
        counts[tuple(stack)] += 1
        return False


for command in (
    "set backtrace past-main on",
    "unset environment LINES",
    "unset environment COLUMNS",
    "tcatch load libc.so",
    "run",
):
    gdb.execute(command)
Counting("*__libc_malloc", internal=True)
gdb.execute("continue")
with open(os.environ["STACKS_FILE"], "w") as output:
    json.dump(list(counts.items()), output)
