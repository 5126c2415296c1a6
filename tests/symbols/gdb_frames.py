"""Runs inside gdb: writes the frames at each hit of a breakpoint, and the mappings, as JSON."""

import json
import os
import re

import gdb

KINDS = {gdb.INLINE_FRAME: "inlined", gdb.TAILCALL_FRAME: "tail-call", gdb.SIGTRAMP_FRAME: "signal"}


def frames():
    frame = gdb.newest_frame()
    while frame:
        place = frame.find_sal()
        yield {
            "kind": KINDS.get(frame.type(), "real"),
            "name": frame.name(),
            "pc": frame.pc(),
            "file": place.symtab and os.path.basename(place.symtab.filename),
            "line": place.line,
        }
        frame = frame.older()


gdb.execute("set backtrace past-main on")
gdb.execute("set debuginfod enabled off")
gdb.execute("handle SIGUSR1 nostop noprint pass")
gdb.execute("starti")
entry = re.search(r"AT_ENTRY .* (0x\w+)", gdb.execute("info auxv", to_string=True))[1]
gdb.execute(f"break *{int(entry, 16) + int(os.environ['FROM_ENTRY']):#x}")
gdb.execute("continue")
hits, mappings = [], ""
while gdb.selected_inferior().pid:
    hits.append(list(frames()))
    with open(f"/proc/{gdb.selected_inferior().pid}/maps") as file:
        mappings = file.read()
    gdb.execute("continue")
with open(os.environ["REPORT"], "w") as file:
    json.dump({"hits": hits, "mappings": mappings}, file)
