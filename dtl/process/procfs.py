"""What /proc says of a process. One that is gone has nothing to say, which is no error."""

from __future__ import annotations

import os

from dtl.base.errors import DtlError

_PARENT, _GROUP, _TERMINAL, _START = 1, 2, 4, 19  # in what `stat` gives
_CODE_AND_STACK = slice(23, 26)  # startcode, endcode and startstack


def read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError):
        return b""


def status(tid: int) -> dict[str, str]:
    lines = read(tid, "status").decode("ascii", "replace").split("\n")
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def is_pending(status: dict[str, str], number: int) -> bool:
    """Whether the signal waits for the very thread that has this status."""
    return bool(int(status.get("SigPnd", "0"), 16) >> number - 1 & 1)


def stat(pid: int) -> list[bytes]:
    """The fields of `stat` that follow the name: state, parent, and so on."""
    return read(pid, "stat").rpartition(b")")[2].split()


def program(pid: int) -> bytes:
    """What tells one exec from the next: where the code and the stack lie.

    It is empty in the middle of an exec. `auxv` would serve too, but only its owner can open it.
    """
    places = stat(pid)[_CODE_AND_STACK]
    return b"" if b"0" in places else b" ".join(places)


def started(pid: int) -> int:
    """Clock ticks from boot to the process's start."""
    return int(b"".join(stat(pid)[_START : _START + 1]) or 0)


def everyone() -> list[int]:
    return list(map(int, filter(str.isdigit, os.listdir("/proc"))))


def is_shell_job(pid: int) -> bool:
    """Whether its parent is a shell with job control, or like one, and would act on a stop."""
    own = stat(pid)
    parent = stat(int(own[_PARENT])) if own else []
    return bool(parent) and own[_TERMINAL] != b"0" and parent[_GROUP] != own[_GROUP]


def threads(pid: int) -> set[int]:
    try:
        return set(map(int, os.listdir(f"/proc/{pid}/task")))
    except (FileNotFoundError, ProcessLookupError):
        return set()


def outlives_main_thread(pid: int) -> bool:
    """Whether the main thread has exited, while another still has the process's memory."""
    if stat(pid)[:1] != [b"Z"]:
        return False
    return any("VmSize" in status(tid) for tid in threads(pid))


def children(pid: int) -> list[int]:
    if os.path.exists("/proc/thread-self/children"):
        lists = (read(pid, f"task/{tid}/children") for tid in threads(pid))
        return [int(child) for text in lists for child in text.split()]
    return [other for other in everyone() if stat(other)[1:2] == [b"%d" % pid]]


def require_own_namespace() -> None:
    """A /proc of another pid namespace would describe other processes than those traced."""
    try:
        own = os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        own = False
    if not own:
        raise DtlError(
            "/proc does not show dtl's own pid namespace; mount one that does"
            " (unshare takes --mount-proc)"
        )
