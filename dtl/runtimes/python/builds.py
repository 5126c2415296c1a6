"""Works out which build of CPython a file holds, and what the hook needs to know of it."""

from __future__ import annotations

import re
import struct
from functools import partial

from dtl.abi.headers import header
from dtl.binary import columns
from dtl.binary.module import Module
from dtl.binary.symtab import SymbolTable
from dtl.runtimes.python import trampolines
from dtl.runtimes.python.layouts import MINORS, Layout, interpreters_offset, layout_of
from dtl.runtimes.python.naming import Naming
from dtl.unwind.runtime import Claim, RuntimeFile

_FORMAT = 2  # of the cached ranges of the interpreter
_INTERPRETER = "_PyEval_EvalFrameDefault"
_FILE = header("python_layout.h").struct("python_file")
_HEAD = _FILE.codec("interpreters", "start", "size", *(f"layout.{n}" for n in Layout._fields))

# From 3.13 _PyRuntime starts with _Py_DebugOffsets. These are the members that keep their places:
# cookie, version, free_threaded, interpreters_head, and an interpreter's next and threads_head.
_DEBUG_OFFSETS = struct.Struct("<8sQQ16xQ16xQQ")

# Before Py_Version came in 3.11, a version shows in the functions that it was the first to export.
_FIRST_EXPORTS = {10: "PyModule_AddObjectRef", 9: "PyFrame_GetCode", 8: "PyCode_NewWithPosOnlyArgs"}
_VERSION_TEXT = re.compile(rb"\0([23]\.\d+\.\d+)(?:(?:a|b|rc)\d+)?\+?\0")
_LEVELS = {0xA: "a", 0xB: "b", 0xC: "rc"}
_RELEASE_CANDIDATE = 0xC  # structures can change until then


class _Unknown(Exception):
    """It is Python, but not one that dtl can read. The text completes "FILE is ..."."""


def examine(module: Module) -> RuntimeFile | None:
    if not module.functions.named("Py_IsInitialized") and not module.section(".PyRuntime"):
        return None  # it only calls Python
    try:
        layout, interpreters = _layout(module)
    except _Unknown as what:
        module.warn(f"{module.path} is {what}, so its stacks have only native frames")
        return None
    start = min(segment.address for segment in module.segments)
    end = max(segment.address + segment.file_size for segment in module.segments)
    data = _HEAD.pack(interpreters, start, end - start, *layout)[: _FILE.offset("trampolines")]
    return RuntimeFile(
        _claims(module, layout),
        data + trampolines.table(module.machine),
        partial(Naming, module, layout),
    )


def known_layout(module: Module) -> tuple[Layout, int, int] | None:
    """With the addresses of the list of interpreters and of _PyRuntime."""
    try:
        return *_layout(module), _address(module.variables, "_PyRuntime")
    except _Unknown:
        return None


def _claims(module: Module, layout: Layout) -> list[Claim]:
    def build() -> bytes:
        from dtl.runtimes.python.interpreter import linked_ranges

        entry = _address(module.functions, _INTERPRETER)
        return columns.pack_rows(list(linked_ranges(module, entry, layout)), "nn")

    packed = module.cached("python", f"{module.debug_key}-{_FORMAT}", build)
    wrapped = layout.minor >= 12  # by the trampolines of -X perf
    return [Claim(start, end, wrapped=wrapped) for start, end in columns.unpack_rows(packed, "nn")]


def _layout(module: Module) -> tuple[Layout, int]:
    """And the address of the head of the list of interpreters."""
    minor, name = _version(module)
    if minor is None or minor not in MINORS:
        raise _Unknown(f"{name}, and dtl knows 3.{MINORS[0]} to 3.{MINORS[-1]}")
    runtime = _address(module.variables, "_PyRuntime")
    code_type = _address(module.variables, "PyCode_Type")
    if not (runtime and code_type and _address(module.functions, _INTERPRETER)):
        raise _Unknown(f"{name} with neither exports nor symbols")
    if minor < 13:
        layout, head = layout_of(minor, False), interpreters_offset(minor)
    else:
        offsets = _DEBUG_OFFSETS.unpack(module.read(runtime, _DEBUG_OFFSETS.size))
        cookie, _, free_threaded, head, following, threads = offsets
        if cookie != b"xdebugpy" or max(following, threads) >> 16:
            raise _Unknown(f"{name} with damaged _Py_DebugOffsets")
        layout = layout_of(minor, bool(free_threaded))
        layout = layout._replace(interpreter_next=following, interpreter_threads=threads)
    # The type's own record of a code object's size is a witness that the table fits this build.
    if _word(module, code_type + layout.object_bytes + 16) != layout.code_bytes:
        raise _Unknown(f"a build of {name} whose objects have an unusual layout")
    return layout, runtime + head


def _version(module: Module) -> tuple[int | None, str]:
    """The minor version, if it is that of a final Python 3, and the name to show."""
    if address := _address(module.variables, "Py_Version"):
        serial, micro, minor, major = module.read(address, 4)
        level, serial = divmod(serial, 16)
        stage = f"{_LEVELS[level]}{serial}" if level in _LEVELS else ""
        is_final = major == 3 and level >= _RELEASE_CANDIDATE
        return minor if is_final else None, f"Python {major}.{minor}.{micro}{stage}"
    for minor, function in _FIRST_EXPORTS.items():
        if module.functions.named(function):
            return minor, f"Python 3.{minor}"
    if not module.functions.named("Py_IsInitialized"):
        raise _Unknown("a Python with neither exports nor symbols")
    text = _VERSION_TEXT.search(module.section_data(".rodata"))
    return None, f"Python {text[1].decode()}" if text else "a Python older than 3.8"


def _address(symbols: SymbolTable, name: str) -> int:
    return next((symbol.address for symbol in symbols.named(name)), 0)


def _word(module: Module, address: int) -> int:
    return int.from_bytes(module.read(address, 8), "little")
