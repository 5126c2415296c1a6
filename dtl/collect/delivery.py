"""Where raw events go: through the consumer to a writer or the caller, or into a recording."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence, Set
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO, Protocol

from dtl.binary.module import Module
from dtl.config.options import Options
from dtl.model.frames import Image, RawStack
from dtl.model.run import Run
from dtl.model.values import Aggregation, Event, Record
from dtl.output.text_values import forget_lines
from dtl.output.writer import Described, Writer
from dtl.providers.base import Context
from dtl.results.consumer import Consumer
from dtl.results.events import IntervalEnd, RawEvent
from dtl.symbols.foreseeing import Foreseeing

if TYPE_CHECKING:
    from dtl.recording.writer import Recorder
    from dtl.results.lifetime import Lifetime

_CHECKPOINT_INTERVAL = 2.0  # seconds of aggregated data that a killed recording can lack


class Outlet(Protocol):
    """Opens a trace's outputs, and knows what they should say of the run."""

    lifetime: Lifetime | None  # is shown every event

    @property
    def in_intervals(self) -> bool: ...

    def open(self) -> tuple[Writer | None, BinaryIO | None]:
        """A writer, or the stream for a recording. It closes what it gave before."""

    def interval_is_over(self) -> bool:
        """True once for each."""

    def note_stop(self) -> None:
        """The probes have stopped. It may be told several times."""

    def describe(self, *, ended: bool) -> Run: ...


class Results:
    """Each method returns the events that are left for the caller."""

    def __init__(self, options: Options, context: Context, outlet: Outlet | None) -> None:
        self.outlet, self._modules = outlet, context.modules
        self._symbolizer = Foreseeing(context.modules, options, context.warn)
        self._checkpoint = time.monotonic()
        self._open(options)
        self.consumer = Consumer(options, self._symbolizer, live=True, writer=self._writer)

    def _open(self, options: Options) -> None:
        self._writer, record = self.outlet.open() if self.outlet else (None, None)
        self._recorder: Recorder | None = None
        if self.outlet and record is not None:
            from dtl.recording import writer as recorder

            self._recorder = recorder.Recorder(record, self._modules, options, self._symbolizer)
            self._recorder.describe(self.outlet.describe(ended=False))

    def set_options(self, options: Options) -> None:
        self.consumer.options = self._symbolizer.options = options

    def foresee(self, stacks: Sequence[RawStack]) -> bool:
        """Starts on naming these in another thread. False if that is of no use any more."""
        return self._recorder is None and self._symbolizer.foresee(stacks)

    def stop_foreseeing(self) -> None:
        self._symbolizer.stop_foreseeing()

    def checkpoint_is_due(self) -> bool:
        """Whether a recording should now be fed what the aggregations have gained."""
        if self._recorder is None or time.monotonic() < self._checkpoint + _CHECKPOINT_INTERVAL:
            return False
        self._checkpoint = time.monotonic()
        return True

    def feed(self, raw: Iterable[RawEvent]) -> list[Event]:
        if self.outlet and self.outlet.lifetime:
            raw = self.outlet.lifetime.passing(raw, self._symbolizer)
        if self._recorder is None:
            return _deliver(chain(self.consumer.feed(raw), self.consumer.refusals()), self._writer)
        left = list(self._recorder.feed(raw))
        self._recorder.flush()
        return left

    def finish(self) -> list[Event]:
        left = self.feed([IntervalEnd()]) if self.outlet and self.outlet.in_intervals else []
        left += _deliver(chain(self.consumer.finish(), self.consumer.refusals()), self._writer)
        if output := self._writer or self._recorder:
            if self.outlet and isinstance(output, Described):
                output.describe(self.outlet.describe(ended=True))
            output.finish()
        return left

    def next_interval(self) -> list[Event]:
        """All that was fed stays in this interval's file, and all that follows goes to the next."""
        left = self.finish()
        self._open(self.consumer.options)
        self.consumer.write_to(self._writer)
        return left

    def unnamed_images(self) -> set[Image]:
        """Their modules will be needed, though the kernel may have no stack left in them."""
        self._symbolizer.take_over()
        recorded = self._recorder.images() if self._recorder else set()
        return recorded | self.consumer.unnamed_images()

    def forget(self, modules: Set[Module]) -> None:
        """Lets go of these modules, and of the frames that were kept only to save work."""
        self._symbolizer.forget(modules)
        forget_lines()

    def close(self) -> None:
        self._symbolizer.close()


def _deliver(events: Iterable[Event], writer: Writer | None) -> list[Event]:
    """Writes them all, and gives back those that belong on standard error too."""
    if writer is None:
        return list(events)
    left: list[Event] = []
    for event in events:
        writer.write(event)
        if not isinstance(event, Record | Aggregation):
            left.append(event)
    writer.flush()
    return left
