"""The stops that BPF programs make with SIGSTOP, and the warden that ends them if dtl cannot.

The kernel ends ptrace's stops when their tracer dies, but not these. So a shell waits on a pipe
whose other end is dtl's. If that closes without a word, the shell runs warden.py. It has a session
of its own and is not dtl's child, so what kills dtl's process group or its tree spares it.
"""

from __future__ import annotations

import fcntl
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from dtl.abi.headers import header
from dtl.abi.linkage import Library, data_map
from dtl.base.errors import Warn
from dtl.kernel.maps import Maps
from dtl.process import procfs

_STOPS = header("stops.h").struct("stops")
_CLOSED, _PIDS = (_STOPS.offset(name) // 8 for name in ("closed", "pids"))
_TABLE = data_map("stops", _STOPS.size)
_PATIENCE = 0.1  # seconds, for a signal that is on its way

_ORDERS, _GOODBYE, _MAP = 3, 4, 5  # the warden's descriptors
# The paths are in the environment, so that `pkill -f dtl` does not find the shell.
_SHELL = (
    f'{{ read word <&{_ORDERS} || exec "$PYTHON" -I -S "$WARDEN" '
    f"{_MAP} {_STOPS.size} {_CLOSED} {_PIDS}; }} &"
)


def stops_library() -> Library:
    return Library((), (_TABLE,), {"own_pid": os.getpid()})


class Stops:
    """Any thread may call it."""

    def __init__(self, maps: Maps, warn: Warn) -> None:
        maps.declare([_TABLE])
        self._words = memoryview(maps[_TABLE.name].memory).cast("Q")
        self._lock = threading.Lock()
        self._pipes: tuple[int, int] | None = None
        try:
            # The first process of a pid namespace takes all the others with it.
            self._pipes = _start_warden(maps[_TABLE.name].fd) if os.getpid() != 1 else None
        except OSError as error:
            warn(
                f"cannot start /bin/sh ({error.strerror}), so if dtl is killed while it has a"
                " process stopped, that process will need kill -CONT"
            )

    def end(self, *tickets: int) -> None:
        """Continues the processes. A slot is freed only afterwards, in case dtl dies in between."""
        with self._lock:
            slots = [_PIDS + ticket - 1 for ticket in tickets if ticket]
            # By its pid, which a stopped process keeps, so that nothing else has to have worked.
            for pid in {self._words[slot] for slot in slots} - {0}:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)
            for slot in slots:
                self._words[slot] = 0

    def close(self) -> None:
        """To be called when the programs are detached. It ends the stops that are left."""
        self._words[_CLOSED] = 1
        self.end(*(n for n, pid in enumerate(self._words[_PIDS:].tolist(), 1) if pid))
        self._words.release()
        if self._pipes:
            orders, goodbye = self._pipes
            with suppress(OSError):
                os.write(orders, b"\n")
                os.read(goodbye, 1)  # then nothing else holds the map
            os.close(orders)
            os.close(goodbye)


def await_stop(tid: int) -> None:
    """The kernel may send the SIGSTOP a moment after its report, and SIGCONT must come later."""

    def is_stopping() -> bool:
        status = procfs.status(tid)
        return status.get("State", "X")[0] in "TtXZ" or procfs.is_pending(status, signal.SIGSTOP)

    wait_briefly(is_stopping)


def wait_briefly(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(_PATIENCE / 500)


def _start_warden(table: int) -> tuple[int, int]:
    """Gives a pipe to it, and one that ends when it does."""
    (listening, orders), (goodbye, leaving) = os.pipe(), os.pipe()
    given = {_ORDERS: listening, _GOODBYE: leaving, _MAP: table}
    spare = {to: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _MAP + 1) for to, fd in given.items()}
    script = os.path.join(os.path.dirname(os.path.abspath(__file__)), "warden.py")
    try:
        shell = os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", _SHELL],
            {**os.environ, "PYTHON": sys.executable, "WARDEN": script},
            file_actions=[
                *((os.POSIX_SPAWN_DUP2, fd, to) for to, fd in spare.items()),
                *((os.POSIX_SPAWN_DUP2, spare[_ORDERS], to) for to in range(3)),
            ],
            setsid=True,
        )
    except OSError:
        os.close(orders)
        os.close(goodbye)
        raise
    finally:
        for descriptor in (listening, leaving, *spare.values()):
            os.close(descriptor)
    with suppress(ChildProcessError):  # SIGCHLD is ignored
        os.waitpid(shell, 0)
    return orders, goodbye
