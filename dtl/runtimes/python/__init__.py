"""CPython 3.8 to 3.15. docs/python.md describes what it shows, and how."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dtl.abi.headers import header
from dtl.abi.linkage import Library, MapKind, MapSpec, header_unit
from dtl.unwind.runtime import Runtime, RuntimeFile, Traits

if TYPE_CHECKING:
    from dtl.binary.module import Module

_KNOWN_THREAD = header("python_layout.h").struct("python_known_thread")


def _recognise(module: Module) -> RuntimeFile | None:
    """Every version exports Py_IsInitialized. A program that embeds one might export nothing."""
    if not module.section(".PyRuntime") and b"Py_IsInitialized\0" not in module.section_data(
        ".dynstr"
    ):
        return None
    from dtl.runtimes.python.builds import examine

    return examine(module)


PYTHON = Runtime(
    "python",
    Traits.NAMES | Traits.GENERATES | Traits.CHAINED,
    Library(
        (header_unit("python.h"),),
        (MapSpec("python_threads", MapKind.TASK_STORAGE, 4, _KNOWN_THREAD.size),),
    ),
    _recognise,
)
