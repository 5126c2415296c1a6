"""Demangling in a child process.

A crafted name of 400 bytes can expand to terabytes, and LLVM's demangler has no limit of its own.
The child has little memory and time, and a name that kills it stays mangled.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import subprocess

_MAX_DEATHS = 8  # after which no more is tried, so that many such names cannot stall dtl
_PROGRAM = """
import resource, signal, sys
sys.path[:] = sys.argv[1:]
import pycxxfilt
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_DATA, (64 << 20, 64 << 20))
for line in sys.stdin:
    signal.setitimer(signal.ITIMER_PROF, 0.5)
    try:
        name = pycxxfilt.demangle(line[:-1]) or ""
    except ValueError:
        name = ""
    print(name if len(name) <= 65536 and name.isprintable() else "", flush=True)
"""


class Demangler:
    """The child is started on demand, and ends with its input, so also when dtl is killed."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._deaths = 0
        self._lock = threading.RLock()

    def demangle(self, name: str) -> str | None:
        if not name.isprintable():
            return None
        with self._lock:
            if self._deaths >= _MAX_DEATHS:
                return None
            answer = b""
            with contextlib.suppress(OSError):
                child = self._child = self._child or _start()
                assert child.stdin and child.stdout
                child.stdin.write(f"{name}\n".encode())
                child.stdin.flush()
                answer = child.stdout.readline()
            if not answer:
                self._deaths += 1
                self._stop()
        return answer.decode(errors="replace").rstrip("\n") or None

    def close(self) -> int:
        """Ends the child, and gives the number of names that killed one."""
        with self._lock:
            self._stop()
            deaths, self._deaths = self._deaths, 0
        return deaths

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()
            child.communicate()


def _start() -> subprocess.Popen[bytes]:
    import subprocess

    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-X", "utf8", "-c", _PROGRAM, *filter(None, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of the reach of Ctrl-C, after which names are still needed
    )


DEMANGLER = Demangler()
