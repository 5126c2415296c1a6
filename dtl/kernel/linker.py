"""Joins the functions that a program reaches, and completes their references."""

from __future__ import annotations

import functools
import struct
from collections.abc import Collection, Mapping

from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple
from dtl.binary import btf
from dtl.kernel.bytecode import CALL, EXIT, INSTRUCTION, LOAD_64, MOVE_CONSTANT, SUBPROGRAM
from dtl.kernel.compiler import READ_USER, Function, Reference
from dtl.kernel.maps import Maps

MOST_FUNCTIONS = 256
MOST_LEVELS = 8  # of calls. Newer kernels allow more, and would hide the fault from tests.

_MAP_FD, _MAP_VALUE, _FUNCTION_POINTER = 1, 2, 4  # what a wide load's source register can mean
_PROBE_READ_USER = 112  # the helper that reads without sleeping
_RESULT_IS_ZERO = INSTRUCTION.pack(MOVE_CONSTANT, 0, 0, 0)
_WIDE_LOAD = struct.Struct("BBxxI4xI")
# Each of these is omitted unless some unit defines it.
_OPTIONAL = {
    *("dtl_sign_claim", "dtl_refuse_nested", "dtl_is_outside"),
    *("dtl_withholds_trap", "dtl_withholds", "dtl_charge_clauses"),
}
_MISSING = -1  # DTL_MISSING
_STOP = INSTRUCTION.pack(MOVE_CONSTANT, 0, 0, 1) + INSTRUCTION.pack(EXIT, 0, 0, 0)
_IDLE_CALLBACK = Function("dtl_idle_callback", _STOP, False, 0, False, ())


class Linked(NamedTuple):
    code: bytes
    functions: tuple[tuple[int, Function], ...]  # each with its first instruction; the entry leads


class Linker(NamedTuple):
    """Everything that references can name."""

    functions: Mapping[str, Function]
    maps: Maps
    constants: Mapping[str, int]

    def link(self, entry: str, *, sleepable: bool, omit: Collection[str] = ()) -> Linked:
        """A call to a function in `omit` does nothing, and gives 0. A callback stops its loop."""
        omit = {*omit, *(_OPTIONAL - self.functions.keys())}
        reached = self._reach(entry, omit)
        references = (each for function in reached for each in function.references)
        self.maps.make(each.name for each in references if each.kind in ("MAP", "DATA"))
        starts, length = {}, 0
        for function in reached:
            starts[function.name] = length
            length += len(function.code) // INSTRUCTION.size
        code = bytearray().join(function.code for function in reached)
        for function in reached:
            for reference in function.references:
                position = starts[function.name] + reference.position
                at = position * INSTRUCTION.size
                if reference.kind == "READ_USER":
                    helper = READ_USER if sleepable else _PROBE_READ_USER
                    patch = INSTRUCTION.pack(CALL, 0, 0, helper)
                elif reference.kind == "CALL" and reference.name in omit:
                    patch = _RESULT_IS_ZERO
                elif reference.kind == "CALL":
                    distance = starts[reference.name] - position - 1
                    patch = INSTRUCTION.pack(CALL, SUBPROGRAM << 4, 0, distance)
                elif reference.kind == "CALLBACK":
                    callback = self._callback(reference.name, omit)
                    distance = (starts[callback.name] - position - 1) & 0xFFFFFFFF
                    patch = _wide_load(code[at + 1], _FUNCTION_POINTER, distance)
                else:
                    patch = _wide_load(code[at + 1], *self._value(reference))
                code[at : at + len(patch)] = patch
        return Linked(bytes(code), tuple((starts[each.name], each) for each in reached))

    def _callback(self, name: str, omit: Collection[str]) -> Function:
        return _IDLE_CALLBACK if name in omit else self.functions[name]

    def _reach(self, entry: str, omit: Collection[str]) -> list[Function]:
        reached, seen = [self.functions[entry]], {entry, *omit}
        for function in reached:
            for _, kind, name in function.references:
                if kind == "CALLBACK" and name in omit and _IDLE_CALLBACK.name not in seen:
                    seen.add(_IDLE_CALLBACK.name)
                    reached.append(_IDLE_CALLBACK)
                elif kind in ("CALL", "CALLBACK") and name not in seen:
                    seen.add(name)
                    reached.append(self.functions[name])
        if len(reached) > MOST_FUNCTIONS:
            raise DtlError("the script is too large for the kernel; use fewer clauses")
        if (levels := self._levels(entry, omit)) > MOST_LEVELS:
            raise DtlError(f"this script's calls nest {levels} deep; this is a bug in dtl")
        return reached

    def _levels(self, entry: str, omit: Collection[str]) -> int:
        @functools.cache
        def levels(name: str) -> int:
            references = self.functions[name].references
            called = (each.name for each in references if each.kind in ("CALL", "CALLBACK"))
            return 1 + max((levels(each) for each in called if each not in omit), default=0)

        return levels(entry)

    def _value(self, reference: Reference) -> tuple[int, int]:
        """The meaning of a wide load, and its operand."""
        _, kind, name = reference
        if kind in ("MAP", "DATA"):
            return _MAP_FD if kind == "MAP" else _MAP_VALUE, self.maps[name].fd
        if kind == "CONST":
            return 0, self.constants[name]
        found = btf.member_offset(*name.split(".")) if kind == "OFFSET" else btf.struct_size(name)
        return 0, _MISSING if found is None else found


def _wide_load(registers: int, meaning: int, value: int) -> bytes:
    destination = registers & 0xF
    low, high = value & 0xFFFFFFFF, value >> 32 & 0xFFFFFFFF
    return _WIDE_LOAD.pack(LOAD_64, meaning << 4 | destination, low, high)
