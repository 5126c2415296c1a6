"""DTrace for Linux. docs/api.md describes these names; all else is private.

with dtl.Session("pid$target:libc:malloc:entry { @[ustack()] = count(); }", pid=pid) as trace:
    trace.wait(timeout=5)
    rows = trace.aggregations()["@"].rows
"""

from importlib import import_module
from typing import TYPE_CHECKING

from dtl.base.version import VERSION as __version__  # noqa: F401

if TYPE_CHECKING:
    from dtl.base.errors import DtlError
    from dtl.config.scripts import Script
    from dtl.model.frames import Frame, FrameKind, Stack
    from dtl.model.threads import Dump, Goroutine, Process, Thread, Wait
    from dtl.model.values import (
        Aggregation,
        Bucket,
        Drop,
        Fault,
        Histogram,
        Item,
        Notice,
        ProbeName,
        Record,
        Row,
        Symbol,
    )
    from dtl.session import Session
    from dtl.tools.stacks import stacks

__all__ = [
    "Aggregation",
    "Bucket",
    "Drop",
    "DtlError",
    "Dump",
    "Fault",
    "Frame",
    "FrameKind",
    "Goroutine",
    "Histogram",
    "Item",
    "Notice",
    "ProbeName",
    "Process",
    "Record",
    "Row",
    "Script",
    "Session",
    "Stack",
    "Symbol",
    "Thread",
    "Wait",
    "stacks",
]


_HOMES = (
    "base.errors",
    "model.frames",
    "model.values",
    "model.threads",
    "config.scripts",
    "session",
    "tools.stacks",
)


def __getattr__(name: str) -> object:
    """A name is imported when first used, so that `dtl --help` does not load the tracer."""
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := import_module(f"dtl.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'dtl' has no attribute '{name}'")
