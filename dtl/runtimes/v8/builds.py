"""Works out which build of V8 a file holds, and what the hook needs to know of it."""

from __future__ import annotations

from functools import partial

from dtl.abi.headers import header
from dtl.binary import columns
from dtl.binary.module import Module
from dtl.runtimes.v8.layouts import TYPES, VERSIONS, WITNESSES, Offsets, Version
from dtl.runtimes.v8.naming import Naming
from dtl.unwind.runtime import RuntimeFile
from dtl.unwind.tables import WholeClaim

_FORMAT = 1  # of the cached claims and sizes of bytecodes
_LAYOUT = header("v8_layout.h").struct("v8_layout").codec(*TYPES, *Offsets._fields)


class _Unknown(Exception):
    """It is V8, but not one that dtl can read. The text completes "FILE has ..."."""


def examine(module: Module) -> RuntimeFile | None:
    if _constant(module, "v8dbg_HeapObjectTag") is None:
        return None  # it only uses V8
    try:
        name, version = _version(module)
        types = [_constant(module, f"v8dbg_{each}") or 0 for each in TYPES.values()]
        if not all(0 < each < 1 << 16 for each in types) or any(
            _constant(module, f"v8dbg_{symbol}") != getattr(version.offsets, member)
            for member, symbol in WITNESSES.items()
        ):
            raise _Unknown(f"a build of {name} whose objects have an unusual layout")
        packed = module.cached("v8", f"{module.key}-{_FORMAT}", partial(_derive, module, version))
        rows, sizes = columns.unpack(packed)
        claims = [WholeClaim(*row) for row in columns.unpack_rows(rows, "nnn")]
        if not claims or not sizes:
            raise _Unknown(f"a build of {name} whose built-ins dtl cannot find")
    except _Unknown as what:
        module.warn(f"{module.path} has {what}, so its stacks have only native frames")
        return None
    data = _LAYOUT.pack(*types, *version.offsets)
    # V8 maps its built-ins again beside the code that it generates, to reach them by short calls.
    return RuntimeFile(claims, data, partial(Naming, module, version, sizes), [claims[0].start])


def _derive(module: Module, version: Version) -> bytes:
    from dtl.runtimes.v8.builtins import bytecode_sizes, claims

    rows = [claim[:3] for claim in claims(module, version)]
    return columns.pack([columns.pack_rows(rows, "nnn"), bytecode_sizes(module)])


def _version(module: Module) -> tuple[str, Version]:
    major, minor = (_constant(module, f"_ZN2v88internal7Version6{n}_E") for n in ("major", "minor"))
    if major is None or minor is None:
        raise _Unknown("a V8 that does not export its version")
    name = f"V8 {major}.{minor}"
    if (major, minor) not in VERSIONS:
        *most, last = (str(version.node) for version in VERSIONS.values())
        raise _Unknown(f"{name}, and dtl knows that of Node {', '.join(most)} and {last}")
    if module.machine != "x86_64":
        raise _Unknown(f"{name}, which dtl knows only on x86-64")
    if _constant(module, "v8dbg_TaggedSize") != 8:
        raise _Unknown(f"{name} with compressed pointers")
    return name, VERSIONS[major, minor]


def _constant(module: Module, name: str) -> int | None:
    """One that is 0 lies in .bss, of which the file holds nothing."""
    for symbol in module.variables.named(name):
        return int.from_bytes(module.read(symbol.address, 4), "little")
    return None
