"""Runs inside gdb: writes the address of each real frame of each thread, as JSON."""

import json
import os

import gdb


def addresses():
    frame = gdb.newest_frame()
    while frame:
        if frame.type() == gdb.NORMAL_FRAME:
            yield frame.pc()
        frame = frame.older()


gdb.execute("set backtrace past-main on")
found = {}
for thread in gdb.selected_inferior().threads():
    thread.switch()
    found[thread.ptid[1]] = list(addresses())
with open(os.environ["REPORT"], "w") as file:
    json.dump(found, file)
