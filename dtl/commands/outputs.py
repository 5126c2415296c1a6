"""The outputs of a live trace: -o or --record, anew for each interval of --every; and --metrics."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import chain, count
from typing import TYPE_CHECKING, BinaryIO

from dtl.base.errors import UsageError
from dtl.commands.arguments import Arguments
from dtl.commands.destination import Destination, open_output
from dtl.commands.messages import say
from dtl.config.flags import TARGET_FLAGS
from dtl.config.options import parse_duration
from dtl.config.scripts import Script
from dtl.model.run import OWN_PROBES, Run
from dtl.process.names import process_label

if TYPE_CHECKING:
    from dtl.commands.metrics import MetricsServer
    from dtl.output.writer import Writer
    from dtl.results.lifetime import Lifetime
    from dtl.session import Session

_MOST_WARNINGS = 50
_SHORTEST_INTERVAL = 0.1  # seconds


def _interval(arguments: Arguments, path: str | None) -> float | None:
    if (text := arguments.last("every")) is None:
        return None
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise UsageError(f"--every {error}") from None
    if seconds < _SHORTEST_INTERVAL:
        raise UsageError(f"--every takes at least {_SHORTEST_INTERVAL}s, not {text}")
    # These two moments differ in every field of a date.
    if not path or len({time.strftime(path, time.gmtime(at)) for at in (0, 10**9 + 10**5)}) < 2:
        raise UsageError(
            "--every needs a file's name with the time in it, as in -o cpu-%Y%m%d-%H%M%S.html"
        )
    return seconds


def _unused(path: str) -> str:
    """A name too coarse for the interval must not cost the earlier file, so it gets a number."""
    folder, name = os.path.split(path)
    stem, dot, extension = name.partition(".")
    numbered = (os.path.join(folder, f"{stem}~{n}{dot}{extension}") for n in count(2))
    return next(each for each in chain([path], numbered) if not os.path.lexists(each))


class Outputs:
    """The session's Outlet. Nothing is opened before `open`."""

    def __init__(self, arguments: Arguments, scripts: Sequence[Script]) -> None:
        self.destination = Destination(arguments)
        self._recording = arguments.last("record")
        if self._recording and (arguments.has("o") or arguments.has("format")):
            raise UsageError("--record prints nothing; give -o and --format to 'dtl report'")
        self._path = self._recording or arguments.last("o")
        self._interval = _interval(arguments, self._path)
        self._arguments = arguments
        self._run = Run(tuple(script[1::-1] for script in scripts), arguments.operands)
        self._warnings: list[str] = []
        self._files, self._cleanup = ExitStack(), ExitStack()
        self._intervals = 0  # that have ended
        self._began: tuple[int, int] | None = None  # by the monotonic clock, and since 1970
        self._ended: int | None = None  # when the interval that is being written did
        self._earlier_hits: Counter[str] = Counter()
        self._server: MetricsServer | None = None
        self.lifetime: Lifetime | None = None

    @property
    def in_intervals(self) -> bool:
        return self._interval is not None

    def warn(self, message: str) -> None:
        if len(self._warnings) < _MOST_WARNINGS:
            self._warnings.append(message)
        say(message)

    def prepare(self, session: Session) -> None:
        """Before the probes are live, so that a port that is taken costs the target nothing."""
        self._session = session
        chosen = [f for f in TARGET_FLAGS if f.long and self._arguments.has(f.key)]
        groups = [f"{f.long} {value}" for f in chosen for value in self._arguments.every(f.key)]
        targets = groups or [*map(process_label, session.targets)]
        self._run = self._run._replace(targets=tuple(targets), host=os.uname().nodename)
        if (address := self._arguments.last("metrics")) is not None:
            from dtl.commands.metrics import MetricsServer

            self._server = MetricsServer(address, session)
            self._cleanup.callback(self._server.close)
            self.lifetime = self._server.lifetime

    def begin(self) -> None:
        """The probes are live, and the targets are running."""
        self._began = time.monotonic_ns(), time.time_ns()
        self._run = self._run._replace(probes=sum(self._session.matches()))
        if self._server:
            self._server.start()

    def open(self) -> tuple[Writer | None, BinaryIO | None]:
        self._files.close()
        stream = self._files.enter_context(self._stream())
        if self._recording:
            return None, stream
        return self.destination.writer(stream, self._session.options, self.warn), None

    def interval_is_over(self) -> bool:
        if not (self._interval and self._began):
            return False
        ended = int((time.monotonic_ns() - self._began[0]) / 1e9 / self._interval)
        if ended == self._intervals:
            return False
        self._intervals, self._ended = ended, time.monotonic_ns()
        return True

    def note_stop(self) -> None:
        self._ended = self._ended or time.monotonic_ns()

    def describe(self, *, ended: bool) -> Run:
        if not (ended and self._began):
            return self._run
        stats, now, self._ended = self._session.stats(), self._ended or time.monotonic_ns(), None
        hits = Counter({str(probe): each.total for probe, each in stats.by_probe.items()})
        gained, self._earlier_hits = hits - self._earlier_hits, hits
        origin = self._run.origin or self._began[0]
        self._run = self._run._replace(origin=now)  # of the next interval
        return self._run._replace(
            started=self._began[1] + origin - self._began[0],
            origin=origin,
            nanoseconds=now - origin,
            hits=tuple(each for each in gained.items() if not each[0].startswith(OWN_PROBES))
            if self._session.options.hits
            else None,
            warnings=tuple(self._warnings),
        )

    def close(self) -> None:
        with self._cleanup:
            self._files.close()

    def _stream(self) -> BinaryIO:
        if not (self._interval and self._path):
            return open_output(self._recording) if self._recording else self.destination.stream()
        start = self._began[1] / 1e9 + self._intervals * self._interval if self._began else None
        path = time.strftime(self._path, time.localtime(start))
        with suppress(OSError):  # opening the file says why
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        # Whoever collects the files must never see half of one under its final name.
        partial = _unused(f"{path}.part")
        stream = open_output(partial)
        self._files.callback(lambda: os.rename(partial, _unused(path)))
        return stream
