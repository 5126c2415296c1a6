"""Where raw events go: through the consumer to a writer or the caller, or into a recording."""

from __future__ import annotations

from collections.abc import Iterable
from typing import BinaryIO

from dtl.options import Options
from dtl.output.text import TextWriter
from dtl.output.writer import Writer
from dtl.providers.base import Context
from dtl.runtime.consumer import Consumer
from dtl.runtime.events import RawEvent
from dtl.symbols.symbolizer import Symbolizer
from dtl.values import Aggregation, Event, Record


class Results:
    """Each method returns the events that are left for the caller."""

    def __init__(
        self, options: Options, context: Context, writer: Writer | None, record: BinaryIO | None
    ) -> None:
        self._writer = writer
        self._symbolizer = Symbolizer(context.modules, options, context.warn)
        text = writer if isinstance(writer, TextWriter) else None
        self.consumer = Consumer(options, self._symbolizer, live=True, text=text)

    def set_options(self, options: Options) -> None:
        self.consumer.options = self._symbolizer.options = options

    def feed(self, raw: Iterable[RawEvent]) -> list[Event]:
        return self._deliver(self.consumer.feed(raw))

    def finish(self) -> list[Event]:
        left = self._deliver(self.consumer.finish())
        if self._writer:
            self._writer.finish()
        return left

    def close(self) -> None:
        self._symbolizer.close()

    def _deliver(self, events: Iterable[Event]) -> list[Event]:
        if self._writer is None:
            return list(events)
        left: list[Event] = []
        for event in events:
            self._writer.write(event)
            if not isinstance(event, Record | Aggregation):
                left.append(event)
        self._writer.flush()
        return left
