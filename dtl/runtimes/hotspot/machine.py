"""One process's JVM: what the hook needs to know of it, and the names of its code."""

from __future__ import annotations

import re
from collections.abc import Mapping

from dtl.abi.headers import header
from dtl.binary.module import Module
from dtl.runtimes.hotspot import layouts
from dtl.runtimes.hotspot.naming import Naming
from dtl.runtimes.hotspot.tables import Rows, Tables, named, read_rows
from dtl.unwind.runtime import Code, Instance, Process

_C = header("java_layout.h")
_VM = _C.struct("java_vm")
_NO_NAME = 0xFFFFFFFF


class Machine(Instance):
    def __init__(self, module: Module, version: int, process: Process) -> None:
        self._module, self._version, self._process = module, version, process
        self._rows, self._tables = Rows([], []), Tables({}, {})
        self._naming = Naming(module, version, process)

    def data(self) -> bytes | None:
        rows = read_rows(self._module, self._process)
        if rows != self._rows:
            self._rows, self._tables = rows, named(rows, self._module, self._process.bias)
        try:
            values = self._values(self._tables)
        except KeyError as name:
            if not self._has_started() or rows != read_rows(self._module, self._process):
                return None
            self._module.warn(
                f"{self._module.path} is a Java {self._version} whose {name.args[0]} is missing or "
                "unusual, so its stacks have only native frames"
            )
            return b""
        if rows != read_rows(self._module, self._process):  # a constructor is at work on them
            return None
        self._naming.vm = values
        return _packed(values)

    def describe(self, code: int, check: int, description: bytes) -> Code | None:
        return self._naming.describe(code, check, description)

    def _has_started(self) -> bool:
        address = self._tables.addresses.get("CodeCache::_low_bound")
        return bool(address and any(self._process.read(address, 8)))

    def _values(self, tables: Tables) -> dict[str, int]:
        """By the paths of the members of a java_vm. KeyError names what the tables lack."""
        for name, offset in layouts.FIXED_OFFSETS.items():
            if tables.offsets[name] != offset:
                raise KeyError(name)
        values = {"layout.version": self._version, "bias": self._process.bias}
        for path, wanted in layouts.OFFSETS[self._version].items():
            values[path] = tables.offsets[wanted] if wanted else 0
            if values[path] >= _room(path):
                raise KeyError(wanted)
        for path, wanted in layouts.VARIABLES[self._version].items():
            values[path] = tables.addresses[wanted] if wanted else 0
        return values | self._virtual_threads() | self._stub_names()

    def _virtual_threads(self) -> dict[str, int]:
        symbols = layouts.VIRTUAL_THREAD_SYMBOLS
        found = {path: self._module.variables.named(name) for path, name in symbols.items()}
        if not all(found.values()):
            return {}
        return {path: self._process.bias + each[0].address for path, each in found.items()}

    def _stub_names(self) -> dict[str, int]:
        """A file can hold a string several times, and as the end of a longer one."""
        section, strings = self._module.section(".rodata"), self._module.section_data(".rodata")
        values = {}
        for path, names in layouts.STUB_NAMES.items():
            pattern = "|".join(f"{re.escape(name)}\0" for name in names).encode()
            places = (found.start() for found in re.finditer(pattern, strings))
            packed = 0
            for n in range(_C["JAVA_STUB_NAMES"]):
                place = next(places, None)
                address = _NO_NAME if place is None or not section else section.address + place
                packed |= (address & _NO_NAME) << 32 * n
            values[path] = packed
        return values


def _room(path: str) -> int:
    """The hook reads only so much of the structure that this is a member, or the size, of."""
    if path.startswith(("layout.block", "layout.blob", "layout.nmethod")):
        return _C["JAVA_BLOB_BYTES"] - 32
    if (
        path.startswith(("layout.method", "layout.const", "layout.pool"))
        and "pool_bytes" not in path
    ):
        return _C["JAVA_BUFFER_BYTES"]
    return 1 << 16


def _packed(values: Mapping[str, int]) -> bytes:
    data = bytearray(_VM.size)
    for path, value in values.items():
        start, size = _VM.offset(path), _VM.member(path).size
        data[start : start + size] = value.to_bytes(size, "little")
    return bytes(data)
