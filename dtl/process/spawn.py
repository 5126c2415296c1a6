"""Starting a program with what dtl was given, and nothing that Python or dtl added."""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import signal
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NoReturn

from dtl.base.errors import DtlError, UsageError
from dtl.base.tuples import NamedTuple
from dtl.process import procfs
from dtl.process.target import Target

# Python ignores these as it starts, and keeps no record of what they were.
_IGNORED_BY_PYTHON = frozenset({signal.SIGPIPE, signal.SIGXFSZ})
_LOCALES_SET_BY_PYTHON = (b"C.UTF-8", b"C.utf8", b"UTF-8")
_RAISED_LIMITS = (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK, resource.RLIMIT_STACK)


Streams = tuple[int, int, int]
"""Descriptors for a program's input, output and errors."""


class Inheritance(NamedTuple):
    ignored: frozenset[int]
    blocked: frozenset[int]
    limits: dict[int, tuple[int, int]]


@cache
def inheritance() -> Inheritance:
    """The state that dtl was given. Call it before changing a signal handler or a limit."""
    ignored = {n for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN}
    return Inheritance(
        frozenset(ignored - _IGNORED_BY_PYTHON),
        frozenset(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
        {limit: resource.getrlimit(limit) for limit in _RAISED_LIMITS},
    )


def _environment() -> dict[bytes, bytes]:
    environment = dict(os.environb)
    if environment.get(b"LC_CTYPE") in _LOCALES_SET_BY_PYTHON:
        entries = (entry.partition(b"=") for entry in _initial_environment())
        if given := [value for name, _, value in entries if name == b"LC_CTYPE"]:
            environment[b"LC_CTYPE"] = given[0]
        else:
            del environment[b"LC_CTYPE"]
    environment.pop(b"", None)  # execve refuses a variable with no name
    return environment


def _initial_environment() -> list[bytes]:
    try:
        return procfs.read(os.getpid(), "environ").split(b"\0")
    except PermissionError:  # as it is to a program that has file capabilities
        return []


def split_command(command: str) -> list[str]:
    """The words of `-c`'s argument, quoted as for a shell. Nothing is expanded."""
    import shlex

    try:
        return shlex.split(command)
    except ValueError as error:
        raise UsageError(f"cannot read the command {command!r}: {str(error).lower()}") from None


def find_program(name: str) -> str:
    """The file that a shell would run."""
    if "/" in name:
        return name
    paths = [os.path.join(folder or ".", name) for folder in os.get_exec_path()]
    files = [path for path in paths if os.path.isfile(path)]
    if files:
        return next((path for path in files if os.access(path, os.X_OK)), files[0])
    hint = f"; for the one in this directory, write ./{name}" if os.path.isfile(name) else ""
    raise DtlError(f"failed to execute {name}: no such file in any directory of PATH{hint}")


def interpreter(path: str) -> str:
    """What a script's `#!` line names, or ""."""
    try:
        if not os.path.isfile(path):
            return ""
        with open(path, "rb") as file:
            line = file.readline(256).rstrip(b"\n")
    except OSError:
        return ""
    words = line[2:].replace(b"\t", b" ").strip(b" ").split(b" ")
    return os.fsdecode(words[0]) if line.startswith(b"#!") else ""


def execs_to_run(path: str) -> int:
    """The program that `#!/usr/bin/env NAME` means is NAME, not env."""
    return 2 if os.path.basename(interpreter(path)) == "env" else 1


class Child:
    """A forked process that waits to be told to exec, and exits if dtl dies first."""

    def __init__(self, argv: Sequence[str], streams: Streams | None) -> None:
        if not argv or not argv[0]:
            raise UsageError("the command to run is empty")
        if any("\0" in word for word in argv):
            raise UsageError("the command to run contains a NUL character")
        procfs.require_own_namespace()
        self.name = argv[0]
        self.path = find_program(self.name)
        given, environment = inheritance(), _environment()
        gate, self._gate = os.pipe()
        self._report, report = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with warnings.catch_warnings(action="ignore"):  # of threads: the child takes no lock
                pid = os.fork()
            if not pid:
                os.close(self._gate)
                _become(self.path, argv, environment, given, streams, gate, report)
            self.target = Target(pid, launched=True)
        except OSError as error:
            self.close()
            raise DtlError(f"failed to execute {self.name}: {error.strerror}") from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(gate)
            os.close(report)

    def proceed(self) -> None:
        with suppress(BrokenPipeError):  # it was killed, as its tracer is about to see
            os.write(self._gate, b"x")

    def check_exec(self) -> None:
        """Waits until the child has called exec or died, and raises if the exec failed."""
        if report := os.read(self._report, 16):
            raise DtlError(f"failed to execute {self.name}: {self._explain(int(report))}")

    def _explain(self, number: int) -> str:
        if number == errno.ENOENT and os.path.exists(self.path):
            named = interpreter(self.path)
            missing = f"interpreter {named!r}" if named else "dynamic loader"
            return f"its {missing} does not exist"
        if number == errno.EACCES and os.path.isdir(self.path):
            return "it is a directory"
        if number == errno.EACCES and os.path.isfile(self.path):
            return "permission denied; it must be executable (chmod +x)"
        if number == errno.ENOEXEC:
            return "it is neither a program for this machine nor a script that starts with #!"
        return os.strerror(number).lower()

    def close(self) -> None:
        os.close(self._gate)
        os.close(self._report)


def _become(
    path: str,
    argv: Sequence[str],
    environment: dict[bytes, bytes],
    given: Inheritance,
    streams: Streams | None,
    gate: int,
    report: int,
) -> NoReturn:
    try:
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_IGN if number in given.ignored else signal.SIG_DFL)
        for limit, value in given.limits.items():
            with suppress(ValueError):  # the hard limit has been lowered since
                resource.setrlimit(limit, value)
        if os.read(gate, 1):
            if streams:
                _move_out(streams)
            signal.pthread_sigmask(signal.SIG_SETMASK, given.blocked)
            os.execve(path, list(argv), environment)
    except OSError as error:
        os.write(report, b"%d" % (error.errno or errno.EINVAL))
    finally:
        os._exit(127)


def _move_out(streams: Streams) -> None:
    """Leaves dtl's terminal, with its input and its signals."""
    os.setsid()
    copies = [fcntl.fcntl(stream, fcntl.F_DUPFD_CLOEXEC, len(streams)) for stream in streams]
    for number, copy in enumerate(copies):
        os.dup2(copy, number)
