"""C to functions of bytecode with their references, through the cache."""

from __future__ import annotations

import json
import os
import re
import struct
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from dtl.abi.headers import INCLUDE, header_text, include_folders
from dtl.abi.linkage import Unit
from dtl.base import cache
from dtl.base.errors import DtlError
from dtl.base.libc import memfd_create
from dtl.base.tuples import NamedTuple
from dtl.kernel.bytecode import CALL, LOAD_64
from dtl.kernel.bytecode import INSTRUCTION as INSTRUCTION
from dtl.kernel.requirements import NO_BCC
from dtl.kernel.stack_depth import stack_depth
from dtl.kernel.syscalls import MACHINE

if TYPE_CHECKING:
    from concurrent.futures import Future

READ_USER = 148  # the number of the helper bpf_copy_from_user
LONGEST_FUNCTION = 32_767  # a jump's offset has 16 bits, and LLVM lets it wrap in silence

_FORMAT = b"2"
_HERE = os.path.dirname(os.path.abspath(__file__))
_FLAGS = [
    "-g0",
    "-fbracket-depth=2048",
    "-fno-builtin",
    "-fno-jump-tables",
    "-fno-strict-aliasing",
    "-fno-stack-protector",
    "-fno-vectorize",
    "-fno-slp-vectorize",
    "-fsigned-char",
    "-fwrapv",
    "-Werror=implicit-function-declaration",
    *(["-DDTL_AARCH64"] if MACHINE == "aarch64" else []),
]
_FIRST_ID = 1 << 20  # above every helper's number, since an import is called as a helper is
_PREFIX = "dtl_fn_"

_COMMENT = r'"(?:\\.|[^"\\\n])*"|/\*.*?\*/|//[^\n]*'
_REFERENCE = r"\bDTL_(MAP|DATA|CALLBACK|CONST|SIZEOF|OFFSET|IMPORT)\(\s*(\w+)(?:\s*,\s*(\w+))?"
_DEFINITION = r"\bDTL_(FUNCTION|STATIC|PROGRAM)\(\s*(\w+)\s*((?:,[^,()]+)*)\)"


class Reference(NamedTuple):
    """An instruction that the linker must complete."""

    position: int  # in instructions
    kind: str  # the macro that made it, as MAP or CONST; CALL; or READ_USER
    name: str  # "struct.member" for an OFFSET


class Function(NamedTuple):
    name: str
    code: bytes
    is_global: bool
    parameters: int
    takes_firing: bool
    references: tuple[Reference, ...]
    stack_bytes: int = 0


class BccError(DtlError):
    """BCC refused C that dtl made. `log` has its words, for dtl's developers."""

    def __init__(self, log: str) -> None:
        if "stack limit" in log:
            message = "a clause is too complex for the kernel's stack; split it into several"
        else:
            cause = re.search(r"(?i)error: (.*)", log)
            message = (
                f"BCC could not compile this script ({cause[1] if cause else 'it crashed'}); "
                "this is a bug in dtl, and DTL_DEBUG=1 shows the details to report"
            )
        super().__init__(message)
        self.log = log


_under_way: dict[str, Future[bytes]] = {}  # by key; an empty result means that it failed


def compile_ahead(units: Iterable[Unit]) -> None:
    """Starts on those that are not in the cache, so that the caller can do other work meanwhile.

    Errors are left for `compile_units` to meet again.
    """
    keys = {unit: _key(unit) for unit in units}
    missing = {u: key for u, key in keys.items() if not (key in _under_way or _stored(key))}
    if not missing:
        return
    from concurrent.futures import Future

    futures: dict[Unit, Future[bytes]] = {unit: Future() for unit in missing}
    _under_way.update((missing[unit], future) for unit, future in futures.items())

    def work() -> None:
        made: dict[Unit, bytes] = {}
        try:
            with suppress(DtlError, OSError):
                made = _compile(list(missing))
        finally:
            for unit, future in futures.items():
                future.set_result(made.get(unit, b""))

    threading.Thread(target=work, name="dtl compile", daemon=True).start()


@lru_cache(maxsize=64)
def _key(unit: Unit) -> str:
    text = _with_headers(unit.text).encode(errors="replace")
    return cache.digest(_FORMAT, " ".join(_FLAGS).encode(), text)


def _stored(key: str) -> bytes | None:
    future = _under_way.pop(key, None)
    return future.result() if future else cache.load_prebuilt("bpf", key)


def _compile(units: Sequence[Unit]) -> dict[Unit, bytes]:
    scans = [_Scan(_with_headers(unit.text)) for unit in units]
    texts = [scan.numbered(unit) for scan, unit in zip(scans, units, strict=True)]
    made = {}
    for unit, scan, code in zip(units, scans, _run_bcc(texts), strict=True):
        made[unit] = json.dumps(scan.describe(code)).encode()
        cache.store("bpf", _key(unit), made[unit])
    return made


def objects(units: Iterable[Unit]) -> dict[str, bytes]:
    """The units as the cache holds them, by their keys."""
    keys = {unit: _key(unit) for unit in units}
    found = {unit: _stored(key) for unit, key in keys.items() if key not in _under_way}
    if missing := [unit for unit, stored in found.items() if not stored]:
        found |= _compile(missing)
    return {key: found.get(u) or _stored(key) or _compile([u])[u] for u, key in keys.items()}


def compile_units(units: Iterable[Unit], known: Iterable[Function] = ()) -> dict[str, Function]:
    """The functions that the units define, and the `known` ones, by name."""
    functions = {function.name: function for function in known}
    for stored in objects(units).values():
        for name, code, signature, depth, used in json.loads(stored):
            references = tuple(map(Reference._make, used))
            function = Function._make([name, bytes.fromhex(code), *signature, references, depth])
            first = functions.setdefault(name, function)
            if first is not function and _meaning(first) != _meaning(function):
                raise BccError(f"error: two units give {name} different definitions")
    return functions


def bcc_problem() -> str:
    """Why BCC cannot be used, or ""."""
    try:
        _run_bcc([""])
    except DtlError as error:
        return str(error)
    return ""


def _meaning(function: Function) -> Function:
    """The function without the numbers of its references, which each unit chooses for itself."""
    code = bytearray(function.code)
    for reference in function.references:
        struct.pack_into("i", code, reference.position * INSTRUCTION.size + 4, 0)
    return function._replace(code=bytes(code))


def _with_headers(text: str) -> str:
    """The text followed by every header that it reaches, for hashing and searching."""
    parts, seen = [text], set()
    for part in parts:
        for name in INCLUDE.findall(part):
            if name not in seen:
                seen.add(name)
                parts.append(header_text(name))
    return "\n".join(parts)


class _Scan:
    """The names that a unit refers to, numbered, and the signatures of its functions."""

    def __init__(self, source: str) -> None:
        source = re.sub(_COMMENT, " ", source, flags=re.DOTALL)
        found = (
            ("CALL", name) if kind == "IMPORT" else (kind, f"{name}.{member}" if member else name)
            for kind, name, member in re.findall(_REFERENCE, source)
        )
        self._names = list(dict.fromkeys(found))
        self._signatures = {
            name: (kind == "FUNCTION", rest.count(","), "struct dtl_firing" in rest)
            for kind, name, rest in re.findall(_DEFINITION, source)
        }

    def numbered(self, unit: Unit) -> str:
        lines = [
            f"#define DTL_ID_{kind}_{name.replace('.', '__')} {number}"
            for number, (kind, name) in enumerate(self._names, _FIRST_ID)
        ]
        return "\n".join([*lines, f'#line 1 "{unit.name}"', unit.text])

    def describe(self, functions: dict[str, str]) -> list[tuple[object, ...]]:
        """The unit's functions, as the cache holds them."""
        described: list[tuple[object, ...]] = []
        for symbol, code in functions.items():
            name = symbol.removeprefix(_PREFIX)
            if name not in self._signatures:
                raise BccError(f"error: {symbol} is neither inlined nor a DTL_FUNCTION")
            references = self._references(name, bytes.fromhex(code))
            depth = stack_depth(bytes.fromhex(code))
            described.append((name, code, self._signatures[name], depth, references))
        return described

    def _references(self, name: str, code: bytes) -> list[Reference]:
        instructions = list(INSTRUCTION.iter_unpack(code))
        if len(instructions) > LONGEST_FUNCTION:
            raise DtlError("a clause is too long for the kernel; split it into several")
        references = []
        for position, (opcode, registers, _, value) in enumerate(instructions):
            source = registers >> 4
            if opcode == CALL and source:
                raise BccError(f"error: {name} calls a function that was not inlined")
            if opcode == CALL and value == READ_USER:
                references.append(Reference(position, "READ_USER", ""))
            elif (opcode == CALL and value >= _FIRST_ID) or (opcode == LOAD_64 and source):
                references.append(Reference(position, *self._names[value - _FIRST_ID]))
            elif opcode == LOAD_64 and value >= 0 and not instructions[position + 1][3]:
                # A number this small needs no wide load: it is an offset into a data section.
                raise BccError(f"error: {name} uses static data or a string literal")
        return references


def _run_bcc(texts: Sequence[str]) -> list[dict[str, str]]:
    """Compile the texts, spread over a few processes."""
    import subprocess

    from dtl.kernel import bcc_child

    flags = [*_FLAGS, *(f"-I{folder}" for folder in include_folders())]
    environment = {**os.environ, "BCC_KERNEL_SOURCE": os.path.join(_HERE, "no_headers")}
    count = min(len(texts), len(os.sched_getaffinity(0)), 4)
    results: dict[str, dict[str, str]] = {}
    children = []
    for index in range(count):
        jobs, log = (open(memfd_create(name), "w+b") for name in ("jobs", "log"))  # noqa: SIM115
        share = texts[index::count]
        with jobs:
            jobs.writelines(json.dumps({"text": t, "flags": flags}).encode() + b"\n" for t in share)
            jobs.seek(0)
            command = [sys.executable, "-I", "-S", bcc_child.__file__]
            child = subprocess.Popen(
                command, stdin=jobs, stdout=subprocess.PIPE, stderr=log, env=environment
            )
        children.append((child, share, log))
    try:
        for child, share, log in children:
            lines = child.communicate()[0].splitlines()
            if child.returncode == bcc_child.NO_LIBRARY:
                raise DtlError(NO_BCC)
            if len(lines) < len(share):
                log.seek(0)
                raise BccError(log.read().decode(errors="replace"))
            results.update(zip(share, map(json.loads, lines), strict=True))
    finally:
        for child, _, log in children:
            with child, log:
                child.kill()
    return [results[text] for text in texts]
