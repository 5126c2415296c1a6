"""Runs inside gdb. It reads the integers and pointers at the instructions that a plan lists."""

import json
import os
import re

import gdb

with open(os.environ["PLAN"]) as file:
    PLAN = json.load(file)
_SCALARS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_PTR, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_CHAR)


def start():
    """Gives the module's bias."""
    for setting in ("startup-with-shell off", "breakpoint pending off", "print thread-events off"):
        gdb.execute(f"set {setting}")
    gdb.execute("unset environment")
    for name, value in PLAN["environment"].items():
        gdb.execute(f"set environment {name}={value}")
    gdb.execute("handle all nostop noprint pass", to_string=True)
    gdb.execute("set language c")
    gdb.Breakpoint(f"*'{PLAN['start']}'", internal=True, temporary=True)
    gdb.execute("run", to_string=True)
    with open(f"/proc/{gdb.selected_inferior().pid}/maps") as maps:
        first = next(line for line in maps if line.rstrip().endswith(PLAN["path"]))
    return int(first.partition("-")[0], 16) - PLAN["lowest"]


def symbols(pc, function, line):
    """Those of the innermost frame that has this name. An inner one hides an outer one."""
    block, found = gdb.block_for_pc(pc), {}
    while block and not block.is_static:
        for symbol in block:
            hidden = found.get(symbol.name)
            is_early = hidden and not hidden.is_argument and hidden.line >= line
            is_value = symbol.is_variable or symbol.is_argument or symbol.is_constant
            if is_value and symbol.name.isidentifier() and (not hidden or is_early):
                found[symbol.name] = symbol
        if block.function:
            if re.search(rf"(?<!\w){re.escape(function)}(?!\w)", block.function.name):
                return found
            found = {}
        block = block.superblock
    return {}


def scalars(name, value, depth=0):
    kind = value.type.strip_typedefs()
    if kind.code in _SCALARS and kind.sizeof <= 8:
        try:
            value.fetch_lazy()
            is_pointer = kind.code == gdb.TYPE_CODE_PTR
            if not (value.is_optimized_out or (is_pointer and not value and "synth" in str(value))):
                yield name, int(value) % (1 << 8 * kind.sizeof)
        except gdb.error:
            return
    elif kind.code == gdb.TYPE_CODE_STRUCT and PLAN["members"] and not depth:
        for field in kind.fields():
            # gdb 13 gives 0 for a bit-field that it knows to be gone, but for in the whole struct.
            if not field.bitsize or f"{field.name} = <optimized" not in str(value):
                yield from scalars(f"{name}.{field.name}", value[field], 1)


def values(pc, function, line):
    found = {}
    for name, symbol in symbols(pc, function, line).items():
        if symbol.addr_class != gdb.SYMBOL_LOC_UNRESOLVED:  # which an extern declaration is
            try:
                found.update(scalars(name, symbol.value(gdb.newest_frame())))
            except gdb.error:
                continue
    return found


def own_places(bias):
    """Where gdb itself would stop for each line."""
    found = {}
    for line in PLAN["lines"]:
        try:
            point = gdb.Breakpoint(line, internal=True)
        except (gdb.error, RuntimeError):
            continue
        number = int(line.rpartition(":")[2])  # for a line that it has lost, gdb takes a later one
        is_later = all(each.source[1] != number for each in point.locations)
        found[line] = [] if is_later else [each.address - bias for each in point.locations]
        point.delete()
    return found


def main():
    bias, inferior = start(), gdb.selected_inferior()
    answer = {"bias": bias, "places": own_places(bias), "hits": [], "passed": []}
    stands = {int(address) + bias: each for address, each in PLAN["stands"].items()}
    points = {pc: gdb.Breakpoint(f"*{pc:#x}", internal=True) for pc in stands}
    hits, passed = dict.fromkeys(stands, 0), {}
    entries = {int(address) + bias: each for address, each in PLAN["entries"].items()}
    for pc in entries:
        gdb.Breakpoint(f"*{pc:#x}", internal=True)
    gdb.execute("set breakpoint always-inserted on")
    while inferior.pid and points:
        pc = gdb.newest_frame().pc()
        if pc in entries:
            name, registers = entries[pc]
            passed[pc] = values(pc, name, 0)
            passed[pc] |= {each: int(gdb.newest_frame().read_register(each)) for each in registers}
        if pc in points and gdb.selected_thread().ptid[1] == inferior.pid:
            hits[pc] += 1
            for place, function, entry in stands[pc]:
                line = int(place.rpartition(":")[2])
                answer["hits"].append([place, pc - bias, hits[pc], values(pc, function, line)])
                answer["passed"].append([place, pc - bias, hits[pc], passed.get(entry + bias, {})])
            if hits[pc] == PLAN["hits"]:
                points.pop(pc).delete()
        try:
            gdb.execute("continue", to_string=True)
        except gdb.error as error:
            if "No such process" not in str(error):  # as when threads outlive main
                raise
            break
    with open(PLAN["answer"], "w") as file:
        json.dump(answer, file)


main()
