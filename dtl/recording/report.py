"""`dtl report`: replays recordings through the same consumer as a live run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Self

from dtl.base.errors import DtlError, Warn
from dtl.binary.modules import Modules
from dtl.builtins.registry import UnknownActionError
from dtl.config.options import Options
from dtl.model.run import Run, joined
from dtl.model.values import Event
from dtl.output.text import TextWriter
from dtl.output.writer import Writer
from dtl.recording.reader import MALFORMED, Recording
from dtl.results.consumer import Consumer
from dtl.results.events import CLAUSE, Batch, IntervalEnd, RawEvent, Stopped
from dtl.symbols.symbolizer import Symbolizer


class Report:
    """Several files' records follow one another, and their aggregations are added together.

    The closing clauses that act on aggregations, as in `END { trunc(@, 10); printa(@); }`, then
    run once, on the sums.
    """

    def __init__(self, paths: Sequence[str], options: Options, warn: Warn) -> None:
        """An option that is not at its default overrides the one that was recorded."""
        self._paths, self._warn = paths, warn
        self._cleanup = ExitStack()
        self._recordings: list[Recording] = []
        self._first = self._open(paths[0], self._cleanup)
        chosen = {k: v for k, v in options._asdict().items() if v != getattr(Options(), k)}
        self.options = self._first.options._replace(**chosen)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def events(self, writer: Writer | None = None) -> Iterator[Event]:
        """Records may go straight to `writer`, as by a Consumer."""
        if len(self._paths) > 1:
            yield from self._merged(writer)
            return
        symbolizer, raw = self._begin(self._first, self._cleanup, writer)
        consumer = Consumer(self.options, symbolizer, writer=writer)
        with _blaming(self._first.path):
            yield from consumer.feed(raw)
            yield from consumer.finish()

    def run(self) -> Run:
        """Once the events have been read."""
        return joined([recording.run for recording in self._recordings])

    def _merged(self, writer: Writer | None) -> Iterator[Event]:
        total: Consumer | None = None
        closing: list[Batch] = []
        for path in self._paths:
            with ExitStack() as others, _blaming(path):
                cleanup = others if total else self._cleanup
                recording = self._open(path, cleanup) if total else self._first
                symbolizer, raw = self._begin(recording, cleanup, writer)
                consumer, held = Consumer(self.options, symbolizer, writer=writer), list[Batch]()
                yield from consumer.feed(_without_closing(raw, held))
                total = total or Consumer(consumer.options, symbolizer, writer=writer)
                for name in total.absorb(consumer):
                    self._warn(f"{name} in {path} has other keys or buckets, so it is kept apart")
                closing = closing or held
        assert total
        with _blaming(", ".join(self._paths)):
            yield from total.feed(closing)
            yield from total.finish()

    def _open(self, path: str, cleanup: ExitStack) -> Recording:
        recording = Recording(path, self._warn)
        cleanup.callback(recording.close)
        self._recordings.append(recording)
        return recording

    def _begin(
        self, recording: Recording, cleanup: ExitStack, writer: Writer | None
    ) -> tuple[Symbolizer, Iterator[RawEvent]]:
        """Each file has its own modules, since two hosts can give one pid to different code."""
        modules = Modules(self.options, self._warn)
        cleanup.callback(modules.close)
        symbolizer = Symbolizer(modules, self.options, self._warn)
        cleanup.callback(symbolizer.close)
        on_terminal = isinstance(writer, TextWriter) and writer.terminal
        return symbolizer, recording.events(modules, on_terminal)


def _without_closing(events: Iterator[RawEvent], held: list[Batch]) -> Iterator[RawEvent]:
    stopped = False
    for event in events:
        stopped = stopped or isinstance(event, Stopped)
        if isinstance(event, IntervalEnd):
            continue  # the intervals are to be added up
        if not (stopped and isinstance(event, Batch)):
            yield event
            continue
        for row in event.rows:
            single = event._replace(rows=[row])
            if any(action.aggregations for action in event.clauses[row[CLAUSE]]):
                held.append(single)
            else:
                yield single


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    """Each line is checked as it is read, but lines that are each sound can still disagree."""
    try:
        yield
    except UnknownActionError as error:
        raise DtlError(f"{path}: {error}") from None
    except MALFORMED as error:
        raise DtlError(f"{path} is corrupt: its lines contradict one another") from error
