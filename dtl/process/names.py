"""Finds processes by name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from dtl.base.errors import UsageError
from dtl.process import procfs

_COMM_BYTES = 15  # the kernel keeps this much of a name


def split_processes(text: str) -> list[int | str]:
    """The pids and names of a list such as `12,34` or `nginx`. It takes what `pidof` prints too."""
    words = [word.strip() for word in text.split(",")]
    if re.fullmatch(r"[0-9\s]+", text):
        words = text.split()
    if not (words and all(words)) or any(re.fullmatch(r"-[0-9]+|[0-9]{20,}", x) for x in words):
        raise UsageError(f"processes are given by pid or name, with commas between, not '{text}'")
    return [int(word) if word.isascii() and word.isdigit() else word for word in words]


def named(name: str) -> list[int]:
    """The processes that go by this name, or whose program has it, oldest first; never dtl.

    A name with a slash in it is the path of the program.
    """
    procfs.require_own_namespace()
    wanted = os.fsencode(os.path.realpath(name) if "/" in name else name)
    found = [pid for pid, comm, program in _others() if _is_named(wanted, comm, program)]
    return sorted(found, key=lambda pid: (procfs.started(pid), pid))


def process_label(pid: int) -> str:
    try:
        return f"pid {pid} ({os.fsdecode(procfs.read(pid, 'comm')[:-1])})"
    except OSError:
        return f"pid {pid}"


def running_names() -> set[str]:
    return {os.fsdecode(comm) for _, comm, _ in _others()}


def _is_named(wanted: bytes, comm: bytes, program: bytes) -> bool:
    base = os.path.basename(program)
    if wanted in (comm, base, program):
        return True
    # Of a long name only the start is kept. Where that came from the program, the rest is known.
    return b"/" not in wanted and comm == wanted[:_COMM_BYTES] and not base.startswith(comm)


def _others() -> Iterator[tuple[int, bytes, bytes]]:
    """Each process with its name and its program. Kernel threads and zombies have no program."""
    for pid in procfs.everyone():
        with suppress(FileNotFoundError, ProcessLookupError):
            program = b""
            with suppress(PermissionError):  # attaching to it will say so
                program = os.readlink(b"/proc/%d/exe" % pid).removesuffix(b" (deleted)")
            if pid != os.getpid():
                yield pid, procfs.read(pid, "comm").removesuffix(b"\n"), program
