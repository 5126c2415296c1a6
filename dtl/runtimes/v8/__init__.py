"""V8, as in Node 18 to 26. docs/node.md describes what it shows, and how."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dtl.abi.headers import header
from dtl.abi.linkage import Library, data_map, header_unit
from dtl.unwind.runtime import Runtime, RuntimeFile, Traits

if TYPE_CHECKING:
    from dtl.binary.module import Module

_HINT_BYTES = 4 * header("v8_layout.h")["V8_HINTS"]


def _recognise(module: Module) -> RuntimeFile | None:
    """Node exports the constants that V8 provides for debuggers."""
    if b"\0v8dbg_" not in module.section_data(".dynstr"):
        return None
    from dtl.runtimes.v8.builds import examine

    return examine(module)


V8 = Runtime(
    "javascript",
    Traits.NAMES | Traits.STEPS | Traits.GENERATES | Traits.ANCHORED,
    Library((header_unit("v8.h"),), (data_map("v8_hints", _HINT_BYTES),)),
    _recognise,
)
