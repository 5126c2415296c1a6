"""HotSpot, of JDK 17, 21 and 25. docs/java.md describes what it shows, and how."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from dtl.abi.linkage import Library, header_unit
from dtl.unwind.runtime import Runtime, RuntimeFile, Traits

if TYPE_CHECKING:
    from dtl.binary.module import Module


def _recognise(module: Module) -> RuntimeFile | None:
    if b"gHotSpotVMStructs\0" not in module.section_data(".dynstr"):
        return None
    from dtl.runtimes.hotspot.builds import examine

    return examine(module)


def _is_starting(modules: Collection[str]) -> bool:
    """The launcher's library loads the JVM's, which loads libjava.so before it runs any Java."""
    return ("libjli.so" in modules or "libjvm.so" in modules) and "libjava.so" not in modules


JAVA = Runtime(
    "java",
    Traits.NAMES | Traits.STEPS | Traits.GENERATES | Traits.ANCHORED,
    Library((header_unit("java.h"),)),
    _recognise,
    _is_starting,
)
