"""The flags that choose what is traced, and for how long. Every tracing command reads them here."""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from dtl.base.errors import UsageError
from dtl.commands.arguments import Arguments
from dtl.commands.messages import say
from dtl.config.flags import TARGET_FLAGS
from dtl.config.options import parse_duration

if TYPE_CHECKING:
    from dtl.session import Session

_LAST_STANDARD_DESCRIPTOR = 2


def names_targets(arguments: Arguments) -> bool:
    return any(arguments.has(flag.key) for flag in TARGET_FLAGS)


def take_targets(
    session: Session, arguments: Arguments, readiness: Readiness | None = None
) -> None:
    """Gives the session all that the flags name. A command then waits for `session.resume`.

    So does the program of --wait, whose run this blocks for.
    """
    if (program := awaited_program(arguments)) is not None:
        session.wait_for(program)
        say(f"waiting for {session.waiting}")
        if readiness:  # it is safe to start the program now
            readiness.announce()
        session.await_run()
    take_running_targets(session, arguments)
    for command in arguments.every("c"):
        session.run(command)


def take_running_targets(session: Session, arguments: Arguments) -> None:
    for process in arguments.pids():
        session.attach(process)
    for path in arguments.every("cgroup"):
        session.attach_cgroup(path)
    for name in arguments.every("unit"):
        session.attach_unit(name)
    for prefix in arguments.every("container"):
        session.attach_container(prefix)


def awaited_program(arguments: Arguments) -> str | None:
    given = [flag for flag, _ in arguments.flags if flag in TARGET_FLAGS]
    if arguments.has("wait") and len(given) > 1:
        raise UsageError("--wait takes one program, and no other target beside it")
    return arguments.last("wait")


def duration(arguments: Arguments) -> float | None:
    """--duration, in seconds."""
    text = arguments.last("duration")
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise UsageError(f"--duration {error}") from None


class Readiness:
    """--ready-fd. Make it before anything is opened or started, which could take the descriptor."""

    def __init__(self, arguments: Arguments) -> None:
        text = arguments.last("ready-fd")
        self._descriptor = None if text is None else _writable(text)

    def announce(self) -> None:
        """Only the first call does anything. A caller that has stopped listening is no error."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.write(descriptor, b"ready\n")
            if descriptor > _LAST_STANDARD_DESCRIPTOR:
                os.close(descriptor)


def _writable(text: str) -> int:
    with suppress(OSError):
        if text.isascii() and text.isdigit() and len(text) < 10:
            descriptor = int(text)
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                # The caller may wait for the end of the file, which a command would keep open.
                os.set_inheritable(descriptor, descriptor <= _LAST_STANDARD_DESCRIPTOR)
                return descriptor
    raise UsageError(f"--ready-fd takes a descriptor that is open for writing, not '{text}'")
