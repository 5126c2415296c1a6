"""Runs dtl with pyelftools doing the work of one reader: swap.py READER LEDGER ARGUMENTS...

dtl's own reader still runs, to give the answer, and its CPU time is written to the ledger so that
it can be taken off. Turning pyelftools' objects into what dtl needs is thus free.
"""

import importlib
import inspect
import sys
import time
from contextlib import suppress
from functools import cache, partial, reduce
from io import BytesIO


@cache
def _elf_structures():
    from elftools.elf.structs import ELFStructs

    structures = ELFStructs(little_endian=True, elfclass=64)
    structures.create_basic_structs()
    structures.create_advanced_structs()
    return structures


@cache
def _dwarf(elf):
    from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

    def section(parameter):
        name = "." + parameter.removesuffix("_sec")
        data = b"" if name.startswith((".debug_loc", ".eh_")) else elf.data(name)  # unused here
        return DebugSectionDescriptor(BytesIO(data), name, 0, len(data), 0) if data else None

    parameters = list(inspect.signature(DWARFInfo).parameters)[1:]
    return DWARFInfo(DwarfConfig(True, "", 8), *map(section, parameters))


def _table(structure, data):
    stream = BytesIO(data)
    for _ in range(len(data) // 24):  # the size of a symbol and of a relocation
        structure.parse_stream(stream)


def symbols(_records, _elf, table, *_):
    _table(_elf_structures().Elf_Sym, table)


def relocations(elf):
    for name in (".rela.dyn", ".rela.plt"):
        _table(_elf_structures().Elf_Rela, elf.data(name))


def frames(*arguments):
    """It can read no entry without all the others. Given only an index, it need not run them."""
    from elftools.dwarf.callframe import FDE, CallFrameInfo
    from elftools.dwarf.structs import DWARFStructs

    from dtl.unwind.sources import eh_frame

    section = arguments[-1] if arguments[1:] else eh_frame(arguments[0]._module)
    data, structures = section.data, DWARFStructs(True, 32, 8)
    reader = CallFrameInfo(BytesIO(data), len(data), section.address, structures, not section.debug)
    for entry in reader.get_entries():
        if isinstance(entry, FDE) and arguments[1:]:
            with suppress(Exception):  # it does not know every instruction
                entry.get_decoded()


def entries(*arguments):
    unit = arguments[-1]
    for _ in _dwarf(unit.sections.elf).get_CU_at(unit.offset).iter_DIEs():
        pass


def lines(unit):
    dwarf = _dwarf(unit.sections.elf)
    dwarf.line_program_for_CU(dwarf.get_CU_at(unit.offset)).get_entries()


# What pyelftools would do, and the functions of dtl's that take the same arguments.
READERS = {
    "symbols": (symbols, ["binary.elf_symbols:Records.__init__"]),
    "relocations": (relocations, ["binary.relocations:_read_slots"]),
    "frames": (frames, ["unwind.builder:_cfi_spans", "unwind.frame_index:FrameIndex.extents"]),
    "entries": (
        entries,
        ["binary.dwarf.outline:Outliner.__init__", "binary.dwarf.catalogue:_rows_of"],
    ),
    "lines": (lines, ["binary.dwarf.pieces:pack_lines"]),
}
# Where dtl's parsing is apart from its building of tables, which pyelftools would not spare it.
PARSERS = {
    "entries": ["binary.dwarf.units:Unit.walk", "binary.dwarf.units:Unit.attributes"],
    "symbols": ["binary.elf_symbols:Records._read"],
}


def wrap(place, around):
    module, path = place.split(":")
    *outer, name = path.split(".")
    owner = reduce(getattr, outer, importlib.import_module(f"dtl.{module}"))
    ours = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **named: around(partial(ours, **named), *arguments))


def main():
    from dtl import cli

    reader, path = sys.argv[1:3]
    del sys.argv[1:3]
    theirs, places = READERS.get(reader, (None, []))
    spared = []

    def timed(ours, *arguments):
        started = time.thread_time()
        result = ours(*arguments)
        result = iter(list(result)) if inspect.isgenerator(result) else result
        spared.append(time.thread_time() - started)
        return result

    def both(ours, *arguments):
        theirs(*arguments)
        result = ours(*arguments)
        print(sum(spared), file=ledger, flush=True)
        spared.clear()
        return result

    for place in PARSERS.get(reader, places):
        wrap(place, timed)
    for place in places:
        wrap(place, both)
    with open(path, "w") as ledger:
        return cli.main()


if __name__ == "__main__":
    sys.exit(main())
