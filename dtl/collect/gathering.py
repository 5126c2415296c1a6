"""Reads the chunks of many stacks at once, with a program that looks them up in the kernel."""

from __future__ import annotations

from array import array
from collections.abc import Iterable

from dtl.abi.headers import header
from dtl.abi.linkage import ProgramKind, data_map, header_unit
from dtl.kernel import program
from dtl.kernel.compiler import compile_units
from dtl.kernel.linker import Linker
from dtl.kernel.maps import Maps

_C = header("gather.h")
_MOST, _ROW_BYTES = _C["MOST_GATHERED"], _C.struct("chunk").size
_GATHERING = _C.struct("gathering")
_ROWS_AT = _GATHERING.offset("rows")
_MOST_ROWS = 16 * _MOST


class Gatherer:
    """One caller at a time."""

    def __init__(self, maps: Maps) -> None:
        maps.declare([data_map("gathering", _GATHERING.size)])
        linker = Linker(compile_units([header_unit("gather.h")]), maps, {})
        self._program = program.load(linker, "dtl_gather", ProgramKind.DIRECT)
        self._memory = maps["gathering"].memory

    def chains(self, ids: Iterable[int]) -> dict[int, bytes]:
        """What the map has of these rows, and of those that they lead to, up to a limit."""
        found: dict[int, bytes] = {}
        wanted = [*set(ids).difference([0])]
        while wanted and len(found) < _MOST_ROWS:
            batch, wanted = array("Q", wanted[:_MOST]), wanted[_MOST:]
            self._memory[: 8 * len(batch)] = batch.tobytes()
            if not self._program.run([len(batch)]):
                break
            rows = self._memory[_ROWS_AT : _ROWS_AT + len(batch) * _ROW_BYTES]
            each = [rows[at : at + _ROW_BYTES] for at in range(0, len(rows), _ROW_BYTES)]
            found.update(zip(array("Q", self._memory[: 8 * len(batch)]), each, strict=True))
            earlier = memoryview(rows).cast("Q")[:: _ROW_BYTES // 8]
            wanted += set(earlier).difference(found, [0])
        found.pop(0, None)
        return found

    def close(self) -> None:
        self._program.close()
