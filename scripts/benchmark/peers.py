"""The bpftraces that dtl is set against: the machine's own, and Debian 13's."""

from __future__ import annotations

import os
from collections.abc import Callable

from benchmark.tools import ENVIRONMENT

NEWER = "bpftrace 0.23"
_FOLDER = os.environ.get("DTL_NEWER_BPFTRACE")  # scripts/bench unpacks it; a guest has none
NAMES = ("bpftrace", NEWER) if _FOLDER else ("bpftrace",)


def each_peer(measure: Callable[[], float]) -> dict[str, float]:
    """`measure` runs the command `bpftrace`, which is each of them in turn."""
    return {"bpftrace": measure(), **newer_peer(measure)}


def newer_peer(measure: Callable[[], float]) -> dict[str, float]:
    if not _FOLDER:
        return {}
    path = ENVIRONMENT["PATH"]
    ENVIRONMENT["PATH"] = f"{_FOLDER}:{path}"
    try:
        return {NEWER: measure()}
    finally:
        ENVIRONMENT["PATH"] = path
