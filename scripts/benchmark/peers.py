"""What dtl is set against: the machine's bpftrace, Debian 13's, and its own first release."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmark.pages import ROOT
from benchmark.tools import ENVIRONMENT, SCRATCH

_FIRST_RELEASE = "6b40536"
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


@functools.cache
def first_release() -> Path:
    (folder := SCRATCH / _FIRST_RELEASE).mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", _FIRST_RELEASE])
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    return folder


def dtl_of(tree: Path) -> list[str]:
    """Each has its own cache, and keeps its bytecode, as an installed dtl does."""
    settings = (f"PYTHONPATH={tree}", f"DTL_CACHE_DIR={SCRATCH}/cache-{tree.name}")
    return ["env", "-u", "PYTHONDONTWRITEBYTECODE", *settings, sys.executable, "-Pm", "dtl"]
