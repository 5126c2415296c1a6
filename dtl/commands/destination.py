"""Where the output goes, and in which format."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, BinaryIO

from dtl.base.errors import DtlError, UsageError, Warn
from dtl.commands.arguments import Arguments
from dtl.commands.messages import say
from dtl.config.options import Options
from dtl.output.select import choose

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from dtl.model.values import Event
    from dtl.output.whole_run import ProfileWriter
    from dtl.output.writer import Writer

_BUFFER_BYTES = 256 << 10


class _File(io.FileIO):
    """A file whose failures say which file it is."""

    label = "standard output"

    def write(self, data: ReadableBuffer, /) -> int:
        try:
            while (written := super().write(data)) is None:
                import select

                select.select([], [self], [])  # someone made the pipe non-blocking
        except BrokenPipeError:
            raise
        except OSError as error:
            raise DtlError(f"cannot write to {self.label}: {error.strerror}") from None
        return written


def open_output(path: str | None, *, append: bool = False) -> BinaryIO:
    """The file, or standard output if there is no path."""
    try:
        file = _File(path, "a" if append else "w") if path else _File(os.dup(1), "w")
    except OSError as error:
        raise DtlError(f"cannot write to {path or _File.label}: {error.strerror}") from None
    file.label = path or file.label
    return io.BufferedWriter(file, _BUFFER_BYTES)


class Destination:
    """What -o and --format ask for. The file is not touched before `open`."""

    def __init__(self, arguments: Arguments) -> None:
        self._path = arguments.last("o")
        self._format = choose(arguments.last("format"), self._path)

    def implied(self, options: Options) -> Options:
        for name in self._format.implies:
            options = options.set(name)
        return options

    def stream(self) -> BinaryIO:
        return open_output(self._path, append=self._format.appendable)

    def writer(self, stream: BinaryIO, options: Options, warn: Warn = say) -> Writer:
        return self._format.open(stream, options, warn)

    def comparison(self) -> Callable[[BinaryIO, Options, Warn], ProfileWriter]:
        if self._format.compare is None:
            raise UsageError(f"the format {self._format.name} cannot show a difference")
        return self._format.compare


def report(events: Iterable[Event]) -> None:
    """Faults, drops and notices go to standard error, whatever the format does with them."""
    for event in events:
        say(event)
