"""Finds the way to a thread-local variable, which builtins/c/thread_locals.h follows."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress

from dtl.abi.headers import header
from dtl.base.errors import DtlError
from dtl.binary import columns
from dtl.binary.dwarf import codes
from dtl.binary.dwarf.catalogue import Row, function_name
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.units import Unit
from dtl.binary.mappings import proc_directory, read_word
from dtl.binary.module import Module
from dtl.binary.symtab import Symbol
from dtl.binary.tls import Model, TlsSlot, errno_distance, program_block, tls_slots
from dtl.lang.types import Type
from dtl.providers.pid.debug_info import DebugInfo
from dtl.providers.pid.process import Process, Spot
from dtl.providers.pid.variables import is_being_loaded
from dtl.providers.variable import ThreadPlace

_C = header("thread_locals.h")
_WAYS = {model: _C[f"TLS_{model.name}"] for model in Model}
_WORD = (1 << 64) - 1
_VARIABLE = 0x34
_TLS_OPCODES = (b"\x9b", b"\xe0")  # DW_OP_form_tls_address, and its GNU forerunner
_CONSTANT_OPCODES = (b"\x0c", b"\x0e")  # DW_OP_const4u and DW_OP_const8u
_UNKNOWN = _WORD  # in place of an offset


def _fixed(distance: int) -> ThreadPlace:
    return ThreadPlace(_C["TLS_FIXED"], 0, distance & _WORD)


def errno_place(module: Module) -> ThreadPlace | None:
    """For a C library that has no symbol for errno."""
    distance = errno_distance(module)
    return None if distance is None else _fixed(distance)


def thread_place(process: Process, spot: Spot, name: str) -> ThreadPlace:
    """The spot's address is an offset in its module's block."""
    home, offset = spot
    if process.loaded[home].is_program and (start := program_block(home)) is not None:
        return _fixed(start + offset)
    for module in (home, *process.loaded):
        for slot, anchor in sorted(_anchors(process, module, home)):
            address = process.address(Spot(module, slot.address))
            if slot.model == Model.INITIAL_EXEC and (
                distance := _relocated(process, module, address)
            ):
                return _fixed(distance - anchor + offset)  # and so the same in every process
            how = _WAYS[Model(slot.model)] | anchor << _C["TLS_ANCHOR_SHIFT"] & _WORD
            if not any(each.name.startswith("ld-linux") for each in process.loaded):
                return ThreadPlace(how | _C["TLS_MUSL"], address, offset)
            return ThreadPlace(how, address, offset, _glibc_slots(process))
    raise DtlError(f"dtl cannot find the thread-local {name}, since no code that is loaded uses it")


def _anchors(process: Process, module: Module, home: Module) -> Iterator[tuple[TlsSlot, int]]:
    """A module's GOT slots that lead into the block of `home`, each with its offset there."""
    for slot in tls_slots(module):
        if not slot.name and module is home:
            yield slot, slot.addend
        for symbol in home.variables.named(slot.name) if slot.name else ():
            if symbol.thread_local and _exporter(process, slot.name) in (home, None):
                yield slot, symbol.address + slot.addend & _WORD


def _exporter(process: Process, name: str) -> Module | None:
    return next(
        (m for m in process.loaded if any(s.exported for s in m.variables.named(name))), None
    )


def _relocated(process: Process, module: Module, slot: int) -> int:
    """The distance in a slot, or 0. In the middle of dlopen, other bytes of the file lie there."""
    with suppress(OSError):
        if not is_being_loaded(process, module):
            return read_word(proc_directory(process.pid), slot)
    return 0


def _glibc_slots(process: Process) -> int:
    """Where glibc points to its list of the modules' generations, by what it tells debuggers."""
    state = field = 0
    for module in process.loaded:
        if module.name.startswith(("ld-linux", "libc.so")):
            for symbol in module.variables.named("_rtld_global"):
                state = process.address(Spot(module, symbol.address))
            for symbol in module.variables.named(
                "_thread_db_rtld_global__dl_tls_dtv_slotinfo_list"
            ):
                (field,) = struct.unpack("<8xI", module.read(symbol.address, 12).ljust(12, b"\0"))
    return state + field if state and field else 0


def thread_local_type(module: Module, info: DebugInfo, symbol: Symbol) -> Type | None:
    """By the name, since on aarch64 compilers do not say where such a variable is."""

    def build() -> bytes:
        rows: list[Row] = info.attempt(lambda: [r for u in info.units() for r in _rows(u)], [])
        return columns.pack_rows(rows, "nsnn")

    packed = module.cached("thread-locals", module.debug_key, build)
    rows = [Row._make(row) for row in columns.unpack_rows(packed, "nsnn")]
    placed = [row for row in rows if row.address == symbol.address and row.name in symbol.name]
    named = [row for row in rows if row.address == _UNKNOWN and row.name == symbol.name]
    # gcc adds a number to the name of a function's own variable, and clang the function's name.
    inner = [r for r in rows if r.address == _UNKNOWN and r.name in symbol.name.split(".")]
    found = placed or named or inner
    kinds = [info.types.of(info.catalogue.entry(row)) for row in found]
    fitting = {kind.name: kind for kind in kinds if kind.size == symbol.size}
    return next(iter(fitting.values())) if len(fitting) == 1 else None


def _rows(unit: Unit) -> Iterator[Row]:
    """The variables that are thread-local, or have no location and so may be."""
    within: list[int] = []
    for position, depth, tag in unit.walk(frozenset((_VARIABLE,))):
        within[depth:] = [tag]
        entry = Die(unit, position) if tag == _VARIABLE else None
        if entry is None or codes.DECLARATION in entry.attributes:
            continue
        location = entry.block(codes.LOCATION) or b""
        if location[-1:] in _TLS_OPCODES:
            is_plain = location[:1] in _CONSTANT_OPCODES
            offset = int.from_bytes(location[1:-1][:8], "little") if is_plain else _UNKNOWN
        elif codes.LOCATION not in entry.attributes and codes.SUBPROGRAM not in within:
            offset = _UNKNOWN
        else:
            continue
        yield Row(tag, function_name(entry), offset, unit.offset + position)
